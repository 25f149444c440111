#include "coll/reduction.h"

#include <fenv.h>

enum {
    BATCH = 512 /* numbers converted at once, which stay in the first-level cache */
};

/* Room for a batch in any form. */
struct batch {
    _Alignas(64) uint8_t stored[BATCH * sizeof(long double)];
    float decoded[BATCH];
    uint8_t wide[sizeof(long double) * 2 * BATCH];
};

#define PLAIN(type, name, size) [type] = {name, size, type, {0}}
#define COMPLEX(type, name, size, number) [type] = {name, size, number, {0}}
#define SHORT(type, name, size, mantissa, bias, family)                                                      \
    [type] = {name, size, type, {size, mantissa, bias, MRC_MINIFLOAT_##family}}

const struct mrc_type_info *mrc_type_info(enum mrc_type type) {
    static const struct mrc_type_info types[] = {
        PLAIN(MRC_BYTE, "byte", 1),
        PLAIN(MRC_BOOL, "bool", 1),
        PLAIN(MRC_INT8, "int8", 1),
        PLAIN(MRC_UINT8, "uint8", 1),
        PLAIN(MRC_INT16, "int16", 2),
        PLAIN(MRC_UINT16, "uint16", 2),
        PLAIN(MRC_INT32, "int32", 4),
        PLAIN(MRC_UINT32, "uint32", 4),
        PLAIN(MRC_INT64, "int64", 8),
        PLAIN(MRC_UINT64, "uint64", 8),
        SHORT(MRC_FLOAT16, "float16", 2, 10, 15, IEEE),
        SHORT(MRC_BFLOAT16, "bfloat16", 2, 7, 127, IEEE),
        PLAIN(MRC_FLOAT32, "float32", 4),
        PLAIN(MRC_FLOAT64, "float64", 8),
        PLAIN(MRC_LONGDOUBLE, "longdouble", sizeof(long double)),
        COMPLEX(MRC_COMPLEX32, "complex32", 4, MRC_FLOAT16),
        COMPLEX(MRC_COMPLEX64, "complex64", 8, MRC_FLOAT32),
        COMPLEX(MRC_COMPLEX128, "complex128", 16, MRC_FLOAT64),
        COMPLEX(MRC_CLONGDOUBLE, "clongdouble", 2 * sizeof(long double), MRC_LONGDOUBLE),
        SHORT(MRC_FLOAT8_E4M3FN, "float8_e4m3fn", 1, 3, 7, FN),
        SHORT(MRC_FLOAT8_E5M2, "float8_e5m2", 1, 2, 15, IEEE),
        SHORT(MRC_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 1, 3, 8, FNUZ),
        SHORT(MRC_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 1, 2, 16, FNUZ),
        SHORT(MRC_FLOAT8_E4M3B11FNUZ, "float8_e4m3b11fnuz", 1, 3, 11, FNUZ),
        SHORT(MRC_FLOAT8_E4M3, "float8_e4m3", 1, 3, 7, IEEE),
        SHORT(MRC_FLOAT8_E3M4, "float8_e3m4", 1, 4, 3, IEEE),
        SHORT(MRC_FLOAT8_E8M0FNU, "float8_e8m0fnu", 1, 0, 127, EXPONENT)};
    return (size_t)type < sizeof types / sizeof *types ? &types[type] : NULL;
}

const char *mrc_reduce_op_name(enum mrc_reduce_op op) {
    static const char *const names[] = {"sum", "avg", "prod", "min", "max", "band", "bor", "bxor"};
    return (size_t)op < sizeof names / sizeof *names ? names[op] : NULL;
}

bool mrc_reduction_init(struct mrc_reduction *reduction, enum mrc_type type, enum mrc_reduce_op op,
                        bool swapped) {
    enum mrc_type number = mrc_type_info(type)->number;
    const struct mrc_arithmetic *arithmetic = mrc_arithmetic_of(number);
    *reduction = (struct mrc_reduction){mrc_type_info(number),     arithmetic,
                                        arithmetic->kernels[op],   .growth = 1,
                                        .averages = op == MRC_AVG, .swapped = swapped};
    if (number != type && op > MRC_AVG)
        reduction->kernel = op == MRC_PROD ? arithmetic->complex_product : NULL;
    if (reduction->averages)
        reduction->growth = arithmetic->wide_size / reduction->number->size;
    return reduction->kernel != NULL;
}

static void swap(uint8_t *to, const uint8_t *from, size_t count, size_t size) {
    for (size_t at = 0; at < count * size; at += size)
        for (size_t byte = 0; byte < size; byte++)
            to[at + byte] = from[at + size - 1 - byte];
}

/* Stored numbers as the processor computes with them. */
static const void *load(const struct mrc_reduction *reduction, struct batch *batch, const uint8_t *from,
                        size_t count) {
    if (reduction->swapped) {
        swap(batch->stored, from, count, reduction->number->size);
        from = batch->stored;
    }
    if (!reduction->number->minifloat.bytes)
        return from;
    mrc_minifloat_decode(&reduction->number->minifloat, batch->decoded, from, count);
    return batch->decoded;
}

/* Where to compute what `store` then puts at `to`. */
static void *room_for(const struct mrc_reduction *reduction, struct batch *batch, uint8_t *to) {
    return reduction->number->minifloat.bytes ? (void *)batch->decoded
           : reduction->swapped               ? batch->stored
                                              : to;
}

static void store(const struct mrc_reduction *reduction, struct batch *batch, uint8_t *to, size_t count) {
    if (reduction->number->minifloat.bytes)
        mrc_minifloat_encode(&reduction->number->minifloat, reduction->swapped ? batch->stored : to,
                             batch->decoded, count);
    if (reduction->swapped)
        swap(to, batch->stored, count, reduction->number->size);
}

static void combine_narrow(const struct mrc_reduction *reduction, mrc_kernel *kernel, uint8_t *to,
                           const uint8_t *first, const uint8_t *second, size_t size) {
    struct batch batches[2];
    size_t unit = reduction->number->size;
    size_t stride = reduction->swapped || reduction->number->minifloat.bytes ? BATCH * unit : size;
    for (size_t at = 0; at < size; at += stride) {
        size_t count = mrc_min(stride, size - at) / unit;
        kernel(room_for(reduction, &batches[0], to + at), load(reduction, &batches[0], first + at, count),
               load(reduction, &batches[1], second + at, count), count);
        store(reduction, &batches[0], to + at, count);
    }
}

static const void *load_wide(const struct mrc_reduction *reduction, struct batch *batch,
                             struct mrc_partial partial, size_t at, size_t count) {
    if (partial.wide)
        return partial.data + at * reduction->growth;
    reduction->arithmetic->widen(batch->wide, load(reduction, batch, partial.data + at, count), count);
    return batch->wide;
}

static bool add_for_average(const struct mrc_reduction *reduction, uint8_t *to, struct mrc_partial first,
                            struct mrc_partial second, size_t size) {
    MRC_ASSERT(to != first.data && to != second.data);
    if (reduction->arithmetic->divide && !first.wide && !second.wide) {
        /* The processor notices an overflow at no cost. */
        combine_narrow(reduction, reduction->arithmetic->kernels[MRC_SUM], to, first.data, second.data, size);
        if (!fetestexcept(FE_OVERFLOW))
            return false;
    }
    struct batch batches[2];
    size_t unit = reduction->number->size;
    for (size_t at = 0; at < size; at += BATCH * unit) {
        size_t count = mrc_min(BATCH, (size - at) / unit);
        reduction->kernel(to + at * reduction->growth, load_wide(reduction, &batches[0], first, at, count),
                          load_wide(reduction, &batches[1], second, at, count), count);
    }
    return true;
}

/* Any waiting thread may do the arithmetic, and torch can have set it to flush subnormal numbers. */
static void use_default_modes(fenv_t *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

bool mrc_reduction_combine(const struct mrc_reduction *reduction, uint8_t *to, struct mrc_partial first,
                           struct mrc_partial second, size_t size) {
    fenv_t saved;
    bool wide = false;
    use_default_modes(&saved);
    if (reduction->averages)
        wide = add_for_average(reduction, to, first, second, size);
    else
        combine_narrow(reduction, reduction->kernel, to, first.data, second.data, size);
    fesetenv(&saved);
    return wide;
}

void mrc_reduction_divide(const struct mrc_reduction *reduction, uint8_t *to, struct mrc_partial sum,
                          size_t size, uint32_t ranks) {
    const struct mrc_arithmetic *arithmetic = reduction->arithmetic;
    MRC_ASSERT(reduction->averages && (sum.wide || arithmetic->divide));
    fenv_t saved;
    struct batch batches[2];
    size_t unit = reduction->number->size;
    use_default_modes(&saved);
    for (size_t at = 0; at < size; at += BATCH * unit) {
        size_t count = mrc_min(BATCH, (size - at) / unit);
        void *room = room_for(reduction, &batches[0], to + at);
        if (sum.wide)
            arithmetic->divide_wide(room, sum.data + at * reduction->growth, count, ranks);
        else
            arithmetic->divide(room, load(reduction, &batches[1], sum.data + at, count), count, ranks);
        store(reduction, &batches[0], to + at, count);
    }
    fesetenv(&saved);
}
