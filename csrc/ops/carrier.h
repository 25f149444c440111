/* What carries a connection's messages to its peer. Operations know nothing else of the network.
 *
 * A carrier may place the bytes of its messages in any order, but each once. At the peer it asks
 * mrc_channel_place to store them, and calls mrc_channel_deliver for each WriteIMM in the order pushed, once
 * all before it are in place. Only then is a message confirmed. */
#ifndef MRC_OPS_CARRIER_H
#define MRC_OPS_CARRIER_H

#include "wire/message.h"

struct mrc_carrier {
    const struct mrc_carrier_ops *ops;
};

enum mrc_pop {
    MRC_POP_CONFIRMED,
    MRC_POP_ARRIVED, /* at the end: also what is known to have arrived, though its confirmation has not */
    MRC_POP_ANY
};

struct mrc_carrier_room {
    bool wants_data; /* it has less than it needs to stay busy */
    uint32_t immediates;
};

struct mrc_carrier_ops {
    struct mrc_carrier_room (*room)(const struct mrc_carrier *carrier);

    /* The body must stay in place until the message is popped. False if out of memory. */
    bool (*push)(struct mrc_carrier *carrier, const struct mrc_message *message);

    /* Removes the oldest message, if it has come that far. This and the next are valid until the next push.
     */
    struct mrc_message *(*pop)(struct mrc_carrier *carrier, enum mrc_pop which);

    /* The messages that it holds, oldest first, or NULL past the last. A body may be replaced by a copy. */
    struct mrc_message *(*peek)(const struct mrc_carrier *carrier, uint64_t index);

    /* When anything last got through. */
    uint64_t (*progress_at)(const struct mrc_carrier *carrier);

    /* The shortest, without queueing. */
    uint64_t (*round_trip)(const struct mrc_carrier *carrier);

    /* Ends a run of pushes, which may be empty. It may be NULL. */
    void (*flush)(struct mrc_carrier *carrier);
};

#endif
