/* A smoothed round-trip time and its variation, with TCP's weights. */
#ifndef MRC_PATH_RTT_H
#define MRC_PATH_RTT_H

#include "util/base.h"

struct mrc_rtt {
    uint64_t smoothed, variation, latest;
};

static inline struct mrc_rtt mrc_rtt_first(uint64_t sample) {
    return (struct mrc_rtt){.smoothed = sample, .variation = sample / 4, .latest = sample};
}

/* A sample counts as at most twice the estimate plus `noise`, so that one pause of either host does not
 * slow loss detection for long afterwards. */
static inline void mrc_rtt_add(struct mrc_rtt *rtt, uint64_t sample, uint64_t noise) {
    sample = mrc_min(sample, 2 * rtt->smoothed + noise);
    uint64_t error = mrc_max(sample, rtt->smoothed) - mrc_min(sample, rtt->smoothed);
    rtt->variation = (3 * rtt->variation + error) / 4;
    rtt->smoothed = (7 * rtt->smoothed + sample) / 8;
    rtt->latest = sample;
}

static inline uint64_t mrc_rtt_expected(const struct mrc_rtt *rtt) {
    return mrc_max(rtt->smoothed, rtt->latest);
}

#endif
