#include "engine/liveness.h"

#include "core/health.h"
#include "core/recovery.h"
#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/courier.h"
#include "engine/discovery.h"
#include "engine/node.h"
#include "engine/pieces.h"

enum {
    FAREWELLS = 8
};

static const uint64_t BUSY_KEEPALIVE = 400 * MRC_MILLISECOND;
static const uint64_t KEEPALIVE_PER_CONNECTION = 5 * MRC_MILLISECOND; /* 200 pings a second in all */
static const uint64_t UNREACHABLE_GRACE = 150 * MRC_MILLISECOND;
static const uint64_t REFUTATION_MEMORY = 3 * MRC_SECOND;
static const uint64_t ACK_DOUBT = 200 * MRC_MILLISECOND; /* a peer that lacks an ACK asks again by then */
static const uint64_t TICK = 100 * MRC_MILLISECOND;

static uint64_t keepalive_interval(const struct mrc_connection *connection) {
    const struct mrc_engine *engine = connection->engine;
    bool awaited = connection->channel.pending_count || !mrc_list_empty(&connection->watchers);
    uint64_t sharing = connection->peer->sentinel == connection ? engine->peers.count : engine->by_id.count;
    uint64_t interval = awaited ? 0 : sharing * KEEPALIVE_PER_CONNECTION;
    uint64_t timeout = engine->context.config.peer_timeout_ns;
    return mrc_max(mrc_min(BUSY_KEEPALIVE, timeout / 4 + 1),
                   mrc_min(interval, mrc_excess(timeout / 2, BUSY_KEEPALIVE)));
}

static uint64_t ping_due(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    uint64_t interval = keepalive_interval(connection);
    if (liveness->unreachable_at)
        return liveness->pinged_at + UNREACHABLE_GRACE / 4;
    if (liveness->pinged_at > liveness->heard_at)
        return liveness->pinged_at + mrc_min(interval, BUSY_KEEPALIVE) / 2 + 1;
    /* On a grid, so that many idle connections share each wake-up. The dialler goes first, and its ping then
     * serves both ends. */
    uint64_t grid = interval / 8 + 1, due = liveness->heard_at + interval + (connection->dialled ? 0 : grid);
    return due - due % grid;
}

static void ping(struct mrc_connection *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    const struct mrc_discovery *discovery = &connection->discovery;
    bool again = liveness->pinged_at > liveness->heard_at || liveness->unreachable_at;
    liveness->pinged_at = mrc_connection_now(connection);
    liveness->asked_at = liveness->asked_at ? liveness->asked_at : liveness->pinged_at;
    if (!connection->peer->asked_at)
        connection->peer->asked_at = liveness->pinged_at;
    liveness->cursor++;
    for (unsigned index = 0; index < discovery->count; index++) {
        const struct mrc_candidate *candidate = &discovery->candidates[index];
        if (candidate->plane == MRC_NO_PLANE)
            continue;
        bool silent = connection->paths.planes[candidate->plane].stats.state == MRC_PLANE_SILENT;
        if (again || silent || candidate->plane == liveness->cursor % connection->paths.plane_count)
            mrc_discovery_ping(connection, candidate, again ? liveness->cursor : 0, 0);
    }
}

void mrc_liveness_heard(struct mrc_connection *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = liveness->heard_at = mrc_connection_now(connection);
    liveness->asked_at = connection->peer->asked_at = 0;
    if (!connection->peer->sentinel)
        connection->peer->sentinel = connection;
    if (!liveness->unreachable_at)
        return;
    if (now - liveness->last_refuted_at > REFUTATION_MEMORY)
        liveness->first_refuted_at = now;
    liveness->last_refuted_at = now;
    liveness->unreachable_at = 0;
}

/* A firewall that rejects one plane sends such reports all the time, and a pause of the peer must not then
 * pass for its death. */
static uint64_t unreachable_grace(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    bool habitual = liveness->last_refuted_at - liveness->first_refuted_at > UNREACHABLE_GRACE &&
                    mrc_excess(liveness->unreachable_at, liveness->last_refuted_at) < REFUTATION_MEMORY;
    return habitual ? connection->engine->context.config.peer_timeout_ns
                    : UNREACHABLE_GRACE + 2 * connection->handshake.rtt;
}

void mrc_liveness_unreachable(struct mrc_connection *connection) {
    mrc_connection_touch(connection);
    if (connection->phase == MRC_DIALLING && connection->handshake.refusal == MRC_END_NO_ANSWER)
        connection->handshake.refusal = MRC_END_UNREACHABLE;
    else if (connection->phase == MRC_ESTABLISHED && !connection->liveness.unreachable_at)
        connection->liveness.unreachable_at = mrc_connection_now(connection);
    if (connection->phase == MRC_FAREWELL) {
        connection->liveness.farewells = (uint8_t)mrc_max(connection->liveness.farewells, FAREWELLS - 2);
        connection->liveness.request_at = 0;
    }
}

static void tell_placed(struct mrc_connection *connection, enum mrc_setup_type type, uint8_t attempt,
                        const struct mrc_route *route) {
    uint8_t body[4];
    mrc_put24(body, 0, connection->receiver.expected - 1);
    mrc_courier_tell(connection,
                     (struct mrc_setup){.type = type,
                                        .reason = type == MRC_CLOSE ? connection->ending : 0,
                                        .attempt = attempt,
                                        .body = body,
                                        .body_size = sizeof body},
                     route);
}

void mrc_liveness_handle(struct mrc_connection *connection, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram) {
    if (setup->type == MRC_RESET) {
        /* Another endpoint may own an address that the peer only seemed to have. */
        const struct mrc_candidate *candidate = mrc_candidates_find(&connection->discovery, &datagram->route);
        if (candidate && candidate->verified)
            mrc_connection_end(connection, MRC_END_RESET, MRC_END_BY_PEER);
        return;
    }
    if (setup->type == MRC_CLOSED && connection->phase != MRC_FAREWELL)
        return;
    if (mrc_connection_is_live(connection))
        mrc_recovery_confirm(&connection->sender, mrc_get24(setup->body));
    if (setup->type == MRC_CLOSE)
        tell_placed(connection, MRC_CLOSED, setup->attempt, &datagram->route);
    mrc_connection_end(connection, setup->reason ? setup->reason : MRC_END_CLOSED, MRC_END_BY_PEER);
}

/* Only CLOSE can now tell the peer that its last writes were placed, so it goes on while the peer may live.
 */
static bool peer_may_lack_ack(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    return connection->ending == MRC_END_CLOSED && liveness->request_at &&
           liveness->heard_at < liveness->request_at + ACK_DOUBT + 4 * connection->handshake.rtt &&
           mrc_connection_now(connection) <
               liveness->heard_at + connection->engine->context.config.peer_timeout_ns;
}

static void say_goodbye(struct mrc_connection *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    if (liveness->farewells >= FAREWELLS && !peer_may_lack_ack(connection)) {
        mrc_connection_end(connection, connection->ending, MRC_END_QUIETLY);
        return;
    }
    uint64_t rtt = mrc_min(connection->handshake.rtt, 100 * MRC_MILLISECOND);
    for (unsigned index = 0; index < connection->paths.plane_count; index++)
        tell_placed(connection, MRC_CLOSE, liveness->farewells, &connection->paths.planes[index].stats.route);
    if (connection->paths.plane_count == 0)
        tell_placed(connection, MRC_CLOSE, liveness->farewells, &connection->route);
    uint64_t backoff = 5 * connection->engine->context.config.congestion.target_delay_ns
                       << mrc_min(liveness->farewells, FAREWELLS - 1) / 2;
    liveness->farewells = liveness->farewells == UINT8_MAX ? FAREWELLS : (uint8_t)(liveness->farewells + 1);
    liveness->farewell_at = mrc_connection_now(connection) + rtt + backoff;
}

/* Silence counts from the first question that got no answer, however seldom an idle connection asks. */
static uint64_t silence_deadline(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    uint64_t since = liveness->asked_at ? liveness->asked_at : MRC_NEVER;
    if (connection->peer->asked_at)
        since = mrc_min(since, connection->peer->asked_at);
    if (!mrc_sender_is_idle(&connection->sender))
        since = mrc_min(since, mrc_max(liveness->heard_at, connection->sender.progress_at));
    return since == MRC_NEVER ? since : since + connection->engine->context.config.peer_timeout_ns;
}

static enum mrc_ending diagnose(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = mrc_connection_now(connection),
             timeout = connection->engine->context.config.peer_timeout_ns;
    if (connection->phase == MRC_DISCOVERING)
        return now >= connection->handshake.deadline ? MRC_END_NO_PLANE : MRC_OPEN;
    if (liveness->unreachable_at && now >= liveness->unreachable_at + unreachable_grace(connection))
        return MRC_END_UNREACHABLE;
    if (now >= silence_deadline(connection))
        return MRC_END_SILENT;
    if (!mrc_sender_is_idle(&connection->sender) && now >= connection->sender.progress_at + 2 * timeout)
        return MRC_END_STALLED;
    return MRC_OPEN;
}

static void keep_house(struct mrc_connection *connection) {
    connection->liveness.ticked_at = mrc_connection_now(connection);
    mrc_discovery_retry(connection);
    mrc_node_refresh_port_status(connection);
    if (mrc_health_is_active(&connection->paths))
        return;
    mrc_sender_trim(&connection->sender);
    mrc_pieces_free(connection);
    if (mrc_receiver_is_idle(&connection->receiver))
        mrc_channel_trim(&connection->channel);
}

static uint64_t tick_due(const struct mrc_connection *connection) {
    /* An idle connection's ticks ride on the wake-ups for its keepalives. */
    return connection->liveness.ticked_at +
           (mrc_health_is_active(&connection->paths) ? TICK : keepalive_interval(connection) / 2);
}

void mrc_liveness_run_timers(struct mrc_connection *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = mrc_connection_now(connection);
    if (connection->phase == MRC_FAREWELL) {
        if (now >= liveness->farewell_at)
            say_goodbye(connection);
        return;
    }
    enum mrc_ending ending = diagnose(connection);
    if (ending) {
        bool peer_listens = ending == MRC_END_NO_PLANE || ending == MRC_END_STALLED;
        mrc_connection_end(connection, ending, peer_listens ? MRC_END_TELLING : MRC_END_QUIETLY);
    } else if (connection->phase == MRC_ESTABLISHED) {
        if (now >= ping_due(connection))
            ping(connection);
        if (now >= tick_due(connection))
            keep_house(connection);
    }
}

uint64_t mrc_liveness_deadline(const struct mrc_connection *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    if (connection->phase == MRC_FAREWELL)
        return liveness->farewell_at;
    if (connection->phase == MRC_DISCOVERING)
        return connection->handshake.deadline;
    uint64_t deadline = mrc_min(ping_due(connection), silence_deadline(connection));
    return mrc_health_is_active(&connection->paths) ? mrc_min(deadline, tick_due(connection)) : deadline;
}
