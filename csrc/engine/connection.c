#include "engine/connection.h"

#include "core/address.h"
#include "core/health.h"
#include "core/recovery.h"
#include "engine/backlog.h"
#include "engine/closing.h"
#include "engine/discovery.h"
#include "engine/handshake.h"
#include "engine/liveness.h"
#include "engine/pieces.h"
#include "engine/totals.h"
#include "message/outbox.h"

#include <stdlib.h>

enum {
    FIRST_ID = 256 /* RoCE and MRC reserve low numbers */
};

static const uint64_t OWN_PAUSE = 200 * MRC_MILLISECOND;

/* The kernel picks an engine thread from the low byte of a packet's queue pair. */
static uint32_t draw_id(struct mrc_engine *engine) {
    const struct mrc_config *config = &engine->context.config;
    for (;;) {
        uint32_t id;
        engine->random(engine->owner, &id, sizeof id);
        id &= MRC_PSN_MASK;
        if (id >= FIRST_ID && (id & 0xFF) % config->shard_count == config->shard &&
            !mrc_engine_find(engine, id))
            return id;
    }
}

int mrc_connection_create(struct mrc_engine *engine, struct mrc_connection **result) {
    if (engine->by_id.count >= MRC_MAX_CONNECTIONS)
        return MRC_E_LIMIT;
    struct mrc_connection *connection = calloc(1, sizeof *connection);
    uint32_t id = draw_id(engine);
    if (!connection || !mrc_table_insert(&engine->by_id, id, connection)) {
        free(connection);
        return MRC_E_MEMORY;
    }
    struct {
        uint64_t tag, salt, psn;
    } drawn;
    engine->random(engine->owner, &drawn, sizeof drawn);
    engine->random(engine->owner, connection->handshake.nonce, MRC_NONCE_SIZE);
    int32_t first_psn = engine->context.config.first_psn;
    connection->engine = engine;
    connection->tag = drawn.tag | 1;
    connection->handshake.first_psn =
        (first_psn < 0 ? (uint32_t)drawn.psn : (uint32_t)first_psn) & MRC_PSN_MASK;
    connection->handshake.retry_at = MRC_NEVER;
    connection->paths.context = &engine->context;
    connection->paths.id = id;
    mrc_channel_init(&connection->channel, &connection->sender, &connection->paths, &engine->regions,
                     &engine->completions, &engine->deferred, drawn.salt);
    mrc_list_init(&connection->watchers);
    mrc_link_before(&engine->members, &connection->member);
    mrc_connection_touch(connection);
    *result = connection;
    return MRC_OK;
}

static uint64_t mix_address(uint64_t hash, const struct mrc_address *address) {
    return mrc_mix(mrc_mix(hash + mrc_get64(address->bytes)) + mrc_get64(address->bytes + 8));
}

/* Anyone can claim an instance, and could then use up its budget. So connections share one only if they also
 * have the same port and list of addresses, and the handshake has shown that each holds one of those. */
static uint64_t peer_key(const struct mrc_connection *connection) {
    const struct mrc_offer *offer = &connection->peer_offer;
    uint64_t key = mrc_mix(connection->engine->peers.salt + offer->instance);
    key = mrc_mix(key + ((uint64_t)offer->shard << 16 | connection->paths.peer_port));
    bool listed = false;
    for (unsigned index = 0; index < offer->address_count; index++) {
        key = mix_address(key, &offer->addresses[index].address);
        listed |= mrc_address_equal(&offer->addresses[index].address, &connection->route.remote);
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

static void offer_turn(struct mrc_engine *engine, struct mrc_peer *peer) {
    if (!mrc_linked(&peer->ready) && !mrc_list_empty(&peer->connections) &&
        mrc_budget_has_room(&peer->budget))
        mrc_link_before(&engine->ready_peers, &peer->ready);
}

static void leave_peer(struct mrc_connection *connection) {
    struct mrc_peer *peer = connection->peer;
    connection->peer = NULL;
    if (!peer)
        return;
    if (peer->sentinel == connection)
        peer->sentinel = NULL;
    if (--peer->references) {
        offer_turn(connection->engine, peer);
        return;
    }
    mrc_unlink(&peer->ready);
    free(mrc_table_remove(&connection->engine->peers, peer->key));
}

void mrc_connection_trust(struct mrc_connection *connection) {
    struct mrc_engine *engine = connection->engine;
    const struct mrc_offer *offer = &connection->peer_offer;
    if (!mrc_paths_init(&connection->paths) ||
        !(connection->peer = join_peer(engine, peer_key(connection), offer->receive_buffer))) {
        mrc_connection_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
        return;
    }
    mrc_sender_init(&connection->sender, &connection->paths, &connection->peer->budget,
                    connection->handshake.first_psn, offer->mpr,
                    (uint32_t)mrc_min(offer->immediate_limit, MRC_IMMEDIATE_LIMIT));
    mrc_receiver_init(&connection->receiver, &connection->paths, offer->first_psn);
    connection->phase = MRC_DISCOVERING;
    mrc_unlink(&connection->challenged);
    mrc_liveness_heard(connection);
    if (!connection->dialled) {
        connection->handshake.rtt = engine->context.now - connection->handshake.sent_at;
        connection->handshake.deadline = engine->context.now + engine->context.config.peer_timeout_ns;
        mrc_backlog_add(connection);
    }
    mrc_discovery_start(connection);
}

static void wake_watchers(struct mrc_connection *connection) {
    MRC_EACH(link, &connection->watchers) {
        struct mrc_op *op = mrc_queued_op(link);
        if (op->kind == MRC_OP_ENDED ? connection->phase == MRC_ENDED : connection->phase >= MRC_ESTABLISHED)
            mrc_completions_finish(&connection->engine->completions, op,
                                   op->kind == MRC_OP_ENDED || connection->established ? MRC_OK
                                                                                       : MRC_E_ENDED);
    }
}

void mrc_connection_establish(struct mrc_connection *connection) {
    connection->phase = MRC_ESTABLISHED;
    connection->established = true;
    connection->liveness.ticked_at = mrc_connection_now(connection);
    wake_watchers(connection);
}

void mrc_connection_end(struct mrc_connection *connection, enum mrc_ending ending,
                        enum mrc_end_manner manner) {
    struct mrc_engine *engine = connection->engine;
    if (connection->phase == MRC_ENDED || (connection->phase == MRC_FAREWELL && manner == MRC_END_TELLING))
        return;
    bool tells = manner == MRC_END_TELLING && mrc_connection_is_live(connection);
    if (!connection->ending) {
        connection->ending = ending;
        connection->ended_by_peer = manner == MRC_END_BY_PEER;
    }
    connection->phase = tells ? MRC_FAREWELL : MRC_ENDED;
    connection->liveness.farewell_at = engine->context.now;
    mrc_channel_end(&connection->channel);
    mrc_sender_free(&connection->sender);
    mrc_unlink(&connection->answering);
    mrc_unlink(&connection->ready);
    mrc_unlink(&connection->challenged);
    leave_peer(connection);
    if (!tells) {
        mrc_table_remove(&engine->by_id, connection->paths.id);
        if (mrc_table_find(&engine->by_dialler_tag, connection->peer_tag) == connection)
            mrc_table_remove(&engine->by_dialler_tag, connection->peer_tag);
        mrc_timers_cancel(&engine->timers, &connection->timer);
        if (!connection->in_backlog)
            mrc_backlog_remove(connection);
    }
    wake_watchers(connection);
    mrc_connection_touch(connection);
}

void mrc_connection_destroy(struct mrc_connection *connection) {
    MRC_ASSERT(connection->phase == MRC_ENDED);
    mrc_backlog_remove(connection);
    mrc_connection_take_losses(connection, &connection->engine->losses);
    mrc_totals_add(&connection->engine->destroyed, connection);
    mrc_unlink(&connection->member);
    mrc_unlink(&connection->touched);
    mrc_channel_free(&connection->channel);
    mrc_pieces_free(connection);
    mrc_paths_free(&connection->paths);
    free(connection);
}

static uint64_t next_deadline(const struct mrc_connection *connection) {
    if (connection->phase < MRC_DISCOVERING)
        return mrc_min(connection->handshake.retry_at, connection->handshake.deadline);
    uint64_t deadline = mrc_liveness_deadline(connection);
    if (connection->phase == MRC_FAREWELL)
        return deadline;
    deadline = mrc_min(deadline, mrc_closing_deadline(connection));
    deadline = mrc_min(deadline, connection->discovery.round_at);
    deadline = mrc_min(deadline, mrc_health_deadline(&connection->paths));
    return mrc_min(deadline, mrc_recovery_deadline(&connection->sender));
}

static void do_work(struct mrc_connection *connection) {
    struct mrc_engine *engine = connection->engine;
    struct mrc_channel *channel = &connection->channel;
    mrc_closing_run(connection);
    if (connection->phase == MRC_ESTABLISHED) {
        mrc_recovery_run(&connection->sender);
        mrc_outbox_fill(channel);
    }
    if (channel->failure || connection->sender.out_of_memory)
        mrc_connection_end(connection, channel->failure ? channel->failure : MRC_END_MEMORY, MRC_END_TELLING);
    if (!mrc_connection_is_live(connection))
        return;
    if ((mrc_receiver_has_answers(&connection->receiver) || connection->paths.probe_count) &&
        !mrc_linked(&connection->answering))
        mrc_link_before(&engine->answering, &connection->answering);
    if (mrc_sender_has_work(&connection->sender) && !mrc_linked(&connection->ready))
        mrc_link_before(&connection->peer->connections, &connection->ready);
    offer_turn(engine, connection->peer);
}

void mrc_connection_settle(struct mrc_connection *connection) {
    if (mrc_connection_is_live(connection))
        do_work(connection);
    mrc_unlink(&connection->touched);
    mrc_backlog_review(connection);
    if (connection->phase == MRC_ENDED) {
        if (!connection->held && !connection->in_backlog)
            mrc_connection_destroy(connection);
        return;
    }
    uint64_t deadline = next_deadline(connection);
    /* First packets and farewells should not wait for a turn of the timers. */
    if (deadline <= mrc_connection_now(connection) && connection->phase != MRC_ESTABLISHED)
        mrc_connection_run_timers(connection);
    else
        mrc_connection_arm(connection, deadline);
}

/* While this process was stopped it could hear nothing, which is no fault of the peer's. */
static void forgive_own_pause(struct mrc_connection *connection) {
    uint64_t now = mrc_connection_now(connection), late = mrc_excess(now, connection->timer.due);
    if (!connection->timer.position || late < OWN_PAUSE)
        return;
    struct mrc_liveness *liveness = &connection->liveness;
    liveness->heard_at = mrc_min(now, liveness->heard_at + late);
    liveness->asked_at = liveness->asked_at ? mrc_min(now, liveness->asked_at + late) : 0;
    liveness->unreachable_at = 0;
    if (connection->peer)
        connection->peer->asked_at = 0;
    connection->channel.progress_at = mrc_min(now, connection->channel.progress_at + late);
    connection->sender.progress_at = mrc_min(now, connection->sender.progress_at + late);
}

void mrc_connection_run_timers(struct mrc_connection *connection) {
    forgive_own_pause(connection);
    mrc_timers_cancel(&connection->engine->timers, &connection->timer);
    mrc_connection_touch(connection);
    if (connection->phase < MRC_DISCOVERING) {
        mrc_handshake_run_timers(connection);
        return;
    }
    mrc_liveness_run_timers(connection);
    if (mrc_connection_is_live(connection)) {
        mrc_discovery_run_timers(connection);
        mrc_health_run_timers(&connection->paths);
    }
}

static int add_watcher(struct mrc_connection *connection, struct mrc_op *op) {
    if (!mrc_completions_reserve(&connection->engine->completions, op))
        return op->status = MRC_E_MEMORY;
    op->status = MRC_PENDING;
    mrc_link_before(&connection->watchers, &op->queue);
    wake_watchers(connection);
    return MRC_OK;
}

static bool is_watcher(const struct mrc_op *op) {
    return op->kind == MRC_OP_OPENED || op->kind == MRC_OP_ENDED;
}

int mrc_connection_post(struct mrc_connection *connection, struct mrc_op *op) {
    mrc_connection_touch(connection);
    if (is_watcher(op))
        return add_watcher(connection, op);
    return mrc_channel_post(&connection->channel, op);
}

int mrc_connection_watch(struct mrc_connection *connection, struct mrc_op *op, uint64_t watch) {
    if (op->status != MRC_PENDING || op->watch)
        return op->status;
    op->watch = watch;
    if (mrc_completions_reserve(&connection->engine->completions, op))
        return MRC_PENDING;
    op->watch = 0;
    return MRC_E_MEMORY;
}

int mrc_connection_cancel(struct mrc_connection *connection, struct mrc_op *op) {
    /* Python marks an operation pending just before posting it, and may be interrupted in between. */
    if (op->status == MRC_PENDING && !mrc_linked(&op->pending) && !mrc_linked(&op->queue)) {
        op->status = MRC_E_CANCELLED;
        return MRC_OK;
    }
    mrc_connection_touch(connection);
    if (!is_watcher(op))
        return mrc_channel_cancel(&connection->channel, op);
    if (op->status == MRC_PENDING)
        mrc_completions_finish(&connection->engine->completions, op, MRC_E_CANCELLED);
    return MRC_OK;
}
