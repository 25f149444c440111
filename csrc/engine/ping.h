/* PING and PONG, by which each end learns what gets through in its own direction. Nothing but small pings is
 * sent to an address until it has echoed one, so that nobody can aim our traffic at a third party. */
#ifndef MRC_ENGINE_PING_H
#define MRC_ENGINE_PING_H

#include "engine/state.h"

/* Its flags choose the ports, and its payload the size. A `retry` is answered by more than one path. */
void mrc_ping_send(struct mrc_conn *connection, const struct mrc_candidate *candidate, struct mrc_ping ping,
                   bool retry);

/* As data would go now, and of its size. */
void mrc_ping_as_data(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint16_t payload,
                      bool retry);

/* Answers one, and follows the peer if it has moved. Returns the candidate that it came by, or NULL. */
struct mrc_candidate *mrc_ping_answer(struct mrc_conn *connection, const struct mrc_setup *setup,
                                      const struct mrc_ping *ping, const struct mrc_datagram *datagram);

/* The candidate whose ping this PONG echoes, and when that left; or NULL. */
struct mrc_candidate *mrc_ping_match(struct mrc_conn *connection, const struct mrc_ping *pong,
                                     uint64_t *sent_at);

#endif
