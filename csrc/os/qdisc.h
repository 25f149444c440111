/* The host's own transmit queues, where they are of a kind that gives each flow an equal turn. */
#ifndef MRC_OS_QDISC_H
#define MRC_OS_QDISC_H

#include "util/base.h"

/* Summed over a device's queues of that kind. */
struct mrc_fair_queue {
    uint32_t device;
    uint64_t sent_bytes; /* with their link headers */
    uint64_t backlog;
};

/* Fills in the counters of each entry's device. Returns 0 or an errno. */
int mrc_fair_queues_read(struct mrc_fair_queue queues[MRC_MAX_NICS]);

#endif
