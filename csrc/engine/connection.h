/* A connection's life from creation to its end, and the work that follows from each event in it. */
#ifndef MRC_ENGINE_CONNECTION_H
#define MRC_ENGINE_CONNECTION_H

#include "engine/state.h"

enum mrc_end_manner {
    MRC_END_TELLING, /* the peer is told, until it answers */
    MRC_END_QUIETLY,
    MRC_END_BY_PEER
};

/* MRC_OK, MRC_E_LIMIT or MRC_E_MEMORY. */
int mrc_conn_create(struct mrc_engine *engine, struct mrc_conn **connection);

/* The handshake is over: take the peer's data, and look for planes. */
void mrc_conn_trust(struct mrc_conn *connection);
void mrc_conn_establish(struct mrc_conn *connection);

/* Fails all work. The first reason given stays. The memory lasts at least until mrc_engine_flush. */
void mrc_conn_end(struct mrc_conn *connection, enum mrc_close_reason reason, enum mrc_end_manner manner);

/* It must have ended. */
void mrc_conn_destroy(struct mrc_conn *connection);

void mrc_conn_run_timers(struct mrc_conn *connection);

/* When to try again: after `interval`, or later if many connections are at it. Otherwise their retries could
 * take all the time of hosts that were only slow to answer. */
uint64_t mrc_conn_book_retry(struct mrc_conn *connection, uint64_t interval, enum mrc_retry kind);

#endif
