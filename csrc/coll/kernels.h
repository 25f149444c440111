/* The loops of reductions, for each type that the processor computes with. */
#ifndef MRC_COLL_KERNELS_H
#define MRC_COLL_KERNELS_H

#include "util/base.h"

#include <mrc/group.h>

/* `count` is in numbers, of which a complex element has two. `to` may be an operand. */
typedef void mrc_kernel(void *to, const void *first, const void *second, size_t count);

/* For an average, partial sums take a wide form, in which that of MRC_MAX_RANKS numbers cannot overflow. */
struct mrc_arithmetic {
    mrc_kernel *kernels[MRC_BXOR + 1]; /* NULL where the op is not defined; MRC_AVG's adds wide forms */
    mrc_kernel *complex_product;
    size_t wide_size;
    void (*widen)(void *to, const void *from, size_t count);
    void (*divide_wide)(void *to, const void *from, size_t count, uint32_t ranks);
    void (*divide)(void *to, const void *from, size_t count, uint32_t ranks); /* if sums may stay narrow */
};

/* Types of under 32 bits that are floats have the arithmetic of float32, but are always averaged wide. */
const struct mrc_arithmetic *mrc_arithmetic_of(enum mrc_type number);

#endif
