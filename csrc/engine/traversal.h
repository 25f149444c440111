/* Finds the binding of a plane: which of the specification's ports and marks get through, and pinholes where
 * its ports do not. Each is used only once a ping has shown that it passes. */
#ifndef MRC_ENGINE_TRAVERSAL_H
#define MRC_ENGINE_TRAVERSAL_H

#include "engine/state.h"

/* Starts its trials again. What passed before stays in use unless they find otherwise. */
void mrc_traversal_restart(struct mrc_candidate *candidate);

/* Tries everything at once, at full size, which is all that an ordinary path needs. */
void mrc_traversal_try_everything(struct mrc_conn *connection, struct mrc_candidate *candidate);

/* Tries each thing that is missing, alone. */
void mrc_traversal_try_each(struct mrc_conn *connection, struct mrc_candidate *candidate);

void mrc_traversal_note_pong(struct mrc_conn *connection, struct mrc_candidate *candidate,
                             const struct mrc_ping *pong);
void mrc_traversal_note_ping(struct mrc_conn *connection, struct mrc_candidate *candidate,
                             const struct mrc_ping *ping, const struct mrc_datagram *datagram);

bool mrc_traversal_is_complete(const struct mrc_conn *connection, const struct mrc_capabilities *passes);

/* About once a second while data moves: drops the pinholes that the peer has not kept open, and asks again.
 */
void mrc_traversal_renew_pinholes(struct mrc_conn *connection, struct mrc_candidate *candidate);

void mrc_traversal_drop_pinholes(struct mrc_candidate *candidate);

#endif
