/* Spaces a plane's bursts at the controller's rate. */
#ifndef MRC_CC_PACER_H
#define MRC_CC_PACER_H

#include "cc/cc.h"

struct mrc_pacer {
    uint64_t ready_at;
    uint64_t due_at; /* by the rate alone; earlier than `ready_at` while it makes up for lost time */
    bool holding;    /* nothing else stood in the way of the next burst */
};

/* The most that may leave at once, as a time at the pacing rate. Hosts keep no finer schedule, and a path
 * with a shorter round trip is in effect not paced at all. */
static inline uint64_t mrc_pacer_slice(const struct mrc_cc *cc) {
    return cc->profile->target_delay_ns / 2;
}

/* A sender that woke late makes up for one slice at once. If it was only the pacer that it waited for, it
 * makes up for a quarter of a round trip more, at twice the rate. */
static inline void mrc_pacer_charge(struct mrc_pacer *pacer, const struct mrc_cc *cc, uint64_t now,
                                    uint64_t bytes) {
    if (cc->pacing_rate == 0)
        return;
    uint64_t slice = mrc_pacer_slice(cc), cost = (uint64_t)((double)bytes / cc->pacing_rate);
    uint64_t credit = slice + (pacer->holding ? mrc_max(mrc_cc_target(cc), 4 * slice) : 0);
    pacer->due_at = mrc_max(pacer->due_at, mrc_sub_sat(now, credit)) + cost;
    pacer->ready_at = mrc_max(pacer->due_at, mrc_max(pacer->ready_at, mrc_sub_sat(now, slice)) + cost / 2);
}

#endif
