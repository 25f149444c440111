/* Sends what is not a connection's data or acknowledgements. It is all best effort: past the queue's bound a
 * datagram is dropped, and its sender's timer tries again. */
#ifndef MRC_COURIER_H
#define MRC_COURIER_H

#include "engine/state.h"

/* Queues a copy of a datagram that is built already. */
void mrc_courier_copy(struct mrc_engine *engine, const struct mrc_transmit *transmit);

/* Sends a set-up packet from the source port that its `attempt` selects. */
void mrc_courier_send(struct mrc_engine *engine, const struct mrc_setup *setup, const struct mrc_route *route,
                      uint16_t port);

/* The same, with a connection's queue pairs and tags. */
void mrc_courier_tell(struct mrc_connection *connection, struct mrc_setup setup,
                      const struct mrc_route *route);

/* Answers a set-up packet for which there is no connection. */
void mrc_courier_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram);

bool mrc_courier_transmit(struct mrc_engine *engine, struct mrc_transmit *transmit);
void mrc_courier_clear(struct mrc_engine *engine);

/* An attempt that leaves from an EV's port, as data does, whatever the counter. */
static inline uint8_t mrc_spraying_attempt(uint8_t counter) {
    return (uint8_t)(2 * counter + 1);
}

#endif
