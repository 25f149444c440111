/* Why a connection ended or an operation failed, as a status and in words. */
#ifndef MRC_RUNTIME_EXPLAIN_H
#define MRC_RUNTIME_EXPLAIN_H

#include "runtime/worker.h"

int mrc_close_status(unsigned reason, bool by_peer);

/* Such as "a write to", for the peer's address to follow. */
const char *mrc_verb_words(enum mrc_verb verb);

/* MRC_OK if there are none. */
int mrc_explain_losses(const struct mrc_endpoint *endpoint, const struct mrc_losses *losses);

/* Why a handshake failed, in words for either end; or NULL for a reason that is unknown. */
const char *mrc_refusal_words(unsigned reason);

#endif
