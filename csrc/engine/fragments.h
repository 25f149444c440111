/* Carries a packet that no plane can carry whole any more, because an MTU shrank after its message was cut.
 * A packet's sequence number fixes its size, so it travels in fragments, and is checked once they are joined.
 */
#ifndef MRC_ENGINE_FRAGMENTS_H
#define MRC_ENGINE_FRAGMENTS_H

#include "engine/state.h"

/* Returns the write packet that this fragment completes, or NULL. It lasts until the next call. */
uint8_t *mrc_fragments_join(struct mrc_conn *connection, const struct mrc_setup *fragment, size_t *size);

void mrc_fragments_free(struct mrc_conn *connection);

#endif
