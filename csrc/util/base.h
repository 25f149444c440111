/* Assertions, units, small arithmetic and a seeded generator. */
#ifndef MRC_UTIL_BASE_H
#define MRC_UTIL_BASE_H

#include "config.h"

#include <string.h>

/* For broken invariants only, never for what a peer or a caller can cause. It ignores NDEBUG, which
 * extension builds define: carrying on could write to the wrong memory. */
#define MRC_ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())

#define MRC_CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - (offsetof(type, member))))

#define MRC_MICROSECOND UINT64_C(1000)
#define MRC_MILLISECOND UINT64_C(1000000)
#define MRC_SECOND UINT64_C(1000000000)
#define MRC_NEVER UINT64_MAX
#define MRC_KIB UINT64_C(1024)
#define MRC_PSN_MASK UINT32_C(0xFFFFFF)

static inline uint64_t mrc_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t mrc_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t mrc_clamp(uint64_t value, uint64_t low, uint64_t high) {
    return mrc_min(mrc_max(value, low), high);
}

/* a - b, or 0 if that would be negative. */
static inline uint64_t mrc_sub_sat(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Whether [offset, offset + length) lies within `size` bytes, without a sum that could overflow. */
static inline bool mrc_fits(uint64_t offset, uint64_t length, uint64_t size) {
    return offset <= size && length <= size - offset;
}

/* SplitMix64's finaliser. Good for shuffles and table slots, not for secrets. */
static inline uint64_t mrc_mix(uint64_t value) {
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

static inline uint64_t mrc_random_next(uint64_t *state) {
    return mrc_mix(*state += UINT64_C(0x9E3779B97F4A7C15));
}

static inline void mrc_histogram_add(struct mrc_histogram *histogram, uint64_t duration_ns) {
    uint64_t microseconds = duration_ns / MRC_MICROSECOND;
    uint64_t bucket = microseconds ? 64 - (uint64_t)__builtin_clzll(microseconds) : 0;
    histogram->counts[mrc_min(bucket, MRC_HISTOGRAM_BUCKETS - 1)]++;
    histogram->sum_ns += duration_ns;
}

#endif
