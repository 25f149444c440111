/* Floats of 8 and 16 bits, which are computed with as float32. */
#ifndef MRC_COLL_MINIFLOAT_H
#define MRC_COLL_MINIFLOAT_H

#include "util/base.h"

enum mrc_minifloat_family {
    MRC_MINIFLOAT_IEEE,
    MRC_MINIFLOAT_FN,      /* no infinity, and a NaN of all ones; what is too large saturates */
    MRC_MINIFLOAT_FNUZ,    /* no infinity, and a NaN in place of -0 */
    MRC_MINIFLOAT_EXPONENT /* no sign, mantissa or zero */
};

struct mrc_minifloat {
    uint8_t bytes, mantissa, bias, family;
};

void mrc_minifloat_decode(const struct mrc_minifloat *format, float *to, const void *from, size_t count);

/* Rounds to nearest, and ties to even. */
void mrc_minifloat_encode(const struct mrc_minifloat *format, void *to, const float *from, size_t count);

#endif
