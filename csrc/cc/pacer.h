/* Spaces a plane's bursts at the controller's rate. */
#ifndef MRC_CC_PACER_H
#define MRC_CC_PACER_H

#include "cc/cc.h"

struct mrc_pacer {
    uint64_t ready_at;
};

/* The most that may leave at once, as a time at the pacing rate. Hosts keep no finer schedule, and a path
 * with a shorter round trip is in effect not paced at all. */
static inline uint64_t mrc_pacer_slice(const struct mrc_cc *cc) {
    return cc->profile->target_delay_ns / 2;
}

/* A sender that woke late may make up for one slice. */
static inline void mrc_pacer_charge(struct mrc_pacer *pacer, const struct mrc_cc *cc, uint64_t now,
                                    uint64_t bytes) {
    if (cc->pacing_rate > 0)
        pacer->ready_at = mrc_max(pacer->ready_at, mrc_sub_sat(now, mrc_pacer_slice(cc))) +
                          (uint64_t)((double)bytes / cc->pacing_rate);
}

#endif
