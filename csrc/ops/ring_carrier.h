/* The carrier for a peer on this host: a ring each way in shared memory. The sender copies in, and the
 * receiver checks and places as it would a packet, so neither ever sees the other's buffers.
 *
 * It stands in front of the network's carrier, and takes over once that has had everything confirmed. */
#ifndef MRC_OPS_RING_CARRIER_H
#define MRC_OPS_RING_CARRIER_H

#include "ops/channel.h"

enum mrc_ring_state {
    MRC_RING_OFFERED,  /* nothing in the memory is read yet */
    MRC_RING_JOINING,  /* control records that are queued must still go by the network */
    MRC_RING_DRAINING, /* nothing more does */
    MRC_RING_OPEN
};

struct mrc_ring_carrier {
    struct mrc_carrier carrier, *network;
    struct mrc_channel *channel;
    struct mrc_list polled, offering;
    struct mrc_shared *memory; /* NULL until it has come */
    uint8_t doorbell[MRC_DOORBELL_SIZE];
    uint64_t token; /* its lowest bit is our side, and the peer's has the other */
    enum mrc_ring_state state;

    struct mrc_ring messages; /* each one's `end_psn` is where it ends in the ring */
    uint64_t first, next, end;
    uint64_t uncopied;
    uint32_t copied, immediates; /* the first is of the next message */
    uint64_t produced, announced, confirmed, consumed;
    uint64_t freed; /* `produced`, when the ring's pages were last given back */
    uint64_t active_at, progress_at, stalled_for;
    struct mrc_fill_costs costs;
    uint32_t network_bells;
    bool awake, owes_bell, in_message;
};

/* Puts one in front of the channel's carrier. NULL if the token is taken, or out of memory. */
struct mrc_ring_carrier *mrc_ring_carrier_create(struct mrc_channel *channel, uint64_t token);

/* It is still offered, or has been emptied. */
void mrc_ring_carrier_destroy(struct mrc_ring_carrier *ring);

/* Its doorbell has rung, so it is polled until it next rests. */
void mrc_ring_carrier_wake(struct mrc_ring_carrier *ring);

/* Does a bounded step each way. Returns how many bytes of the rings that covered. */
uint64_t mrc_ring_carrier_poll(struct mrc_ring_carrier *ring);

/* Asks for the doorbell, unless something has come meanwhile. It is then still `awake`. */
void mrc_ring_carrier_rest(struct mrc_ring_carrier *ring);

/* Gives back the pages of an empty ring. */
void mrc_ring_carrier_trim(struct mrc_ring_carrier *ring);

#endif
