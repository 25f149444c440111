/* A queue that draining does not empty belongs to a flow that yields only to loss, or is a longer route. */
#include "cc/paced_parts.h"

enum {
    STRIKES = 4,
    CLAIMS = 3,
    STEADY_ROUNDS = 8,
    TEST_ROUNDS = 4
};

static const uint64_t MEMORY = 10 * MRC_SECOND, TEST_INTERVAL = 2 * MRC_SECOND;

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
    drains->strikes =
        falling || queue < limit + limit / 4 ? 0 : (uint8_t)mrc_min(drains->strikes + 1U, STRIKES);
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

bool mrc_paced_meets_rival(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    if (!has_rival(paced, now, queue))
        return false;
    paced->mode = MRC_PACED_COMPETING;
    paced->window = mrc_most(paced->drains.window, paced->cc.mtu);
    paced->drains.queue = queue;
    contest->steady = contest->lasting = new_stretch(now);
    if (!contest->competed_at || now - contest->competed_at > MEMORY)
        contest->claims = CLAIMS;
    contest->competed_at = now;
    mrc_paced_aim_cubic(paced, paced->window);
    return true;
}

/* A delay that stays the same with half of the window is the route's. So is one that outlasts all memory. */
static bool finds_longer_route(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    struct mrc_stretch *steady = &contest->steady, *lasting = &contest->lasting;
    extend(lasting, queue);
    if (now - lasting->start > MEMORY && lasting->count >= STEADY_ROUNDS) {
        mrc_delay_rebase(paced->cc.delay, lasting->least);
        *steady = *lasting = new_stretch(now);
        return false;
    }
    extend(steady, queue);
    if ((double)(steady->most - steady->least) > mrc_paced_target(paced) / 8 + paced->jitter / 2)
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

/* Never for more than half of the link. So the queue empties when the rival leaves, which ends the contest.
 */
void mrc_paced_compete(struct mrc_paced *paced, uint64_t now, uint64_t queue) {
    struct mrc_contest *contest = &paced->contest;
    contest->competed_at = now;
    if (queue < mrc_min(mrc_paced_common_limit(paced), paced->drains.queue / 2) ||
        finds_longer_route(paced, now, queue)) {
        paced->drains.count = 0;
        contest->emptied_at = now;
        contest->smooth = new_stretch(now);
        mrc_paced_grow(paced, false);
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
