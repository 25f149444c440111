/* Keeping a connection alive, noticing that its peer is not, and saying goodbye. */
#ifndef MRC_ENGINE_LIVENESS_H
#define MRC_ENGINE_LIVENESS_H

#include "engine/state.h"

void mrc_liveness_heard(struct mrc_conn *connection);

/* ICMP is easily forged and may come from one misrouted plane, so it only starts a quick check. */
void mrc_liveness_unreachable(struct mrc_conn *connection);

/* Keeps the reason for a send's failure, or with 0 its success, for the words of an ending. */
void mrc_liveness_sent(struct mrc_conn *connection, int error);
void mrc_liveness_forget_errors(struct mrc_conn *connection);

/* CLOSE, CLOSED or RESET. */
void mrc_liveness_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram);

void mrc_liveness_run_timers(struct mrc_conn *connection);
uint64_t mrc_liveness_deadline(const struct mrc_conn *connection);

#endif
