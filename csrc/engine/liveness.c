#include "engine/liveness.h"

#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/discovery.h"
#include "engine/endpoint_ops.h"
#include "engine/fragments.h"
#include "engine/missing_planes.h"
#include "engine/ping.h"
#include "engine/routing.h"
#include "path/health.h"
#include "qp/recovery.h"
#include "util/address.h"

enum {
    CLOSE_ATTEMPTS = 8
};

static const uint64_t BUSY_KEEPALIVE = 400 * MRC_MILLISECOND;
static const uint64_t KEEPALIVE_PER_CONNECTION = 5 * MRC_MILLISECOND; /* 200 pings a second in all */
static const uint64_t UNREACHABLE_GRACE = 150 * MRC_MILLISECOND;
static const uint64_t REFUTATION_MEMORY = 3 * MRC_SECOND;
static const uint64_t ACK_DOUBT = 200 * MRC_MILLISECOND; /* a peer that lacks an ACK asks again by then */
static const uint64_t TICK = 100 * MRC_MILLISECOND;

static uint64_t keepalive_interval(const struct mrc_conn *connection) {
    const struct mrc_engine *engine = connection->engine;
    bool awaited = connection->channel.pending_count || !mrc_list_empty(&connection->waiters);
    uint64_t sharing = connection->peer->sentinel == connection ? engine->peers.count : engine->by_id.count;
    uint64_t interval = awaited ? 0 : sharing * KEEPALIVE_PER_CONNECTION;
    uint64_t timeout = engine->context.config.peer_timeout_ns;
    return mrc_max(mrc_min(BUSY_KEEPALIVE, timeout / 4 + 1),
                   mrc_min(interval, mrc_sub_sat(timeout / 2, BUSY_KEEPALIVE)));
}

static uint64_t ping_due(const struct mrc_conn *connection) {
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

/* Only the dialler may be able to open a firewall for a way that the listener uses. */
static bool is_kept_alive(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    return candidate->plane != MRC_NO_PLANE || (connection->dialled && candidate->peer_uses);
}

static void ping(struct mrc_conn *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    const struct mrc_discovery *discovery = &connection->discovery;
    bool again = liveness->pinged_at > liveness->heard_at || liveness->unreachable_at;
    liveness->pinged_at = mrc_conn_now(connection);
    liveness->queried_at = liveness->queried_at ? liveness->queried_at : liveness->pinged_at;
    if (!connection->peer->queried_at)
        connection->peer->queried_at = liveness->pinged_at;
    unsigned users = 0, place = 0;
    MRC_EACH_CANDIDATE(candidate, discovery)
        users += is_kept_alive(connection, candidate);
    unsigned turn = ++liveness->cursor % mrc_max(users, 1);
    MRC_EACH_CANDIDATE(candidate, discovery) {
        if (!is_kept_alive(connection, candidate))
            continue;
        if (candidate->plane != MRC_NO_PLANE &&
            (again || connection->qp.paths.planes[candidate->plane].state == MRC_PLANE_SILENT))
            mrc_discovery_check(connection, candidate, false);
        else if (again || place == turn)
            mrc_ping_send(connection, candidate, (struct mrc_ping){0}, again);
        place++;
    }
}

void mrc_liveness_heard(struct mrc_conn *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = liveness->heard_at = connection->peer->heard_at = mrc_conn_now(connection);
    liveness->queried_at = connection->peer->queried_at = 0;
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
static uint64_t unreachable_grace(const struct mrc_conn *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    bool habitual = liveness->last_refuted_at - liveness->first_refuted_at > UNREACHABLE_GRACE &&
                    mrc_sub_sat(liveness->unreachable_at, liveness->last_refuted_at) < REFUTATION_MEMORY;
    return habitual ? connection->engine->context.config.peer_timeout_ns
                    : UNREACHABLE_GRACE + 2 * connection->handshake.rtt;
}

static void suspect(struct mrc_conn *connection, enum mrc_close_reason reason) {
    if (connection->liveness.unreachable_at)
        return;
    connection->liveness.unreachable_at = mrc_conn_now(connection);
    connection->liveness.unreachable_reason = (uint8_t)reason;
}

/* A firewall or translator that has forgotten a dialler rejects our packets until it next speaks. */
static bool peer_is_behind_state(const struct mrc_conn *connection) {
    bool found = connection->qp.binding.passes.translated;
    MRC_EACH_CANDIDATE(candidate, &connection->discovery)
        found |= candidate->plane != MRC_NO_PLANE && !mrc_binding_shows_ev(&candidate->binding);
    return found && !connection->dialled;
}

void mrc_liveness_unreachable(struct mrc_conn *connection) {
    mrc_conn_mark_dirty(connection);
    if (mrc_conn_is_live(connection) && (connection->established || !connection->dialled) &&
        !peer_is_behind_state(connection))
        suspect(connection, MRC_END_UNREACHABLE);
    if (connection->phase == MRC_CLOSING) {
        connection->liveness.close_attempts =
            (uint8_t)mrc_max(connection->liveness.close_attempts, CLOSE_ATTEMPTS - 2);
        connection->liveness.request_at = 0;
    }
}

void mrc_liveness_forget_errors(struct mrc_conn *connection) {
    connection->liveness.send_error = connection->liveness.network_error = 0;
    connection->liveness.some_sent = false;
}

void mrc_liveness_sent(struct mrc_conn *connection, int error) {
    if (error)
        connection->liveness.send_error = error;
    else
        connection->liveness.some_sent = true;
}

static void tell_placed(struct mrc_conn *connection, enum mrc_setup_type type, uint8_t attempt,
                        struct mrc_transmit way) {
    uint8_t body[4];
    mrc_engine_fence(connection->engine);
    mrc_put24(body, 0, (connection->misplaced ? connection->fenced_psn : connection->responder.expected) - 1);
    mrc_control_send_to_peer(
        connection,
        (struct mrc_setup){.type = type,
                           .reason = type == MRC_SETUP_CLOSE ? connection->close_reason : 0,
                           .attempt = attempt,
                           .body = body,
                           .body_size = sizeof body},
        way);
}

/* Whoever has lost a connection has lost its keys, so a RESET proves no more than ICMP does. */
static void handle_reset(struct mrc_conn *connection, const struct mrc_datagram *datagram) {
    /* Another endpoint may own an address that the peer only seemed to have. */
    if (!mrc_candidates_find(&connection->discovery, &datagram->route) &&
        !mrc_route_same_ends(&connection->route, &datagram->route))
        return;
    if (connection->phase == MRC_CLOSING)
        mrc_conn_end(connection, MRC_END_RESET, MRC_END_BY_PEER);
    else
        suspect(connection, MRC_END_RESET);
}

void mrc_liveness_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram) {
    struct mrc_transmit way;
    if (setup->type == MRC_SETUP_RESET) {
        /* A sealed packet has no CRC, so one whose queue pair is damaged on the way draws a RESET too. */
        if (setup->sqp == connection->qp.peer_id)
            handle_reset(connection, datagram);
        return;
    }
    if (setup->type == MRC_SETUP_CLOSED && connection->phase != MRC_CLOSING)
        return;
    if (mrc_conn_is_live(connection))
        mrc_recovery_confirm(&connection->requester, mrc_get24(setup->body));
    if (setup->type == MRC_SETUP_CLOSE && mrc_way_back(connection->engine, setup, datagram, &way))
        tell_placed(connection, MRC_SETUP_CLOSED, setup->attempt, way);
    mrc_conn_end(connection, setup->reason ? setup->reason : MRC_END_CLOSED, MRC_END_BY_PEER);
}

/* Only CLOSE can now tell the peer that its last writes were placed, so it goes on while the peer may live.
 */
static bool peer_may_lack_ack(const struct mrc_conn *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    return connection->close_reason == MRC_END_CLOSED && liveness->request_at &&
           liveness->heard_at < liveness->request_at + ACK_DOUBT + 4 * connection->handshake.rtt &&
           mrc_conn_now(connection) < liveness->heard_at + connection->engine->context.config.peer_timeout_ns;
}

static void send_close(struct mrc_conn *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    if (liveness->close_attempts >= CLOSE_ATTEMPTS && !peer_may_lack_ack(connection)) {
        mrc_conn_end(connection, connection->close_reason, MRC_END_QUIETLY);
        return;
    }
    uint64_t rtt = mrc_min(connection->handshake.rtt, 100 * MRC_MILLISECOND);
    uint8_t attempt = liveness->close_attempts;
    MRC_EACH_CANDIDATE(candidate, &connection->discovery)
        if (candidate->plane != MRC_NO_PLANE || (connection->qp.paths.plane_count == 0 &&
                                                 mrc_route_same_ends(&candidate->route, &connection->route) &&
                                                 mrc_candidate_resolve(connection, candidate) == 0))
            tell_placed(connection, MRC_SETUP_CLOSE, attempt,
                        mrc_way_by(connection, candidate, attempt % 2 && candidate->binding.passes.spraying));
    uint64_t backoff = 5 * connection->engine->context.config.granularity_ns
                       << mrc_min(liveness->close_attempts, CLOSE_ATTEMPTS - 1) / 2;
    liveness->close_attempts =
        liveness->close_attempts == UINT8_MAX ? CLOSE_ATTEMPTS : (uint8_t)(liveness->close_attempts + 1);
    liveness->close_retry_at = mrc_conn_now(connection) + rtt + backoff;
}

/* Silence counts from the first question that got no answer, however seldom an idle connection asks. */
static uint64_t silence_deadline(const struct mrc_conn *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    uint64_t since = liveness->queried_at ? liveness->queried_at : MRC_NEVER;
    if (connection->peer->queried_at)
        since = mrc_min(since, connection->peer->queried_at);
    if (!mrc_requester_is_idle(&connection->requester))
        since = mrc_min(since, mrc_max(liveness->heard_at, connection->requester.progress_at));
    return since == MRC_NEVER ? since : since + connection->engine->context.config.peer_timeout_ns;
}

static enum mrc_close_reason diagnose(const struct mrc_conn *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = mrc_conn_now(connection), timeout = connection->engine->context.config.peer_timeout_ns;
    if (liveness->unreachable_at && now >= liveness->unreachable_at + unreachable_grace(connection))
        return liveness->unreachable_reason;
    if (connection->phase == MRC_DISCOVERING)
        return now >= connection->handshake.deadline ? MRC_END_NO_PLANE : MRC_OPEN;
    if (now >= silence_deadline(connection))
        return MRC_END_SILENT;
    if (!mrc_requester_is_idle(&connection->requester) &&
        now >= connection->requester.progress_at + 2 * timeout)
        return MRC_END_STALLED;
    return MRC_OPEN;
}

/* The peer answers its other connections, so this one's packets are not waiting in its socket. It may have
 * been closed, or have lost its paths, and must not hold the others up until its timeout. */
static bool is_passed_over(const struct mrc_conn *connection) {
    return connection->peer->heard_at >
           connection->liveness.heard_at + BUSY_KEEPALIVE + 2 * connection->handshake.rtt;
}

static void housekeep(struct mrc_conn *connection) {
    connection->liveness.ticked_at = mrc_conn_now(connection);
    if (!mrc_requester_is_idle(&connection->requester)
            ? mrc_conn_now(connection) - connection->requester.progress_at < TICK
            : !connection->liveness.queried_at)
        mrc_liveness_forget_errors(connection);
    /* A lost packet's counter never arrives, and must not hold the window open. */
    if (mrc_conn_now(connection) - connection->liveness.window_expired_at > MRC_LONGEST_RTT) {
        connection->liveness.window_expired_at = mrc_conn_now(connection);
        mrc_replay_expire(&connection->session.window);
    }
    if (is_passed_over(connection))
        mrc_requester_excuse(&connection->requester);
    mrc_discovery_tick(connection);
    mrc_missing_planes_tick(connection);
    mrc_endpoint_ops_refresh_port_status(connection);
    if (mrc_health_is_active(&connection->qp.paths))
        return;
    mrc_engine_fence(connection->engine);
    mrc_requester_trim(&connection->requester);
    mrc_fragments_free(connection);
    if (mrc_responder_is_idle(&connection->responder))
        mrc_channel_trim(&connection->channel);
}

static uint64_t tick_due(const struct mrc_conn *connection) {
    /* An idle connection's ticks ride on the wake-ups for its keepalives. */
    return connection->liveness.ticked_at +
           (mrc_health_is_active(&connection->qp.paths) ? TICK : keepalive_interval(connection) / 2);
}

void mrc_liveness_run_timers(struct mrc_conn *connection) {
    struct mrc_liveness *liveness = &connection->liveness;
    uint64_t now = mrc_conn_now(connection);
    if (connection->phase == MRC_CLOSING) {
        if (now >= liveness->close_retry_at)
            send_close(connection);
        return;
    }
    enum mrc_close_reason reason = diagnose(connection);
    if (reason) {
        bool peer_listens = reason == MRC_END_NO_PLANE || reason == MRC_END_STALLED;
        mrc_conn_end(connection, reason, peer_listens ? MRC_END_TELLING : MRC_END_QUIETLY);
    } else if (connection->phase == MRC_ESTABLISHED) {
        if (now >= ping_due(connection))
            ping(connection);
        if (now >= tick_due(connection))
            housekeep(connection);
    }
}

uint64_t mrc_liveness_deadline(const struct mrc_conn *connection) {
    const struct mrc_liveness *liveness = &connection->liveness;
    if (connection->phase == MRC_CLOSING)
        return liveness->close_retry_at;
    if (connection->phase == MRC_DISCOVERING)
        return mrc_min(connection->handshake.deadline,
                       liveness->unreachable_at ? liveness->unreachable_at + unreachable_grace(connection)
                                                : MRC_NEVER);
    uint64_t deadline = mrc_min(ping_due(connection), silence_deadline(connection));
    if (liveness->unreachable_at)
        deadline = mrc_min(deadline, liveness->unreachable_at + unreachable_grace(connection));
    return mrc_health_is_active(&connection->qp.paths) ? mrc_min(deadline, tick_due(connection)) : deadline;
}
