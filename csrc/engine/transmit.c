/* Decides what leaves next: set-up packets, then acknowledgements and probes, then data in fair turns. */
#include "core/health.h"
#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/courier.h"
#include "engine/pieces.h"

enum {
    TIMERS_PER_TURN = 256,
    MAX_REFUSALS = 8 /* a queue that stays full this long is not draining */
};

static bool transmit_answer(struct mrc_engine *engine, struct mrc_transmit *transmit) {
    while (!mrc_list_empty(&engine->answering)) {
        struct mrc_connection *connection = MRC_CONNECTION_OF(engine->answering.next, answering);
        if (mrc_receiver_transmit(&connection->receiver, transmit) ||
            mrc_health_transmit(&connection->paths, transmit))
            return true;
        mrc_unlink(&connection->answering);
        /* Answering may have started a sweep of the paths, which has a deadline. */
        mrc_connection_arm(connection, mrc_health_deadline(&connection->paths));
    }
    return false;
}

/* Peers take turns, and so do the connections to each, so that many connections to one starve no other. */
static bool transmit_data(struct mrc_engine *engine, struct mrc_transmit *transmit) {
    for (struct mrc_link *turn; (turn = mrc_list_pop(&engine->ready_peers));) {
        struct mrc_peer *peer = MRC_CONTAINER(turn, struct mrc_peer, ready);
        while (mrc_budget_has_room(&peer->budget) && !mrc_list_empty(&peer->connections)) {
            struct mrc_connection *connection = MRC_CONNECTION_OF(mrc_list_pop(&peer->connections), ready);
            bool sent = mrc_sender_transmit(&connection->sender, transmit);
            if (sent || connection->sender.out_of_memory)
                mrc_connection_touch(connection);
            if (sent) {
                mrc_pieces_split(connection, transmit);
                return true;
            }
        }
    }
    return false;
}

bool mrc_engine_transmit(struct mrc_engine *engine, struct mrc_transmit *transmit) {
    while (!mrc_list_empty(&engine->touched))
        mrc_connection_settle(MRC_CONNECTION_OF(engine->touched.next, touched));
    return mrc_courier_transmit(engine, transmit) || transmit_answer(engine, transmit) ||
           transmit_data(engine, transmit);
}

/* The route's MTU has shrunk. Discovery raises the payload again if it can. */
static void shrink_payload(struct mrc_connection *connection, struct mrc_plane *plane, size_t stride) {
    uint16_t payload = plane->stats.payload;
    while (payload > MRC_MIN_PAYLOAD && mrc_write_packet_size(payload, true) >= stride)
        payload /= 2;
    struct mrc_candidate *candidate = mrc_candidates_find(&connection->discovery, &plane->stats.route);
    if (!candidate || payload == plane->stats.payload)
        return;
    candidate->payload = payload;
    mrc_paths_set_payload(&connection->paths, plane, payload);
}

void mrc_engine_send_failed(struct mrc_engine *engine, const struct mrc_transmit *transmit,
                            enum mrc_send_failure failure) {
    if (!transmit->data_packets)
        return; /* control traffic is repeated anyway */
    struct mrc_connection *connection = mrc_engine_find(engine, transmit->connection);
    struct mrc_plane *plane = &connection->paths.planes[transmit->plane];
    uint64_t target = engine->context.config.congestion.target_delay_ns;
    mrc_sender_take_back(&connection->sender, transmit);
    plane->refusals += plane->refusals < MAX_REFUSALS;
    plane->blocked_until = engine->context.now +
                           (failure == MRC_SEND_BLOCKED ? (target / 40 + 1) << plane->refusals : 5 * target);
    if (failure == MRC_SEND_UNREACHABLE || (failure == MRC_SEND_BLOCKED && plane->refusals == MAX_REFUSALS))
        mrc_health_silence(&connection->paths, plane);
    else if (failure == MRC_SEND_TOO_BIG)
        shrink_payload(connection, plane, transmit->stride);
}

void mrc_engine_send_delayed(struct mrc_engine *engine, const struct mrc_transmit *transmit) {
    if (transmit->data_packets)
        mrc_sender_restamp(&mrc_engine_find(engine, transmit->connection)->sender, transmit);
}

void mrc_engine_run_timers(struct mrc_engine *engine) {
    mrc_engine_run_deferred(engine);
    for (unsigned count = 0;
         count < TIMERS_PER_TURN && mrc_timers_next(&engine->timers) <= engine->context.now; count++)
        mrc_connection_run_timers(MRC_CONTAINER(engine->timers.heap[1], struct mrc_connection, timer));
}

uint64_t mrc_engine_deadline(const struct mrc_engine *engine) {
    bool has_work = !mrc_list_empty(&engine->touched) || !mrc_list_empty(&engine->datagrams) ||
                    !mrc_list_empty(&engine->answering) || !mrc_list_empty(&engine->ready_peers) ||
                    !mrc_list_empty(&engine->deferred.queues);
    return has_work ? engine->context.now : mrc_timers_next(&engine->timers);
}
