/* Who runs a shard's turns. A caller that waits runs them itself, so a small message needs no hand-off
 * between threads. On leaving it keeps a short lease, in case it comes straight back; after that, the shard's
 * own thread stands in. */
#ifndef MRC_DRIVER_H
#define MRC_DRIVER_H

#include "io/endpoint.h"

/* Takes the lock and reads the clock. */
void mrc_driver_enter(struct mrc_shard *shard);

/* Wakes whoever the call's effects concern, and gives up the lock. */
void mrc_driver_leave(struct mrc_shard *shard);

/* Between those two: sends what a post has queued, or holds it briefly to share a burst with the next. */
void mrc_driver_posted(struct mrc_shard *shard, bool sends, uint64_t size);

/* Between those two: the caller has stopped posting, so what was held back leaves now. */
void mrc_driver_awaited(struct mrc_shard *shard);

/* Between those two: spins briefly for the answer to what was just sent, which costs less than a trip through
 * an event loop. It keeps the loop from its other work for half a millisecond at most. */
void mrc_driver_spin_for(struct mrc_shard *shard, struct mrc_op *op);

/* Between those two: each does the copying that one receive, or any, waits for, and lets other callers in. */
void mrc_driver_advance(struct mrc_shard *shard, struct mrc_connection *connection, const struct mrc_op *op);
void mrc_driver_finish_deferred(struct mrc_shard *shard);

/* Between those two: runs one turn, on behalf of an event loop. */
void mrc_driver_poll(struct mrc_shard *shard);

/* Between those two: waits for one of the operations, or with none for all connections to end. */
bool mrc_driver_wait(struct mrc_shard *shard, struct mrc_op *const *ops, size_t count, uint64_t timeout_ns);

/* 0 or an errno. */
int mrc_driver_start(struct mrc_shard *shard, int cpu);

/* Halts the engine, and returns once nothing uses the shard's descriptors. Takes the lock itself. */
void mrc_driver_stop(struct mrc_shard *shard);

#endif
