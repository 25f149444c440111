/* A range is filed by the cell in which it starts, on the first of several grids whose cells are as long as
 * it is. Chains run from new to old and stop at the first retired entry, so retiring touches no chain.
 * Work that goes through a region in order needs no index, so filing waits for the first other look-up. */
#include "ops/hazards.h"

#include "wire/message.h"

#include <stdlib.h>

enum {
    BITS_PER_LEVEL = 4
};

struct hazard {
    struct mrc_range range;
    uint64_t older; /* as in a bucket */
    bool ends_group;
};

static struct hazard *at(const struct mrc_hazards *hazards, uint64_t number) {
    return mrc_ring_at(&hazards->entries, sizeof(struct hazard), number);
}

static unsigned shift_of(unsigned level) {
    return BITS_PER_LEVEL * (level + 1);
}

static unsigned level_of(struct mrc_range range) {
    unsigned level = 0;
    while (level + 1 < MRC_HAZARD_LEVELS && range.to - range.from > UINT64_C(1) << shift_of(level))
        level++;
    return level;
}

static uint64_t *bucket(const struct mrc_hazards *hazards, uint32_t key, unsigned level, uint64_t cell) {
    uint64_t hash = mrc_mix(((uint64_t)key << 32 | (uint64_t)level << 28) + cell);
    return &hazards->buckets[hash & (hazards->entries.capacity - 1)];
}

static void file(struct mrc_hazards *hazards, uint64_t number) {
    struct hazard *hazard = at(hazards, number);
    unsigned level = level_of(hazard->range);
    uint64_t *newest = bucket(hazards, hazard->range.key, level, hazard->range.from >> shift_of(level));
    hazard->older = *newest;
    *newest = number + 1;
}

static bool grow(struct mrc_hazards *hazards) {
    uint64_t capacity = mrc_max(2 * hazards->entries.capacity, 16);
    uint64_t *buckets = calloc(capacity, sizeof *buckets);
    if (!buckets || !mrc_ring_grow(&hazards->entries, sizeof(struct hazard), hazards->end, capacity)) {
        free(buckets);
        return false;
    }
    MRC_ASSERT(hazards->entries.capacity == capacity);
    free(hazards->buckets);
    hazards->buckets = buckets;
    hazards->filed = 0;
    return true;
}

static bool continues_rise(const struct mrc_hazards *hazards, struct mrc_range range) {
    struct mrc_range last = at(hazards, hazards->end - 1)->range;
    return range.key == last.key && range.from >= last.to && range.to >= range.from;
}

bool mrc_hazards_add(struct mrc_hazards *hazards, struct mrc_range range, bool ends_group) {
    if (hazards->end - hazards->first == hazards->entries.capacity && !grow(hazards))
        return false;
    if (mrc_hazards_empty(hazards) || at(hazards, hazards->end - 1)->range.key != range.key)
        hazards->same_key_from = hazards->end;
    if (mrc_hazards_empty(hazards) || !continues_rise(hazards, range))
        hazards->rising_from = hazards->end;
    *at(hazards, hazards->end++) = (struct hazard){.range = range, .ends_group = ends_group};
    hazards->counts[level_of(range)]++;
    hazards->aliased += range.key >= MRC_KEY_ALIASED;
    return true;
}

void mrc_hazards_retire(struct mrc_hazards *hazards) {
    MRC_ASSERT(!mrc_hazards_empty(hazards));
    while (!mrc_hazards_empty(hazards)) {
        const struct hazard *hazard = at(hazards, hazards->first++);
        hazards->counts[level_of(hazard->range)]--;
        hazards->aliased -= hazard->range.key >= MRC_KEY_ALIASED;
        if (hazard->ends_group)
            return;
    }
}

/* Nothing says where an aliased region lies in the others, so any two of their bytes may be one. */
bool mrc_ranges_conflict(struct mrc_range a, struct mrc_range b) {
    if (a.key != b.key)
        return (a.key | b.key) & MRC_KEY_ALIASED;
    return mrc_max(a.from, b.from) < mrc_min(a.to, b.to);
}

static bool scan(const struct mrc_hazards *hazards, struct mrc_range range) {
    for (uint64_t number = hazards->first; number < hazards->end; number++)
        if (mrc_ranges_conflict(at(hazards, number)->range, range))
            return true;
    return false;
}

static bool search_chain(const struct mrc_hazards *hazards, uint64_t newest, struct mrc_range range) {
    for (uint64_t next = newest; next > hazards->first; next = at(hazards, next - 1)->older)
        if (mrc_ranges_conflict(at(hazards, next - 1)->range, range))
            return true;
    return false;
}

bool mrc_hazards_conflict(struct mrc_hazards *hazards, struct mrc_range range) {
    if (mrc_hazards_empty(hazards) || range.from >= range.to)
        return false;
    if (hazards->rising_from <= hazards->first && continues_rise(hazards, range))
        return false;
    if (range.key < MRC_KEY_ALIASED ? hazards->aliased > 0
                                    : hazards->same_key_from > hazards->first ||
                                          at(hazards, hazards->end - 1)->range.key != range.key)
        return true;
    for (hazards->filed = mrc_max(hazards->filed, hazards->first); hazards->filed < hazards->end;
         hazards->filed++)
        file(hazards, hazards->filed);
    for (unsigned level = 0; level < MRC_HAZARD_LEVELS; level++) {
        if (!hazards->counts[level])
            continue;
        uint64_t first = mrc_sub_sat(range.from >> shift_of(level), 1),
                 last = (range.to - 1) >> shift_of(level);
        if (last - first >= hazards->end - hazards->first)
            return scan(hazards, range);
        for (uint64_t cell = first; cell <= last; cell++)
            if (search_chain(hazards, *bucket(hazards, range.key, level, cell), range))
                return true;
    }
    return false;
}

void mrc_hazards_free(struct mrc_hazards *hazards) {
    mrc_ring_free(&hazards->entries);
    free(hazards->buckets);
    *hazards = (struct mrc_hazards){0};
}
