/* NSCC, the congestion window of one plane of one connection. docs/protocol.md lists what differs from
 * hardware, and why. Sizes are nominal bytes and times are nanoseconds. */
#ifndef MRC_NSCC_H
#define MRC_NSCC_H

#include "core/base.h"

/* Round trips over a stretch of time in which none came near the base. */
struct mrc_lasting_delay {
    uint64_t since, least, sum, samples;
    uint64_t before_easing; /* the previous stretch's least, if the window was then cut as a test; or 0 */
    uint8_t tests;          /* such cuts in a row */
    bool had_room;          /* the window has been above a single packet */
};

struct mrc_nscc {
    const struct mrc_congestion *profile;
    double window, mtu;
    double saved_window; /* from before the receiver's penalty; 0 if none */
    double average_delay;
    double ceiling; /* the share of the target that a shallow buffer can hold */
    double rate;    /* delivered bytes per nanosecond, a decaying maximum */
    uint64_t base_rtt;
    uint64_t epoch_start, achieved, peak_in_flight, previous_peak;
    uint64_t calm_bytes;   /* acknowledged in a row with next to no delay */
    uint64_t ignore_bytes; /* in flight at the last quick adapt, and not yet accounted for */
    uint64_t decreased_at, marked_at;
    struct mrc_lasting_delay lasting;
    bool starting, wants_quick_adapt;
};

struct mrc_nscc_feedback {
    uint64_t now, bytes, in_flight;
    uint64_t rtt; /* 0 if there is no valid sample */
    uint8_t penalty;
    bool marked, restore;
};

enum mrc_loss_kind {
    MRC_LOSS_ISOLATED,  /* as likely a bad cable as a full queue */
    MRC_LOSS_SILENT,    /* a whole burst: a full queue or a dead path */
    MRC_LOSS_CLUSTERED, /* a run within a burst, or a high rate of loss: a full queue */
    MRC_LOSS_TRIMMED
};

void mrc_nscc_init(struct mrc_nscc *nscc, const struct mrc_congestion *profile, uint64_t mtu,
                   uint64_t base_rtt, uint64_t now);
void mrc_nscc_acknowledged(struct mrc_nscc *nscc, const struct mrc_nscc_feedback *feedback);
void mrc_nscc_lost(struct mrc_nscc *nscc, uint64_t now, uint64_t sent_at, uint64_t bytes, uint64_t in_flight,
                   enum mrc_loss_kind kind);

/* The target delay before any scaling by the window, which is also the plane's scale of timing noise. */
static inline uint64_t mrc_nscc_target(const struct mrc_nscc *nscc) {
    return mrc_max(nscc->profile->target_delay_ns, nscc->base_rtt / 4);
}

/* Whether the plane has a queue worth avoiding, and this sample's path has far less of it. */
static inline bool mrc_nscc_is_quick(const struct mrc_nscc *nscc, uint64_t rtt) {
    return nscc->average_delay > (double)mrc_nscc_target(nscc) / 8 &&
           (double)mrc_excess(rtt, nscc->base_rtt) <= nscc->average_delay / 2;
}

static inline void mrc_nscc_sent(struct mrc_nscc *nscc, uint64_t in_flight) {
    nscc->peak_in_flight = mrc_max(nscc->peak_in_flight, in_flight);
}

#endif
