/* What the sender learns from acknowledgements: arrivals, round trips and losses.
 *
 * A packet is lost only on evidence: feedback that shows it missing after something sent later has arrived.
 * Time alone sends a probe, never data, so a paused peer causes no resends. */
#ifndef MRC_QP_RECOVERY_H
#define MRC_QP_RECOVERY_H

#include "qp/requester.h"

void mrc_recovery_sack(struct mrc_requester *requester, const struct mrc_packet *packet, uint64_t arrived_at);
void mrc_recovery_nack(struct mrc_requester *requester, const struct mrc_packet *packet);

/* Everything up to and including `psn` is placed. False if that PSN is not one under way. */
bool mrc_recovery_confirm(struct mrc_requester *requester, uint32_t psn);

/* Finds losses, if there is news or a timer is due, and asks for probes. */
void mrc_recovery_run(struct mrc_requester *requester);
uint64_t mrc_recovery_deadline(const struct mrc_requester *requester);

#endif
