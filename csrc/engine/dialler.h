/* The dialler's half of a handshake: it asks every target for a cookie, and goes on with the first to answer.
 */
#ifndef MRC_ENGINE_DIALLER_H
#define MRC_ENGINE_DIALLER_H

#include "engine/state.h"

/* Anything with the right tag, while it is dialling. */
void mrc_dialler_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                        const struct mrc_datagram *datagram);

/* ICMP says that nothing listens where this went. */
void mrc_dialler_port_closed(struct mrc_conn *connection, const struct mrc_setup *sent);

void mrc_dialler_run_timers(struct mrc_conn *connection);

#endif
