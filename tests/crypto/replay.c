/* The replay window against a model that has a byte for every counter. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "crypto/replay.h"

enum {
    COUNTERS = 1 << 20,
    STEPS = 40000
};

static bool out_of_memory;
static unsigned refused_allocations;

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size) {
    assert(size <= 16 * MRC_KIB);
    refused_allocations += out_of_memory;
    return out_of_memory ? NULL : __real_malloc(size);
}

/* Counters are `base` more than the model's. One from `owed` on must be accepted if it is new. */
static struct mrc_replay window;
static uint8_t seen[COUNTERS];
static uint64_t base, newest, owed, duplicates, late;

static void arrive(uint64_t counter) {
    bool fresh = mrc_replay_check(&window, base + counter);
    assert(mrc_replay_commit(&window, base + counter) == fresh);
    assert(seen[counter] ? !fresh : fresh || counter < owed);
    assert(!mrc_replay_check(&window, base + counter));
    duplicates += seen[counter];
    late += fresh && counter + 100000 < newest;
    seen[counter] |= fresh;
    newest = mrc_max(newest, counter);
    owed = mrc_max(owed, mrc_sub_sat(newest, out_of_memory ? 960 : MRC_REPLAY_REACH));
}

static void run_seed(uint64_t seed) {
    static const uint64_t reaches[] = {3, 900, 1100, 20000, MRC_REPLAY_REACH + 500};
    uint64_t random = seed, reach = reaches[seed % 5], stride = seed % 3 ? 3 : 40, previous = 0;
    base = (uint64_t[]){0, UINT32_MAX - 5000, UINT64_MAX - COUNTERS + 1, 0}[seed % 4];
    window = (struct mrc_replay){0};
    newest = owed = 0;
    memset(seen, 0, sizeof seen);
    for (int step = 0; step < STEPS; step++) {
        uint64_t dice = mrc_random_next(&random) % 20000, draw = mrc_random_next(&random);
        if (dice < 2) {
            mrc_replay_expire(&window);
            owed = mrc_max(owed, previous);
            previous = newest;
        } else if (dice < 4) {
            out_of_memory = !out_of_memory && seed % 7 == 0;
        } else {
            uint64_t ahead = mrc_min(newest + draw % (dice == 4 ? 300000 : stride), COUNTERS - 1);
            arrive(dice < 12000 ? ahead : mrc_sub_sat(newest, draw % reach));
        }
    }
    out_of_memory = false;
    mrc_replay_expire(&window);
    mrc_replay_expire(&window);
    assert(!mrc_replay_is_large(&window));
    for (uint64_t counter = mrc_sub_sat(newest, 2000); counter < mrc_min(newest + 100, COUNTERS); counter++)
        assert(!(seen[counter] || counter > newest) ||
               mrc_replay_check(&window, base + counter) == !seen[counter]);
    mrc_replay_free(&window);
    assert(!mrc_replay_commit(&window, UINT64_MAX));
}

static void check_bounds(void) {
    window = (struct mrc_replay){0};
    for (uint64_t counter = 0; counter < 300000; counter++)
        assert(mrc_replay_commit(&window, counter ^ 511) && !mrc_replay_is_large(&window));
    assert(mrc_replay_commit(&window, 640000) && mrc_replay_is_large(&window));
    assert(mrc_replay_check(&window, 640000 - MRC_REPLAY_REACH));
    assert(!mrc_replay_check(&window, 640000 - MRC_REPLAY_REACH - 1));
    assert(mrc_replay_commit(&window, UINT64_MAX) && !mrc_replay_check(&window, UINT64_MAX));
    mrc_replay_free(&window);
}

int main(void) {
    check_bounds();
    for (uint64_t seed = 0; seed < 60; seed++)
        run_seed(seed);
    assert(duplicates > 1000 && late > 1000 && refused_allocations > 10);
    puts("ok");
    return 0;
}
