/* Packet protection: what ends each packet, and vouches for it. A connection has one. */
#ifndef MRC_WIRE_PROTECTION_H
#define MRC_WIRE_PROTECTION_H

#include "wire/datagram.h"

enum {
    MRC_ICRC_SIZE = 4,
    MRC_MAX_TRAILER = MRC_ICRC_SIZE /* the largest overhead of any protection */
};

/* What the packets of one burst share. */
struct mrc_envelope {
    const struct mrc_protection *protection;
    const struct mrc_address *source, *destination;
    uint16_t source_port, destination_port;
    size_t icrc_size; /* the packet size that the seed is for; 0 at first */
    uint32_t icrc_seed;
};

/* One that has keys embeds this, and finds them by the envelope. */
struct mrc_protection {
    uint32_t overhead; /* a multiple of 4 */

    /* Completes a packet of `size` bytes whose first `filled` are in place: then come the body, zeros, and
     * the trailer. It copies the body itself, so that each byte is read once. */
    void (*seal)(struct mrc_envelope *envelope, uint8_t *packet, size_t size, size_t filled,
                 const uint8_t *body, size_t body_size);

    /* Whether a packet of at least a BTH and the trailer is genuine. If so, it is left in the clear. */
    bool (*open)(struct mrc_envelope *envelope, uint8_t *packet, size_t size);
};

extern const struct mrc_protection mrc_icrc;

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
                                 .destination_port = port};
}

#endif
