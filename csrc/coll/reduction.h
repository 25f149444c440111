/* One op on one type of element, on flat bytes.
 *
 * A rank's own array is a partial result too. For an average, a partial sum is either in the array's own type
 * or wide, which is `growth` times as long. Floats of 32 bits and more stay narrow until a sum overflows. */
#ifndef MRC_COLL_REDUCTION_H
#define MRC_COLL_REDUCTION_H

#include "coll/kernels.h"
#include "coll/minifloat.h"

struct mrc_type_info {
    const char *name;
    uint8_t size;
    uint8_t number; /* the mrc_type of a complex element's parts, or else its own */
    struct mrc_minifloat minifloat;
};

struct mrc_reduction {
    const struct mrc_type_info *number;
    const struct mrc_arithmetic *arithmetic;
    mrc_kernel *kernel;
    size_t growth;
    bool averages, swapped;
};

struct mrc_partial {
    const uint8_t *data;
    bool wide;
};

/* NULL for what is no type or no op. */
const struct mrc_type_info *mrc_type_info(enum mrc_type type);
const char *mrc_reduce_op_name(enum mrc_reduce_op op);

/* False if the op is not defined for the type. */
bool mrc_reduction_init(struct mrc_reduction *reduction, enum mrc_type type, enum mrc_reduce_op op,
                        bool swapped);

/* Returns whether the result is wide. `size` is that of the narrow form. `to` may be an operand, except for
 * an average. Neither call depends on the thread's floating-point modes, or changes its flags. */
bool mrc_reduction_combine(const struct mrc_reduction *reduction, uint8_t *to, struct mrc_partial first,
                           struct mrc_partial second, size_t size);

/* Turns a sum over all ranks into their average. */
void mrc_reduction_divide(const struct mrc_reduction *reduction, uint8_t *to, struct mrc_partial sum,
                          size_t size, uint32_t ranks);

#endif
