/* Keeping a connection alive, noticing that its peer is not, and saying goodbye. */
#ifndef MRC_LIVENESS_H
#define MRC_LIVENESS_H

#include "engine/state.h"

void mrc_liveness_heard(struct mrc_connection *connection);

/* ICMP is easily forged and may come from one misrouted plane, so it only starts a quick check. */
void mrc_liveness_unreachable(struct mrc_connection *connection);

/* CLOSE, CLOSED or RESET. */
void mrc_liveness_handle(struct mrc_connection *connection, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram);

void mrc_liveness_run_timers(struct mrc_connection *connection);
uint64_t mrc_liveness_deadline(const struct mrc_connection *connection);

#endif
