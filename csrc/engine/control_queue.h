/* Sends what is not a connection's data or acknowledgements. It is all best effort: past the queue's bound a
 * datagram is dropped, and its sender's timer tries again. */
#ifndef MRC_ENGINE_CONTROL_QUEUE_H
#define MRC_ENGINE_CONTROL_QUEUE_H

#include "engine/state.h"

/* Whether an EV may be used on a route. */
bool mrc_ev_suits(const struct mrc_context *context, unsigned ev, const struct mrc_route *route);

/* One of those at random, so that no one dead path can stop every attempt. MRC_NO_EV if there is none. */
int mrc_random_ev(struct mrc_context *context, const struct mrc_route *route);

/* Addresses a set-up packet. It has no marks, which some paths drop. */
struct mrc_transmit mrc_way(const struct mrc_context *context, const struct mrc_route *route, uint16_t port,
                            int ev);

/* From our own port, or with `sprayed` from an EV's. */
struct mrc_transmit mrc_way_by(const struct mrc_conn *connection, const struct mrc_candidate *candidate,
                               bool sprayed);

/* Seals and queues a burst of one control packet. */
void mrc_control_send_burst(struct mrc_engine *engine, struct mrc_burst *burst);

/* Fills in a connection's queue pairs and tags. */
struct mrc_setup mrc_control_address(const struct mrc_conn *connection, struct mrc_setup setup);

/* With those, and sealed if it can be. */
void mrc_control_send_to_peer(struct mrc_conn *connection, struct mrc_setup setup, struct mrc_transmit way);

/* The way to answer a request from a stranger. It varies with the attempt. False if there is none. */
bool mrc_way_back(struct mrc_engine *engine, const struct mrc_setup *request,
                  const struct mrc_datagram *datagram, struct mrc_transmit *way);

/* Answers a set-up packet for which there is no connection. */
void mrc_control_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram);

bool mrc_control_plan(struct mrc_engine *engine, struct mrc_burst *burst);
void mrc_control_clear(struct mrc_engine *engine);

#endif
