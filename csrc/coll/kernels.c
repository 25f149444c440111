#include "coll/vector.h"

#include "coll/kernels.h"

/* After this, the sum of all ranks' values fits their type. Dividing first would lose subnormal numbers, so
 * it is applied only where there are bits to spare, or beside a plain sum. */
#define SCALE (1.0F / MRC_MAX_RANKS)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and statements
#define KERNEL(name, type, ...)                                                                              \
    static void name(void *result, const void *first, const void *second, size_t count) {                    \
        typedef type number MRC_ANYWHERE;                                                                    \
        MRC_INDEPENDENT for (size_t index = 0; index < count; index++) {                                     \
            type a = ((const number *)first)[index], b = ((const number *)second)[index];                    \
            ((number *)result)[index] = (type)(__VA_ARGS__);                                                 \
        }                                                                                                    \
    }

/* Runs a statement on `to` and `from` for each `index`. */
#define EACH(to_type, from_type, ...)                                                                        \
    typedef to_type to_number MRC_ANYWHERE;                                                                  \
    typedef from_type from_number MRC_ANYWHERE;                                                              \
    to_number *to = result;                                                                                  \
    const from_number *from = source;                                                                        \
    MRC_INDEPENDENT for (size_t index = 0; index < count; index++) {                                         \
        __VA_ARGS__;                                                                                         \
    }

#define WIDEN(name, ...)                                                                                     \
    static void name(void *result, const void *source, size_t count) {                                       \
        EACH(__VA_ARGS__)                                                                                    \
    }

#define DIVIDE(name, ...)                                                                                    \
    static void name(void *result, const void *source, size_t count, uint32_t ranks) {                       \
        EACH(__VA_ARGS__)                                                                                    \
    }

/* Signed integers wrap as unsigned ones do. */
#define WRAPPING(bits)                                                                                       \
    KERNEL(sum##bits, uint##bits##_t, a + b)                                                                 \
    KERNEL(product##bits, uint##bits##_t, 1U * a * b)

#define INTEGER(name, bits, wide, wide_sum)                                                                  \
    KERNEL(min_##name, name##_t, a < b ? a : b)                                                              \
    KERNEL(max_##name, name##_t, a > b ? a : b)                                                              \
    WIDEN(widen_##name, wide, name##_t, to[index] = (wide)from[index])                                       \
    DIVIDE(divide_##name, name##_t, wide, to[index] = (name##_t)(from[index] / (wide)ranks))                 \
    static const struct mrc_arithmetic of_##name = {                                                         \
        {sum##bits, wide_sum, product##bits, min_##name, max_##name, and##bits, or ##bits, xor##bits},       \
        .wide_size = sizeof(wide),                                                                           \
        .widen = widen_##name,                                                                               \
        .divide_wide = divide_##name};

#define INTEGERS(bits, wide, wide_sum)                                                                       \
    KERNEL(and##bits, uint##bits##_t, a &b)                                                                  \
    KERNEL(or ##bits, uint##bits##_t, a | b)                                                                 \
    KERNEL(xor##bits, uint##bits##_t, a ^ b)                                                                 \
    INTEGER(int##bits, bits, wide, wide_sum)                                                                 \
    INTEGER(uint##bits, bits, wide, wide_sum)

#define FLOAT(name, type)                                                                                    \
    KERNEL(sum_##name, type, a + b)                                                                          \
    KERNEL(product_##name, type, a *b)                                                                       \
    KERNEL(min_##name, type, ((a < b) | __builtin_isunordered(a, a)) ? a : b)                                \
    KERNEL(max_##name, type, ((a > b) | __builtin_isunordered(a, a)) ? a : b)                                \
    DIVIDE(divide_##name, type, type, to[index] = from[index] / (type)ranks)                                 \
    static void complex_product_##name(void *result, const void *first, const void *second, size_t count) {  \
        typedef type number MRC_ANYWHERE;                                                                    \
        const number *a = first, *b = second;                                                                \
        MRC_INDEPENDENT for (size_t at = 0; at < count; at += 2) {                                           \
            type real = a[at] * b[at] - a[at + 1] * b[at + 1];                                               \
            ((number *)result)[at + 1] = a[at] * b[at + 1] + a[at + 1] * b[at];                              \
            ((number *)result)[at] = real;                                                                   \
        }                                                                                                    \
    }

#define FLOAT_KERNELS(name, wide_sum)                                                                        \
    {sum_##name, wide_sum, product_##name, min_##name, max_##name}, complex_product_##name

/* Nothing is wider, so a scaled sum goes along, to be used where the plain one has overflowed. */
#define LONG_FLOAT(name, type)                                                                               \
    WIDEN(pair_##name, type, type, to[2 * index] = from[index], to[2 * index + 1] = from[index] * SCALE)     \
    DIVIDE(divide_pair_##name, type, type,                                                                   \
           to[index] = __builtin_isfinite(from[2 * index]) ? from[2 * index] / ranks                         \
                                                           : from[2 * index + 1] / ((type)ranks * SCALE))    \
    static void sum_pair_##name(void *result, const void *first, const void *second, size_t count) {         \
        sum_##name(result, first, second, 2 * count);                                                        \
    }                                                                                                        \
    static const struct mrc_arithmetic of_##name = {FLOAT_KERNELS(name, sum_pair_##name), 2 * sizeof(type),  \
                                                    pair_##name, divide_pair_##name, divide_##name};
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
WRAPPING(8) WRAPPING(16) WRAPPING(32) WRAPPING(64)
KERNEL(sum128, unsigned __int128, a + b)
INTEGERS(8, int32_t, sum32) INTEGERS(16, int32_t, sum32) INTEGERS(32, int64_t, sum64) INTEGERS(64, __int128, sum128)

FLOAT(float, float) FLOAT(double, double) FLOAT(long_double, long double)
LONG_FLOAT(double, double) LONG_FLOAT(long_double, long double)
WIDEN(widen_float, double, float, to[index] = from[index])
DIVIDE(divide_wide_float, float, double, to[index] = (float)(from[index] / ranks))

/* float32 has only the range of bfloat16, but bits to spare for scaling any of the short floats. */
WIDEN(scale, float, float, to[index] = from[index] * SCALE)
DIVIDE(divide_scaled, float, float, to[index] = from[index] / ((float)ranks * SCALE))

const struct mrc_arithmetic *mrc_arithmetic_of(enum mrc_type number) {
    // clang-format on
    static const struct mrc_arithmetic of_byte = {0};
    static const struct mrc_arithmetic of_bool = {.kernels = {or8, NULL, and8, and8, or8, and8, or8, xor8}};
    static const struct mrc_arithmetic of_float = {FLOAT_KERNELS(float, sum_double), sizeof(double),
                                                   widen_float, divide_wide_float, divide_float};
    static const struct mrc_arithmetic of_minifloat = {FLOAT_KERNELS(float, sum_float), sizeof(float), scale,
                                                       divide_scaled, NULL};
    static const struct mrc_arithmetic *const all[] = {[MRC_BYTE] = &of_byte,
                                                       [MRC_BOOL] = &of_bool,
                                                       [MRC_INT8] = &of_int8,
                                                       [MRC_UINT8] = &of_uint8,
                                                       [MRC_INT16] = &of_int16,
                                                       [MRC_UINT16] = &of_uint16,
                                                       [MRC_INT32] = &of_int32,
                                                       [MRC_UINT32] = &of_uint32,
                                                       [MRC_INT64] = &of_int64,
                                                       [MRC_UINT64] = &of_uint64,
                                                       [MRC_FLOAT32] = &of_float,
                                                       [MRC_FLOAT64] = &of_double,
                                                       [MRC_LONGDOUBLE] = &of_long_double};
    return number <= MRC_LONGDOUBLE && all[number] ? all[number] : &of_minifloat;
}
