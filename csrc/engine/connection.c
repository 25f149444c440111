#include "engine/connection.h"

#include "engine/backlog.h"
#include "engine/dialler.h"
#include "engine/discovery.h"
#include "engine/fragments.h"
#include "engine/liveness.h"
#include "engine/local_peers.h"
#include "engine/qp_carrier.h"
#include "engine/scheduler.h"
#include "engine/totals.h"
#include "path/health.h"
#include "util/address.h"

#include <stdlib.h>

enum {
    FIRST_ID = 256 /* RoCE and MRC reserve low numbers */
};

static const uint64_t RETRY_SPACING = 500 * MRC_MICROSECOND, LONGEST_BOOKING = MRC_SECOND;
static const uint64_t OWN_PAUSE = 200 * MRC_MILLISECOND;

static uint32_t draw_id(struct mrc_engine *engine) {
    const struct mrc_config *config = &engine->context.config;
    for (;;) {
        uint32_t id;
        engine->hooks.random(engine->hooks.owner, &id, sizeof id);
        id &= MRC_PSN_MASK;
        if (id >= FIRST_ID && mrc_shard_of(id, config->shard_count) == config->shard &&
            !mrc_engine_find(engine, id))
            return id;
    }
}

int mrc_conn_create(struct mrc_engine *engine, struct mrc_conn **result) {
    if (engine->by_id.count >= MRC_MAX_CONNECTIONS)
        return MRC_E_LIMIT;
    struct mrc_conn *connection = calloc(1, sizeof *connection);
    struct mrc_opening *opening = calloc(1, sizeof *opening);
    uint32_t id = draw_id(engine);
    if (!connection || !opening || !mrc_table_insert(&engine->by_id, id, connection)) {
        free(opening);
        free(connection);
        return MRC_E_MEMORY;
    }
    struct {
        uint64_t tag, salt, psn;
    } drawn;
    engine->hooks.random(engine->hooks.owner, &drawn, sizeof drawn);
    int32_t first_psn = engine->context.config.first_psn;
    connection->engine = engine;
    connection->tag = drawn.tag | 1;
    connection->handshake.first_psn =
        (first_psn < 0 ? (uint32_t)drawn.psn : (uint32_t)first_psn) & MRC_PSN_MASK;
    connection->handshake.opening = opening;
    connection->handshake.retry_at = MRC_NEVER;
    connection->discovery.generation = engine->generation;
    connection->qp.context = connection->qp.paths.context = &engine->context;
    connection->qp.id = connection->qp.paths.connection = id;
    connection->qp.protection = &mrc_icrc;
    connection->carrier.ops = &mrc_qp_carrier;
    mrc_channel_init(&connection->channel, &engine->channels, &connection->carrier, &connection->qp.stats,
                     drawn.salt);
    mrc_list_init(&connection->waiters);
    mrc_link_before(&engine->members, &connection->member);
    mrc_conn_mark_dirty(connection);
    *result = connection;
    return MRC_OK;
}

static uint64_t mix_address(uint64_t hash, const struct mrc_address *address) {
    return mrc_mix(mrc_mix(hash + mrc_get64(address->bytes)) + mrc_get64(address->bytes + 8));
}

/* Anyone can claim an instance, and could then use up its budget. So connections share one only if they also
 * have the same port and list of addresses, and the handshake has shown that each holds one of those. */
static uint64_t peer_key(const struct mrc_conn *connection) {
    const struct mrc_params *params = &connection->peer_params;
    uint64_t key = mrc_mix(connection->engine->peers.salt + params->instance);
    key = mrc_mix(key + ((uint64_t)params->shard << 16 | connection->handshake.peer_own_port));
    bool listed = false;
    for (unsigned index = 0; index < params->addresses.count; index++) {
        key = mix_address(key, &params->addresses.items[index].address);
        listed |= mrc_address_equal(&params->addresses.items[index].address, &connection->route.remote);
    }
    return listed ? key : mix_address(~key, &connection->route.remote);
}

static struct mrc_peer *join_peer(struct mrc_engine *engine, uint64_t key, uint32_t receive_buffer) {
    struct mrc_peer *peer = mrc_table_find(&engine->peers, key);
    if (!peer) {
        peer = calloc(1, sizeof *peer);
        if (!peer || !mrc_table_insert(&engine->peers, key, peer)) {
            free(peer);
            return NULL;
        }
        peer->key = key;
        peer->budget.buffer = receive_buffer;
        mrc_list_init(&peer->connections);
    }
    peer->references++;
    return peer;
}

static void leave_peer(struct mrc_conn *connection) {
    struct mrc_peer *peer = connection->peer;
    connection->peer = NULL;
    if (!peer)
        return;
    if (peer->sentinel == connection)
        peer->sentinel = NULL;
    if (--peer->references) {
        mrc_schedule_peer(connection->engine, peer);
        return;
    }
    mrc_unlink(&peer->ready);
    free(mrc_table_remove(&connection->engine->peers, peer->key));
}

static void forget_opening(struct mrc_handshake *handshake) {
    if (handshake->opening)
        mrc_wipe(handshake->opening, sizeof *handshake->opening);
    free(handshake->opening);
    handshake->opening = NULL;
}

void mrc_conn_trust(struct mrc_conn *connection) {
    struct mrc_engine *engine = connection->engine;
    const struct mrc_params *params = &connection->peer_params;
    MRC_ASSERT(connection->phase < MRC_DISCOVERING && !connection->peer);
    if (!mrc_paths_init(&connection->qp.paths) ||
        !(connection->peer = join_peer(engine, peer_key(connection), params->receive_buffer))) {
        mrc_conn_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
        return;
    }
    mrc_requester_init(&connection->requester, &connection->qp, &connection->peer->budget,
                       connection->handshake.first_psn, params->mpr,
                       (uint32_t)mrc_min(params->immediate_limit, MRC_IMMEDIATE_LIMIT));
    mrc_responder_init(&connection->responder, &connection->qp, params->first_psn);
    connection->fenced_psn = connection->responder.expected;
    connection->channel.peer_instance = params->instance;
    connection->phase = MRC_DISCOVERING;
    forget_opening(&connection->handshake);
    mrc_liveness_heard(connection);
    mrc_liveness_forget_errors(connection);
    if (!connection->dialled) {
        connection->handshake.deadline = engine->context.now + engine->context.config.peer_timeout_ns;
        mrc_backlog_add(connection);
    }
    mrc_discovery_start(connection);
}

static void wake_waiters(struct mrc_conn *connection) {
    MRC_EACH(link, &connection->waiters) {
        struct mrc_op *op = mrc_queued_op(link);
        if (connection->phase < (op->kind == MRC_OP_OPENED ? MRC_ESTABLISHED : MRC_ENDED))
            continue;
        struct mrc_losses losses = {0};
        if (op->kind == MRC_OP_CLOSED)
            mrc_conn_take_losses(connection, &losses);
        op->size = losses.operations;
        op->close_reason = (uint8_t)connection->close_reason;
        op->closed_by_peer = connection->closed_by_peer;
        bool fails = op->kind == MRC_OP_OPENED ? !connection->established : losses.operations > 0;
        mrc_op_finish(op, fails ? MRC_E_CLOSED : MRC_OK, &connection->engine->channels.finished);
    }
}

void mrc_conn_establish(struct mrc_conn *connection) {
    MRC_ASSERT(connection->phase == MRC_DISCOVERING && connection->qp.paths.plane_count > 0);
    connection->phase = MRC_ESTABLISHED;
    connection->established = true;
    connection->liveness.ticked_at = mrc_conn_now(connection);
    mrc_local_offer(connection);
    wake_waiters(connection);
}

void mrc_conn_end(struct mrc_conn *connection, enum mrc_close_reason reason, enum mrc_end_manner manner) {
    struct mrc_engine *engine = connection->engine;
    if (connection->phase == MRC_ENDED || (connection->phase == MRC_CLOSING && manner == MRC_END_TELLING))
        return;
    mrc_engine_fence(engine);
    if (connection->misplaced)
        reason = MRC_END_FAULT;
    bool tells = manner == MRC_END_TELLING && mrc_conn_is_live(connection);
    if (!connection->close_reason) {
        connection->close_reason = reason;
        connection->closed_by_peer = manner == MRC_END_BY_PEER;
    }
    connection->phase = tells ? MRC_CLOSING : MRC_ENDED;
    connection->liveness.close_retry_at = engine->context.now;
    mrc_channel_end(&connection->channel, connection->close_reason, connection->closed_by_peer);
    mrc_requester_free(&connection->requester);
    mrc_unlink(&connection->answering);
    mrc_unlink(&connection->ready);
    leave_peer(connection);
    if (!tells) {
        mrc_table_remove(&engine->by_id, connection->qp.id);
        if (mrc_table_find(&engine->by_admission, connection->handshake.admission) == connection)
            mrc_table_remove(&engine->by_admission, connection->handshake.admission);
        mrc_timers_cancel(&engine->timers, &connection->timer);
        forget_opening(&connection->handshake);
        mrc_session_end(&connection->session);
        if (!connection->in_backlog)
            mrc_backlog_remove(connection);
    }
    wake_waiters(connection);
    mrc_conn_mark_dirty(connection);
}

void mrc_conn_destroy(struct mrc_conn *connection) {
    MRC_ASSERT(connection->phase == MRC_ENDED);
    mrc_backlog_remove(connection);
    mrc_conn_take_losses(connection, &connection->engine->losses);
    mrc_totals_add(&connection->engine->destroyed, connection);
    MRC_ASSERT(!connection->timer.position && !connection->peer && mrc_list_empty(&connection->waiters));
    mrc_unlink(&connection->member);
    mrc_unlink(&connection->dirty);
    mrc_channel_free(&connection->channel);
    mrc_fragments_free(connection);
    mrc_discovery_free(connection);
    mrc_paths_free(&connection->qp.paths);
    free(connection);
}

/* While this process was stopped it could hear nothing, which is no fault of the peer's. */
static void forgive_own_pause(struct mrc_conn *connection) {
    uint64_t now = mrc_conn_now(connection), late = mrc_sub_sat(now, connection->timer.due);
    if (!connection->timer.position || late < OWN_PAUSE)
        return;
    struct mrc_liveness *liveness = &connection->liveness;
    liveness->heard_at = mrc_min(now, liveness->heard_at + late);
    liveness->queried_at = liveness->queried_at ? mrc_min(now, liveness->queried_at + late) : 0;
    liveness->unreachable_at = 0;
    if (connection->peer)
        connection->peer->queried_at = 0;
    connection->channel.progress_at = mrc_min(now, connection->channel.progress_at + late);
    connection->requester.progress_at = mrc_min(now, connection->requester.progress_at + late);
}

void mrc_conn_run_timers(struct mrc_conn *connection) {
    forgive_own_pause(connection);
    mrc_timers_cancel(&connection->engine->timers, &connection->timer);
    mrc_conn_mark_dirty(connection);
    if (connection->phase < MRC_DISCOVERING) {
        const struct mrc_handshake *handshake = &connection->handshake;
        if (mrc_conn_now(connection) >= handshake->deadline)
            mrc_conn_end(connection, connection->dialled ? handshake->refusal : MRC_END_NO_ANSWER,
                         MRC_END_QUIETLY);
        else if (connection->dialled)
            mrc_dialler_run_timers(connection);
        return;
    }
    mrc_liveness_run_timers(connection);
    if (mrc_conn_is_live(connection)) {
        mrc_discovery_run_timers(connection);
        mrc_health_run_timers(&connection->qp.paths);
    }
}

static bool is_waiter(const struct mrc_op *op) {
    return op->kind == MRC_OP_OPENED || op->kind == MRC_OP_ENDED || op->kind == MRC_OP_CLOSED;
}

int mrc_conn_post(struct mrc_conn *connection, struct mrc_op *op) {
    MRC_ASSERT(op->kind < MRC_OP_RECORD && !mrc_linked(&op->queue) && !mrc_linked(&op->pending));
    mrc_conn_mark_dirty(connection);
    if (mrc_op_is_receive(op))
        mrc_engine_fence(connection->engine);
    if (!is_waiter(op))
        return mrc_channel_post(&connection->channel, op);
    op->status = MRC_PENDING;
    mrc_link_before(&connection->waiters, &op->queue);
    wake_waiters(connection);
    return MRC_OK;
}

int mrc_conn_cancel(struct mrc_conn *connection, struct mrc_op *op) {
    mrc_conn_mark_dirty(connection);
    mrc_engine_fence(connection->engine);
    if (!is_waiter(op))
        return mrc_channel_cancel(&connection->channel, op);
    if (op->status == MRC_PENDING)
        mrc_op_finish(op, MRC_E_CANCELLED, &connection->engine->channels.finished);
    return MRC_OK;
}

uint64_t mrc_conn_book_retry(struct mrc_conn *connection, uint64_t interval, enum mrc_retry kind) {
    uint64_t now = mrc_conn_now(connection), *booked = &connection->engine->retries_booked_until[kind];
    uint64_t spacing = kind == MRC_RETRY_SLOW ? 4 * RETRY_SPACING : RETRY_SPACING;
    *booked = mrc_clamp(*booked + spacing, now, now + LONGEST_BOOKING);
    return mrc_max(now + interval, *booked);
}
