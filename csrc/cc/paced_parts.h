/* What the paced controller's files share. paced.c measures and keeps the rounds, paced_queue.c answers a
 * queue, paced_rival.c answers someone else's, and paced_loss.c answers loss. */
#ifndef MRC_CC_PACED_PARTS_H
#define MRC_CC_PACED_PARTS_H

#include "cc/paced.h"

#define MRC_MAX_GROWTH 0.25 /* of the window or the cap, in a round trip */
#define MRC_PACING_GAIN 1.25
#define MRC_FAIR_SHARE 0.5 /* of the link, at most, where there is at least one other */

enum {
    MRC_QUEUED_SAMPLES = 3 /* in a row above the limit, before a queue is believed */
};

/* paced_queue.c */
double mrc_paced_noise(const struct mrc_paced *paced);
uint64_t mrc_paced_queue_limit(const struct mrc_paced *paced);
uint64_t mrc_paced_common_limit(const struct mrc_paced *paced);
void mrc_paced_grow(struct mrc_paced *paced, bool calm);
void mrc_paced_follow_queue(struct mrc_paced *paced, uint64_t now);

/* paced_rival.c. The first is for every sample, and the second for a drain that is due. */
void mrc_paced_watch_queue(struct mrc_paced *paced, const struct mrc_cc_feedback *feedback);
bool mrc_paced_meets_rival(struct mrc_paced *paced, uint64_t now, uint64_t queue);
bool mrc_paced_stands_firm(struct mrc_paced *paced, uint64_t now); /* at an overflow */
void mrc_paced_compete(struct mrc_paced *paced, uint64_t now, uint64_t queue);
void mrc_paced_aim_cubic(struct mrc_paced *paced, double plateau);

/* paced_loss.c. The first is true if it has cut the window. */
bool mrc_paced_follow_loss(struct mrc_paced *paced, uint64_t now);
void mrc_paced_acquit(struct mrc_paced *paced, uint64_t now, uint64_t bytes);

static inline double mrc_paced_target(const struct mrc_paced *paced) {
    return (double)mrc_cc_target(&paced->cc);
}

/* The target of a short path, which is also the scale of the hosts' timing. */
static inline double mrc_paced_tick(const struct mrc_paced *paced) {
    return (double)paced->cc.profile->target_delay_ns;
}

/* Between two packets, however small the window or the cap. */
static inline double mrc_paced_longest_gap(const struct mrc_paced *paced) {
    return mrc_least(50 * mrc_paced_tick(paced), 100 * MRC_MILLISECOND);
}

static inline double mrc_paced_best_rate(const struct mrc_paced *paced) {
    double best = 0;
    for (unsigned index = 0; index < MRC_RATE_ROUNDS; index++)
        best = mrc_most(best, paced->rates[index]);
    return best;
}

static inline double mrc_paced_peak_in_flight(const struct mrc_paced *paced) {
    return (double)mrc_max(paced->round.peak_in_flight, paced->previous_peak);
}

/* The part of the window that the sender has lately filled. */
static inline double mrc_paced_used(const struct mrc_paced *paced) {
    return mrc_least(paced->window, mrc_paced_peak_in_flight(paced));
}

/* The window that carries the recent rate with `queue` less in the way. */
static inline double mrc_paced_pipe(const struct mrc_paced *paced, uint64_t queue) {
    double rtt = paced->rtt - (double)(queue + paced->cc.delay->return_queue);
    double sent_rate = mrc_paced_best_rate(paced) / (1 - mrc_loss_filter_background(&paced->loss));
    return sent_rate * mrc_most(rtt, (double)paced->cc.delay->base_rtt);
}

/* Of one packet; 0 if the link's rate is unknown. */
static inline double mrc_paced_time_on_link(const struct mrc_paced *paced) {
    return paced->link_rate > 0 ? paced->cc.mtu / paced->link_rate : 0;
}

/* Whether packets wait behind more than jitter and their own time on the link explain. */
static inline bool mrc_paced_is_queued(const struct mrc_paced *paced) {
    double little = mrc_paced_target(paced) / 3 + mrc_paced_time_on_link(paced);
    return paced->cc.queue_delay > little + 2 * paced->jitter ||
           (paced->round.samples >= 8 && (double)paced->round.least_queue > little + paced->jitter / 2);
}

/* 0 if the link's rate is unknown. */
static inline double mrc_paced_share(const struct mrc_paced *paced) {
    double arriving = paced->cc.window / paced->rtt * (1 - mrc_loss_filter_background(&paced->loss));
    return paced->link_rate > 0 ? arriving / paced->link_rate : 0;
}

static inline void mrc_paced_cut(struct mrc_paced *paced, uint64_t now, double window) {
    paced->window = mrc_least(paced->window, window);
    paced->cut_at = now;
    paced->growth = paced->cc.saved_window = 0;
    paced->queued_samples = paced->calm_rounds = 0;
}

#endif
