/* Finds the planes: pings each likely pair of addresses, small packets first, then finds the size it carries.
 */
#ifndef MRC_ENGINE_DISCOVERY_H
#define MRC_ENGINE_DISCOVERY_H

#include "engine/state.h"

/* Starts, or starts again because the local NICs have changed. */
void mrc_discovery_start(struct mrc_conn *connection);

void mrc_discovery_ping(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint8_t attempt,
                        uint16_t payload);
void mrc_discovery_handle_ping(struct mrc_conn *connection, const struct mrc_setup *ping,
                               const struct mrc_datagram *datagram);
void mrc_discovery_handle_pong(struct mrc_conn *connection, const struct mrc_setup *pong,
                               const struct mrc_datagram *datagram);
void mrc_discovery_run_timers(struct mrc_conn *connection);

/* Tries one pair that is still missing, or one plane at its full size. */
void mrc_discovery_retry(struct mrc_conn *connection);

#endif
