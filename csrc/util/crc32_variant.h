/* What the CRC implementations share. Only they and their tests include this.
 *
 * Polynomials are held as CRC-32 holds them, reflected: the lowest bit is the highest power of x. */
#ifndef MRC_UTIL_CRC32_VARIANT_H
#define MRC_UTIL_CRC32_VARIANT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CRC32_POLYNOMIAL 0xEDB88320u /* without its x^32 term */

/* A variant's two forms are one body with a constant `copy` argument, which inlining removes. */
#define CRC32_INLINE static inline __attribute__((always_inline))

/* How far ahead of a copy its source is requested. This reaches past the end on purpose: the next packet's
 * payload lies there, and the CPU's own prefetcher stops at each page boundary. */
#define CRC32_PREFETCH_BYTES 1024

struct crc32_variant {
    const char *name;
    /* Derives the variant's constants. False if this CPU cannot run it. */
    bool (*prepare)(void);
    uint32_t (*sum)(uint32_t crc, const void *data, size_t size);
    uint32_t (*copy)(uint32_t crc, void *target, const void *source, size_t size);
};

/* Those built for this architecture, slowest first, then NULL. */
extern const struct crc32_variant *const mrc_crc32_variants[];
extern const struct crc32_variant mrc_crc32_portable, mrc_crc32_pclmul, mrc_crc32_vpclmul, mrc_crc32_arm64;

/* The one behind mrc_crc32() and mrc_crc32_copy(). */
const struct crc32_variant *mrc_crc32_chosen(void);

/* value * x^power, modulo the polynomial. */
static inline uint32_t crc32_shift(uint32_t value, unsigned power) {
    while (power--)
        value = (value >> 1) ^ (value & 1 ? CRC32_POLYNOMIAL : 0);
    return value;
}

/* The `width` (at most 8) bytes at source[at], also stored at target[at] if `copy`. The empty asm stops the
 * compiler from loading them once for the store and again for the sum. */
CRC32_INLINE uint64_t crc32_take(uint8_t *target, const uint8_t *source, size_t at, size_t width, bool copy) {
    uint64_t word = 0;
    memcpy(&word, source + at, width);
    if (copy) {
        __asm__("" : "+r"(word));
        memcpy(target + at, &word, width);
    }
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

#endif
