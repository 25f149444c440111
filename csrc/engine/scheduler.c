#include "engine/scheduler.h"

#include "engine/backlog.h"
#include "engine/candidates.h"
#include "engine/closing.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/liveness.h"
#include "engine/payload.h"
#include "ops/send_queue.h"
#include "path/health.h"
#include "qp/recovery.h"
#include "util/address.h"

enum {
    TIMERS_PER_TURN = 256,
    FRAMING_V4 = 14 + 20 + 8,
    FRAMING_V6 = 14 + 40 + 8,
    MAX_REFUSALS = 8 /* a queue that stays full this long is not draining */
};

static const uint64_t QUEUEING_INTERVAL = 100 * MRC_MILLISECOND;

void mrc_schedule_peer(struct mrc_engine *engine, struct mrc_peer *peer) {
    if (!mrc_linked(&peer->ready) && !mrc_list_empty(&peer->connections) &&
        mrc_peer_budget_has_room(&peer->budget))
        mrc_link_before(&engine->ready_peers, &peer->ready);
}

static uint64_t next_deadline(const struct mrc_conn *connection) {
    if (connection->phase < MRC_DISCOVERING)
        return mrc_min(connection->handshake.retry_at, connection->handshake.deadline);
    uint64_t deadline = mrc_liveness_deadline(connection);
    if (connection->phase == MRC_CLOSING)
        return deadline;
    deadline = mrc_min(deadline, mrc_closing_deadline(connection));
    deadline = mrc_min(deadline, connection->discovery.round_at);
    deadline = mrc_min(deadline, mrc_health_deadline(&connection->qp.paths));
    return mrc_min(deadline, mrc_recovery_deadline(&connection->requester));
}

static void queue_work(struct mrc_conn *connection) {
    MRC_ASSERT(connection->peer);
    struct mrc_engine *engine = connection->engine;
    struct mrc_channel *channel = &connection->channel;
    mrc_closing_run(connection);
    if (connection->phase == MRC_ESTABLISHED) {
        mrc_recovery_run(&connection->requester);
        mrc_send_queue_fill(channel);
    }
    if (channel->failure || connection->requester.out_of_memory)
        mrc_conn_end(connection, channel->failure ? channel->failure : MRC_END_MEMORY, MRC_END_TELLING);
    if (!mrc_conn_is_live(connection))
        return;
    if ((mrc_responder_has_answers(&connection->responder) || connection->qp.paths.probe_count) &&
        !mrc_linked(&connection->answering))
        mrc_link_before(&engine->answering, &connection->answering);
    if (mrc_requester_has_work(&connection->requester) && !mrc_linked(&connection->ready))
        mrc_link_before(&connection->peer->connections, &connection->ready);
    mrc_schedule_peer(engine, connection->peer);
}

static void flush(struct mrc_conn *connection) {
    if (mrc_conn_is_live(connection))
        queue_work(connection);
    mrc_unlink(&connection->dirty);
    mrc_backlog_review(connection);
    if (connection->phase == MRC_ENDED) {
        if (!connection->held && !connection->in_backlog)
            mrc_conn_destroy(connection);
        return;
    }
    uint64_t deadline = next_deadline(connection);
    /* First packets and CLOSEs should not wait for a turn of the timers. */
    if (deadline <= mrc_conn_now(connection) && connection->phase != MRC_ESTABLISHED)
        mrc_conn_run_timers(connection);
    else
        mrc_conn_arm(connection, deadline);
}

void mrc_engine_flush(struct mrc_engine *engine) {
    while (!mrc_list_empty(&engine->dirty))
        flush(MRC_CONN_OF(engine->dirty.next, dirty));
}

/* An ACK says that a message is in place, so it waits for the copies that were put off. */
static bool completes_message(struct mrc_conn *connection) {
    if (connection->fenced_messages == connection->responder.messages)
        return false;
    mrc_engine_fence(connection->engine);
    if (!connection->misplaced) {
        connection->fenced_messages = connection->responder.messages;
        connection->fenced_psn = connection->responder.expected;
    }
    return true;
}

static bool plan_answer(struct mrc_engine *engine, struct mrc_burst *burst) {
    while (!mrc_list_empty(&engine->answering)) {
        struct mrc_conn *connection = MRC_CONN_OF(engine->answering.next, answering);
        burst->confirms |= completes_message(connection);
        if (connection->misplaced) {
            mrc_unlink(&connection->answering);
            continue;
        }
        if (mrc_responder_plan(&connection->responder, burst) || mrc_qp_plan_probe(&connection->qp, burst)) {
            mrc_conn_number_burst(connection, burst);
            return true;
        }
        mrc_unlink(&connection->answering);
        /* Answering may have started a sweep of the paths, which has a deadline. */
        mrc_conn_arm(connection, mrc_health_deadline(&connection->qp.paths));
    }
    return false;
}

/* A packet's sequence number fixes its size, so one that was cut before the MTU shrank cannot be cut again.
 */
static void plan_fragments(const struct mrc_conn *connection, struct mrc_burst *burst) {
    MRC_ASSERT(burst->has_data && burst->count > 0);
    uint16_t payload = connection->qp.paths.planes[burst->plane].payload;
    if (burst->packets[0].packet.write.payload_size <= payload)
        return;
    burst->fragments.stride = mrc_write_packet_size(connection->qp.protection, payload, true);
    burst->fragments.names = mrc_control_address(connection, (struct mrc_setup){.type = MRC_SETUP_FRAGMENT});
    burst->fragments.own_port = connection->engine->context.config.port;
}

/* Peers take turns, and so do the connections to each, so that many connections to one starve no other. */
static bool plan_data(struct mrc_engine *engine, struct mrc_burst *burst) {
    for (struct mrc_list *turn; (turn = mrc_list_pop(&engine->ready_peers));) {
        struct mrc_peer *peer = MRC_CONTAINER(turn, struct mrc_peer, ready);
        while (mrc_peer_budget_has_room(&peer->budget) && !mrc_list_empty(&peer->connections)) {
            struct mrc_conn *connection = MRC_CONN_OF(mrc_list_pop(&peer->connections), ready);
            bool sent = mrc_requester_plan(&connection->requester, burst);
            if (sent || connection->requester.out_of_memory)
                mrc_conn_mark_dirty(connection);
            if (sent) {
                plan_fragments(connection, burst);
                mrc_conn_number_burst(connection, burst);
                return true;
            }
        }
    }
    return false;
}

bool mrc_engine_plan_control(struct mrc_engine *engine, struct mrc_burst *burst) {
    burst->error = 0;
    burst->confirms = false;
    MRC_ASSERT(mrc_list_empty(&engine->dirty));
    return mrc_control_plan(engine, burst) || plan_answer(engine, burst);
}

bool mrc_engine_plan_data(struct mrc_engine *engine, struct mrc_burst *burst) {
    burst->error = 0;
    burst->confirms = false;
    return plan_data(engine, burst);
}

bool mrc_engine_has_answers(struct mrc_engine *engine) {
    mrc_engine_flush(engine);
    return !mrc_list_empty(&engine->answering);
}

bool mrc_engine_plan(struct mrc_engine *engine, struct mrc_burst *burst) {
    return mrc_engine_plan_control(engine, burst) || plan_data(engine, burst);
}

/* The route's MTU has shrunk. Discovery raises the payload again if it can. */
static void shrink_payload(struct mrc_conn *connection, struct mrc_plane *plane, size_t stride) {
    uint16_t payload = plane->payload;
    while (payload > MRC_MIN_PAYLOAD &&
           mrc_write_packet_size(connection->qp.protection, payload, true) >= stride)
        payload = mrc_smaller_payload(connection, &plane->route, payload);
    if (payload == plane->payload)
        return;
    mrc_candidate_of_plane(&connection->discovery, mrc_plane_index(&connection->qp.paths, plane))->payload =
        payload;
    mrc_paths_set_payload(&connection->qp.paths, plane, payload);
}

static void refused(struct mrc_conn *connection, const struct mrc_burst *burst,
                    enum mrc_send_outcome failure) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_plane *plane = &connection->qp.paths.planes[burst->plane];
    uint64_t granularity = context->config.granularity_ns;
    mrc_requester_take_back(&connection->requester, burst);
    plane->refusals += plane->refusals < MAX_REFUSALS;
    plane->blocked_until =
        context->now +
        (failure == MRC_SEND_BLOCKED ? (granularity / 40 + 1) << plane->refusals : 5 * granularity);
    if (failure == MRC_SEND_UNREACHABLE || (failure == MRC_SEND_BLOCKED && plane->refusals == MAX_REFUSALS))
        mrc_health_silence(&connection->qp.paths, plane);
    else if (failure == MRC_SEND_TOO_BIG)
        shrink_payload(connection, plane, burst->transmit.stride);
}

static unsigned first_slot(const struct mrc_context *context, uint32_t device) {
    unsigned slot = 0;
    while (slot < MRC_MAX_NICS && context->nics[slot].device != device)
        slot++;
    return slot;
}

static void count_sent(struct mrc_context *context, const struct mrc_transmit *transmit) {
    unsigned slot = first_slot(context, transmit->route.device);
    size_t headers = mrc_address_is_v4(&transmit->route.remote) ? FRAMING_V4 : FRAMING_V6;
    if (slot < MRC_MAX_NICS && transmit->stride)
        context->bytes_sent[slot] +=
            transmit->size + (transmit->size + transmit->stride - 1) / transmit->stride * headers;
}

uint64_t mrc_engine_bytes_sent(const struct mrc_engine *engine, uint32_t device) {
    unsigned slot = first_slot(&engine->context, device);
    return slot < MRC_MAX_NICS ? engine->context.bytes_sent[slot] : 0;
}

bool mrc_engine_take_queueing(struct mrc_engine *engine) {
    struct mrc_context *context = &engine->context;
    if (context->queued_at < context->queueing_told_at + QUEUEING_INTERVAL)
        return false;
    context->queueing_told_at = context->queued_at;
    return true;
}

void mrc_engine_share_queue(struct mrc_engine *engine, unsigned slot) {
    MRC_ASSERT(slot < MRC_MAX_NICS);
    engine->context.shared_until[slot] = engine->context.now + 10 * QUEUEING_INTERVAL;
}

void mrc_engine_sent(struct mrc_engine *engine, const struct mrc_burst *burst,
                     enum mrc_send_outcome outcome) {
    if (outcome == MRC_SEND_DONE || outcome == MRC_SEND_DELAYED)
        count_sent(&engine->context, &burst->transmit);
    if (outcome == MRC_SEND_DONE && burst->protection)
        return;
    struct mrc_conn *connection = mrc_engine_find(engine, burst->connection);
    if (connection && outcome != MRC_SEND_TOO_BIG && outcome != MRC_SEND_FAULT)
        mrc_liveness_sent(connection,
                          outcome == MRC_SEND_DONE || outcome == MRC_SEND_DELAYED ? 0 : burst->error);
    /* Control traffic is repeated anyway. */
    if (!connection || !mrc_conn_is_live(connection) || !burst->has_data || outcome == MRC_SEND_DROPPED)
        return;
    mrc_conn_mark_dirty(connection);
    if (outcome == MRC_SEND_DELAYED)
        mrc_requester_restamp(&connection->requester, burst);
    else if (outcome == MRC_SEND_FAULT)
        mrc_conn_end(connection, MRC_END_FAULT, MRC_END_TELLING);
    else
        refused(connection, burst, outcome);
}

void mrc_engine_run_timers(struct mrc_engine *engine) {
    mrc_engine_run_deferred(engine);
    for (unsigned count = 0;
         count < TIMERS_PER_TURN && mrc_timers_next(&engine->timers) <= engine->context.now; count++)
        mrc_conn_run_timers(MRC_CONTAINER(engine->timers.heap[1], struct mrc_conn, timer));
}

uint64_t mrc_engine_deadline(const struct mrc_engine *engine) {
    bool has_work = !mrc_list_empty(&engine->dirty) || !mrc_list_empty(&engine->datagrams) ||
                    !mrc_list_empty(&engine->answering) || !mrc_list_empty(&engine->ready_peers) ||
                    !mrc_list_empty(&engine->channels.deferred) || engine->channels.local.awake_count;
    return has_work ? engine->context.now : mrc_timers_next(&engine->timers);
}
