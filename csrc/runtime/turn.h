/* One bounded turn of a worker: receive, run timers, transmit. The caller holds the worker's lock. */
#ifndef MRC_RUNTIME_TURN_H
#define MRC_RUNTIME_TURN_H

#include "runtime/worker.h"

/* Both return whether more can be done at once. */
bool mrc_turn(struct mrc_worker *worker);
bool mrc_turn_transmit(struct mrc_worker *worker, unsigned bursts);

/* Takes the ICMP errors off one of the endpoint's sockets, for whichever workers they concern. */
void mrc_turn_read_errors(struct mrc_worker *worker, int socket);

void mrc_turn_drop_forwarded(struct mrc_worker *worker);

#endif
