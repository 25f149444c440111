/* NSCC, the congestion window of one plane of one connection. docs/protocol.md lists what differs from
 * hardware, and why. Sizes are nominal bytes and times are nanoseconds. */
#ifndef MRC_CC_NSCC_H
#define MRC_CC_NSCC_H

#include "cc/cc.h"

/* Round trips over a stretch of time in which none came near the base. */
struct mrc_lasting_delay {
    uint64_t since, least, sum, samples;
    uint64_t before_easing; /* the previous stretch's least, if the window was then cut as a test; or 0 */
    uint8_t tests;          /* such cuts in a row */
    bool had_room;          /* the window has been above a single packet */
};

struct mrc_nscc {
    struct mrc_cc cc;
    double mtu;
    double saved_window; /* from before the receiver's penalty; 0 if none */
    double ceiling;      /* the share of the target that a shallow buffer can hold */
    double rate;         /* delivered bytes per nanosecond, a decaying maximum */
    uint64_t epoch_start, achieved, peak_in_flight, previous_peak;
    uint64_t calm_bytes;   /* acknowledged in a row with next to no delay */
    uint64_t ignore_bytes; /* in flight at the last quick adapt, and not yet accounted for */
    uint64_t decreased_at, marked_at;
    struct mrc_lasting_delay lasting;
    bool starting, wants_quick_adapt;
};

extern const struct mrc_cc_ops mrc_nscc_ops;

#endif
