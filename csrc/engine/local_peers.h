/* Moves connections between two endpoints of one host to shared memory, and polls those. */
#ifndef MRC_ENGINE_LOCAL_PEERS_H
#define MRC_ENGINE_LOCAL_PEERS_H

#include "engine/state.h"

/* For a connection that has just been established. */
void mrc_local_offer(struct mrc_conn *connection);

#endif
