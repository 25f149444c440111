/* An array indexed by a 64-bit sequence number, which grows with the span in use. */
#ifndef MRC_UTIL_RING_H
#define MRC_UTIL_RING_H

#include "util/base.h"

/* Zeroed, it is empty. Its owner bounds the span and passes the same slot size to every call. */
struct mrc_ring {
    uint8_t *slots;
    uint64_t capacity; /* a power of two, or 0 */
};

/* Makes room for `span` consecutive numbers, keeping every slot before `end`. False if out of memory. */
bool mrc_ring_grow(struct mrc_ring *ring, size_t slot_size, uint64_t end, uint64_t span);

void mrc_ring_free(struct mrc_ring *ring);

static inline bool mrc_ring_reserve(struct mrc_ring *ring, size_t slot_size, uint64_t end, uint64_t span) {
    return span <= ring->capacity || mrc_ring_grow(ring, slot_size, end, span);
}

static inline void *mrc_ring_at(const struct mrc_ring *ring, size_t slot_size, uint64_t number) {
    return ring->slots + (number & (ring->capacity - 1)) * slot_size;
}

#endif
