/* Finds the planes: pings each likely candidate, small packets first, then finds what it carries. It goes on
 * for as long as the connection lasts, for those that are missing and for planes that are in trouble. */
#ifndef MRC_ENGINE_DISCOVERY_H
#define MRC_ENGINE_DISCOVERY_H

#include "engine/state.h"

void mrc_discovery_start(struct mrc_conn *connection);

/* Either end's NICs have changed. The work is left to the timers, which bound it. */
void mrc_discovery_restart(struct mrc_conn *connection);

void mrc_discovery_handle_ping(struct mrc_conn *connection, const struct mrc_setup *setup,
                               const struct mrc_datagram *datagram);
void mrc_discovery_handle_pong(struct mrc_conn *connection, const struct mrc_setup *setup,
                               const struct mrc_datagram *datagram);
void mrc_discovery_run_timers(struct mrc_conn *connection);

/* Pings a plane that seems to be in trouble. If the trouble lasts although it answers, its binding is tried
 * again; if it does not answer, another candidate may take its place. */
void mrc_discovery_check(struct mrc_conn *connection, struct mrc_candidate *candidate, bool stalled);

/* For each tick: checks such planes, and tries one candidate that is missing or not at its best. */
void mrc_discovery_tick(struct mrc_conn *connection);

void mrc_discovery_free(struct mrc_conn *connection);

#endif
