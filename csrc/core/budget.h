/* What all connections to one peer may have in flight together. Delay does not show a full socket buffer,
 * so without this a fast link would overrun a receiver that is briefly busy. */
#ifndef MRC_BUDGET_H
#define MRC_BUDGET_H

#include "core/base.h"

struct mrc_budget {
    uint64_t in_flight;
    uint64_t buffer; /* the peer's receive buffer; 0 for no limit */
    uint64_t pipe;   /* bytes on the wire at the recent rate, which take no room in that buffer */
    uint64_t delivered, measured_since;
};

static inline uint64_t mrc_budget_limit(const struct mrc_budget *budget) {
    /* Twice the pipe lets the rate double in each round trip. */
    return budget->buffer ? budget->buffer + 2 * budget->pipe : UINT64_MAX / 2;
}

static inline bool mrc_budget_has_room(const struct mrc_budget *budget) {
    uint64_t limit = mrc_budget_limit(budget);
    return budget->in_flight <= limit - limit / 4;
}

static inline void mrc_budget_measure(struct mrc_budget *budget, uint64_t now, uint64_t base_rtt) {
    uint64_t elapsed = now - budget->measured_since;
    if (elapsed < mrc_max(base_rtt, MRC_MILLISECOND))
        return;
    uint64_t pipe = (uint64_t)((double)budget->delivered * (double)base_rtt / (double)elapsed);
    budget->pipe = mrc_max(pipe, budget->pipe - budget->pipe / 8);
    budget->delivered = 0;
    budget->measured_since = now;
}

#endif
