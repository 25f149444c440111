#include "coll/vector.h"

#include "coll/minifloat.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

typedef uint16_t half MRC_ANYWHERE;

enum {
    MANTISSA = 23, /* these are float32's */
    BIAS = 127,
    INFINITE = 0x7F800000,
    NOT_A_NUMBER = 0x7FC00000
};

/* Codes without their sign. */
struct limits {
    int32_t sign, largest, overflow, nan;
};

INLINE float as_float(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t as_bits(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE struct limits limits_of(struct mrc_minifloat format) {
    int32_t sign = 1 << (8 * format.bytes - 1), infinite = sign - (1 << format.mantissa);
    if (format.family == MRC_MINIFLOAT_IEEE)
        return (struct limits){sign, infinite - 1, infinite, infinite | 1 << (format.mantissa - 1)};
    if (format.family == MRC_MINIFLOAT_FN)
        return (struct limits){sign, sign - 2, sign - 2, sign - 1};
    return (struct limits){sign, sign - 1, sign, sign};
}

INLINE float decode(struct mrc_minifloat format, struct limits limits, int32_t code) {
    int32_t magnitude = code & (limits.sign - 1);
    float rebias = as_float((uint32_t)(2 * BIAS - format.bias) << MANTISSA);
    uint32_t bits = as_bits(as_float((uint32_t)magnitude << (MANTISSA - format.mantissa)) * rebias);
    bits = magnitude > limits.largest ? NOT_A_NUMBER : bits;
    bits = ((magnitude > limits.largest) & (magnitude == limits.overflow)) ? INFINITE : bits;
    bits = code == limits.nan ? NOT_A_NUMBER : bits;
    return as_float(bits | (code & limits.sign ? UINT32_C(1) << 31 : 0));
}

INLINE int32_t encode(struct mrc_minifloat format, struct limits limits, float value) {
    uint32_t magnitude = as_bits(value) & INT32_MAX, shift = MANTISSA - format.mantissa;
    uint32_t offset = (uint32_t)(BIAS - format.bias) << MANTISSA;
    /* Adding a number whose last bit is worth the least subnormal leaves the rounding to the processor. */
    uint32_t anchor = offset + ((shift + 1) << MANTISSA);
    uint32_t subnormal = as_bits(as_float(magnitude) + as_float(anchor)) - anchor;
    uint32_t normal = (magnitude - offset + (1U << (shift - 1)) - 1 + (magnitude >> shift & 1)) >> shift;
    int32_t code = (int32_t)(magnitude < offset + (1U << MANTISSA) ? subnormal : normal);
    code = code > limits.largest ? limits.overflow : code;
    code = magnitude > INFINITE ? limits.nan : code;
    bool negative = (as_bits(value) >> 31) & ((code != 0) | (limits.nan != limits.sign));
    return code | (negative ? limits.sign : 0);
}

INLINE void decode_all(struct mrc_minifloat format, float *restrict to, const void *from, size_t count) {
    struct limits limits = limits_of(format);
    const half *halves = from;
    const uint8_t *bytes = from;
    if (format.bytes == 1)
        for (size_t index = 0; index < count; index++)
            to[index] = decode(format, limits, bytes[index]);
    else if (format.bias == BIAS) /* bfloat16 is the upper half of a float32 */
        for (size_t index = 0; index < count; index++)
            to[index] = as_float((uint32_t)halves[index] << 16);
    else
        for (size_t index = 0; index < count; index++)
            to[index] = decode(format, limits, halves[index]);
}

INLINE void encode_all(struct mrc_minifloat format, void *to, const float *restrict from, size_t count) {
    struct limits limits = limits_of(format);
    half *halves = to;
    uint8_t *bytes = to;
    if (format.bytes == 1)
        for (size_t index = 0; index < count; index++)
            bytes[index] = (uint8_t)encode(format, limits, from[index]);
    else if (format.bias == BIAS)
        for (size_t index = 0; index < count; index++) {
            uint32_t bits = as_bits(from[index]), rounded = bits + 0x7FFF + (bits >> 16 & 1);
            halves[index] =
                (uint16_t)(((int32_t)(bits & INT32_MAX) > INFINITE ? NOT_A_NUMBER : rounded) >> 16);
        }
    else
        for (size_t index = 0; index < count; index++)
            halves[index] = (uint16_t)encode(format, limits, from[index]);
}

#ifdef __x86_64__
/* Every processor with AVX2 has F16C. */
#define WIDE __attribute__((target("avx2,f16c")))

static bool is_float16(struct mrc_minifloat format) {
    return format.bytes == 2 && format.bias != BIAS;
}

WIDE static void decode_wide(struct mrc_minifloat format, float *to, const uint8_t *from, size_t count) {
    size_t done = 0;
    for (; is_float16(format) && done + 8 <= count; done += 8)
        _mm256_storeu_ps(to + done, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * done))));
    decode_all(format, to + done, from + 2 * done, count - done);
}

WIDE static void encode_wide(struct mrc_minifloat format, uint8_t *to, const float *from, size_t count) {
    size_t done = 0;
    for (; is_float16(format) && done + 8 <= count; done += 8) {
        /* One NaN for each sign, as a host without these instructions gives. */
        __m256 values = _mm256_loadu_ps(from + done);
        __m256 payloads = _mm256_and_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q),
                                        _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX - NOT_A_NUMBER)));
        __m256 quiet = _mm256_and_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q),
                                     _mm256_castsi256_ps(_mm256_set1_epi32(NOT_A_NUMBER)));
        values = _mm256_or_ps(_mm256_andnot_ps(payloads, values), quiet);
        _mm_storeu_si128((void *)(to + 2 * done), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    }
    encode_all(format, to + 2 * done, from + done, count - done);
}
#endif

void mrc_minifloat_decode(const struct mrc_minifloat *format, float *to, const void *from, size_t count) {
    if (format->family == MRC_MINIFLOAT_EXPONENT)
        for (const uint8_t *code = from; count--; code++)
            *to++ = as_float(*code == UINT8_MAX ? NOT_A_NUMBER
                             : *code            ? (uint32_t)*code << MANTISSA
                                                : 1U << (MANTISSA - 1));
#ifdef __x86_64__
    else if (__builtin_cpu_supports("avx2"))
        decode_wide(*format, to, from, count);
#endif
    else
        decode_all(*format, to, from, count);
}

void mrc_minifloat_encode(const struct mrc_minifloat *format, void *to, const float *from, size_t count) {
    if (format->family == MRC_MINIFLOAT_EXPONENT)
        for (uint8_t *code = to; count--; code++) {
            uint32_t magnitude = as_bits(*from++) & INT32_MAX, least = 1U << (MANTISSA - 1);
            *code = magnitude <= least ? 0 : (uint8_t)mrc_min((magnitude + least) >> MANTISSA, UINT8_MAX);
        }
#ifdef __x86_64__
    else if (__builtin_cpu_supports("avx2"))
        encode_wide(*format, to, from, count);
#endif
    else
        encode_all(*format, to, from, count);
}
