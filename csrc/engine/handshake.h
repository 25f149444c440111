/* Dialling and accepting: a stateless cookie, an exchange of offers, then proofs if there is a secret. */
#ifndef MRC_ENGINE_HANDSHAKE_H
#define MRC_ENGINE_HANDSHAKE_H

#include "engine/state.h"

/* HELLO or CONNECT, or anything of an unknown version. */
void mrc_handshake_handle_request(struct mrc_engine *engine, const struct mrc_setup *setup,
                                  const struct mrc_datagram *datagram);

/* Anything with the right tag, for a connection that is still shaking hands; or a repeated PROOF. */
void mrc_handshake_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram);

void mrc_handshake_run_timers(struct mrc_conn *connection);

#endif
