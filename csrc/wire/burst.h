/* A burst is planned by an engine, sealed into bytes and then sent. Sealing does the copying and the
 * checksums, and looks at nothing but the plan and the payloads that it refers to. */
#ifndef MRC_WIRE_BURST_H
#define MRC_WIRE_BURST_H

#include "wire/message.h"
#include "wire/packet.h"
#include "wire/setup.h"

struct mrc_planned {
    struct mrc_packet packet;
    uint8_t head_size;
    uint8_t head[MRC_MAX_HEAD];
};

struct mrc_burst {
    struct mrc_transmit transmit;            /* the plan addresses it, and sealing fills it */
    const struct mrc_protection *protection; /* NULL if it is `size` ready-made bytes */
    struct mrc_sealer sealer;                /* if the protection has keys */
    bool translated;
    int error; /* the driver's errno for a send that failed */
    uint32_t connection;
    uint8_t plane;
    bool has_data;
    bool confirms; /* it has the first ACK of a message, which must leave before anyone is told of that */
    uint64_t first_stamp; /* of data; the rest follow one by one */
    size_t count;

    /* Unless `stride` is 0, its one packet is too large for the plane, and travels in set-up packets. */
    struct {
        size_t stride;
        struct mrc_setup names;
        uint16_t own_port;
    } fragments;

    union {
        struct mrc_planned packets[MRC_MAX_BURST];
        uint8_t bytes[MRC_MAX_PACKET];
    };
};

/* `buffer` holds MRC_TRANSMIT_CAPACITY bytes. */
void mrc_burst_seal(struct mrc_burst *burst, uint8_t *buffer);

/* The caller fills in its packet. */
static inline struct mrc_planned *mrc_burst_extend(struct mrc_burst *burst) {
    MRC_ASSERT(burst->count < MRC_MAX_BURST);
    struct mrc_planned *planned = &burst->packets[burst->count++];
    planned->head_size = 0;
    return planned;
}

static inline void mrc_burst_add(struct mrc_burst *burst, const struct mrc_packet *packet) {
    mrc_burst_extend(burst)->packet = *packet;
}

#endif
