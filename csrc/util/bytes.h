/* Big-endian numbers at any alignment. */
#ifndef MRC_UTIL_BYTES_H
#define MRC_UTIL_BYTES_H

#include "util/base.h"

static inline uint16_t mrc_get16(const uint8_t *at) {
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t mrc_get32(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static inline uint32_t mrc_get24(const uint8_t *row) {
    return mrc_get32(row) & MRC_PSN_MASK;
}

static inline uint64_t mrc_get64(const uint8_t *at) {
    return (uint64_t)mrc_get32(at) << 32 | mrc_get32(at + 4);
}

static inline void mrc_put16(uint8_t *at, uint16_t value) {
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static inline void mrc_put32(uint8_t *at, uint32_t value) {
    const uint8_t bytes[4] = {(uint8_t)(value >> 24), (uint8_t)(value >> 16), (uint8_t)(value >> 8),
                              (uint8_t)value};
    memcpy(at, bytes, sizeof bytes);
}

/* A 32-bit row of one byte and a 24-bit number. */
static inline void mrc_put24(uint8_t *row, uint8_t first, uint64_t value) {
    mrc_put32(row, (uint32_t)first << 24 | ((uint32_t)value & MRC_PSN_MASK));
}

static inline void mrc_put64(uint8_t *at, uint64_t value) {
    mrc_put32(at, (uint32_t)(value >> 32));
    mrc_put32(at + 4, (uint32_t)value);
}

#endif
