/* Growing until a queue stands, and draining it. All flows see a queue at about the same time and drain it
 * together, so a latecomer learns the base round trip too. */
#include "cc/paced_parts.h"
#include "cc/pacer.h"

static const double MAX_STRETCH = 3.5; /* of the limit, in units */
static const double BELOW_BRIM = 0.6;  /* the common limit, of a buffer that has overflowed */

/* One packet's time on the link, as far as is known. */
static double packet_time(const struct mrc_paced *paced) {
    double rate = paced->link_rate > 0 ? mrc_most(paced->link_rate, paced->mean_rate) : paced->top_rate;
    return paced->cc.mtu / mrc_most(rate, paced->cc.mtu / paced->rtt);
}

static double unit_of_queue(const struct mrc_paced *paced) {
    return mrc_most(mrc_paced_tick(paced), 0.75 * packet_time(paced));
}

/* What is not a standing queue: the time that two packets take on the link, and the path's jitter. Nor is
 * what keeps the link busy while the hosts are not looking. */
double mrc_paced_noise(const struct mrc_paced *paced) {
    return mrc_most(0, 2 * packet_time(paced) - mrc_paced_target(paced) / 2) + 0.6 * paced->jitter +
           paced->lag;
}

static uint64_t stretched_limit(const struct mrc_paced *paced, double stretch) {
    double target = mrc_paced_target(paced), unit = unit_of_queue(paced);
    double scale =
        paced->brim > 0 ? mrc_least(1, BELOW_BRIM * paced->brim / (target + (MAX_STRETCH - 1) * unit)) : 1;
    /* Below its own bursts, a flow would drain for ever. */
    double own = scale < 1 ? 1.5 * (double)mrc_pacer_slice(&paced->cc) * mrc_paced_share(paced) : 0;
    return (uint64_t)(mrc_most(scale * (target + (stretch - 1) * unit), own) + mrc_paced_noise(paced));
}

/* The queue at which to back off. Small windows and low rates do so later, which evens out shares. */
uint64_t mrc_paced_queue_limit(const struct mrc_paced *paced) {
    double packets = paced->window / paced->cc.mtu, gap = paced->rtt * paced->cc.mtu / paced->cc.window;
    return stretched_limit(paced,
                           mrc_least(0.25 + 3 / sqrt(packets) + 2 * gap / unit_of_queue(paced), MAX_STRETCH));
}

/* The queue that every flow of this kind backs off from, however many there are. */
uint64_t mrc_paced_common_limit(const struct mrc_paced *paced) {
    return stretched_limit(paced, MAX_STRETCH);
}

static bool is_calm(const struct mrc_paced *paced) {
    double calm = (double)mrc_paced_queue_limit(paced) / 4;
    return (double)paced->round.least_queue < calm && paced->cc.queue_delay < calm + 2 * paced->jitter &&
           !paced->loss.uneasy;
}

/* A step by the square root of the window evens out shares. While no queue shows, it doubles each round. */
void mrc_paced_grow(struct mrc_paced *paced, bool calm) {
    double step = 0.25 * sqrt(paced->cc.mtu / paced->window);
    paced->calm_rounds = calm ? (uint8_t)mrc_min(paced->calm_rounds + 1U, 16) : 0;
    paced->growth = mrc_least(step * (1 << mrc_sub_sat(paced->calm_rounds, 2)),
                              paced->calm_rounds < 12 ? MRC_MAX_GROWTH : 2 * MRC_MAX_GROWTH);
    paced->mode = MRC_PACED_GROWING;
}

/* For one round the window is a little less than the path holds. After that it is a fifth less than before.
 */
static void drain(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_drains *drains = &paced->drains;
    bool starting = paced->mode == MRC_PACED_STARTING;
    double used = mrc_paced_used(paced), pipe = mrc_least(mrc_paced_pipe(paced, queue), used);
    if (!drains->count)
        *drains = (struct mrc_drains){.window = starting ? pipe : used, .start = now, .queue = queue};
    paced->cap.rate = 0; /* where a queue stands, the window is in control */
    paced->shallow = false;
    if (mrc_paced_meets_rival(paced, now, queue))
        return;
    drains->count += drains->count < UINT8_MAX;
    drains->resume_window = mrc_most(mrc_least(pipe, 0.9 * used), starting ? used / 4 : 0.8 * used);
    /* A window far beyond the path, as after a token bucket has run dry, need not come down by fifths. */
    double ample = 2 * (double)paced->round.delivered / (double)(now - paced->round.start) *
                   (double)(paced->cc.delay->base_rtt + mrc_paced_common_limit(paced));
    if (ample < drains->resume_window) {
        drains->resume_window = mrc_most(ample, used / 4);
        pipe = mrc_least(pipe, drains->resume_window);
    }
    paced->mode = MRC_PACED_DRAINING;
    pipe *= 0.9;
    mrc_paced_cut(paced, now, mrc_most(pipe, mrc_least(pipe + 2 * paced->cc.mtu, used / 3 + pipe / 2)));
}

void mrc_paced_follow_queue(struct mrc_paced *paced, uint64_t now) {
    MRC_ASSERT(paced->round.samples > 0);
    uint64_t queue = paced->round.least_queue, limit = mrc_paced_queue_limit(paced);
    if (paced->mode == MRC_PACED_COMPETING) {
        mrc_paced_compete(paced, now, queue);
        return;
    }
    if (queue > limit) {
        if (paced->queued_samples == MRC_QUEUED_SAMPLES)
            drain(paced, now, queue);
        return;
    }
    /* On a long path all flows of this kind drain at once. One that drained alone need not yield. */
    if (paced->drains.count == 1 && queue > limit / 6 && mrc_paced_target(paced) > mrc_paced_tick(paced))
        paced->window = mrc_most(paced->window, paced->drains.window);
    paced->drains.count = 0;
    if (paced->mode != MRC_PACED_STARTING)
        mrc_paced_grow(paced, is_calm(paced));
}
