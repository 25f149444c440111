#include "cc/paced.h"

enum {
    OWN_PACKETS = 2,
    QUEUED_SAMPLES = 3,
    FAILED_DRAINS = 3,
    CLAIMS = 3,
    MAX_LAG = 4, /* in target delays */
    STEADY_ROUNDS = 8,
    PACKETS_PER_RAISE = 32,
    CYCLE_PACKETS = 16,
    LONE_BURSTS = 256 * 1024
};

static const double MAX_STRETCH = 3.5;
static const double MAX_GROWTH = 0.25, PACING_GAIN = 1.25;
static const double FAIR_SHARE = 0.5; /* of the link, at most, since there is at least one other */
static const uint64_t CONTEST_MEMORY = 10 * MRC_SECOND;

static struct mrc_paced *state_of(struct mrc_cc *cc) {
    return MRC_CONTAINER(cc, struct mrc_paced, cc);
}

/* Between two packets, however small the window or the cap. */
static uint64_t longest_gap(const struct mrc_paced *paced) {
    return mrc_min(50 * paced->cc.profile->target_delay_ns, 100 * MRC_MILLISECOND);
}

static double best_rate(const struct mrc_paced *paced) {
    double best = 0;
    for (unsigned index = 0; index < MRC_RATE_ROUNDS; index++)
        best = mrc_most(best, paced->rates[index]);
    return best;
}

/* One packet's time on the link, as far as is known. */
static double packet_time(const struct mrc_paced *paced) {
    return paced->cc.mtu / mrc_most(paced->link_rate, mrc_most(paced->top_rate, paced->cc.mtu / paced->rtt));
}

static double unit_of_queue(const struct mrc_paced *paced) {
    return mrc_most((double)paced->cc.profile->target_delay_ns, 0.75 * packet_time(paced));
}

/* What is not a standing queue: the time that a few packets take on the link, and the path's jitter. Nor is
 * what keeps the link busy while the hosts are not looking. */
static double noise(const struct mrc_paced *paced) {
    return mrc_most(0, OWN_PACKETS * packet_time(paced) - (double)mrc_cc_target(&paced->cc) / 2) +
           0.6 * paced->jitter + paced->lag;
}

/* The queue at which to back off. Smaller windows do so later, which evens out shares. */
static uint64_t queue_limit(const struct mrc_paced *paced) {
    double unit = unit_of_queue(paced), packets = paced->window / paced->cc.mtu;
    double stretch = 0.25 + 3 / sqrt(packets) + 2 * paced->rtt / unit * paced->cc.mtu / paced->cc.window;
    return (uint64_t)((double)mrc_cc_target(&paced->cc) + (mrc_least(stretch, MAX_STRETCH) - 1) * unit +
                      noise(paced));
}

/* The queue that every flow of this kind backs off from, however many there are. */
static uint64_t common_limit(const struct mrc_paced *paced) {
    return (uint64_t)((double)mrc_cc_target(&paced->cc) + (MAX_STRETCH - 1) * unit_of_queue(paced) +
                      noise(paced));
}

static double peak_in_flight(const struct mrc_paced *paced) {
    return (double)mrc_max(paced->round.peak_in_flight, paced->previous_peak);
}

/* The window that carries the recent rate with no queue. */
static double pipe_size(const struct mrc_paced *paced, uint64_t queue) {
    double rtt = paced->rtt - (double)(queue + paced->cc.delay->return_queue);
    double sent_rate = best_rate(paced) / (1 - mrc_loss_filter_background(&paced->loss));
    return sent_rate * mrc_most(rtt, (double)paced->cc.delay->base_rtt);
}

static void publish(struct mrc_paced *paced) {
    struct mrc_cc *cc = &paced->cc;
    double most = (double)cc->profile->max_window;
    double least = cc->mtu * mrc_least(1, paced->rtt / (double)longest_gap(paced));
    paced->window = mrc_most(least, mrc_least(paced->window, most));
    /* Acknowledgements that wait in a queue stand for data that has left the network. */
    double returning = best_rate(paced) * (double)cc->delay->return_queue;
    cc->window = mrc_most(cc->mtu, mrc_least(paced->window + returning, most));
    cc->pacing_rate = (paced->mode == MRC_PACED_STARTING ? 1.5
                       : paced->shallow                  ? 1.03
                                                         : PACING_GAIN) *
                      cc->window / paced->rtt;
    if (paced->window + returning < cc->mtu)
        cc->pacing_rate = (paced->window + returning) / paced->rtt;
    if (paced->rate_cap > 0)
        cc->pacing_rate = mrc_least(cc->pacing_rate, paced->rate_cap);
    else if (paced->rounds == 0)
        cc->pacing_rate = 0; /* a short transfer should take one round trip */
    cc->rationed = paced->rate_cap > 0 || paced->window < cc->mtu;
    cc->wants_link_rate = paced->mode == MRC_PACED_COMPETING || paced->drains > 1 || paced->rounds == 0 ||
                          (paced->link_rate == 0 && cc->queue_delay > (double)mrc_cc_target(cc) / 2);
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
                           .emptied_at = now,
                           .spell.start = now};
    begin_round(paced, now, 0);
    publish(paced);
}

static void cut(struct mrc_paced *paced, uint64_t now, double window) {
    paced->window = mrc_least(paced->window, window);
    paced->cut_at = now;
    paced->queued_samples = 0;
    paced->growth = 0;
    paced->calm_rounds = 0;
    paced->cc.saved_window = 0;
}

static bool is_calm(const struct mrc_paced *paced) {
    double limit = (double)queue_limit(paced);
    return (double)paced->round.least_queue < limit / 4 &&
           paced->cc.queue_delay < limit / 4 + 2 * paced->jitter && !paced->loss.uneasy;
}

/* A step by the square root of the window evens out shares. While no queue shows, it doubles each round. */
static void grow(struct mrc_paced *paced, bool calm) {
    double step = 0.25 * sqrt(paced->cc.mtu / paced->window);
    paced->calm_rounds = calm ? (uint8_t)mrc_min(paced->calm_rounds + 1U, 16) : 0;
    paced->growth = mrc_least(step * (1 << mrc_sub_sat(paced->calm_rounds, 2)),
                              paced->calm_rounds < 12 ? MAX_GROWTH : 2 * MAX_GROWTH);
    paced->mode = MRC_PACED_GROWING;
}

/* Competing */

static struct mrc_stretch new_stretch(uint64_t now) {
    return (struct mrc_stretch){.start = now, .least = UINT64_MAX};
}

static void extend(struct mrc_stretch *stretch, uint64_t queue) {
    stretch->least = mrc_min(stretch->least, queue);
    stretch->most = mrc_max(stretch->most, queue);
    stretch->rounds++;
}

/* TCP's packets are as large as the link allows, and those that hold 4 KiB mostly allow 9000 bytes. */
static double in_segments(const struct mrc_paced *paced, double bytes) {
    return bytes / (2 * paced->cc.mtu);
}

static void aim_cubic(struct mrc_paced *paced, double plateau) {
    mrc_cubic_aim(&paced->cubic, in_segments(paced, paced->window), in_segments(paced, plateau));
}

static void begin_competing(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    paced->undrained_queue = queue;
    paced->mode = MRC_PACED_COMPETING;
    paced->rate_cap = 0;
    paced->window = mrc_most(paced->undrained_window, paced->cc.mtu);
    paced->steady = paced->contest = new_stretch(now);
    if (!paced->competed_at || now - paced->competed_at > CONTEST_MEMORY)
        paced->claims = CLAIMS;
    paced->competed_at = now;
    aim_cubic(paced, paced->window);
}

static double share_of_link(const struct mrc_paced *paced) {
    double background = mrc_loss_filter_background(&paced->loss);
    return paced->link_rate > 0 ? paced->cc.window / paced->rtt * (1 - background) / paced->link_rate : 0;
}

/* Nobody who competes holds a queue still. A delay that does, or that outlasts all memory, is the route's. */
static bool finds_longer_route(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    uint64_t target = mrc_cc_target(&paced->cc);
    extend(&paced->contest, queue);
    extend(&paced->steady, queue);
    if (paced->steady.most - paced->steady.least > target / 8)
        paced->steady = new_stretch(now);
    bool steady = paced->steady.rounds >= STEADY_ROUNDS && now - paced->steady.start > 32 * target;
    if (!steady && (now - paced->contest.start < CONTEST_MEMORY || paced->contest.rounds < STEADY_ROUNDS))
        return false;
    mrc_delay_rebase(paced->cc.delay, steady ? paced->steady.least : paced->contest.least);
    paced->contest = new_stretch(now);
    return steady;
}

static void compete(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    paced->competed_at = now;
    if (queue < mrc_min(common_limit(paced), paced->undrained_queue / 2) ||
        finds_longer_route(paced, now, queue)) {
        paced->drains = 0;
        paced->emptied_at = now;
        grow(paced, false);
        return;
    }
    double share = share_of_link(paced), segments = in_segments(paced, paced->window);
    if (share > FAIR_SHARE) {
        paced->growth = 0;
        if (share > 1.1 * FAIR_SHARE)
            paced->window *= 0.9;
        aim_cubic(paced, paced->window);
        return;
    }
    double elapsed = (double)(now - paced->round.start) / 1e9;
    paced->growth = mrc_cubic_step(&paced->cubic, segments, elapsed, paced->rtt / 1e9) / segments;
    /* CUBIC alone would take minutes to win its share of a deep queue. */
    if (!paced->claims)
        return;
    double haste = queue > 4 * common_limit(paced) ? 1 : MAX_GROWTH / 2;
    paced->growth =
        mrc_most(paced->growth, share > 0 ? mrc_least((FAIR_SHARE / share - 1) / 2, haste) : MAX_GROWTH / 2);
}

/* Draining */

/* Flows of this kind all back off by the common limit. So whoever holds the queue well above it, or just
 * above it for long, or until it overflows, is of another kind. */
static bool has_rival(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    uint64_t limit = common_limit(paced), elapsed = now - paced->undrained_since;
    bool falling = queue < paced->undrained_queue / 4 * 3;
    paced->strikes = falling || queue < limit + limit / 4 ? 0 : paced->strikes + 1;
    paced->undrained_queue = falling ? queue : paced->undrained_queue;
    if ((double)(now - paced->emptied_at) > mrc_most(64 * unit_of_queue(paced), 12 * paced->rtt))
        return true;
    if (paced->smooth.rounds >= 12 && now - paced->smooth.start > 32 * paced->cc.profile->target_delay_ns)
        return true;
    if (paced->drains < FAILED_DRAINS || elapsed < 4 * limit)
        return false;
    return paced->strikes > FAILED_DRAINS ||
           (!falling && paced->lost_at > paced->undrained_since + elapsed / 2 &&
            mrc_loss_filter_background(&paced->loss) < 0.01);
}

static void drain(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    bool starting = paced->mode == MRC_PACED_STARTING;
    double used = mrc_least(paced->window, peak_in_flight(paced)), pipe = pipe_size(paced, queue);
    if (!paced->drains) {
        paced->undrained_window = starting ? mrc_least(pipe, used) : used;
        paced->undrained_queue = queue;
        paced->undrained_since = now;
        paced->strikes = 0;
    }
    if (has_rival(paced, now, queue)) {
        begin_competing(paced, now, queue);
        return;
    }
    paced->drains += paced->drains < UINT8_MAX;
    paced->shallow = false;
    paced->rate_cap = 0;
    paced->resume_window = mrc_most(mrc_least(pipe, 0.9 * used), starting ? used / 4 : 0.8 * used);
    paced->mode = MRC_PACED_DRAINING;
    pipe = 0.9 * mrc_least(pipe, used);
    cut(paced, now, mrc_most(pipe, mrc_least(pipe + 2 * paced->cc.mtu, used * 0.33 + pipe / 2)));
}

static void follow_queue(struct mrc_paced *paced, uint64_t now) {
    uint64_t queue = paced->round.least_queue, limit = queue_limit(paced);
    if (paced->mode == MRC_PACED_COMPETING) {
        compete(paced, now, queue);
    } else if (queue > limit) {
        if (paced->queued_samples >= QUEUED_SAMPLES)
            drain(paced, now, queue);
    } else {
        /* On a long path all flows of this kind drain at once. Who drained alone need not yield. */
        if (paced->drains == 1 && queue > limit / 6 &&
            mrc_cc_target(&paced->cc) > paced->cc.profile->target_delay_ns)
            paced->window = mrc_most(paced->window, paced->undrained_window);
        paced->drains = 0;
        if (paced->mode != MRC_PACED_STARTING)
            grow(paced, is_calm(paced));
    }
}

/* Loss */

static void cap_rate(struct mrc_paced *paced, uint64_t now, double rate) {
    double floor = paced->cc.mtu / mrc_most((double)longest_gap(paced), paced->rtt);
    paced->rate_cap = mrc_most(rate, floor);
    paced->cap_raised_at = now;
    paced->cap_raises = 0;
    paced->packets_under_cap = 0;
}

/* Slowly at first, since the limit that it met is likely still there. */
static void raise_cap(struct mrc_paced *paced, uint64_t now) {
    paced->packets_under_cap += paced->round.arrived;
    if (paced->rate_cap == 0 || !paced->round.arrived || paced->loss.uneasy ||
        (paced->packets_under_cap < PACKETS_PER_RAISE && now - paced->cap_raised_at < longest_gap(paced) / 2))
        return;
    paced->rate_cap *= 1 + mrc_least(0.01 * pow(1.5, paced->cap_raises), MAX_GROWTH);
    paced->cap_raises += paced->cap_raises < 16;
    paced->cap_raised_at = now;
    paced->packets_under_cap = 0;
    if (paced->rate_cap > 2 * PACING_GAIN * paced->cc.window / paced->rtt)
        paced->rate_cap = 0;
}

static bool is_queued(const struct mrc_paced *paced) {
    return paced->cc.queue_delay > (double)mrc_cc_target(&paced->cc) / 3 + 2 * paced->jitter +
                                       (paced->link_rate > 0 ? paced->cc.mtu / paced->link_rate : 0);
}

/* The share of the spell's packets that the bottleneck passed. A few packets prove little. */
static double passed_share(const struct mrc_paced *paced) {
    double delivered = (double)paced->spell.delivered + 2 * paced->cc.mtu;
    double share = delivered / (delivered + (double)paced->spell.lost);
    return mrc_least(1, share / (1 - mrc_loss_filter_background(&paced->loss) / 2));
}

/* The rate that whatever drops packets without queueing them seems to allow. */
static double allowed_rate(const struct mrc_paced *paced, uint64_t now) {
    const struct mrc_spell *spell = &paced->spell, *cycle = &paced->cycle;
    double passed = passed_share(paced);
    double sent = (double)(spell->delivered + spell->lost) / (double)(now - spell->start + 1);
    double before = paced->rate_cap > 0 ? paced->rate_cap : mrc_most(best_rate(paced), sent);
    double rate =
        passed > 0.8
            ? 0.95 * passed * mrc_least(before, mrc_most(sent, 1.1 * best_rate(paced)))
            : mrc_most(0.95 * passed * mrc_least(sent, before),
                       before /
                           (paced->spell.lost > 32 * (uint64_t)paced->cc.mtu / 4 && passed < 0.3 ? 8 : 2));
    if (paced->rate_cap == 0 || (double)cycle->delivered < CYCLE_PACKETS * paced->cc.mtu ||
        (passed > 0.8 && mrc_loss_filter_background(&paced->loss) > 0.03))
        return rate;
    /* A policer's bucket is empty at each overflow, so what passed in between gives its very rate. */
    double mean = (double)cycle->delivered / (double)(now - cycle->start + 1);
    return mrc_most(mrc_least(rate, 0.98 * mean / (1 - mrc_loss_filter_background(&paced->loss) / 2)),
                    before / 4);
}

static void overflow_competing(struct mrc_paced *paced, uint64_t now, double used) {
    double share = share_of_link(paced), passed = passed_share(paced);
    bool heavy = passed < MRC_CUBIC_BETA && (double)paced->spell.lost >= 8 * paced->cc.mtu;
    bool claims = paced->claims && !heavy && share > 0 && share < 0.9 * FAIR_SHARE;
    paced->claims = claims ? paced->claims - 1 : 0;
    cut(paced, now, claims ? paced->window : used * (heavy ? mrc_most(passed, 0.25) : MRC_CUBIC_BETA));
    aim_cubic(paced, heavy ? paced->window : used);
}

static void overflow(struct mrc_paced *paced, uint64_t now) {
    double whole = paced->window, used = mrc_least(whole, peak_in_flight(paced));
    double lately = 4 * (paced->rtt + (double)mrc_cc_target(&paced->cc));
    bool again = paced->overflowed_at && (double)(paced->spell.start - paced->overflowed_at) < lately;
    if (!paced->undo.lost || is_queued(paced))
        paced->undo = (struct mrc_undo){
            .window = used, .rate_cap = paced->rate_cap, .starting = paced->mode == MRC_PACED_STARTING};
    paced->undo.lost += paced->spell.lost;
    paced->overflowed_at = now;
    /* Someone keeps the queue overflowing, whatever this flow does. Yielding more would only feed that. */
    if (is_queued(paced) && !paced->crowded && mrc_loss_filter_background(&paced->loss) > 0.01 &&
        passed_share(paced) > 0.8 && share_of_link(paced) < FAIR_SHARE && paced->mode != MRC_PACED_STARTING) {
        cut(paced, now, used * sqrt(passed_share(paced)));
        aim_cubic(paced, paced->window);
        return;
    }
    if (paced->mode == MRC_PACED_COMPETING) {
        overflow_competing(paced, now, used);
        return;
    }
    double passed = passed_share(paced);
    double carried =
        mrc_least(used * passed, mrc_most(pipe_size(paced, 0), passed > 0.9 ? MRC_CUBIC_BETA * used : 0));
    double unqueued = mrc_most(MRC_CUBIC_BETA, 0.95 - paced->cc.queue_delay / paced->rtt);
    cut(paced, now, mrc_most(used / (used > 4 * paced->cc.mtu ? 4 : 2), mrc_least(carried, used * unqueued)));
    paced->mode = MRC_PACED_GROWING;
    paced->shallow =
        paced->cc.queue_delay < paced->rtt / 8 && paced->rtt > 4 * (double)paced->cc.profile->target_delay_ns;
    if (is_queued(paced)) {
        paced->rate_cap = 0;
    } else if (again || paced->rate_cap > 0 || !paced->round.exhausted) {
        cap_rate(paced, now, allowed_rate(paced, now));
        /* The cap is now in charge. A window as small as the path would stall at each loss. */
        double slack = paced->rate_cap * (double)paced->cc.profile->target_delay_ns;
        paced->window = mrc_most(paced->window, mrc_least(whole, slack));
    }
    paced->cycle = (struct mrc_spell){.start = now};
}

/* Behind a queue a single loss counts, as it does for TCP. With none it is more likely the cable's. */
static enum mrc_loss_verdict judge_loss(struct mrc_paced *paced) {
    const struct mrc_round *round = &paced->round;
    double background = mrc_loss_filter_background(&paced->loss), packets = round->arrived + round->lost;
    if (packets == 0)
        return MRC_LOSS_TOLERABLE;
    bool queued = is_queued(paced);
    double tolerance =
        queued ? 1.5 * mrc_least(background, 0.08) : 1.5 * background + (paced->rate_cap > 0 ? 0.01 : 0.02);
    double slack = (queued && background < 0.004 && round->least_queue > mrc_cc_target(&paced->cc) / 4) ||
                           paced->window < paced->cc.mtu
                       ? 0
                       : 3 + (queued ? 0 : 40 * background);
    if (paced->mode == MRC_PACED_STARTING) {
        tolerance = mrc_most(tolerance, 0.1);
        slack = 3;
    }
    return mrc_loss_filter_add(&paced->loss, packets, round->lost, tolerance, slack);
}

static void undo_cuts(struct mrc_paced *paced) {
    const struct mrc_undo *undo = &paced->undo;
    paced->window = mrc_most(paced->window, undo->window);
    paced->rate_cap = undo->rate_cap;
    if (undo->starting && paced->mode == MRC_PACED_GROWING) {
        paced->mode = MRC_PACED_STARTING;
        paced->growth = 1;
    }
    paced->undo = (struct mrc_undo){0};
    paced->overflowed_at = 0;
}

static void follow_loss(struct mrc_paced *paced, uint64_t now) {
    enum mrc_loss_verdict verdict = judge_loss(paced);
    if (verdict == MRC_LOSS_EXCESSIVE || paced->round.marked) {
        overflow(paced, now);
        return;
    }
    if (verdict == MRC_LOSS_UNCURED && paced->undo.lost && !is_queued(paced))
        undo_cuts(paced);
    else if (verdict != MRC_LOSS_TOLERABLE)
        paced->undo = (struct mrc_undo){0};
    raise_cap(paced, now);
    if (paced->round.samples)
        follow_queue(paced, now);
}

static void end_round(struct mrc_paced *paced, uint64_t now, uint64_t in_flight) {
    const struct mrc_round *round = &paced->round;
    double rate = (double)round->delivered / (double)(now - round->start);
    /* A sender that ran out of data shows only that the plane is at least so fast. */
    if (!round->exhausted || rate > best_rate(paced) || paced->rounds == 0)
        paced->rates[paced->rounds++ % MRC_RATE_ROUNDS] = rate;
    paced->lag += (mrc_least((double)round->most_lag, MAX_LAG * (double)paced->cc.profile->target_delay_ns) -
                   paced->lag) /
                  8;
    paced->top_rate = mrc_most(rate, paced->top_rate * 0.99);
    paced->cc.rate = paced->mode == MRC_PACED_STARTING ? paced->link_rate : best_rate(paced);

    if (round->samples) {
        if ((double)round->least_queue <
            mrc_most(0.88 * (double)paced->smooth.most, (double)mrc_cc_target(&paced->cc) / 2 + noise(paced)))
            paced->smooth = new_stretch(now);
        extend(&paced->smooth, round->least_queue);
    }
    if (paced->mode == MRC_PACED_DRAINING) {
        paced->window = paced->resume_window;
        paced->mode = MRC_PACED_GROWING;
    } else {
        follow_loss(paced, now);
    }
    if (paced->loss.excess == 0)
        paced->spell = (struct mrc_spell){.start = now};
    paced->cc.overflowing = paced->cc.queue_delay > 2 * (double)mrc_cc_target(&paced->cc);
    begin_round(paced, now, in_flight);
}

/* On a short path a round has several round trips, so that one pause of a host does not fill it. */
static void end_round_if_over(struct mrc_paced *paced, uint64_t now, uint64_t sent_at, uint64_t in_flight) {
    if (sent_at >= paced->round.start && now - paced->round.start > paced->cc.profile->target_delay_ns / 2)
        end_round(paced, now, in_flight);
    publish(paced);
}

static void sent(struct mrc_cc *cc, uint64_t in_flight, bool exhausted) {
    struct mrc_round *round = &state_of(cc)->round;
    round->peak_in_flight = mrc_max(round->peak_in_flight, in_flight);
    round->exhausted |= exhausted;
}

/* Follows an upper quantile: other traffic spreads a burst more often than anything squeezes it. */
static void sample_link_rate(struct mrc_paced *paced, double sample) {
    if (paced->link_rate == 0)
        paced->link_rate = sample;
    else if (sample > paced->link_rate)
        paced->link_rate = mrc_least(sample, paced->link_rate * 1.15);
    else
        paced->link_rate = mrc_most(sample, paced->link_rate * 0.98);
}

static void sample_queue(struct mrc_paced *paced, const struct mrc_cc_feedback *feedback) {
    struct mrc_cc *cc = &paced->cc;
    struct mrc_round *round = &paced->round;
    double weight = mrc_least(0.5, mrc_most((double)feedback->bytes / cc->window, 1.0 / 32));
    cc->queue_delay += weight * ((double)feedback->queue - cc->queue_delay);
    paced->jitter += (fabs((double)feedback->queue - paced->last_queue) - paced->jitter) / 16;
    paced->last_queue = (double)feedback->queue;
    if ((double)feedback->queue <
            mrc_most(0.4 * (double)paced->undrained_queue, (double)mrc_cc_target(cc) / 4 + noise(paced)) ||
        feedback->crowded)
        paced->emptied_at = feedback->now;
    if (feedback->link_rate > 0 && feedback->queue > mrc_cc_target(cc) / 2)
        sample_link_rate(paced, feedback->link_rate);
    if (feedback->sent_at < paced->cut_at)
        return;
    bool queued = feedback->queue > queue_limit(paced);
    paced->queued_samples = queued ? (uint8_t)mrc_min(paced->queued_samples + 1U, QUEUED_SAMPLES) : 0;
    round->samples++;
    round->least_queue = mrc_min(round->least_queue, feedback->queue);
}

/* A window that the sender does not use proves nothing. The margin lets lone bursts reach full size. */
static bool may_grow(const struct mrc_paced *paced) {
    double peak = peak_in_flight(paced);
    return paced->window < mrc_least(5 * peak, 2 * peak + LONE_BURSTS) &&
           (paced->queued_samples < QUEUED_SAMPLES || paced->mode == MRC_PACED_COMPETING);
}

static void acked(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback) {
    struct mrc_paced *paced = state_of(cc);
    paced->rtt = (double)mrc_max(feedback->response, 1);
    paced->crowded = feedback->crowded;
    paced->round.most_lag = mrc_max(paced->round.most_lag, feedback->lag);
    paced->round.delivered += feedback->bytes;
    paced->cycle.delivered += feedback->bytes;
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
    if (loss->sent_at < paced->cut_at || (loss->kind == MRC_LOSS_UNTRIED && !is_queued(paced)))
        return;
    paced->round.lost++;
    paced->lost_at = loss->now;
    paced->spell.lost += loss->bytes;
    end_round_if_over(paced, loss->now, loss->sent_at, loss->in_flight);
}

static void acquit(struct mrc_cc *cc, uint64_t now, uint64_t bytes) {
    struct mrc_paced *paced = state_of(cc);
    struct mrc_undo *undo = &paced->undo;
    paced->round.lost -= paced->round.lost > 0;
    if (!undo->lost || (double)(now - paced->overflowed_at) > 8 * (paced->rtt + (double)mrc_cc_target(cc)))
        return;
    undo->acquitted += mrc_min(bytes, undo->lost);
    if (2 * undo->acquitted <= undo->lost)
        return;
    undo_cuts(paced);
    publish(paced);
}

const struct mrc_cc_ops mrc_paced_ops = {
    .start = start, .sent = sent, .acked = acked, .lost = lost, .acquit = acquit};
