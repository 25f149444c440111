/* Loss behind a queue cuts the window. Loss with none comes from a policer or a tiny buffer, where even one
 * packet in each round trip may be too fast, so it caps the rate. */
#include "cc/paced_parts.h"

enum {
    PACKETS_PER_RAISE = 32,
    CYCLE_PACKETS = 16, /* delivered, before a mean rate is believed */
    HEAVY_PACKETS = 8,  /* lost, before a share is */
    SLACK_PACKETS = 3
};

static double background(const struct mrc_paced *paced) {
    return mrc_loss_filter_background(&paced->loss);
}

/* Allows for half of the background only. In full, a share that was wrongly learnt would confirm itself. */
static double before_background(const struct mrc_paced *paced, double amount) {
    return amount / (1 - background(paced) / 2);
}

/* The share of the spell's packets that the bottleneck passed. A few packets prove little. */
static double passed_share(const struct mrc_paced *paced) {
    double delivered = (double)paced->spell.delivered + 2 * paced->cc.mtu;
    return mrc_least(1, before_background(paced, delivered / (delivered + (double)paced->spell.lost)));
}

static bool is_heavy(const struct mrc_paced *paced, double below) {
    return passed_share(paced) < below && (double)paced->spell.lost >= HEAVY_PACKETS * paced->cc.mtu;
}

static bool knows_mean_rate(const struct mrc_paced *paced) {
    return paced->cap.rate > 0 && (double)paced->cycle.delivered >= CYCLE_PACKETS * paced->cc.mtu;
}

static double allowed_rate(const struct mrc_paced *paced, uint64_t now) {
    const struct mrc_spell *spell = &paced->spell, *cycle = &paced->cycle;
    double passed = passed_share(paced), best = mrc_paced_best_rate(paced);
    double sent = (double)(spell->delivered + spell->lost) / (double)(now - spell->start + 1);
    double before = paced->cap.rate > 0 ? paced->cap.rate : mrc_most(best, sent);
    bool mild = passed > 0.8;
    /* The wait for a verdict on its losses may have slowed the sender, which says nothing of the path. */
    double rate = 0.95 * passed * mrc_least(before, mild ? mrc_most(sent, 1.1 * best) : sent);
    if (!mild)
        rate = mrc_most(rate, before / (is_heavy(paced, 0.3) ? 8 : 2));
    if (!knows_mean_rate(paced))
        return rate;
    /* A policer's bucket is empty at each overflow, so what passed in between gives its very rate. */
    double mean = (double)cycle->delivered / (double)(now - cycle->start + 1);
    return mrc_most(mrc_least(rate, 0.98 * mean), before / 4);
}

static void cap_rate(struct mrc_paced *paced, uint64_t now, double window) {
    double floor = paced->cc.mtu / mrc_most(mrc_paced_longest_gap(paced), paced->rtt);
    paced->cap = (struct mrc_rate_cap){.rate = mrc_most(allowed_rate(paced, now), floor), .raised_at = now};
    /* The cap is now in charge. A window as small as the path would stall at each loss. */
    paced->window = mrc_most(paced->window, mrc_least(window, paced->cap.rate * mrc_paced_tick(paced)));
}

/* Not while the last cut is being tested. Then slowly, since the limit that it met is likely still there. */
static void raise_cap(struct mrc_paced *paced, uint64_t now) {
    struct mrc_rate_cap *cap = &paced->cap;
    if (cap->rate == 0 || !paced->round.arrived || paced->loss.uneasy || paced->loss.alarm_share > 0)
        return;
    cap->packets += paced->round.arrived;
    /* At a low rate time counts too, while nothing is lost. */
    double waited = (double)(now - cap->raised_at) / mrc_paced_longest_gap(paced);
    if (cap->packets < PACKETS_PER_RAISE && (paced->loss.excess > 0 || waited * cap->packets < 2))
        return;
    double rate = cap->rate * (1 + mrc_least(0.01 * pow(1.25, cap->raises), MRC_MAX_GROWTH));
    bool binds = rate < 2 * MRC_PACING_GAIN * paced->cc.window / paced->rtt;
    *cap = (struct mrc_rate_cap){
        .rate = binds ? rate : 0, .raised_at = now, .raises = (uint8_t)mrc_min(cap->raises + 1U, 32)};
}

static void overflow_competing(struct mrc_paced *paced, uint64_t now) {
    double used = mrc_paced_used(paced), share = mrc_paced_share(paced);
    bool heavy = is_heavy(paced, MRC_CUBIC_BETA);
    bool claims = paced->contest.claims && !heavy && share > 0 && share < 0.9 * MRC_FAIR_SHARE;
    paced->contest.claims = claims ? paced->contest.claims - 1 : 0;
    double kept = heavy ? mrc_most(passed_share(paced), 0.25) : MRC_CUBIC_BETA;
    mrc_paced_cut(paced, now, claims ? paced->window : used * kept);
    mrc_paced_aim_cubic(paced, heavy ? paced->window : used);
}

/* This flow alone fills the link, and much of that vanishes after it. */
static bool is_lost_beyond_queue(const struct mrc_paced *paced) {
    double lost = mrc_loss_filter_recent(&paced->loss);
    return lost > 0.2 && paced->link_rate > 0 && paced->mode != MRC_PACED_COMPETING &&
           paced->mean_rate > 0.6 * (1 - lost) * paced->link_rate &&
           paced->mean_rate < 0.85 * paced->link_rate;
}

/* A policer shows itself again at once, whereas an outage is over by the time that its losses are known. */
static bool may_be_outage(const struct mrc_paced *paced, bool again) {
    return paced->top_rate == 0 || (!again && (!paced->spell.delivered || is_heavy(paced, 0.3)));
}

/* By as much as was lost or queued, which leaves the link busy. */
static void overflow_alone(struct mrc_paced *paced, uint64_t now, bool again) {
    double whole = paced->window, used = mrc_paced_used(paced), passed = passed_share(paced);
    double pipe = mrc_most(mrc_paced_pipe(paced, 0), passed > 0.9 ? MRC_CUBIC_BETA * used : 0);
    double unqueued = mrc_most(MRC_CUBIC_BETA, 0.95 - paced->cc.queue_delay / paced->rtt);
    bool beyond = is_lost_beyond_queue(paced);
    double least = used / (used > 4 * paced->cc.mtu ? 4 : 2);
    mrc_paced_cut(paced, now, mrc_most(least, mrc_least(pipe, used * mrc_least(passed, unqueued))));
    paced->mode = MRC_PACED_GROWING;
    paced->shallow = paced->cc.queue_delay < paced->rtt / 8 && paced->rtt > 4 * mrc_paced_tick(paced);
    if (mrc_paced_is_queued(paced) && !beyond)
        paced->cap.rate = 0;
    else if (!may_be_outage(paced, again) && (again || paced->cap.rate > 0 || !paced->round.exhausted))
        cap_rate(paced, now, whole);
    paced->cycle = (struct mrc_spell){.start = now};
}

static void overflow(struct mrc_paced *paced, uint64_t now) {
    double since = (double)(paced->spell.start - paced->overflowed_at);
    bool again = paced->overflowed_at && since < 4 * (paced->rtt + mrc_paced_target(paced));
    if (!paced->undo.lost || mrc_paced_is_queued(paced))
        paced->undo = (struct mrc_undo){.window = mrc_paced_used(paced),
                                        .rate_cap = paced->cap.rate,
                                        .starting = paced->mode == MRC_PACED_STARTING};
    paced->undo.lost += paced->spell.lost;
    paced->overflowed_at = now;
    if (paced->mode == MRC_PACED_COMPETING) {
        overflow_competing(paced, now);
    } else {
        overflow_alone(paced, now, again);
    }
}

/* Behind a queue a single loss counts, as it does for TCP. With none it is more likely the cable's. */
static enum mrc_loss_verdict judge(struct mrc_paced *paced) {
    const struct mrc_round *round = &paced->round;
    double usual = background(paced), packets = round->arrived + round->lost;
    double tolerance = 1.5 * usual + (paced->cap.rate > 0 ? 0.01 : 0.02), slack = SLACK_PACKETS + 40 * usual;
    if (packets == 0)
        return MRC_LOSS_TOLERABLE;
    if (mrc_paced_is_queued(paced)) {
        tolerance = 1.5 * mrc_least(usual, 0.08);
        slack = usual < 0.004 && (double)round->least_queue > mrc_paced_target(paced) / 4 ? 0 : SLACK_PACKETS;
    }
    if (paced->window < paced->cc.mtu)
        slack = 0;
    if (paced->mode == MRC_PACED_STARTING) {
        bool full = paced->cc.queue_delay > (double)mrc_paced_queue_limit(paced);
        tolerance = mrc_most(tolerance, full ? 0.02 : 0.1);
        slack = SLACK_PACKETS;
    }
    /* On a short path, a test can be over before the first of its losses is known. */
    bool wary = mrc_paced_target(paced) <= mrc_paced_tick(paced) && paced->mode != MRC_PACED_COMPETING;
    return mrc_loss_filter_add(&paced->loss, packets, round->lost, tolerance, slack, wary);
}

static void undo_cuts(struct mrc_paced *paced) {
    const struct mrc_undo *undo = &paced->undo;
    paced->window = mrc_most(paced->window, undo->window);
    paced->cap.rate = undo->rate_cap;
    if (undo->starting && paced->mode == MRC_PACED_GROWING) {
        paced->mode = MRC_PACED_STARTING;
        paced->growth = 1;
    }
    paced->undo = (struct mrc_undo){0};
    paced->overflowed_at = 0;
}

bool mrc_paced_follow_loss(struct mrc_paced *paced, uint64_t now) {
    enum mrc_loss_verdict verdict = judge(paced);
    if (verdict == MRC_LOSS_EXCESSIVE && !paced->round.marked && !is_lost_beyond_queue(paced) &&
        mrc_paced_stands_firm(paced, now)) {
        paced->overflowed_at = now;
        paced->undo = (struct mrc_undo){0};
        return false;
    }
    if (verdict == MRC_LOSS_EXCESSIVE || paced->round.marked) {
        overflow(paced, now);
        return true;
    }
    if (verdict == MRC_LOSS_UNCURED && paced->undo.lost && !mrc_paced_is_queued(paced))
        undo_cuts(paced);
    else if (verdict != MRC_LOSS_TOLERABLE)
        paced->undo = (struct mrc_undo){0};
    raise_cap(paced, now);
    return false;
}

void mrc_paced_acquit(struct mrc_paced *paced, uint64_t now, uint64_t bytes) {
    struct mrc_undo *undo = &paced->undo;
    paced->round.lost -= paced->round.lost > 0;
    if (!undo->lost || (double)(now - paced->overflowed_at) > 8 * (paced->rtt + mrc_paced_target(paced)))
        return;
    undo->acquitted += bytes;
    if (2 * undo->acquitted > undo->lost)
        undo_cuts(paced);
}
