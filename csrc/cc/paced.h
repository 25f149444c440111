/* The controller for paths whose switches say nothing. docs/congestion.md gives the reasons.
 *
 * Alone, or among its own kind, it grows until a queue stands and then drains that queue. A queue that will
 * not drain is someone else's, and it then competes as CUBIC does or, if the other ignores loss, holds half
 * of the link. Loss without a queue caps its rate. */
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
    struct mrc_loss_count fates, tested; /* all packets, and those sent since the last overflow */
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

/* Queues over a stretch of rounds or samples. */
struct mrc_stretch {
    uint64_t start, least, most;
    uint32_t count;
};

/* A run of drains that the queue has outlasted. */
struct mrc_drains {
    double window, resume_window; /* before the first, and after the present one */
    uint64_t start, queue;
    uint8_t count;
    uint8_t strikes; /* in a row with the queue beyond what flows of this kind cause */
};

struct mrc_contest {
    struct mrc_cubic cubic;
    struct mrc_stretch smooth;  /* samples, since the queue last dipped */
    struct mrc_stretch steady;  /* rounds of competing, since it last moved */
    struct mrc_stretch lasting; /* the same, since the base last did */
    uint64_t emptied_at, competed_at, tested_at;
    uint64_t truce, truce_until; /* the latest one's length and end */
    bool firm;                   /* the rival ignores loss, and so does this flow */
    double full_queue;           /* what seemed to fill the buffer, if loss began the contest; or 0 */
    struct mrc_loss_count toll;  /* of the latest few rounds */
    uint8_t spills;              /* overflows in close succession, although the limit allows for the brim */
    uint8_t claims;              /* overflows that it may still sit out on the way to its share */
};

struct mrc_rate_cap {
    double rate; /* 0 for none */
    uint64_t raised_at;
    uint32_t packets; /* that have arrived since */
    uint8_t raises;
};

enum {
    MRC_RATE_ROUNDS = 4,
    MRC_LINK_SAMPLES = 15
};

struct mrc_paced {
    struct mrc_cc cc;
    enum mrc_paced_mode mode;
    double window; /* without the allowance for the queue on the way back; it may be less than a packet */
    double growth; /* of the window in each round trip, as a share */
    struct mrc_rate_cap cap;
    bool shallow; /* the buffer is too short for the usual pacing gain */
    bool crowded;

    double rates[MRC_RATE_ROUNDS]; /* delivered in the latest rounds */
    double top_rate;               /* a slowly decaying maximum of those */
    double link_rate;              /* the bottleneck's whole; 0 if unknown */
    float link_samples[MRC_LINK_SAMPLES];
    uint64_t link_sample_count;
    uint64_t untimed_packets; /* delivered since the last of those */
    double brim;              /* the queue at which a shared buffer has overflowed; or 0 */
    double mean_rate;         /* of the latest few rounds */
    double rtt, lag;
    double jitter, last_queue; /* the first is the mean change from one sample to the next */
    struct mrc_round round;
    uint64_t rounds, previous_peak, cut_at;
    uint8_t calm_rounds, queued_samples;

    struct mrc_drains drains;
    struct mrc_contest contest;

    struct mrc_loss_filter loss;
    struct mrc_spell spell;
    struct mrc_spell cycle; /* since the last overflow */
    struct mrc_undo undo;
    uint64_t overflowed_at;
};

extern const struct mrc_cc_ops mrc_paced_ops;

#endif
