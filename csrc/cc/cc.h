/* Congestion control, as the rest of the protocol sees it: one controller for each plane of each connection.
 * Sizes are nominal bytes and times are nanoseconds. */
#ifndef MRC_CC_CC_H
#define MRC_CC_CC_H

#include "util/base.h"

struct mrc_cc_feedback {
    uint64_t now, bytes, in_flight;
    uint64_t rtt; /* 0 if there is no valid sample */
    uint8_t penalty;
    bool marked, restore;
};

enum mrc_loss_kind {
    MRC_LOSS_ISOLATED,  /* as likely a bad cable as a full queue */
    MRC_LOSS_SILENT,    /* a whole burst: a full queue or a dead path */
    MRC_LOSS_CLUSTERED, /* a run within a burst, or a high rate of loss: a full queue */
    MRC_LOSS_TRIMMED
};

/* A controller's state starts with this. Its owner sets the first three, and only reads the rest. */
struct mrc_cc {
    const struct mrc_cc_ops *ops;
    const struct mrc_congestion *profile;
    uint64_t *base_rtt; /* the plane's; a controller raises it when it finds that the route has grown */
    double window;
    double queue_delay; /* a recent average */
};

struct mrc_cc_ops {
    void (*start)(struct mrc_cc *cc, uint64_t now, uint64_t mtu); /* also afresh, when a plane comes back */
    void (*sent)(struct mrc_cc *cc, uint64_t in_flight);
    void (*acked)(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback);
    void (*lost)(struct mrc_cc *cc, uint64_t now, uint64_t sent_at, uint64_t bytes, uint64_t in_flight,
                 enum mrc_loss_kind kind);
};

/* The queueing delay that a full window should cause. */
static inline uint64_t mrc_cc_target(const struct mrc_cc *cc) {
    return mrc_max(cc->profile->target_delay_ns, *cc->base_rtt / 4);
}

/* Whether a full queue may be to blame for a loss. */
static inline bool mrc_cc_is_congested(const struct mrc_cc *cc) {
    return cc->queue_delay > 2 * (double)mrc_cc_target(cc);
}

/* Whether the plane has a queue worth avoiding, and this sample's path has far less of it. */
static inline bool mrc_cc_is_quick(const struct mrc_cc *cc, uint64_t rtt) {
    return cc->queue_delay > (double)mrc_cc_target(cc) / 8 &&
           (double)mrc_sub_sat(rtt, *cc->base_rtt) <= cc->queue_delay / 2;
}

#endif
