/* NSCC relies on switches to mark or trim, and on a target delay that suits a data centre. So it runs only
 * while the path shows both. */
#include "cc/controllers.h"

enum {
    SIGNAL_MEMORY = 16, /* in target delays, like the next */
    FABRIC_RTT = 2
};

static void use(struct mrc_controller *controller, const struct mrc_cc_ops *ops, uint64_t now) {
    if (controller->common.ops == ops)
        return;
    controller->common.ops = ops;
    ops->start(&controller->common, now, controller->common.window);
}

void mrc_controller_start(struct mrc_controller *controller, uint64_t now) {
    struct mrc_cc *cc = &controller->common;
    /* Whoever gives the link's rate has set the fabric up. */
    cc->ops = cc->profile->link_rate ? controller->fabric_ops : &mrc_paced_ops;
    controller->signalled_at = 0;
    cc->ops->start(cc, now, 0);
}

static void note_signal(struct mrc_controller *controller, uint64_t now) {
    const struct mrc_cc *cc = &controller->common;
    controller->signalled_at = now;
    if (cc->profile->link_rate || cc->delay->base_rtt <= FABRIC_RTT * cc->profile->target_delay_ns)
        use(controller, controller->fabric_ops, now);
}

static void note_congestion(struct mrc_controller *controller, uint64_t now) {
    if (now - controller->signalled_at > SIGNAL_MEMORY * mrc_cc_target(&controller->common))
        use(controller, &mrc_paced_ops, now);
}

void mrc_controller_acked(struct mrc_controller *controller, const struct mrc_cc_feedback *feedback) {
    struct mrc_cc *cc = &controller->common;
    if (feedback->marked)
        note_signal(controller, feedback->now);
    else if (cc->overflowing)
        note_congestion(controller, feedback->now);
    cc->ops->acked(cc, feedback);
}

void mrc_controller_lost(struct mrc_controller *controller, const struct mrc_cc_loss *loss) {
    struct mrc_cc *cc = &controller->common;
    if (loss->kind == MRC_LOSS_TRIMMED)
        note_signal(controller, loss->now);
    else if (loss->kind == MRC_LOSS_CLUSTERED && !cc->profile->link_rate)
        note_congestion(controller, loss->now);
    cc->ops->lost(cc, loss);
}
