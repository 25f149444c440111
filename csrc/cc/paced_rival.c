/* A queue that draining does not empty belongs to a flow that yields only to loss, or is a longer route. */
#include "cc/paced_parts.h"

enum {
    STRIKES = 4,
    CLAIMS = 3,
    STEADY_ROUNDS = 8,
    TEST_ROUNDS = 4,
    SPILLS = 2,
    SPILL_ROUNDS = 16,
    TOLL_PACKETS = 128,
    TRUCE_ROUNDS = 12
};

static const double FIRM_LOSS = 0.02, RUINOUS_LOSS = 0.35;

static const uint64_t MEMORY = 10 * MRC_SECOND, TEST_INTERVAL = 2 * MRC_SECOND, PAUSE = 400 * MRC_MILLISECOND;

static struct mrc_stretch new_stretch(uint64_t now) {
    return (struct mrc_stretch){.start = now, .least = UINT64_MAX};
}

static void extend(struct mrc_stretch *stretch, uint64_t queue) {
    stretch->least = mrc_min(stretch->least, queue);
    stretch->most = mrc_max(stretch->most, queue);
    stretch->count += stretch->count < UINT32_MAX;
}

void mrc_paced_watch_queue(struct mrc_paced *paced, const struct mrc_cc_feedback *feedback) {
    struct mrc_contest *contest = &paced->contest;
    double queue = (double)feedback->queue, empty = mrc_paced_target(paced) / 4 + mrc_paced_noise(paced);
    /* Many flows of this kind do not always drain together. */
    if (queue < mrc_most(0.4 * (double)paced->drains.queue, empty) || feedback->crowded)
        contest->emptied_at = feedback->now;
    if (queue < empty || paced->cc.queue_delay < mrc_most(0.88 * (double)contest->smooth.most, 2 * empty))
        contest->smooth = new_stretch(feedback->now);
    extend(&contest->smooth, (uint64_t)paced->cc.queue_delay);
}

/* Flows of this kind empty their queue now and then, or at least make it dip, and none holds it for long
 * beyond the common limit. */
static bool has_rival(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_drains *drains = &paced->drains;
    uint64_t limit = mrc_paced_common_limit(paced);
    bool falling = queue < drains->queue / 4 * 3;
    drains->queue = falling ? queue : drains->queue;
    unsigned weight = queue > 3 * limit && paced->mean_rate < 0.8 * MRC_FAIR_SHARE * paced->link_rate ? 2 : 1;
    drains->strikes =
        falling || queue < limit + limit / 4 ? 0 : (uint8_t)mrc_min(drains->strikes + weight, STRIKES);
    double long_time = mrc_most(32 * mrc_paced_tick(paced), 12 * paced->rtt);
    return (drains->strikes == STRIKES && now - drains->start > 4 * limit) ||
           (double)(now - paced->contest.smooth.start) > long_time ||
           (double)(now - paced->contest.emptied_at) > mrc_most(long_time, 64 * mrc_paced_tick(paced));
}

/* TCP's packets are as large as the link allows, and links that hold 4 KiB mostly allow 9000 bytes. */
static double in_segments(const struct mrc_paced *paced, double bytes) {
    return bytes / (2 * paced->cc.mtu);
}

void mrc_paced_aim_cubic(struct mrc_paced *paced, double plateau) {
    mrc_cubic_aim(&paced->contest.cubic, in_segments(paced, paced->window), in_segments(paced, plateau));
}

static void begin_contest(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    paced->mode = MRC_PACED_COMPETING;
    paced->drains.queue = queue;
    contest->spills = 0;
    contest->toll = (struct mrc_loss_count){0};
    contest->steady = contest->lasting = new_stretch(now);
    if (!contest->competed_at || now - contest->competed_at > MEMORY)
        contest->claims = CLAIMS;
    contest->competed_at = now;
    mrc_paced_aim_cubic(paced, paced->window);
}

/* A rival may let the queue empty for a moment, as BBR does to time the path. */
static bool rival_returns(const struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    const struct mrc_contest *contest = &paced->contest;
    return contest->competed_at && (double)(now - contest->competed_at) < 4 * paced->rtt + (double)PAUSE &&
           queue > mrc_paced_common_limit(paced) && contest->full_queue == 0 && !paced->crowded &&
           (double)paced->round.delivered < 0.75 * paced->link_rate * (double)(now - paced->round.start);
}

bool mrc_paced_meets_rival(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    if (now < paced->contest.truce_until ||
        (!has_rival(paced, now, queue) && !rival_returns(paced, now, queue)))
        return false;
    paced->window = mrc_most(paced->drains.window, paced->cc.mtu);
    paced->contest.full_queue = 0;
    begin_contest(paced, now, queue);
    return true;
}

/* Loss that slowing down does not cure says that the rival ignores it, as BBR does. */
static bool is_firm(const struct mrc_paced *paced, uint64_t now) {
    bool losing = mrc_loss_filter_background(&paced->loss) > FIRM_LOSS ||
                  (paced->contest.firm && mrc_loss_filter_recent(&paced->loss) > FIRM_LOSS / 2);
    return losing && !paced->crowded && paced->link_rate > 0 && now >= paced->contest.truce_until;
}

/* The first overflow of a shared buffer lowers the limit, after which flows of this kind fit into it. */
bool mrc_paced_stands_firm(struct mrc_paced *paced, uint64_t now) {
    struct mrc_contest *contest = &paced->contest;
    if (!mrc_paced_is_queued(paced))
        return false;
    if (paced->mode == MRC_PACED_COMPETING)
        return is_firm(paced, now);
    if (paced->mode == MRC_PACED_STARTING || paced->mean_rate > 1.2 * MRC_FAIR_SHARE * paced->link_rate)
        return false;
    bool again = paced->brim > 0 &&
                 (double)(now - paced->overflowed_at) < SPILL_ROUNDS * (paced->rtt + mrc_paced_target(paced));
    contest->spills = again ? (uint8_t)mrc_min(contest->spills + 1U, 100) : 0;
    paced->brim = paced->cc.queue_delay;
    if (contest->spills < SPILLS || !is_firm(paced, now))
        return false;
    contest->full_queue = paced->brim;
    paced->cap.rate = 0;
    paced->shallow = false;
    begin_contest(paced, now, (uint64_t)paced->cc.queue_delay);
    return true;
}

/* A delay that stays the same with half of the window is the route's. So is one that outlasts all memory. */
static bool finds_longer_route(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    struct mrc_stretch *steady = &contest->steady, *lasting = &contest->lasting;
    extend(lasting, queue);
    /* An overflow shows that much of it is a queue. */
    if (now - lasting->start > (paced->overflowed_at > lasting->start ? 6 : 1) * MEMORY &&
        lasting->count >= STEADY_ROUNDS) {
        mrc_delay_rebase(paced->cc.delay, lasting->least);
        *steady = *lasting = new_stretch(now);
        return false;
    }
    extend(steady, queue);
    /* Even on an idle link, a packet may wait for the one before it. */
    double own_wait = mrc_least(mrc_paced_time_on_link(paced), mrc_paced_tick(paced) / 4);
    if ((double)(steady->most - steady->least) > mrc_paced_target(paced) / 8 + paced->jitter / 2 + own_wait)
        *steady = new_stretch(now);
    if (steady->count < STEADY_ROUNDS)
        return false;
    if (contest->tested_at > steady->start) {
        mrc_delay_rebase(paced->cc.delay, steady->least);
        return true;
    }
    if (!contest->tested_at || now - contest->tested_at > TEST_INTERVAL) {
        contest->tested_at = now;
        steady->count -= TEST_ROUNDS;
        paced->window /= 2;
    }
    return false;
}

static double competing_growth(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    double share = mrc_paced_share(paced), segments = in_segments(paced, paced->window);
    double elapsed = (double)(now - paced->round.start) / 1e9;
    double cubic = mrc_cubic_step(&paced->contest.cubic, segments, elapsed, paced->rtt / 1e9) / segments;
    if (!paced->contest.claims)
        return cubic;
    /* CUBIC alone would take minutes to win its share of a deep queue. */
    double haste = share > 0 && queue > 4 * mrc_paced_common_limit(paced) ? 1 : MRC_MAX_GROWTH / 2;
    return mrc_most(cubic, share > 0 ? mrc_least((MRC_FAIR_SHARE / share - 1) / 2, haste) : haste);
}

static void end_contest(struct mrc_paced *paced, uint64_t now) {
    paced->drains.count = 0;
    paced->contest.emptied_at = now;
    paced->contest.smooth = new_stretch(now);
    mrc_paced_grow(paced, false);
}

/* Three flows that each insist on half can only raise the loss, and all of them see that. Nor was it the
 * buffer that overflowed, if the queue has since doubled. */
static bool calls_truce(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    struct mrc_loss_count *toll = &contest->toll;
    double kept = toll->packets > TOLL_PACKETS ? 0.7 : 1;
    toll->packets = kept * toll->packets + paced->round.fates.packets;
    toll->lost = kept * toll->lost + paced->round.fates.lost;
    bool had_room =
        contest->full_queue > 0 && (double)queue > 2 * contest->full_queue + mrc_paced_noise(paced);
    if (!had_room && toll->lost <= RUINOUS_LOSS * toll->packets + 6)
        return false;
    uint64_t longer = now < contest->truce_until + MEMORY ? mrc_min(4 * contest->truce, MRC_SECOND) : 0;
    contest->truce = mrc_max(longer, (uint64_t)(TRUCE_ROUNDS * (paced->rtt + mrc_paced_target(paced))));
    contest->truce_until = now + contest->truce;
    contest->competed_at = 0;
    contest->firm = false;
    paced->loss = (struct mrc_loss_filter){0};
    paced->brim = paced->cc.queue_delay;
    end_contest(paced, now);
    mrc_paced_cut(paced, now, paced->window / 4);
    return true;
}

/* Steers what arrives to half of the link, whatever is lost. With no queue it takes more. */
static void hold_half(struct mrc_paced *paced, uint64_t now) {
    struct mrc_contest *contest = &paced->contest;
    double share = paced->mean_rate / paced->link_rate;
    if (share > 1.5 * MRC_FAIR_SHARE) {
        contest->firm = false;
        end_contest(paced, now);
        return;
    }
    double due = 1.02 * MRC_FAIR_SHARE * paced->link_rate;
    double short_by = (due * (double)(now - paced->round.start) - (double)paced->round.delivered) /
                      (due * mrc_most(paced->rtt, (double)(now - paced->round.start) / 2));
    double change = mrc_most(-0.15, mrc_least(0.25 * short_by, MRC_MAX_GROWTH));
    if (!mrc_paced_is_queued(paced))
        change = mrc_most(change, 0.03);
    paced->growth = mrc_most(change, 0);
    paced->window *= 1 + mrc_least(change, 0);
    mrc_paced_aim_cubic(paced, paced->window);
}

/* Never for more than half of the link. So the queue empties when the rival leaves, which ends the contest.
 */
void mrc_paced_compete(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    contest->competed_at = now;
    contest->firm = is_firm(paced, now);
    if ((!contest->firm && queue < mrc_min(mrc_paced_common_limit(paced), paced->drains.queue / 4)) ||
        finds_longer_route(paced, now, queue)) {
        end_contest(paced, now);
        return;
    }
    if (contest->firm) {
        if (!calls_truce(paced, now, queue))
            hold_half(paced, now);
        return;
    }
    double share = mrc_paced_share(paced);
    if (share <= MRC_FAIR_SHARE) {
        paced->growth = competing_growth(paced, now, queue);
        return;
    }
    paced->growth = 0;
    if (share > 1.1 * MRC_FAIR_SHARE)
        paced->window *= 0.9;
    mrc_paced_aim_cubic(paced, paced->window);
}
