/* Congestion control, as the rest of the protocol sees it: one controller for each plane of each connection.
 * Sizes are nominal bytes, times are nanoseconds and rates are bytes per nanosecond. */
#ifndef MRC_CC_CC_H
#define MRC_CC_CC_H

#include "cc/delay.h"

struct mrc_cc_feedback {
    uint64_t now, sent_at; /* the second of the packet that caused it */
    uint64_t bytes, packets, in_flight;
    uint64_t rtt;      /* the network's part; 0 if there is no valid sample */
    uint64_t response; /* a smoothed round trip, with the time spent at the hosts */
    uint64_t lag;      /* how long the two hosts took to notice it */
    uint64_t queue;    /* how much of `rtt` was spent in queues on the way out */
    double link_rate;  /* at which one burst's packets arrived; or 0 */
    uint8_t penalty;
    bool marked, restore;
    bool crowded; /* one of the two ends has other connections moving data the same way */
};

enum mrc_loss_kind {
    MRC_LOSS_ISOLATED,  /* as likely a bad cable as a full queue */
    MRC_LOSS_CLUSTERED, /* a run of packets, or a high rate of loss */
    MRC_LOSS_UNTRIED,   /* on a path that has delivered nothing lately, and may be dead */
    MRC_LOSS_TRIMMED
};

struct mrc_cc_loss {
    uint64_t now, sent_at, bytes, in_flight;
    enum mrc_loss_kind kind;
};

/* A controller's state starts with this. Its owner sets the first four, and only reads the rest. */
struct mrc_cc {
    const struct mrc_cc_ops *ops;
    const struct mrc_congestion *profile;
    struct mrc_delay *delay; /* the plane's; a controller raises its base when the route has grown */
    double mtu;
    double window;
    double saved_window; /* from before the receiver's penalty; 0 if none */
    double pacing_rate;  /* 0 for none */
    double rate;         /* what the plane has lately been able to deliver; 0 if unknown */
    double queue_delay;  /* a recent average */
    bool rationed;       /* loss has capped the rate, so probes count against it too */
    bool overflowing;    /* a full queue may be to blame for a loss */
    bool jostled;        /* others keep the queue full, so a burst loses more than single packets */
    bool wants_link_rate;
};

struct mrc_cc_ops {
    /* With the window of the controller that it takes over from, or with 0 to start afresh. */
    void (*start)(struct mrc_cc *cc, uint64_t now, double window);

    /* `exhausted` says that the sender has nothing more to send. */
    void (*sent)(struct mrc_cc *cc, uint64_t in_flight, bool exhausted);
    void (*acked)(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback);
    void (*lost)(struct mrc_cc *cc, const struct mrc_cc_loss *loss);

    /* So many bytes of recent loss have turned out to be reordering. */
    void (*acquit)(struct mrc_cc *cc, uint64_t now, uint64_t bytes);
};

static inline double mrc_least(double a, double b) {
    return a < b ? a : b;
}

static inline double mrc_most(double a, double b) {
    return a > b ? a : b;
}

/* The queueing delay that a full window should cause. */
static inline uint64_t mrc_cc_target(const struct mrc_cc *cc) {
    return mrc_max(cc->profile->target_delay_ns, cc->delay->base_rtt / 10);
}

/* Whether the plane has a queue worth avoiding, and this sample's path has far less of it. */
static inline bool mrc_cc_is_quick(const struct mrc_cc *cc, uint64_t queue) {
    return cc->queue_delay > (double)mrc_cc_target(cc) / 8 && (double)queue <= cc->queue_delay / 2;
}

/* The window that the receiver's penalty leaves of `window`, or that its end restores. */
static inline double mrc_cc_penalise(struct mrc_cc *cc, double window,
                                     const struct mrc_cc_feedback *feedback) {
    if (feedback->penalty) {
        if (cc->saved_window == 0)
            cc->saved_window = window;
        double used = mrc_least(window, (double)(feedback->in_flight + feedback->bytes));
        return used - feedback->penalty * (double)feedback->bytes / 128;
    }
    if (feedback->restore) {
        window = mrc_most(window, cc->saved_window);
        cc->saved_window = 0;
    }
    return window;
}

#endif
