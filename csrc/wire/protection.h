/* Packet protection: what ends each packet, and vouches for it. A connection has one. */
#ifndef MRC_WIRE_PROTECTION_H
#define MRC_WIRE_PROTECTION_H

#include "wire/datagram.h"
#include "wire/session.h"

enum {
    MRC_ICRC_SIZE = 4,
    MRC_MAX_TRAILER = MRC_SEAL_SIZE /* the largest overhead of any protection */
};

/* A BTH's partition key says how its packet is protected. */
enum mrc_partition {
    MRC_PARTITION_DEFAULT = 0xFFFF,
    MRC_PARTITION_TRANSLATED = 0x7E41, /* the ICRC leaves out the IP and UDP headers */
    MRC_PARTITION_SEALED = 0x5EA1
};

/* What the packets of one burst share. */
struct mrc_envelope {
    const struct mrc_protection *protection;
    const struct mrc_address *source, *destination;
    uint16_t source_port, destination_port;
    bool translated;  /* its addresses or ports will change on the way */
    size_t icrc_size; /* the packet size that the seed is for; 0 at first */
    uint32_t icrc_seed;
    struct mrc_sealer *sealer;   /* outgoing */
    struct mrc_session *session; /* incoming */
};

struct mrc_protection {
    uint32_t overhead; /* a multiple of 4 */

    /* Completes a packet of `size` bytes whose first `filled` are in place: then come the body, zeros, and
     * the trailer. It copies the body itself, so that each byte is read once. */
    void (*seal)(struct mrc_envelope *envelope, uint8_t *packet, size_t size, size_t filled,
                 const uint8_t *body, size_t body_size);

    /* For a packet of at least a BTH and the trailer. A genuine one is left in the clear; of any other, only
     * the BTH is left. */
    enum mrc_verdict (*open)(struct mrc_envelope *envelope, uint8_t *packet, size_t size);
};

extern const struct mrc_protection mrc_icrc, mrc_encryption;

static inline struct mrc_envelope mrc_envelope_outgoing(const struct mrc_protection *protection,
                                                        const struct mrc_transmit *transmit) {
    return (struct mrc_envelope){.protection = protection,
                                 .source = &transmit->route.local,
                                 .destination = &transmit->route.remote,
                                 .source_port = transmit->source_port,
                                 .destination_port = transmit->destination_port};
}

static inline struct mrc_envelope mrc_envelope_incoming(const struct mrc_protection *protection,
                                                        const struct mrc_datagram *datagram, uint16_t port) {
    return (struct mrc_envelope){.protection = protection,
                                 .source = &datagram->route.remote,
                                 .destination = &datagram->route.local,
                                 .source_port = datagram->source_port,
                                 .destination_port = datagram->ev_port ? datagram->ev_port : port};
}

#endif
