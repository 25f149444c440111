/* AEGIS-128X2 on x86's 256-bit AES instructions, which take both lanes at once. */
#include "crypto/aegis.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define AEGIS_TARGET __attribute__((target("aes,vaes,avx2")))
#define AEGIS_INLINE static inline __attribute__((always_inline)) AEGIS_TARGET

typedef uint64_t block __attribute__((vector_size(16)));
typedef __m256i lanes;

AEGIS_INLINE lanes join(block low, block high) {
    return _mm256_set_m128i((__m128i)high, (__m128i)low);
}

AEGIS_INLINE block fold(lanes value) {
    return (block)(_mm256_castsi256_si128(value) ^ _mm256_extracti128_si256(value, 1));
}

AEGIS_INLINE lanes load(const uint8_t *at) {
    return _mm256_loadu_si256((const void *)at);
}

AEGIS_INLINE void store(uint8_t *at, lanes value) {
    _mm256_storeu_si256((void *)at, value);
}

AEGIS_INLINE lanes xor2(lanes a, lanes b) {
    return a ^ b;
}

AEGIS_INLINE lanes and2(lanes a, lanes b) {
    return a & b;
}

AEGIS_INLINE lanes aes_round(lanes value, lanes key) {
    return _mm256_aesenc_epi128(value, key);
}

AEGIS_INLINE lanes settle(lanes value) {
    __asm__("" : "+x"(value));
    return value;
}

#include "crypto/aegis_cipher.h"

/* Older Clang has no name for VAES in __builtin_cpu_supports. */
static bool runs(void) {
    unsigned eax, ebx, ecx, edx;
    return mrc_aegis_aesni.runs() && __builtin_cpu_supports("avx2") &&
           __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & bit_VAES;
}

const struct aegis_variant mrc_aegis_vaes = {"vaes", runs, aegis_seal, aegis_open};
#endif
