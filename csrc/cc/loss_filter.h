/* Tells the loss that sending too fast causes from the loss that a path has anyway. The second is what
 * remains just after the sender has slowed down, and the first shows as a cumulative excess over it. */
#ifndef MRC_CC_LOSS_FILTER_H
#define MRC_CC_LOSS_FILTER_H

#include "cc/cc.h"

/* Packets, decaying. */
struct mrc_loss_count {
    double packets, lost;
};

struct mrc_loss_filter {
    struct mrc_loss_count always, after_cuts;
    struct mrc_loss_count spell; /* since the tolerance was last kept */
    struct mrc_loss_count test;  /* the first packets since the last cut */
    double excess;               /* the spell's losses beyond the tolerance */
    double alarm_share;          /* the share lost that caused the last cut, while it is being tested; or 0 */
    bool uneasy;                 /* the excess is halfway to an alarm */
};

enum mrc_loss_verdict {
    MRC_LOSS_TOLERABLE,
    MRC_LOSS_EXCESSIVE, /* the sender must slow down */
    MRC_LOSS_CURED,     /* it has, and that has helped */
    MRC_LOSS_UNCURED
};

/* The share of packets that the path loses at any rate. */
double mrc_loss_filter_background(const struct mrc_loss_filter *filter);

/* The share lately lost, for whatever reason. */
double mrc_loss_filter_recent(const struct mrc_loss_filter *filter);

/* Adds a round's packets, of which the share `tolerance` and `slack` more may be lost. If `wary`, a
 * test that looks like a cure lasts three times as long. */
enum mrc_loss_verdict mrc_loss_filter_add(struct mrc_loss_filter *filter, double packets, double lost,
                                          double tolerance, double slack, bool wary);

/* Learns the background from a round's packets, of which `tested` were sent since the last alarm. Losses that
 * raise no alarm count here too: without them, the others would look excessive. */
void mrc_loss_filter_observe(struct mrc_loss_filter *filter, struct mrc_loss_count all,
                             struct mrc_loss_count tested);

#endif
