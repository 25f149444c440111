/* Proofs that both ends know the secret. The dialler goes first. */
#ifndef MRC_ENGINE_AUTH_H
#define MRC_ENGINE_AUTH_H

#include "engine/state.h"

/* The parameters have been exchanged. */
void mrc_auth_start(struct mrc_conn *connection);

void mrc_auth_send_proof(struct mrc_conn *connection, uint8_t attempt, const struct mrc_route *route);
void mrc_auth_handle_proof(struct mrc_conn *connection, const struct mrc_setup *proof,
                           const struct mrc_route *route);

#endif
