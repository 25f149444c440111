/* The controller for paths whose switches say nothing. docs/congestion.md gives the reasons.
 *
 * Alone, or among its own kind, it grows until a queue stands and then drains that queue. A queue that will
 * not drain is someone else's, and it then competes as CUBIC does. Loss without a queue caps its rate. */
#ifndef MRC_CC_PACED_H
#define MRC_CC_PACED_H

#include "cc/cubic.h"
#include "cc/loss_filter.h"

enum mrc_paced_mode {
    MRC_PACED_STARTING,
    MRC_PACED_GROWING,
    MRC_PACED_DRAINING,
    MRC_PACED_COMPETING
};

/* From one moment until the fate of a packet sent after it is known. */
struct mrc_round {
    uint64_t start, delivered, peak_in_flight, most_lag;
    /* The rest counts only packets sent since the last cut, since the others say nothing of its effect. */
    uint64_t least_queue;
    uint32_t samples, arrived, lost;
    bool exhausted, marked;
};

/* What was sent and what arrived, from the start of a spell of loss. */
struct mrc_spell {
    uint64_t start, delivered, lost;
};

/* How things stood before a run of overflows, in case its losses prove to be something else. */
struct mrc_undo {
    double window, rate_cap;
    uint64_t lost, acquitted;
    bool starting;
};

/* Queues over a stretch of rounds. */
struct mrc_stretch {
    uint64_t start, least, most;
    uint32_t rounds;
};

enum {
    MRC_RATE_ROUNDS = 4
};

struct mrc_paced {
    struct mrc_cc cc;
    enum mrc_paced_mode mode;
    double window;   /* without the allowance for the queue on the way back */
    double growth;   /* of the window in each round trip, as a share */
    double rate_cap; /* 0 for none */
    double rates[MRC_RATE_ROUNDS], top_rate, rtt, lag;
    double jitter, last_queue; /* the first is the mean change from one sample to the next */
    struct mrc_round round;
    uint64_t rounds, previous_peak, cut_at;
    uint8_t calm_rounds, queued_samples;

    /* A run of drains that the queue has outlasted. */
    double resume_window, undrained_window;
    uint64_t emptied_at, undrained_since, undrained_queue;
    uint8_t drains, strikes;

    struct mrc_loss_filter loss;
    struct mrc_spell spell;
    struct mrc_undo undo;
    struct mrc_spell cycle; /* since an earlier overflow */
    uint64_t lost_at, overflowed_at, cap_raised_at;
    uint32_t packets_under_cap;
    uint8_t cap_raises;
    bool shallow; /* the buffer has overflowed with less in it than even a slight burstiness puts there */

    struct mrc_cubic cubic;
    struct mrc_stretch smooth, steady, contest;
    double link_rate;
    uint64_t competed_at;
    bool crowded;
    uint8_t claims; /* overflows that it may still sit out on the way to its share */
};

extern const struct mrc_cc_ops mrc_paced_ops;

#endif
