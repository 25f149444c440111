/* CRC-32 by table look-up, eight bytes a step. The x86 variants use it below one vector. */
#include "util/crc32_variant.h"

/* tables[n][byte] is the remainder of that byte followed by n zero bytes. */
static uint32_t tables[8][256];

static bool prepare(void) {
    for (unsigned byte = 0; byte < 256; byte++)
        for (unsigned n = 0; n < 8; n++)
            tables[n][byte] = crc32_shift(n ? tables[n - 1][byte] : byte, 8);
    return true;
}

CRC32_INLINE uint32_t look_up_word(uint32_t word, unsigned zeros) {
    return tables[zeros + 3][word & 0xFF] ^ tables[zeros + 2][(word >> 8) & 0xFF] ^
           tables[zeros + 1][(word >> 16) & 0xFF] ^ tables[zeros][word >> 24];
}

CRC32_INLINE uint32_t run(uint32_t crc, uint8_t *target, const uint8_t *source, size_t size, bool copy) {
    uint32_t state = ~crc;
    size_t at = 0;
    for (; size - at >= 8; at += 8) {
        uint64_t word = crc32_take(target, source, at, 8, copy);
        state = look_up_word((uint32_t)(word >> 32), 0) ^ look_up_word((uint32_t)word ^ state, 4);
    }
    if (size - at >= 4) {
        state = look_up_word((uint32_t)crc32_take(target, source, at, 4, copy) ^ state, 0);
        at += 4;
    }
    for (; at < size; at++)
        state = (state >> 8) ^ tables[0][(state ^ crc32_take(target, source, at, 1, copy)) & 0xFF];
    return ~state;
}

static uint32_t sum(uint32_t crc, const void *data, size_t size) {
    return run(crc, NULL, data, size, false);
}

static uint32_t sum_and_copy(uint32_t crc, void *target, const void *source, size_t size) {
    return run(crc, target, source, size, true);
}

const struct crc32_variant mrc_crc32_portable = {"portable", prepare, sum, sum_and_copy};
