/* CRC-32 on arm64's CRC instructions. */
#include "util/crc32_variant.h"

#if defined(__AARCH64EL__)
#include <sys/auxv.h>

/* Built-ins, because older compilers hide <arm_acle.h>'s names unless the whole file targets the extension.
 */
#if defined(__clang__)
#define WITH_CRC __attribute__((target("crc")))
#define CRC_8_BYTES __builtin_arm_crc32d
#define CRC_4_BYTES __builtin_arm_crc32w
#define CRC_1_BYTE __builtin_arm_crc32b
#else
#define WITH_CRC __attribute__((target("+crc")))
#define CRC_8_BYTES __builtin_aarch64_crc32x
#define CRC_4_BYTES __builtin_aarch64_crc32w
#define CRC_1_BYTE __builtin_aarch64_crc32b
#endif

/* An instruction takes up to three cycles but one can start each cycle, so three lanes are summed side by
 * side. A round of 1008 bytes leaves little over from payloads of 1024, 2048 and 4096. */
#define LANE ((size_t)336)
#define CACHE_LINE 64

/* past_lane[n][byte] is that byte, as the nth of a state, moved past one lane of zeros. */
static uint32_t past_lane[4][256];

static bool prepare(void) {
    for (unsigned n = 0; n < 4; n++)
        for (unsigned byte = 1; byte < 256; byte++) {
            unsigned lowest = byte & -byte;
            past_lane[n][byte] = byte == lowest ? crc32_shift(byte << (8 * n), 8 * LANE)
                                                : past_lane[n][lowest] ^ past_lane[n][byte ^ lowest];
        }
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

CRC32_INLINE uint32_t skip_lane(uint32_t state) {
    return past_lane[0][state & 0xFF] ^ past_lane[1][(state >> 8) & 0xFF] ^
           past_lane[2][(state >> 16) & 0xFF] ^ past_lane[3][state >> 24];
}

CRC32_INLINE WITH_CRC uint32_t run(uint32_t crc, uint8_t *target, const uint8_t *source, size_t size,
                                   bool copy) {
    uint32_t state = ~crc;
    size_t at = 0;
    for (; size - at >= 3 * LANE; at += 3 * LANE) {
        uint32_t second = 0, third = 0;
        for (size_t line = 0; copy && line < 3 * LANE; line += CACHE_LINE)
            __builtin_prefetch(source + at + line + CRC32_PREFETCH_BYTES);
#pragma GCC unroll 6
        for (size_t i = 0; i < LANE; i += 8) {
            state = CRC_8_BYTES(state, crc32_take(target, source, at + i, 8, copy));
            second = CRC_8_BYTES(second, crc32_take(target, source, at + i + LANE, 8, copy));
            third = CRC_8_BYTES(third, crc32_take(target, source, at + i + 2 * LANE, 8, copy));
        }
        state = skip_lane(skip_lane(state) ^ second) ^ third;
    }
    for (; size - at >= 8; at += 8)
        state = CRC_8_BYTES(state, crc32_take(target, source, at, 8, copy));
    if (size - at >= 4) {
        state = CRC_4_BYTES(state, (uint32_t)crc32_take(target, source, at, 4, copy));
        at += 4;
    }
    for (; at < size; at++)
        state = CRC_1_BYTE(state, (uint8_t)crc32_take(target, source, at, 1, copy));
    return ~state;
}

static WITH_CRC uint32_t sum(uint32_t crc, const void *data, size_t size) {
    return run(crc, NULL, data, size, false);
}

static WITH_CRC uint32_t sum_and_copy(uint32_t crc, void *target, const void *source, size_t size) {
    return run(crc, target, source, size, true);
}

const struct crc32_variant mrc_crc32_arm64 = {"arm64", prepare, sum, sum_and_copy};
#endif
