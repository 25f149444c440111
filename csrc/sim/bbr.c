#include "sim/bbr.h"

#include "sim/network.h"

#include <math.h>

enum {
    PHASES = 8,
    MIN_WINDOW = 4,
    HEADROOM = 6 /* three of TSO's smallest bursts */
};

static const double STARTUP_GAIN = 2.885;
static const uint64_t RTT_MEMORY = 10 * MRC_SECOND * MRC_SIM_NANOSECOND,
                      PROBE_RTT = 200 * MRC_MILLISECOND * MRC_SIM_NANOSECOND;

static double best_rate(const struct mrc_bbr *bbr) {
    double best = 0;
    for (unsigned index = 0; index < MRC_BBR_RATE_ROUNDS; index++)
        best = fmax(best, bbr->rates[index]);
    return best;
}

static double pipe_of(const struct mrc_bbr *bbr) {
    return best_rate(bbr) * (double)bbr->min_rtt;
}

static double pacing_gain(const struct mrc_bbr *bbr) {
    static const double cycle[PHASES] = {1.25, 0.75, 1, 1, 1, 1, 1, 1};
    if (bbr->state == MRC_BBR_PROBE_BW)
        return cycle[bbr->phase % PHASES];
    return bbr->state == MRC_BBR_STARTUP ? STARTUP_GAIN : 1 / STARTUP_GAIN;
}

static void end_round(struct mrc_bbr *bbr) {
    bbr->round_ends = bbr->delivered;
    if (best_rate(bbr) >= 1.25 * bbr->full_rate) {
        bbr->full_rate = best_rate(bbr);
        bbr->flat_rounds = 0;
    } else if (++bbr->flat_rounds == 3 && bbr->state == MRC_BBR_STARTUP) {
        bbr->state = MRC_BBR_DRAIN;
    }
    bbr->rates[++bbr->rounds % MRC_BBR_RATE_ROUNDS] = 0;
}

void mrc_bbr_acked(struct mrc_bbr *bbr, uint64_t now, const struct mrc_bbr_stamp *stamp, double in_flight) {
    bool expired = bbr->delivered && now - bbr->min_rtt_at > RTT_MEMORY;
    uint64_t rtt = now - stamp->sent_at;
    if (!bbr->delivered || expired || rtt < bbr->min_rtt) {
        bbr->min_rtt = rtt;
        bbr->min_rtt_at = now;
    }
    if (expired)
        bbr->probing_rtt_until = now + rtt + PROBE_RTT;
    bbr->delivered++;
    bbr->delivered_at = now;
    if (stamp->delivered >= bbr->round_ends)
        end_round(bbr);
    double *rate = &bbr->rates[bbr->rounds % MRC_BBR_RATE_ROUNDS];
    *rate = fmax(*rate, (bbr->delivered - stamp->delivered) / (double)(now - stamp->delivered_at));
    bool drained = in_flight <= pipe_of(bbr) + HEADROOM;
    if (bbr->state == MRC_BBR_DRAIN && drained)
        bbr->state = MRC_BBR_PROBE_BW;
    if (now - bbr->phase_at > bbr->min_rtt || (pacing_gain(bbr) < 1 && drained)) {
        bbr->phase++;
        bbr->phase_at = now;
    }
}

double mrc_bbr_window(const struct mrc_bbr *bbr, uint64_t now) {
    if (now < bbr->probing_rtt_until)
        return MIN_WINDOW;
    return (bbr->state == MRC_BBR_PROBE_BW ? 2 : STARTUP_GAIN) * pipe_of(bbr) + HEADROOM;
}

uint64_t mrc_bbr_gap(const struct mrc_bbr *bbr) {
    MRC_ASSERT(bbr->delivered > 0);
    return (uint64_t)(1 / (0.99 * pacing_gain(bbr) * best_rate(bbr))) + 1;
}
