#include "crypto/replay.h"

#include <stdlib.h>

static size_t capacity(const struct mrc_replay *window) {
    return window->large ? window->large_words : MRC_REPLAY_SMALL_WORDS;
}

static uint64_t *word_at(const struct mrc_replay *window, uint64_t position) {
    return (window->large ? window->large : (uint64_t *)window->small) + (position & (capacity(window) - 1));
}

static void give_up_before(struct mrc_replay *window, uint64_t position) {
    window->first = mrc_max(window->first, position);
    window->end = mrc_max(window->end, window->first);
}

/* Moves to the smallest ring that holds `words`, if there is memory for it. */
static void resize(struct mrc_replay *window, uint64_t words) {
    MRC_ASSERT(window->end - window->first <= words && words <= MRC_REPLAY_MAX_WORDS);
    size_t size = MRC_REPLAY_SMALL_WORDS;
    while (size < words)
        size *= 2;
    if (size == capacity(window))
        return;
    uint64_t *ring = size == MRC_REPLAY_SMALL_WORDS ? window->small : malloc(size * sizeof *ring);
    if (!ring)
        return;
    for (uint64_t position = window->first; position < window->end; position++)
        ring[position & (size - 1)] = *word_at(window, position);
    free(window->large);
    window->large = size == MRC_REPLAY_SMALL_WORDS ? NULL : ring;
    window->large_words = size;
}

static void extend(struct mrc_replay *window, uint64_t end) {
    give_up_before(window, mrc_sub_sat(end, MRC_REPLAY_MAX_WORDS));
    if (end - window->first > capacity(window))
        resize(window, end - window->first);
    give_up_before(window, mrc_sub_sat(end, capacity(window)));
    while (window->end < end)
        *word_at(window, window->end++) = 0;
}

bool mrc_replay_check(const struct mrc_replay *window, uint64_t counter) {
    uint64_t position = counter / 64;
    return position >= window->end ||
           (position >= window->first && !(*word_at(window, position) >> counter % 64 & 1));
}

bool mrc_replay_commit(struct mrc_replay *window, uint64_t counter) {
    if (!mrc_replay_check(window, counter))
        return false;
    if (counter / 64 >= window->end)
        extend(window, counter / 64 + 1);
    *word_at(window, counter / 64) |= UINT64_C(1) << counter % 64;
    while (window->first < window->end && *word_at(window, window->first) == UINT64_MAX)
        window->first++;
    return true;
}

void mrc_replay_expire(struct mrc_replay *window) {
    give_up_before(window, window->expiring);
    window->expiring = mrc_sub_sat(window->end, 1); /* the last word has counters that are yet to be sent */
    resize(window, window->end - window->first);
}

void mrc_replay_free(struct mrc_replay *window) {
    free(window->large);
    *window = (struct mrc_replay){.first = UINT64_MAX, .end = UINT64_MAX};
}
