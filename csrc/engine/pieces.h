/* Carries a packet that no plane can carry whole any more, because an MTU shrank after its message was cut.
 * A packet's sequence number fixes its size, so it travels in pieces, and is checked once they are joined. */
#ifndef MRC_PIECES_H
#define MRC_PIECES_H

#include "engine/state.h"

/* Replaces the one packet in `transmit` by pieces that fit its plane, if it does not. */
void mrc_pieces_split(const struct mrc_connection *connection, struct mrc_transmit *transmit);

/* Returns the write packet that this piece completes, or NULL. It lasts until the next call. */
uint8_t *mrc_pieces_join(struct mrc_connection *connection, const struct mrc_setup *piece, size_t *size);

void mrc_pieces_free(struct mrc_connection *connection);

#endif
