/* CRC-32 by carry-less multiplication, on 128-bit (PCLMULQDQ) and 256-bit (VPCLMULQDQ) vectors.
 *
 * A 16-byte block that lies n bytes before another can be "folded" onto it: multiplied by x^(8n) modulo the
 * polynomial and added, which leaves the CRC unchanged. Folding ends with one block, which is then reduced.
 */
#include "util/crc32_variant.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define NARROW __attribute__((target("pclmul,sse4.1")))
#define WIDE __attribute__((target("pclmul,vpclmulqdq,avx2")))

static struct {
    __m128i by8, by16, by32, by64, by128; /* fold over that many bytes */
    __m128i barrett;                      /* floor(x^95 / polynomial), then the polynomial */
} factors;

/* Sixteen bytes from here at offset n make a shuffle that moves bytes up by 16 - n; at 16 + n, down by n. */
static uint8_t slide[48];

/* The product of a reflected 64-bit half and a reflected 32-bit factor comes out times x^33, and a block's
 * low half stands x^64 above its high half. */
static __m128i fold_factors(unsigned bytes) {
    const uint32_t one = 1u << 31;
    return _mm_set_epi64x(crc32_shift(one, 8 * bytes - 33), crc32_shift(one, 8 * bytes + 64 - 33));
}

static bool prepare_narrow(void) {
    uint64_t quotient = 0;
    for (uint32_t bit = 0, remainder = 1; bit < 64; bit++, remainder = crc32_shift(remainder, 1))
        quotient |= (uint64_t)(remainder & 1) << bit;
    factors.barrett = _mm_set_epi64x((int64_t)CRC32_POLYNOMIAL << 1 | 1, (int64_t)quotient);
    factors.by8 = fold_factors(8);
    factors.by16 = fold_factors(16);
    factors.by32 = fold_factors(32);
    factors.by64 = fold_factors(64);
    factors.by128 = fold_factors(128);
    for (unsigned i = 0; i < sizeof slide; i++)
        slide[i] = i >= 16 && i < 32 ? i - 16 : 0x80;
    __builtin_cpu_init();
    return __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1");
}

static bool prepare_wide(void) {
    return prepare_narrow() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
}

struct pass {
    uint8_t *target;
    const uint8_t *source;
    size_t size;
    bool copy;
};

/* As crc32_take(), for a vector. */
CRC32_INLINE NARROW __m128i take16(struct pass pass, size_t at) {
    __m128i block = _mm_loadu_si128((const __m128i *)(pass.source + at));
    if (pass.copy) {
        __asm__("" : "+x"(block));
        _mm_storeu_si128((__m128i *)(pass.target + at), block);
    }
    return block;
}

CRC32_INLINE WIDE __m256i take32(struct pass pass, size_t at) {
    __m256i blocks = _mm256_loadu_si256((const __m256i *)(pass.source + at));
    if (pass.copy) {
        __asm__("" : "+x"(blocks));
        _mm256_storeu_si256((__m256i *)(pass.target + at), blocks);
    }
    return blocks;
}

CRC32_INLINE void prefetch(struct pass pass, size_t at) {
    if (pass.copy)
        __builtin_prefetch(pass.source + at + CRC32_PREFETCH_BYTES);
}

CRC32_INLINE NARROW __m128i fold16(__m128i block, __m128i by, __m128i onto) {
    return _mm_clmulepi64_si128(block, by, 0x00) ^ onto ^ _mm_clmulepi64_si128(block, by, 0x11);
}

CRC32_INLINE WIDE __m256i fold32(__m256i blocks, __m128i by, __m256i onto) {
    __m256i both = _mm256_broadcastsi128_si256(by);
    return _mm256_clmulepi64_epi128(blocks, both, 0x00) ^ onto ^ _mm256_clmulepi64_epi128(blocks, both, 0x11);
}

/* A ragged end is read as the last 16 bytes, which overlap the block before. They are taken before anything
 * else, so that in a copy the overlap is then overwritten by the very bytes that get summed. */
CRC32_INLINE NARROW __m128i take_end(struct pass pass) {
    return pass.size % 16 ? take16(pass, pass.size - 16) : _mm_setzero_si128();
}

/* The CRC, given everything before `at` folded into `block`. */
CRC32_INLINE NARROW uint32_t finish(struct pass pass, size_t at, __m128i block, __m128i end) {
    for (; pass.size - at >= 16; at += 16)
        block = fold16(block, factors.by16, take16(pass, at));
    size_t ragged = pass.size - at;
    if (ragged) {
        __m128i up = _mm_loadu_si128((const __m128i *)(slide + ragged));
        __m128i down = _mm_loadu_si128((const __m128i *)(slide + 16 + ragged));
        __m128i last = _mm_blendv_epi8(_mm_shuffle_epi8(block, down), end, down);
        block = fold16(_mm_shuffle_epi8(block, up), factors.by16, last);
    }
    /* Down to 96 bits that include the CRC's own factor x^32, then Barrett's division. */
    __m128i rest = _mm_clmulepi64_si128(block, factors.by8, 0x00) ^ _mm_srli_si128(block, 8);
    __m128i quotient = _mm_clmulepi64_si128(rest, factors.barrett, 0x00);
    return ~(uint32_t)_mm_extract_epi32(rest ^ _mm_clmulepi64_si128(quotient, factors.barrett, 0x10), 2);
}

CRC32_INLINE NARROW uint32_t run_narrow(uint32_t crc, struct pass pass) {
    if (pass.size < 16)
        return pass.copy ? mrc_crc32_portable.copy(crc, pass.target, pass.source, pass.size)
                         : mrc_crc32_portable.sum(crc, pass.source, pass.size);
    __m128i end = take_end(pass);
    __m128i a = take16(pass, 0) ^ _mm_cvtsi32_si128((int)~crc);
    if (pass.size < 64)
        return finish(pass, 16, a, end);
    prefetch(pass, 0);
    __m128i b = take16(pass, 16), c = take16(pass, 32), d = take16(pass, 48);
    const __m128i by64 = factors.by64;
    size_t at = 64;
    for (; pass.size - at >= 64; at += 64) {
        prefetch(pass, at);
        a = fold16(a, by64, take16(pass, at));
        b = fold16(b, by64, take16(pass, at + 16));
        c = fold16(c, by64, take16(pass, at + 32));
        d = fold16(d, by64, take16(pass, at + 48));
    }
    return finish(pass, at, fold16(fold16(a, factors.by32, c), factors.by16, fold16(b, factors.by32, d)),
                  end);
}

CRC32_INLINE WIDE uint32_t run_wide(uint32_t crc, struct pass pass) {
    if (pass.size < 32)
        return run_narrow(crc, pass);
    __m128i end = take_end(pass);
    __m256i a = take32(pass, 0) ^ _mm256_setr_epi32((int)~crc, 0, 0, 0, 0, 0, 0, 0);
    size_t at = 32;
    if (pass.size >= 128) {
        prefetch(pass, 0);
        prefetch(pass, 64);
        __m256i b = take32(pass, 32), c = take32(pass, 64), d = take32(pass, 96);
        const __m128i by128 = factors.by128;
        for (at = 128; pass.size - at >= 128; at += 128) {
            prefetch(pass, at);
            prefetch(pass, at + 64);
            a = fold32(a, by128, take32(pass, at));
            b = fold32(b, by128, take32(pass, at + 32));
            c = fold32(c, by128, take32(pass, at + 64));
            d = fold32(d, by128, take32(pass, at + 96));
        }
        a = fold32(fold32(a, factors.by64, c), factors.by32, fold32(b, factors.by64, d));
    }
    for (; pass.size - at >= 32; at += 32)
        a = fold32(a, factors.by32, take32(pass, at));
    __m128i block = fold16(_mm256_castsi256_si128(a), factors.by16, _mm256_extracti128_si256(a, 1));
    return finish(pass, at, block, end);
}

static NARROW uint32_t sum_narrow(uint32_t crc, const void *data, size_t size) {
    return run_narrow(crc, (struct pass){NULL, data, size, false});
}

static NARROW uint32_t copy_narrow(uint32_t crc, void *target, const void *source, size_t size) {
    return run_narrow(crc, (struct pass){target, source, size, true});
}

static WIDE uint32_t sum_wide(uint32_t crc, const void *data, size_t size) {
    return run_wide(crc, (struct pass){NULL, data, size, false});
}

static WIDE uint32_t copy_wide(uint32_t crc, void *target, const void *source, size_t size) {
    return run_wide(crc, (struct pass){target, source, size, true});
}

const struct crc32_variant mrc_crc32_pclmul = {"pclmul", prepare_narrow, sum_narrow, copy_narrow};
const struct crc32_variant mrc_crc32_vpclmul = {"vpclmul", prepare_wide, sum_wide, copy_wide};
#endif
