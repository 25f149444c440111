/* Splits a plane's round trips into the base, the queue on the way out and the queue on the way back. Only
 * the first queue says anything about how fast to send. */
#ifndef MRC_CC_DELAY_H
#define MRC_CC_DELAY_H

#include "util/base.h"

struct mrc_delay {
    uint64_t base_rtt;
    uint64_t return_queue; /* a recent average */
    uint32_t base_way; /* the way out with no queue, in microseconds, plus the offset between the clocks */
    bool has_way;
};

/* The queue on the way out, when the peer does not tell the time of arrival. */
static inline uint64_t mrc_delay_add(struct mrc_delay *delay, uint64_t rtt) {
    delay->base_rtt = mrc_min(delay->base_rtt, rtt);
    return rtt - delay->base_rtt;
}

/* The same, with `way`: the peer's clock at the arrival less ours at the departure, in microseconds. */
static inline uint64_t mrc_delay_add_timed(struct mrc_delay *delay, uint64_t rtt, uint32_t way) {
    uint64_t both = mrc_delay_add(delay, rtt), excess = (uint32_t)(way - delay->base_way);
    uint64_t out = !delay->has_way ? both : excess > INT32_MAX ? 0 : excess * MRC_MICROSECOND;
    /* One queue is no longer than both, which keeps up with clocks that drift apart. */
    out = mrc_min(out, both);
    delay->base_way = way - (uint32_t)((out + MRC_MICROSECOND - 1) / MRC_MICROSECOND);
    delay->has_way = true;
    delay->return_queue = (7 * delay->return_queue + both - out) / 8;
    return out;
}

/* What was taken for so much queue is a longer route. */
static inline void mrc_delay_rebase(struct mrc_delay *delay, uint64_t queue) {
    delay->base_rtt += queue;
    delay->base_way += (uint32_t)(queue / MRC_MICROSECOND);
}

#endif
