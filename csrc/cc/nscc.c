#include "cc/nscc.h"

#include <math.h>

/* The specification's constants are for 100 Gb/s and 12 microseconds. */
static const double REFERENCE_BDP = 150000, REFERENCE_DELAY = 12000;
static const double OVERFLOW_DECREASE = 0.7;

static double configured_bdp(const struct mrc_nscc *nscc) {
    return (double)nscc->cc.profile->link_rate / 8e9 * (double)nscc->cc.delay->base_rtt;
}

static double max_window(const struct mrc_nscc *nscc) {
    const struct mrc_congestion *profile = nscc->cc.profile;
    if (!profile->link_rate)
        return (double)profile->max_window;
    /* Hosts answer late by up to the target, so that much more must fit in flight. */
    double round_trip = mrc_most(1.5 * (double)nscc->cc.delay->base_rtt,
                                 (double)(nscc->cc.delay->base_rtt + mrc_cc_target(&nscc->cc)));
    return mrc_least((double)profile->max_window, (double)profile->link_rate / 8e9 * round_trip);
}

static void set_window(struct mrc_nscc *nscc, double window) {
    nscc->cc.window = mrc_most(nscc->cc.mtu, mrc_least(window, max_window(nscc)));
    MRC_ASSERT(nscc->cc.window > 0);
}

/* The specification's `a`. A measured rate is this flow's share rather than the link's, so it counts by its
 * square root: in proportion, larger flows would grow faster for ever. */
static double scale(const struct mrc_nscc *nscc) {
    if (nscc->cc.profile->link_rate)
        return mrc_most(configured_bdp(nscc), REFERENCE_DELAY) / REFERENCE_BDP;
    double bdp = nscc->cc.rate * (double)(nscc->cc.delay->base_rtt + mrc_cc_target(&nscc->cc));
    return mrc_most(0.25, sqrt(bdp / REFERENCE_BDP));
}

/* Small windows aim for a longer queue, which pulls competing flows towards equal shares. With a known link
 * rate all flows grow by the same step, which does that already. */
static double target_delay(const struct mrc_cc *cc) {
    double stretch = cc->profile->link_rate ? 1 : mrc_least(4, mrc_most(1, sqrt(48 * cc->mtu / cc->window)));
    return (double)mrc_cc_target(cc) * stretch;
}

static struct mrc_nscc *state_of(struct mrc_cc *cc) {
    return MRC_CONTAINER(cc, struct mrc_nscc, cc);
}

static void start(struct mrc_cc *cc, uint64_t now, double window) {
    struct mrc_nscc *nscc = state_of(cc);
    const struct mrc_congestion *profile = cc->profile;
    MRC_ASSERT(cc->delay->base_rtt > 0 && cc->mtu > 0);
    *nscc = (struct mrc_nscc){.cc = {.ops = cc->ops, .profile = profile, .delay = cc->delay, .mtu = cc->mtu},
                              .epoch_start = now};
    set_window(nscc,
               window > 0 ? window : mrc_most((double)profile->initial_window, 1.5 * configured_bdp(nscc)));
}

static void decrease(struct mrc_nscc *nscc, double window, uint64_t now) {
    set_window(nscc, window);
    nscc->decreased_at = now;
    nscc->calm_bytes = 0;
    nscc->cc.saved_window = 0;
}

/* A decrease shows in the feedback only a whole round trip later, queue included. */
static bool may_decrease(const struct mrc_nscc *nscc, uint64_t now) {
    return (double)(now - nscc->decreased_at) >= (double)nscc->cc.delay->base_rtt + nscc->cc.queue_delay;
}

/* A window that the sender does not use proves nothing. The factor lets a lone burst reach full size. */
static bool may_grow(const struct mrc_nscc *nscc) {
    return 5 * (double)mrc_max(nscc->peak_in_flight, nscc->previous_peak) >= nscc->cc.window;
}

/* Ends the epoch if it is over. True if quick adapt then acted. */
static bool end_epoch(struct mrc_nscc *nscc, uint64_t now, uint64_t in_flight) {
    uint64_t elapsed = now - nscc->epoch_start, length = nscc->cc.delay->base_rtt + mrc_cc_target(&nscc->cc);
    if (elapsed < length)
        return false;
    double achieved = (double)nscc->achieved;
    double gate = nscc->cc.profile->link_rate ? max_window(nscc) / 8 : nscc->cc.window / 8;
    /* A far longer epoch held a pause or idle time, so what it achieved says nothing. */
    bool adapts = nscc->wants_quick_adapt && achieved < gate && elapsed < 4 * length;
    if (adapts) {
        decrease(nscc, mrc_least(achieved, nscc->cc.window), now);
        nscc->ignore_bytes = in_flight;
    } else if (may_grow(nscc)) {
        set_window(nscc, nscc->cc.window + 0.15 * nscc->cc.mtu * scale(nscc));
    }
    nscc->cc.rate = mrc_most(achieved / (double)elapsed, nscc->cc.rate * 0.9);
    nscc->previous_peak = nscc->peak_in_flight;
    nscc->peak_in_flight = in_flight;
    nscc->achieved = 0;
    nscc->epoch_start = now;
    nscc->wants_quick_adapt = false;
    return adapts;
}

/* Delay shows a round trip late. Where no known link rate caps the window, that round trip's growth must
 * fit in half of the target's queue. */
static double fast_increase_limit(const struct mrc_nscc *nscc, double target) {
    return nscc->cc.profile->link_rate ? 1 : target / 2 / (double)nscc->cc.delay->base_rtt;
}

static void increase(struct mrc_nscc *nscc, double bytes, double delay, double target) {
    double a = scale(nscc), step;
    nscc->calm_bytes = delay < target / 8 ? nscc->calm_bytes + (uint64_t)bytes : 0;
    if ((double)nscc->calm_bytes > nscc->cc.window)
        step = bytes * mrc_least(0.25 * a, fast_increase_limit(nscc, target));
    else if (delay < target)
        step = 4 * a * nscc->cc.mtu * (target - delay) / target * bytes / nscc->cc.window;
    else
        step = 5 * a * nscc->cc.mtu * bytes / nscc->cc.window;
    set_window(nscc, nscc->cc.window + mrc_least(step, bytes));
}

static void sent(struct mrc_cc *cc, uint64_t in_flight, bool exhausted) {
    (void)exhausted;
    state_of(cc)->peak_in_flight = mrc_max(state_of(cc)->peak_in_flight, in_flight);
}

static void acked(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback) {
    struct mrc_nscc *nscc = state_of(cc);
    uint64_t now = feedback->now;
    bool ignoring = nscc->ignore_bytes > 0;
    nscc->achieved += feedback->bytes;
    nscc->ignore_bytes = mrc_sub_sat(nscc->ignore_bytes, feedback->bytes);
    set_window(nscc, mrc_cc_penalise(cc, cc->window, feedback));
    if (!feedback->rtt)
        return;

    double bytes = mrc_least((double)feedback->bytes, cc->window), delay = (double)feedback->queue;
    double target = target_delay(cc), weight = mrc_least(0.5, mrc_most(bytes / cc->window, 1.0 / 32));
    cc->queue_delay += weight * (mrc_least(delay, 4 * target) - cc->queue_delay);
    cc->overflowing = cc->queue_delay > 2 * target;
    bool marked = feedback->marked;
    if (ignoring && marked)
        return;
    nscc->wants_quick_adapt |= delay > 4 * target;
    if (end_epoch(nscc, now, feedback->in_flight))
        return;
    if (!marked) {
        if (!feedback->penalty && may_grow(nscc))
            increase(nscc, bytes, delay, target);
        return;
    }
    nscc->calm_bytes = 0;
    if (delay >= target && nscc->cc.queue_delay > target && may_decrease(nscc, now)) {
        double excess =
            (nscc->cc.queue_delay - target) / (nscc->cc.queue_delay + (double)nscc->cc.delay->base_rtt);
        decrease(nscc,
                 nscc->cc.window *
                     mrc_most(1 - nscc->cc.profile->gamma * excess, nscc->cc.profile->max_md_jump),
                 now);
    }
}

static void lost(struct mrc_cc *cc, const struct mrc_cc_loss *loss) {
    struct mrc_nscc *nscc = state_of(cc);
    bool ignoring = nscc->ignore_bytes > 0;
    nscc->ignore_bytes = mrc_sub_sat(nscc->ignore_bytes, loss->bytes);
    bool doubtful = loss->kind == MRC_LOSS_ISOLATED || loss->kind == MRC_LOSS_UNTRIED;
    if (ignoring || (doubtful && cc->queue_delay < (double)mrc_cc_target(cc)))
        return;
    if (loss->kind == MRC_LOSS_TRIMMED) {
        nscc->wants_quick_adapt = true;
        nscc->calm_bytes = 0;
        if (end_epoch(nscc, loss->now, loss->in_flight))
            return;
    }
    if (loss->kind != MRC_LOSS_CLUSTERED)
        set_window(nscc, cc->window - (double)loss->bytes);
    else if (loss->sent_at > nscc->decreased_at)
        decrease(nscc, cc->window * OVERFLOW_DECREASE, loss->now);
}

/* It regains a window within a few of a fabric's round trips anyway. */
static void acquit(struct mrc_cc *cc, uint64_t now, uint64_t bytes) {
    (void)cc, (void)now, (void)bytes;
}

const struct mrc_cc_ops mrc_nscc_ops = {
    .start = start, .sent = sent, .acked = acked, .lost = lost, .acquit = acquit};
