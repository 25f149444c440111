/* NSCC, the specification's controller, for switches that mark or trim. docs/congestion.md lists what differs
 * from hardware, and why. */
#ifndef MRC_CC_NSCC_H
#define MRC_CC_NSCC_H

#include "cc/cc.h"

struct mrc_nscc {
    struct mrc_cc cc;
    uint64_t epoch_start, achieved, peak_in_flight, previous_peak;
    uint64_t calm_bytes;   /* acknowledged in a row with next to no delay */
    uint64_t ignore_bytes; /* in flight at the last quick adapt, and not yet accounted for */
    uint64_t decreased_at;
    bool wants_quick_adapt;
};

extern const struct mrc_cc_ops mrc_nscc_ops;

#endif
