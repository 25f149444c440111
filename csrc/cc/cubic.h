/* The window of a TCP CUBIC flow (RFC 9438), for matching one. Sizes are segments and times are seconds. */
#ifndef MRC_CC_CUBIC_H
#define MRC_CC_CUBIC_H

#include "cc/cc.h"

#include <math.h>

#define MRC_CUBIC_BETA 0.7
#define MRC_CUBIC_C 0.4

struct mrc_cubic {
    double plateau, time_to_plateau;
};

static inline void mrc_cubic_aim(struct mrc_cubic *cubic, double window, double plateau) {
    cubic->plateau = plateau;
    cubic->time_to_plateau = pow(mrc_most(plateau - window, 0) / MRC_CUBIC_C, 1.0 / 3);
}

/* The growth in the next round trip, after `elapsed` more of growing. It is at least Reno's. */
static inline double mrc_cubic_step(struct mrc_cubic *cubic, double window, double elapsed, double rtt) {
    cubic->time_to_plateau -= elapsed;
    double past = rtt - cubic->time_to_plateau;
    double reno = window < cubic->plateau ? 3 * (1 - MRC_CUBIC_BETA) / (1 + MRC_CUBIC_BETA) : 1;
    return mrc_most(reno, mrc_least(cubic->plateau + MRC_CUBIC_C * past * past * past - window, window / 2));
}

#endif
