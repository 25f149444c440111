/* One bounded turn of a worker: receive, run timers, transmit. The caller holds the worker's lock. While bulk
 * data moves, a turn gives it up for all that it can do without the engine, so several may be under way. */
#ifndef MRC_RUNTIME_TURN_H
#define MRC_RUNTIME_TURN_H

#include "runtime/worker.h"

enum {
    MRC_BULK_SIZE = 16384,
    MRC_BURSTS_PER_TURN = 8
};

/* Each returns whether more can be done at once. */
bool mrc_turn(struct mrc_worker *worker);

/* The same, but it stops short of acknowledging a small message, so that the caller's reply leaves first. */
bool mrc_turn_before_reply(struct mrc_worker *worker);
bool mrc_turn_receive(struct mrc_worker *worker, struct mrc_lane *lane);
bool mrc_turn_send(struct mrc_worker *worker, struct mrc_lane *lane, unsigned bursts);

static inline bool mrc_turn_transmit(struct mrc_worker *worker, unsigned bursts) {
    return mrc_turn_send(worker, worker->lane, bursts);
}

/* Takes the ICMP errors off one of the endpoint's sockets, for whichever workers they concern. */
void mrc_turn_read_errors(struct mrc_worker *worker, int socket);

void mrc_turn_drop_forwarded(struct mrc_worker *worker);

#endif
