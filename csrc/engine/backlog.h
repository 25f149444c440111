/* The connections that wait to be accepted, and making room for new ones among those that nobody uses. */
#ifndef MRC_ENGINE_BACKLOG_H
#define MRC_ENGINE_BACKLOG_H

#include "engine/state.h"

void mrc_backlog_add(struct mrc_conn *connection);

/* Takes it out of the backlog or the half-open list, if it is on either. */
void mrc_backlog_remove(struct mrc_conn *connection);

/* Notes whether a connection may now be given up for a new one. */
void mrc_backlog_review(struct mrc_conn *connection);

/* Whether a connection can be added, by a peer or by dialling. */
bool mrc_backlog_make_room(struct mrc_engine *engine, bool dialling);

#endif
