/* Decides what leaves next: set-up packets, then acknowledgements and probes, then data in fair turns. */
#ifndef MRC_ENGINE_SCHEDULER_H
#define MRC_ENGINE_SCHEDULER_H

#include "engine/state.h"

/* Gives a peer a turn, if it has something to send and room for it. */
void mrc_schedule_peer(struct mrc_engine *engine, struct mrc_peer *peer);

#endif
