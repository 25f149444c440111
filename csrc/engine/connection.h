/* A connection's life from creation to its end, and the work that follows from each event in it. */
#ifndef MRC_CONNECTION_H
#define MRC_CONNECTION_H

#include "engine/state.h"

enum mrc_end_manner {
    MRC_END_TELLING, /* the peer is told, until it answers */
    MRC_END_QUIETLY,
    MRC_END_BY_PEER
};

/* MRC_OK, MRC_E_LIMIT or MRC_E_MEMORY. */
int mrc_connection_create(struct mrc_engine *engine, struct mrc_connection **connection);

/* The handshake is over: take the peer's data, and look for planes. */
void mrc_connection_trust(struct mrc_connection *connection);
void mrc_connection_establish(struct mrc_connection *connection);

/* Fails all work. The first reason given stays. The memory lasts at least until mrc_connection_settle. */
void mrc_connection_end(struct mrc_connection *connection, enum mrc_ending ending,
                        enum mrc_end_manner manner);

/* It must have ended. */
void mrc_connection_destroy(struct mrc_connection *connection);

/* Queues a touched connection for whatever it can now send, and sets its timer; or frees it. */
void mrc_connection_settle(struct mrc_connection *connection);
void mrc_connection_run_timers(struct mrc_connection *connection);

#endif
