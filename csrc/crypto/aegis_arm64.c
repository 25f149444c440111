/* AEGIS-128X2 on arm64's AES instructions. */
#include "crypto/aegis.h"

#if defined(__AARCH64EL__)
#include <sys/auxv.h>

#if defined(__clang__)
#define AEGIS_TARGET __attribute__((target("aes")))
#else
#define AEGIS_TARGET __attribute__((target("+crypto")))
#endif
#define AEGIS_INLINE static inline __attribute__((always_inline)) AEGIS_TARGET

typedef uint64_t block __attribute__((vector_size(16)));

/* AESE XORs its operands first, so one is zero and the key comes last. Assembly keeps the two instructions
 * together, which CPUs fuse, and older compilers hide their names unless the whole file targets them. */
AEGIS_INLINE block aes_block(block value, block key) {
    block result = {0};
    __asm__("aese %0.16b, %1.16b\n\taesmc %0.16b, %0.16b" : "+w"(result) : "w"(value));
    return result ^ key;
}

AEGIS_INLINE block settle_block(block value) {
    __asm__("" : "+w"(value));
    return value;
}

#include "crypto/aegis_pairs.h"

#include "crypto/aegis_cipher.h"

static bool runs(void) {
    return getauxval(AT_HWCAP) & HWCAP_AES;
}

const struct aegis_variant mrc_aegis_arm64 = {"arm64", runs, aegis_seal, aegis_open};
#endif
