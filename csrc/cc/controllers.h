/* A plane's congestion control: room for the state of any controller, and the choice between them. */
#ifndef MRC_CC_CONTROLLERS_H
#define MRC_CC_CONTROLLERS_H

#include "cc/nscc.h"
#include "cc/paced.h"

struct mrc_controller {
    union {
        struct mrc_cc common;
        struct mrc_nscc nscc;
        struct mrc_paced paced;
    };
    const struct mrc_cc_ops *fabric_ops; /* for switches that mark or trim */
    uint64_t signalled_at;               /* when they last did */
};

/* The owner has set `fabric_ops`, and of `common` the profile, the delay and the MTU. */
void mrc_controller_start(struct mrc_controller *controller, uint64_t now);
void mrc_controller_acked(struct mrc_controller *controller, const struct mrc_cc_feedback *feedback);
void mrc_controller_lost(struct mrc_controller *controller, const struct mrc_cc_loss *loss);

#endif
