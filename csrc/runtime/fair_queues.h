/* A qdisc such as fq_codel takes each source port for a flow, so spraying would starve the host's other
 * traffic. From the ends of a path that looks just like a fabric with many spines, and only the host itself
 * can tell: it has such a queue, packets wait there, and not all that leaves it is ours. */
#ifndef MRC_RUNTIME_FAIR_QUEUES_H
#define MRC_RUNTIME_FAIR_QUEUES_H

#include "util/base.h"

#include <stdatomic.h>

/* By the slots of the NICs. */
struct mrc_fair_queues {
    atomic_bool wanted; /* a worker has met a queue */
    uint64_t read_after, read_at;
    uint64_t all_bytes[MRC_MAX_NICS], own_bytes[MRC_MAX_NICS];
};

/* On the service thread: tells the workers which devices they must not spray through. */
void mrc_fair_queues_review(struct mrc_endpoint *endpoint);

#endif
