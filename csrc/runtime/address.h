/* A peer's address, from what a user wrote to the numbers to dial. */
#ifndef MRC_RUNTIME_ADDRESS_H
#define MRC_RUNTIME_ADDRESS_H

#include "engine/engine.h"

/* Fills in the targets and the instance, and puts the hosts and ports in `written`, which holds
 * MRC_ADDRESS_SIZE bytes. Blocks while it resolves names. MRC_OK, MRC_E_INVALID or MRC_E_CONNECT. */
int mrc_targets_resolve(struct mrc_dial_plan *plan, char *written, const char *address);

#endif
