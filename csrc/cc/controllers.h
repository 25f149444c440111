/* Room for the state of any controller, so that a plane needs no allocation. */
#ifndef MRC_CC_CONTROLLERS_H
#define MRC_CC_CONTROLLERS_H

#include "cc/nscc.h"

union mrc_cc_state {
    struct mrc_cc common;
    struct mrc_nscc nscc;
};

#endif
