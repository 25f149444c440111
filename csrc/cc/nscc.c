#include "cc/nscc.h"

#include <math.h>

/* The specification's constants are for 100 Gb/s and 12 microseconds. */
static const double REFERENCE_BDP = 150000, REFERENCE_DELAY = 12000;
static const double MIN_CEILING = 0.125, OVERFLOW_DECREASE = 0.7;

enum {
    REBASE_TESTS = 3
};

static double least(double a, double b) {
    return a < b ? a : b;
}

static double most(double a, double b) {
    return a > b ? a : b;
}

static double configured_bdp(const struct mrc_nscc *nscc) {
    return (double)nscc->cc.profile->link_rate / 8e9 * (double)*nscc->cc.base_rtt;
}

static double max_window(const struct mrc_nscc *nscc) {
    const struct mrc_congestion *profile = nscc->cc.profile;
    if (!profile->link_rate)
        return (double)profile->max_window;
    /* Hosts answer late by up to the target, so that much more must fit in flight. */
    double round_trip =
        most(1.5 * (double)*nscc->cc.base_rtt, (double)(*nscc->cc.base_rtt + mrc_cc_target(&nscc->cc)));
    return least((double)profile->max_window, (double)profile->link_rate / 8e9 * round_trip);
}

static void set_window(struct mrc_nscc *nscc, double window) {
    nscc->cc.window = most(nscc->mtu, least(window, max_window(nscc)));
    MRC_ASSERT(nscc->cc.window > 0);
}

/* The specification's `a`. A measured rate is this flow's share rather than the link's, so it counts by its
 * square root: in proportion, larger flows would grow faster for ever. */
static double scale(const struct mrc_nscc *nscc) {
    if (nscc->cc.profile->link_rate)
        return most(configured_bdp(nscc), REFERENCE_DELAY) / REFERENCE_BDP;
    double bdp = nscc->rate * (double)(*nscc->cc.base_rtt + mrc_cc_target(&nscc->cc));
    return most(0.25, sqrt(bdp / REFERENCE_BDP));
}

/* Small windows aim for a longer queue. That pulls competing flows towards equal shares without ECN.
 * With a known link rate all flows grow by the same step, which does that already. */
static double target_delay(const struct mrc_nscc *nscc) {
    double stretch =
        nscc->cc.profile->link_rate ? 1 : least(4, most(1, sqrt(32 * nscc->mtu / nscc->cc.window)));
    return (double)mrc_cc_target(&nscc->cc) * stretch * nscc->ceiling;
}

static struct mrc_nscc *state_of(struct mrc_cc *cc) {
    return MRC_CONTAINER(cc, struct mrc_nscc, cc);
}

static void start(struct mrc_cc *cc, uint64_t now, uint64_t mtu) {
    struct mrc_nscc *nscc = state_of(cc);
    const struct mrc_congestion *profile = cc->profile;
    MRC_ASSERT(*cc->base_rtt > 0 && mtu > 0);
    *nscc = (struct mrc_nscc){.cc = {.ops = cc->ops, .profile = profile, .base_rtt = cc->base_rtt},
                              .mtu = (double)mtu,
                              .ceiling = 1,
                              .epoch_start = now,
                              .starting = true};
    set_window(nscc, most((double)profile->initial_window, 1.5 * configured_bdp(nscc)));
}

static void decrease(struct mrc_nscc *nscc, double window, uint64_t now) {
    set_window(nscc, window);
    nscc->decreased_at = now;
    nscc->starting = false;
    nscc->calm_bytes = 0;
    nscc->saved_window = 0;
}

/* A decrease shows in the feedback only a whole round trip later, queue included. */
static bool may_decrease(const struct mrc_nscc *nscc, uint64_t now) {
    return (double)(now - nscc->decreased_at) >= (double)*nscc->cc.base_rtt + nscc->cc.queue_delay;
}

/* A window that the sender does not use proves nothing. The factor lets a lone burst reach full size. */
static bool may_grow(const struct mrc_nscc *nscc) {
    return 5 * (double)mrc_max(nscc->peak_in_flight, nscc->previous_peak) >= nscc->cc.window;
}

/* Ends the epoch if it is over. True if quick adapt then acted. */
static bool end_epoch(struct mrc_nscc *nscc, uint64_t now, uint64_t in_flight) {
    uint64_t elapsed = now - nscc->epoch_start, length = *nscc->cc.base_rtt + mrc_cc_target(&nscc->cc);
    if (elapsed < length)
        return false;
    double achieved = (double)nscc->achieved;
    double gate = nscc->cc.profile->link_rate ? max_window(nscc) / 8 : nscc->cc.window / 8;
    /* A far longer epoch held a pause or idle time, so what it achieved says nothing. */
    bool adapts = nscc->wants_quick_adapt && achieved < gate && elapsed < 4 * length;
    if (adapts) {
        decrease(nscc, least(achieved, nscc->cc.window), now);
        nscc->ignore_bytes = in_flight;
    } else if (may_grow(nscc)) {
        set_window(nscc, nscc->cc.window + 0.15 * nscc->mtu * scale(nscc));
    }
    nscc->rate = most(achieved / (double)elapsed, nscc->rate * 0.9);
    nscc->ceiling = least(1, nscc->ceiling * 1.01);
    nscc->previous_peak = nscc->peak_in_flight;
    nscc->peak_in_flight = in_flight;
    nscc->achieved = 0;
    nscc->epoch_start = now;
    nscc->wants_quick_adapt = false;
    return adapts;
}

static bool switches_mark(const struct mrc_nscc *nscc, uint64_t now) {
    return nscc->marked_at && now - nscc->marked_at < 16 * mrc_cc_target(&nscc->cc);
}

static void rebase(struct mrc_nscc *nscc, uint64_t rtt) {
    *nscc->cc.base_rtt = rtt;
    nscc->cc.queue_delay = 0;
    nscc->starting = true;
    nscc->lasting = (struct mrc_lasting_delay){0};
}

/* Delay that lasts may not be ours to drain, and is then the new base. A longer route shows as a steady delay
 * that sending less does not shorten. A loss-based flow's queue shows as one that has left us a single
 * packet. Marks say that it is a crowd instead, in which whoever moved its base would starve the others. */
static void track_base(struct mrc_nscc *nscc, uint64_t now, uint64_t rtt) {
    struct mrc_lasting_delay *lasting = &nscc->lasting;
    uint64_t target = mrc_cc_target(&nscc->cc);
    *nscc->cc.base_rtt = mrc_min(*nscc->cc.base_rtt, rtt);
    if (switches_mark(nscc, now) ||
        (double)(rtt - *nscc->cc.base_rtt) < 0.75 * (double)target * nscc->ceiling) {
        *lasting = (struct mrc_lasting_delay){0};
        return;
    }
    if (lasting->samples++ == 0) {
        lasting->since = now;
        lasting->least = rtt;
    }
    lasting->least = mrc_min(lasting->least, rtt);
    lasting->sum += rtt;
    lasting->had_room |= nscc->cc.window > 1.5 * nscc->mtu;
    if (now - lasting->since < mrc_max(32 * target, 4 * lasting->least))
        return;
    uint64_t least_rtt = lasting->least, before = lasting->before_easing;
    bool steady = lasting->sum / lasting->samples - least_rtt < target / 8;
    bool unmoved = steady && (!before || least_rtt + target / 32 > before);
    if (!lasting->had_room || (unmoved && lasting->tests == REBASE_TESTS)) {
        rebase(nscc, least_rtt);
        return;
    }
    uint8_t tests = unmoved ? (uint8_t)(lasting->tests + 1) : 0;
    *lasting = (struct mrc_lasting_delay){.before_easing = unmoved ? least_rtt : 0, .tests = tests};
    /* By half of the queue, if it is one. */
    if (unmoved)
        decrease(nscc,
                 nscc->cc.window *
                     most(0.5, (double)(least_rtt + *nscc->cc.base_rtt) / 2 / (double)least_rtt),
                 now);
}

/* True if the penalty forbids an increase. */
static bool apply_penalty(struct mrc_nscc *nscc, const struct mrc_cc_feedback *feedback) {
    if (feedback->penalty) {
        if (nscc->saved_window == 0)
            nscc->saved_window = nscc->cc.window;
        double used = least(nscc->cc.window, (double)(feedback->in_flight + feedback->bytes));
        set_window(nscc, used - feedback->penalty * (double)feedback->bytes / 128);
        return true;
    }
    if (feedback->restore && nscc->saved_window > 0) {
        set_window(nscc, most(nscc->cc.window, nscc->saved_window));
        nscc->saved_window = 0;
    }
    return false;
}

/* Delay shows a round trip late. Where no known link rate caps the window, that round trip's growth must
 * fit in half of the target's queue. */
static double fast_increase_limit(const struct mrc_nscc *nscc, double target) {
    return nscc->cc.profile->link_rate ? 1 : target / 2 / (double)*nscc->cc.base_rtt;
}

static void increase(struct mrc_nscc *nscc, double bytes, double delay, double target) {
    double a = scale(nscc), step;
    bool calm = delay < target / (nscc->starting ? 4 : 8);
    nscc->calm_bytes = calm ? nscc->calm_bytes + (uint64_t)bytes : 0;
    if (calm && nscc->starting)
        step = bytes;
    else if ((double)nscc->calm_bytes > nscc->cc.window)
        step = bytes * least(0.25 * a, fast_increase_limit(nscc, target));
    else if (delay < target)
        step = 4 * a * nscc->mtu * (target - delay) / target * bytes / nscc->cc.window;
    else
        step = 5 * a * nscc->mtu * bytes / nscc->cc.window;
    set_window(nscc, nscc->cc.window + least(step, bytes));
}

static void sent(struct mrc_cc *cc, uint64_t in_flight) {
    state_of(cc)->peak_in_flight = mrc_max(state_of(cc)->peak_in_flight, in_flight);
}

static void acked(struct mrc_cc *cc, const struct mrc_cc_feedback *feedback) {
    struct mrc_nscc *nscc = state_of(cc);
    uint64_t now = feedback->now;
    bool ignoring = nscc->ignore_bytes > 0;
    nscc->achieved += feedback->bytes;
    nscc->ignore_bytes = mrc_sub_sat(nscc->ignore_bytes, feedback->bytes);
    bool penalised = apply_penalty(nscc, feedback);
    if (feedback->marked)
        nscc->marked_at = now;
    if (!feedback->rtt)
        return;

    track_base(nscc, now, feedback->rtt);
    double bytes = (double)feedback->bytes, delay = (double)(feedback->rtt - *nscc->cc.base_rtt);
    double target = target_delay(nscc), weight = least(0.5, most(bytes / nscc->cc.window, 1.0 / 32));
    nscc->cc.queue_delay += weight * (least(delay, 4 * target) - nscc->cc.queue_delay);

    /* Where no switch marks, delay alone has to say that a queue is building. */
    bool marked = feedback->marked || delay >= (switches_mark(nscc, now) ? 2 * target : target);
    if (ignoring && marked)
        return;
    nscc->wants_quick_adapt |= delay > 4 * target;
    if (end_epoch(nscc, now, feedback->in_flight))
        return;
    if (!marked) {
        if (!penalised && may_grow(nscc))
            increase(nscc, bytes, delay, target);
        return;
    }
    nscc->calm_bytes = 0;
    if (delay >= target && nscc->cc.queue_delay > target && may_decrease(nscc, now)) {
        double excess = (nscc->cc.queue_delay - target) / (nscc->cc.queue_delay + (double)*nscc->cc.base_rtt);
        decrease(nscc,
                 nscc->cc.window * most(1 - nscc->cc.profile->gamma * excess, nscc->cc.profile->max_md_jump),
                 now);
    }
}

static void lost(struct mrc_cc *cc, uint64_t now, uint64_t sent_at, uint64_t bytes, uint64_t in_flight,
                 enum mrc_loss_kind kind) {
    struct mrc_nscc *nscc = state_of(cc);
    bool ignoring = nscc->ignore_bytes > 0;
    nscc->ignore_bytes = mrc_sub_sat(nscc->ignore_bytes, bytes);
    double target = target_delay(nscc);
    if (ignoring || (kind == MRC_LOSS_ISOLATED && nscc->cc.queue_delay < target))
        return;
    if (kind == MRC_LOSS_TRIMMED) {
        nscc->wants_quick_adapt = true;
        if (end_epoch(nscc, now, in_flight))
            return;
    }
    if (kind == MRC_LOSS_ISOLATED || kind == MRC_LOSS_TRIMMED) {
        set_window(nscc, nscc->cc.window - (double)bytes);
    } else if (sent_at > nscc->decreased_at) {
        decrease(nscc, nscc->cc.window * OVERFLOW_DECREASE, now);
    } else {
        return;
    }
    /* The queue overflowed below the target, so aim beneath the delay at which it did. */
    if (kind == MRC_LOSS_CLUSTERED || kind == MRC_LOSS_TRIMMED) {
        double step = kind == MRC_LOSS_TRIMMED ? 0.98 : 0.75;
        nscc->ceiling = most(MIN_CEILING, nscc->ceiling * step);
        nscc->starting = false;
        nscc->calm_bytes = 0;
    }
}

const struct mrc_cc_ops mrc_nscc_ops = {.start = start, .sent = sent, .acked = acked, .lost = lost};
