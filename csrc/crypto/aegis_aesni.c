/* AEGIS-128X2 on x86's 128-bit AES instructions. */
#include "crypto/aegis.h"

#if defined(__x86_64__)
#include <wmmintrin.h>

#define AEGIS_TARGET __attribute__((target("aes")))
#define AEGIS_INLINE static inline __attribute__((always_inline)) AEGIS_TARGET

typedef uint64_t block __attribute__((vector_size(16)));

AEGIS_INLINE block aes_block(block value, block key) {
    return (block)_mm_aesenc_si128((__m128i)value, (__m128i)key);
}

AEGIS_INLINE block settle_block(block value) {
    __asm__("" : "+x"(value));
    return value;
}

#include "crypto/aegis_pairs.h"

#include "crypto/aegis_cipher.h"

static bool runs(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("aes");
}

const struct aegis_variant mrc_aegis_aesni = {"aesni", runs, aegis_seal, aegis_open};
#endif
