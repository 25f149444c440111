/* Sends what is not a connection's data or acknowledgements. It is all best effort: past the queue's bound a
 * datagram is dropped, and its sender's timer tries again. */
#ifndef MRC_ENGINE_CONTROL_QUEUE_H
#define MRC_ENGINE_CONTROL_QUEUE_H

#include "engine/state.h"

/* Seals and queues a burst of one control packet. */
void mrc_control_send_burst(struct mrc_engine *engine, struct mrc_burst *burst);

/* Fills in a connection's queue pairs and tags. */
struct mrc_setup mrc_control_address(const struct mrc_conn *connection, struct mrc_setup setup);

/* Sends a set-up packet from the source port that its `attempt` selects. */
void mrc_control_send(struct mrc_engine *engine, const struct mrc_setup *setup, const struct mrc_route *route,
                      uint16_t port);

/* The same, with a connection's queue pairs and tags. */
void mrc_control_send_to_peer(struct mrc_conn *connection, struct mrc_setup setup,
                              const struct mrc_route *route);

/* Answers a set-up packet for which there is no connection. */
void mrc_control_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram);

bool mrc_control_plan(struct mrc_engine *engine, struct mrc_burst *burst);
void mrc_control_clear(struct mrc_engine *engine);

/* An attempt that leaves from an EV's port, as data does, whatever the counter. */
static inline uint8_t mrc_spraying_attempt(uint8_t counter) {
    return (uint8_t)(2 * counter + 1);
}

#endif
