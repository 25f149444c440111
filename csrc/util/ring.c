#include "util/ring.h"

#include <stdlib.h>

bool mrc_ring_grow(struct mrc_ring *ring, size_t slot_size, uint64_t end, uint64_t span) {
    struct mrc_ring grown = {.capacity = 16};
    while (grown.capacity < span)
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, slot_size);
    if (!grown.slots)
        return false;
    for (uint64_t back = 1; back <= ring->capacity; back++)
        memcpy(mrc_ring_at(&grown, slot_size, end - back), mrc_ring_at(ring, slot_size, end - back),
               slot_size);
    free(ring->slots);
    *ring = grown;
    return true;
}

void mrc_ring_free(struct mrc_ring *ring) {
    free(ring->slots);
    *ring = (struct mrc_ring){0};
}
