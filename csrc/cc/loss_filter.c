#include "cc/loss_filter.h"

#include <math.h>

enum {
    MEMORY = 256, /* packets, or four rounds if that is more */
    TEST_PACKETS = 64,
    PRIOR_PACKETS = 16 /* taken to have arrived before the first */
};

static const double MAX_BACKGROUND = 0.35, LOSSY = 0.015;

static void add(struct mrc_loss_count *count, double packets, double lost, double memory) {
    double kept = mrc_least(1, mrc_most(memory, 4 * packets) / (count->packets + packets));
    count->packets = (count->packets + packets) * kept;
    count->lost = (count->lost + lost) * kept;
}

static double share(const struct mrc_loss_count *count) {
    return count->lost / (count->packets + PRIOR_PACKETS);
}

double mrc_loss_filter_background(const struct mrc_loss_filter *filter) {
    return mrc_least(share(&filter->always), share(&filter->after_cuts));
}

double mrc_loss_filter_recent(const struct mrc_loss_filter *filter) {
    return share(&filter->always);
}

static void end_test(struct mrc_loss_filter *filter) {
    const struct mrc_loss_count *test = &filter->test;
    double expected = share(&filter->after_cuts) * test->packets;
    /* Loss that stops was never the path's own, and nor is loss that no path survives. */
    if (expected > 4 && test->lost < expected / 4)
        filter->after_cuts = *test;
    else if (test->lost < MAX_BACKGROUND * test->packets)
        add(&filter->after_cuts, test->packets, test->lost, MEMORY);
    filter->test = (struct mrc_loss_count){0};
    filter->alarm_share = 0;
}

void mrc_loss_filter_observe(struct mrc_loss_filter *filter, struct mrc_loss_count all,
                             struct mrc_loss_count tested) {
    if (all.packets > 0)
        add(&filter->always, all.packets, all.lost, MEMORY);
    /* Otherwise a flow that never slows down again would excuse the very loss that it causes. */
    double expected = share(&filter->after_cuts) * filter->always.packets;
    if (expected > 6 && filter->always.lost < expected / 4)
        filter->after_cuts = (struct mrc_loss_count){0};
    if (filter->alarm_share > 0 && tested.packets > 0)
        add(&filter->test, tested.packets, tested.lost, INFINITY);
}

enum mrc_loss_verdict mrc_loss_filter_add(struct mrc_loss_filter *filter, double packets, double lost,
                                          double tolerance, double slack, bool wary) {
    MRC_ASSERT(packets > 0 && lost <= packets);
    if (filter->excess == 0)
        filter->spell = (struct mrc_loss_count){0};
    add(&filter->spell, packets, lost, INFINITY);
    filter->excess = mrc_most(0, filter->excess + lost - tolerance * packets);
    double alarm = slack + sqrt(tolerance * packets);
    filter->uneasy = filter->excess > alarm / 2;
    if (filter->excess > alarm) {
        end_test(filter);
        filter->alarm_share = filter->spell.lost / filter->spell.packets;
        filter->excess = 0;
        filter->uneasy = false;
        return MRC_LOSS_EXCESSIVE;
    }
    bool improved = filter->test.lost < share(&filter->always) * filter->test.packets / 2;
    if (filter->test.packets < (wary && improved ? 3 : 1) * TEST_PACKETS)
        return MRC_LOSS_TOLERABLE;
    /* On a lossy path an alarm may be bad luck, after which the loss is merely what it always was. */
    double usual = mrc_loss_filter_background(filter), cure = filter->alarm_share / 3;
    if (usual > LOSSY)
        cure = mrc_most(2 * LOSSY, share(&filter->always) / 2);
    bool cured = filter->test.lost < mrc_most(2, cure * filter->test.packets);
    if (!cured && usual > LOSSY && share(&filter->always) < MAX_BACKGROUND / 2)
        add(&filter->after_cuts, filter->always.packets, filter->always.lost, MEMORY);
    end_test(filter);
    return cured ? MRC_LOSS_CURED : MRC_LOSS_UNCURED;
}
