/* The remote ranges that work under way touches, so that later work on the same bytes can wait for it. */
#ifndef MRC_OPS_HAZARDS_H
#define MRC_OPS_HAZARDS_H

#include "util/ring.h"

enum {
    MRC_HAZARD_LEVELS = 15
};

struct mrc_range {
    uint64_t from, to;
    uint32_t key;
};

/* A FIFO with a hash index. Zeroed, it is empty. The sender's window, or the limit on reads, bounds it. */
struct mrc_hazards {
    struct mrc_ring entries;
    uint64_t *buckets; /* one more than the number of each chain's newest entry */
    uint64_t first, end;
    uint64_t filed;         /* the index has the entries before this */
    uint64_t rising_from;   /* from here on, each entry lies beyond the one before it, in one region */
    uint64_t same_key_from; /* the entries from here on have one key */
    uint32_t aliased, counts[MRC_HAZARD_LEVELS];
};

/* A group is what one call of mrc_hazards_retire removes. False if out of memory. */
bool mrc_hazards_add(struct mrc_hazards *hazards, struct mrc_range range, bool ends_group);
void mrc_hazards_retire(struct mrc_hazards *hazards);

bool mrc_hazards_conflict(struct mrc_hazards *hazards, struct mrc_range range);
bool mrc_ranges_conflict(struct mrc_range a, struct mrc_range b);

void mrc_hazards_free(struct mrc_hazards *hazards);

static inline bool mrc_hazards_empty(const struct mrc_hazards *hazards) {
    return hazards->first == hazards->end;
}

#endif
