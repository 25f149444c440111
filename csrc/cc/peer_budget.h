/* What all connections to one peer may have in flight together. Delay does not show a full socket buffer,
 * so without this a fast link would overrun a receiver that is briefly busy. */
#ifndef MRC_CC_PEER_BUDGET_H
#define MRC_CC_PEER_BUDGET_H

#include "util/base.h"

struct mrc_peer_budget {
    uint64_t in_flight;
    uint64_t excused; /* the part of that which can no longer be in the peer's buffer */
    uint64_t buffer;  /* the peer's receive buffer; 0 for no limit */
    uint64_t pipe;    /* bytes in the network at the recent rate, which take no room in that buffer */
    uint64_t delivered, measured_since;
    uint64_t wary_until; /* the peer has reported a buffer that is filling; or 0 */
    uint64_t probed_at;
    uint8_t unanswered; /* rounds of probes since the peer last acknowledged anything */
};

enum {
    MRC_FREE_PROBE_ROUNDS = 32
};

/* A peer that is silent to all of its connections is asked only every `gap`. Each of them asking for itself
 * would fill the socket of one that merely stands still. */
static inline bool mrc_peer_budget_spend_probe(struct mrc_peer_budget *budget, uint64_t now, uint64_t gap) {
    if (budget->unanswered == MRC_FREE_PROBE_ROUNDS && now - budget->probed_at < gap)
        return false;
    budget->unanswered += budget->unanswered < MRC_FREE_PROBE_ROUNDS;
    budget->probed_at = now;
    return true;
}

static inline uint64_t mrc_peer_budget_limit(const struct mrc_peer_budget *budget) {
    if (!budget->buffer)
        return UINT64_MAX / 2;
    /* The peer's figure is for single packets, whereas GRO bursts take half the memory. A small buffer needs
     * that room to keep a fast link busy. */
    bool stretches = budget->buffer < 512 * MRC_KIB && budget->buffer > 128 * MRC_KIB && !budget->wary_until;
    /* Twice the pipe lets the rate double in each round trip. */
    return budget->buffer + (stretches ? budget->buffer / 2 : 0) + 2 * budget->pipe;
}

static inline bool mrc_peer_budget_has_room(const struct mrc_peer_budget *budget) {
    uint64_t limit = mrc_peer_budget_limit(budget);
    return budget->in_flight - budget->excused <= limit - limit / 4;
}

static inline void mrc_peer_budget_measure(struct mrc_peer_budget *budget, uint64_t now, uint64_t rtt,
                                           bool penalised) {
    if (penalised || now >= budget->wary_until)
        budget->wary_until = penalised ? now + 10 * MRC_SECOND : 0;
    uint64_t elapsed = now - budget->measured_since;
    if (elapsed < mrc_max(rtt, MRC_MILLISECOND))
        return;
    uint64_t pipe = (uint64_t)((double)budget->delivered * (double)rtt / (double)elapsed);
    budget->pipe = mrc_max(pipe, budget->pipe - budget->pipe / 8);
    budget->delivered = 0;
    budget->measured_since = now;
}

#endif
