/* The sender of TCP BBR, version 1 as in Linux: a pacing rate and a window from the best delivery rate and
 * the least round trip. Loss plays no part. Sizes are packets and times are the simulator's. */
#ifndef MRC_SIM_BBR_H
#define MRC_SIM_BBR_H

#include "util/base.h"

enum {
    MRC_BBR_RATE_ROUNDS = 10
};

enum mrc_bbr_state {
    MRC_BBR_STARTUP,
    MRC_BBR_DRAIN,
    MRC_BBR_PROBE_BW
};

/* How things stood when a packet left. Its acknowledgement brings this back. */
struct mrc_bbr_stamp {
    uint64_t sent_at, delivered_at;
    uint32_t number, delivered;
};

struct mrc_bbr {
    enum mrc_bbr_state state;
    double rates[MRC_BBR_RATE_ROUNDS], full_rate;
    uint64_t min_rtt, min_rtt_at, delivered_at, phase_at, probing_rtt_until;
    uint32_t delivered, round_ends, rounds, flat_rounds, phase;
};

void mrc_bbr_acked(struct mrc_bbr *bbr, uint64_t now, const struct mrc_bbr_stamp *stamp, double in_flight);

/* Both need an acknowledgement first. */
double mrc_bbr_window(const struct mrc_bbr *bbr, uint64_t now);
uint64_t mrc_bbr_gap(const struct mrc_bbr *bbr);

#endif
