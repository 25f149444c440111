/* Remembers which counters have arrived, so that no packet is accepted twice.
 *
 * It keeps a bit for each counter from the oldest that is missing to the newest, so its size follows the
 * reordering: nothing beyond the struct up to 1,024 counters, and 16 KiB at most. */
#ifndef MRC_CRYPTO_REPLAY_H
#define MRC_CRYPTO_REPLAY_H

#include "util/base.h"

enum {
    MRC_REPLAY_SMALL_WORDS = 16,
    MRC_REPLAY_MAX_WORDS = 2048,
    /* A counter this far behind the newest is still accepted, unless it has expired or memory ran out. */
    MRC_REPLAY_REACH = (MRC_REPLAY_MAX_WORDS - 1) * 64,
};

/* All zeros is an empty window. Positions count words of 64 counters. */
struct mrc_replay {
    uint64_t first, end; /* everything before `first` is refused, and nothing from `end` on has arrived */
    uint64_t expiring;   /* what `first` becomes at the next expiry */
    uint64_t *large;     /* a ring of `large_words`, or NULL while `small` is the ring */
    size_t large_words;
    uint64_t small[MRC_REPLAY_SMALL_WORDS];
};

/* False if the counter has been committed, or is too old to tell. */
bool mrc_replay_check(const struct mrc_replay *window, uint64_t counter);

/* Only for an authentic packet. It checks again, since a copy may have been committed meanwhile, and is false
 * if the packet must be dropped. Without the memory to grow, it gives up on the oldest counters. */
bool mrc_replay_commit(struct mrc_replay *window, uint64_t counter);

/* Gives up on the counters that were already missing at the previous call, and frees what they took. A lost
 * packet's counter never arrives, so call this while mrc_replay_is_large(), at intervals longer than any
 * path's delay. Two calls with no packet in between always leave it small. */
void mrc_replay_expire(struct mrc_replay *window);

static inline bool mrc_replay_is_large(const struct mrc_replay *window) {
    return window->large;
}

/* Afterwards it refuses every counter. */
void mrc_replay_free(struct mrc_replay *window);

#endif
