/* A binary heap of deadlines, one per connection. */
#ifndef MRC_UTIL_TIMERS_H
#define MRC_UTIL_TIMERS_H

#include "util/base.h"

struct mrc_timer {
    uint64_t due;
    uint32_t position; /* from 1; 0 when it is not set */
};

struct mrc_timers {
    struct mrc_timer *heap[MRC_MAX_CONNECTIONS + 1];
    uint32_t count;
};

/* Only ever brings a timer forward. Most deadlines keep moving back, and firing early once is cheaper than
 * following them. */
void mrc_timers_arm(struct mrc_timers *timers, struct mrc_timer *timer, uint64_t due);
void mrc_timers_cancel(struct mrc_timers *timers, struct mrc_timer *timer);

static inline uint64_t mrc_timers_next(const struct mrc_timers *timers) {
    return timers->count ? timers->heap[1]->due : MRC_NEVER;
}

#endif
