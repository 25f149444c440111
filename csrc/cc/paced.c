#include "cc/paced_parts.h"

enum {
    MAX_LAG = 4, /* in ticks */
    PACKETS_PER_TIMING = 24,
    LONE_BURSTS = 256 * 1024
};

static const double STARTING_GAIN = 1.5, SHALLOW_GAIN = 1.03;

static struct mrc_paced *state_of(struct mrc_cc *cc) {
    return MRC_CONTAINER(cc, struct mrc_paced, cc);
}

static double pacing_rate(const struct mrc_paced *paced, double window) {
    /* A round trip at the higher rate, as after a pause, must not queue more than the target. */
    double margin = mrc_least(MRC_PACING_GAIN - 1, mrc_paced_target(paced) / paced->rtt + paced->growth);
    double gain = paced->shallow                       ? SHALLOW_GAIN
                  : paced->mode == MRC_PACED_COMPETING ? MRC_PACING_GAIN
                                                       : 1 + margin;
    if (paced->mode == MRC_PACED_STARTING)
        gain = STARTING_GAIN;
    /* Below one packet, only the pacer holds the sender back. */
    double rate = (window < paced->cc.mtu ? 1 : gain) * window / paced->rtt;
    /* Acknowledgements leave a queue on the way back in bunches, which must not set the pace. */
    if (paced->link_rate > 0 && (double)paced->cc.delay->return_queue > 2 * mrc_paced_target(paced))
        rate = mrc_least(rate, mrc_most(paced->link_rate, 1.15 * paced->mean_rate));
    if (paced->cap.rate > 0)
        return mrc_least(rate, paced->cap.rate);
    return paced->rounds ? rate : 0; /* a short transfer should take one round trip */
}

static void publish(struct mrc_paced *paced) {
    struct mrc_cc *cc = &paced->cc;
    double most = (double)cc->profile->max_window;
    double least = cc->mtu * mrc_least(1, paced->rtt / mrc_paced_longest_gap(paced));
    paced->window = mrc_most(least, mrc_least(paced->window, most));
    /* Acknowledgements that wait in a queue stand for data that has left the network. The best rate may
     * be a token bucket's burst, so the window bounds it. */
    double rate = mrc_least(mrc_paced_best_rate(paced),
                            2 * paced->window / ((double)cc->delay->base_rtt + cc->queue_delay));
    double window = mrc_least(paced->window + rate * (double)cc->delay->return_queue, most);
    cc->window = mrc_most(cc->mtu, window);
    cc->pacing_rate = pacing_rate(paced, window);
    cc->rationed = paced->cap.rate > 0 || paced->window < cc->mtu;
    cc->jostled = paced->mode == MRC_PACED_COMPETING && paced->contest.firm;
    if (paced->link_sample_count < MRC_LINK_SAMPLES)
        cc->wants_link_rate = paced->rounds == 0 || cc->queue_delay > mrc_paced_target(paced) / 2;
    else
        cc->wants_link_rate =
            paced->untimed_packets >= PACKETS_PER_TIMING &&
            (paced->mode == MRC_PACED_COMPETING || paced->drains.count > 1 || paced->contest.spills);
    MRC_ASSERT(paced->window > 0 && cc->pacing_rate >= 0);
}

static void begin_round(struct mrc_paced *paced, uint64_t now, uint64_t in_flight) {
    paced->previous_peak = paced->round.peak_in_flight;
    paced->round = (struct mrc_round){.start = now, .peak_in_flight = in_flight, .least_queue = UINT64_MAX};
}

static void start(struct mrc_cc *cc, uint64_t now, double window) {
    struct mrc_paced *paced = state_of(cc);
    MRC_ASSERT(cc->delay->base_rtt > 0 && cc->mtu > 0);
    *paced =
        (struct mrc_paced){.cc = {.ops = cc->ops, .profile = cc->profile, .delay = cc->delay, .mtu = cc->mtu},
                           .mode = window > 0 ? MRC_PACED_GROWING : MRC_PACED_STARTING,
                           .window = window > 0 ? window : (double)cc->profile->initial_window,
                           .growth = window > 0 ? 0 : 1,
                           .rtt = (double)cc->delay->base_rtt,
                           .contest = {.emptied_at = now, .smooth.start = now},
                           .spell.start = now};
    begin_round(paced, now, 0);
    publish(paced);
}

static void measure_round(struct mrc_paced *paced, uint64_t now) {
    const struct mrc_round *round = &paced->round;
    double rate = (double)round->delivered / (double)(now - round->start);
    /* A sender that ran out of data shows only that the plane is at least so fast, unless much was lost. */
    if (!round->exhausted || round->fates.lost > round->fates.packets / 4 ||
        rate > mrc_paced_best_rate(paced) || paced->rounds == 0)
        paced->rates[paced->rounds++ % MRC_RATE_ROUNDS] = rate;
    mrc_loss_filter_observe(&paced->loss, round->fates, round->tested);
    double weight =
        mrc_least(0.5, (double)(now - round->start) / (4 * mrc_most(paced->rtt, mrc_paced_tick(paced))));
    paced->mean_rate += weight * (rate - paced->mean_rate);
    if (paced->mean_rate > 1.5 * MRC_FAIR_SHARE * paced->link_rate)
        paced->brim = 0;
    paced->top_rate = mrc_most(rate, paced->top_rate * 0.99);
    paced->lag += (mrc_least((double)round->most_lag, MAX_LAG * mrc_paced_tick(paced)) - paced->lag) / 8;
    paced->cc.rate = paced->mode == MRC_PACED_STARTING ? paced->link_rate : mrc_paced_best_rate(paced);
    paced->cc.overflowing = paced->cc.queue_delay > 2 * mrc_paced_target(paced);
}

static void end_round(struct mrc_paced *paced, uint64_t now, uint64_t in_flight) {
    measure_round(paced, now);
    if (paced->mode == MRC_PACED_DRAINING) {
        paced->window = paced->drains.resume_window;
        paced->mode = MRC_PACED_GROWING;
    } else if (!mrc_paced_follow_loss(paced, now) && paced->round.samples) {
        mrc_paced_follow_queue(paced, now);
    }
    if (paced->loss.excess == 0)
        paced->spell = (struct mrc_spell){.start = now};
    begin_round(paced, now, in_flight);
}

/* On a short path a round has several round trips, so that one pause of a host does not fill it. */
static void end_round_if_over(struct mrc_paced *paced, uint64_t now, uint64_t sent_at, uint64_t in_flight) {
    if (sent_at >= paced->round.start && (double)(now - paced->round.start) > mrc_paced_tick(paced) / 2)
        end_round(paced, now, in_flight);
    publish(paced);
}

static void sent(struct mrc_cc *cc, uint64_t in_flight, bool exhausted) {
    struct mrc_round *round = &state_of(cc)->round;
    round->peak_in_flight = mrc_max(round->peak_in_flight, in_flight);
    round->exhausted |= exhausted;
}

/* The upper quartile of the latest: other traffic spreads a burst more often than anything squeezes it. */
static void sample_link_rate(struct mrc_paced *paced, double sample) {
    float *samples = paced->link_samples;
    samples[paced->link_sample_count++ % MRC_LINK_SAMPLES] = (float)sample;
    uint64_t count = mrc_min(paced->link_sample_count, MRC_LINK_SAMPLES);
    float chosen = 0;
    for (unsigned index = 0; index < count; index++) {
        unsigned no_less = 0;
        for (unsigned other = 0; other < count; other++)
            no_less += samples[other] >= samples[index];
        if (no_less > count / 4 && samples[index] > chosen)
            chosen = samples[index];
    }
    paced->link_rate = chosen;
    paced->untimed_packets = 0;
}

static void sample_queue(struct mrc_paced *paced, const struct mrc_cc_feedback *feedback) {
    struct mrc_cc *cc = &paced->cc;
    double queue = (double)feedback->queue;
    double weight = mrc_least(0.5, mrc_most((double)feedback->bytes / cc->window, 1.0 / 32));
    cc->queue_delay += weight * (queue - cc->queue_delay);
    paced->jitter += (fabs(queue - paced->last_queue) - paced->jitter) / 16;
    paced->last_queue = queue;
    if (paced->brim > 0)
        paced->brim = mrc_most(paced->brim, cc->queue_delay);
    mrc_paced_watch_queue(paced, feedback);
    /* With no queue, a token bucket passes a burst at any rate. */
    if (feedback->link_rate > 0 && queue > mrc_paced_target(paced) / 2)
        sample_link_rate(paced, feedback->link_rate);
    if (feedback->sent_at < paced->cut_at)
        return;
    bool queued = feedback->queue > mrc_paced_queue_limit(paced);
    paced->queued_samples = queued ? (uint8_t)mrc_min(paced->queued_samples + 1U, MRC_QUEUED_SAMPLES) : 0;
    paced->round.samples++;
    paced->round.least_queue = mrc_min(paced->round.least_queue, feedback->queue);
}

/* A window that the sender does not use proves nothing. The margin lets lone bursts reach full size, and
 * a plane that was cut wins back the share that a new one would get. */
static bool may_grow(const struct mrc_paced *paced) {
    double peak = mrc_paced_peak_in_flight(paced);
    double most =
        mrc_most(mrc_least(5 * peak, 2 * peak + LONE_BURSTS), (double)paced->cc.profile->initial_window);
    return paced->window < most &&
           (paced->queued_samples < MRC_QUEUED_SAMPLES || paced->mode == MRC_PACED_COMPETING);
}

static void count_fates(struct mrc_paced *paced, uint64_t sent_at, double packets, double lost) {
    struct mrc_round *round = &paced->round;
    round->fates.packets += packets;
    round->fates.lost += lost;
    if (sent_at < paced->overflowed_at)
        return;
    round->tested.packets += packets;
    round->tested.lost += lost;
}

static void acked(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback) {
    struct mrc_paced *paced = state_of(cc);
    paced->rtt = (double)mrc_max(feedback->response, 1);
    paced->crowded = feedback->crowded;
    paced->round.most_lag = mrc_max(paced->round.most_lag, feedback->lag);
    paced->round.delivered += feedback->bytes;
    paced->untimed_packets += feedback->packets;
    paced->cycle.delivered += feedback->bytes;
    count_fates(paced, feedback->sent_at, (double)feedback->packets, 0);
    if (feedback->sent_at >= paced->cut_at) {
        paced->round.arrived += (uint32_t)feedback->packets;
        paced->round.marked |= feedback->marked;
        paced->spell.delivered += feedback->bytes;
    }
    if (feedback->rtt)
        sample_queue(paced, feedback);
    paced->window = mrc_cc_penalise(cc, paced->window, feedback);
    if (!feedback->penalty && may_grow(paced))
        paced->window += paced->growth * mrc_least((double)feedback->bytes, paced->window);
    end_round_if_over(paced, feedback->now, feedback->sent_at, feedback->in_flight);
}

static void lost(struct mrc_cc *cc, const struct mrc_cc_loss *loss) {
    struct mrc_paced *paced = state_of(cc);
    count_fates(paced, loss->sent_at, 1, 1);
    if (loss->sent_at < paced->cut_at || (loss->kind == MRC_LOSS_UNTRIED && !mrc_paced_is_queued(paced)))
        return;
    paced->round.lost++;
    paced->spell.lost += loss->bytes;
    end_round_if_over(paced, loss->now, loss->sent_at, loss->in_flight);
}

static void acquit(struct mrc_cc *cc, uint64_t now, uint64_t bytes) {
    mrc_paced_acquit(state_of(cc), now, bytes);
    publish(state_of(cc));
}

const struct mrc_cc_ops mrc_paced_ops = {
    .start = start, .sent = sent, .acked = acked, .lost = lost, .acquit = acquit};
