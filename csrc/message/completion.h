/* Finishing operations, and the queue of those that an event loop watches. */
#ifndef MRC_COMPLETION_H
#define MRC_COMPLETION_H

#include "core/ring.h"

/* Room is reserved when work is posted, so finishing never fails and the queue is bounded by posted work. */
struct mrc_completions {
    struct mrc_ring watches;
    uint64_t first, end, reserved;
};

static inline bool mrc_completions_reserve(struct mrc_completions *completions, const struct mrc_op *op) {
    if (!op->watch)
        return true;
    uint64_t span = completions->end - completions->first + completions->reserved + 1;
    if (!mrc_ring_reserve(&completions->watches, sizeof op->watch, completions->end, span))
        return false;
    completions->reserved++;
    return true;
}

/* The operation's owner may free it the moment that its status changes. */
static inline void mrc_completions_finish(struct mrc_completions *completions, struct mrc_op *op,
                                          int status) {
    mrc_unlink(&op->queue);
    mrc_unlink(&op->pending);
    if (op->watch) {
        completions->reserved--;
        memcpy(mrc_ring_at(&completions->watches, sizeof op->watch, completions->end++), &op->watch,
               sizeof op->watch);
        op->watch = 0;
    }
    __atomic_store_n(&op->status, status, __ATOMIC_RELEASE);
}

static inline size_t mrc_completions_take(struct mrc_completions *completions, uint64_t *watches,
                                          size_t capacity) {
    size_t count = mrc_min(capacity, completions->end - completions->first);
    for (size_t index = 0; index < count; index++)
        memcpy(&watches[index], mrc_ring_at(&completions->watches, sizeof *watches, completions->first++),
               sizeof *watches);
    return count;
}

#endif
