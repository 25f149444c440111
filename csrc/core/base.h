/* Assertions, sequence arithmetic, byte order, lists and a seeded generator. */
#ifndef MRC_BASE_H
#define MRC_BASE_H

#include "records.h"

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
static inline uint64_t mrc_excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Whether [offset, offset + length) lies within `size` bytes, without a sum that could overflow. */
static inline bool mrc_fits(uint64_t offset, uint64_t length, uint64_t size) {
    return offset <= size && length <= size - offset;
}

/* The 64-bit sequence number nearest to `near` that has these low 24 bits. */
static inline uint64_t mrc_psn_extend(uint64_t near, uint32_t wire) {
    uint32_t ahead = (wire - (uint32_t)near) & MRC_PSN_MASK;
    return ahead <= MRC_PSN_MASK / 2 ? near + ahead : near + ahead - MRC_PSN_MASK - 1;
}

/* Sequences start one wrap in, so that numbers behind the first one stay positive. */
static inline uint64_t mrc_psn_first(uint32_t wire) {
    return (uint64_t)MRC_PSN_MASK + 1 + (wire & MRC_PSN_MASK);
}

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

/* Circular lists with a head node. A zeroed link is on no list. */
static inline void mrc_list_init(struct mrc_link *head) {
    head->previous = head->next = head;
}

static inline bool mrc_list_empty(const struct mrc_link *head) {
    return head->next == head;
}

static inline bool mrc_linked(const struct mrc_link *link) {
    return link->next != NULL;
}

/* With a head as `position`, this appends. */
static inline void mrc_link_before(struct mrc_link *position, struct mrc_link *link) {
    link->previous = position->previous;
    link->next = position;
    position->previous->next = link;
    position->previous = link;
}

static inline void mrc_unlink(struct mrc_link *link) {
    if (!mrc_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->previous = link->next = NULL;
}

/* Removes and returns the first link, or NULL. */
static inline struct mrc_link *mrc_list_pop(struct mrc_link *head) {
    struct mrc_link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    first->previous = first->next = NULL;
    return first;
}

/* Safe against removal of the current link. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `link`
#define MRC_EACH(link, head)                                                                                 \
    for (struct mrc_link *link = (head)->next, *link##_next = (link)->next; (link) != (head);                \
         (link) = link##_next, link##_next = (link)->next)
// NOLINTEND(bugprone-macro-parentheses)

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
