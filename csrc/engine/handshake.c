#include "engine/handshake.h"

#include "engine/auth.h"
#include "engine/backlog.h"
#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "util/address.h"
#include "util/siphash.h"

static const uint64_t COOKIE_EPOCH = 16 * MRC_SECOND;
static const uint64_t LONGEST_RETRY = 100 * MRC_MILLISECOND;
static const uint64_t REFUSAL_GRACE = 250 * MRC_MILLISECOND; /* for the other addresses of a refusing peer */

/* Whether the dialler's user has named a way to the peer that is no tunnel, or has named the interfaces. One
 * name may have an address in each family. */
static bool names_other_ways(const struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_handshake *handshake = &connection->handshake;
    unsigned in_family[2] = {0}, tunnels = 0;
    for (unsigned index = 0; index < handshake->route_count; index++) {
        in_family[mrc_address_is_v4(&handshake->routes[index].remote)]++;
        tunnels += mrc_route_is_tunnel(context, &handshake->routes[index]);
    }
    return context->config.restricted ||
           (tunnels < handshake->route_count && mrc_max(in_family[0], in_family[1]) > 1);
}

static void send_params(struct mrc_conn *connection, enum mrc_setup_type type, uint8_t attempt,
                        const struct mrc_route *route) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_params params = {.instance = context->config.instance,
                                .first_psn = connection->handshake.first_psn,
                                .receive_buffer = context->config.receive_buffer,
                                .immediate_limit = MRC_IMMEDIATE_LIMIT,
                                .mpr = context->mpr,
                                .shard = context->config.shard,
                                .authenticated = mrc_engine_has_secret(connection->engine),
                                .confined = connection->confined,
                                .unconfined = connection->dialled && names_other_ways(connection)};
    memcpy(params.nonce, connection->handshake.nonce, MRC_NONCE_SIZE);
    mrc_params_add_addresses(&params, context, route);
    uint8_t body[MRC_COOKIE_SIZE + MRC_MAX_PARAMS_SIZE];
    memcpy(body, connection->handshake.cookie, MRC_COOKIE_SIZE);
    size_t size = MRC_COOKIE_SIZE + mrc_params_encode(&params, body + MRC_COOKIE_SIZE);
    connection->handshake.sent_at = context->now;
    mrc_control_send_to_peer(
        connection, (struct mrc_setup){.type = type, .attempt = attempt, .body = body, .body_size = size},
        route);
}

static bool read_params(struct mrc_params *params, const struct mrc_setup *setup) {
    return mrc_params_decode(params, setup->body + MRC_COOKIE_SIZE, setup->body_size - MRC_COOKIE_SIZE);
}

static uint64_t cookie_for(const struct mrc_engine *engine, const struct mrc_setup *setup,
                           const struct mrc_datagram *datagram, uint64_t age) {
    const uint8_t *address = datagram->route.remote.bytes;
    uint64_t words[] = {mrc_get64(address), mrc_get64(address + 8), setup->own_port, setup->source_tag,
                        engine->context.now / COOKIE_EPOCH - age};
    return mrc_siphash(engine->cookie_key, words, sizeof words / sizeof *words);
}

/* Returns the reason for refusing, if there is one. */
static enum mrc_close_reason handle_connect(struct mrc_engine *engine, const struct mrc_setup *setup,
                                            const struct mrc_datagram *datagram) {
    uint64_t cookie = mrc_get64(setup->body);
    struct mrc_params params;
    if (cookie != cookie_for(engine, setup, datagram, 0) &&
        cookie != cookie_for(engine, setup, datagram, 1)) {
        engine->stats.unknown_packets++;
        return MRC_OPEN;
    }
    struct mrc_conn *connection = mrc_table_find(&engine->by_dialler_tag, setup->source_tag);
    if (!connection) {
        if (!read_params(&params, setup))
            return MRC_END_PROTOCOL;
        if (params.authenticated != mrc_engine_has_secret(engine))
            return MRC_END_SECRET_MISMATCH;
        if (!mrc_backlog_make_room(engine, false) || mrc_conn_create(engine, &connection) != MRC_OK)
            return MRC_END_FULL;
        if (!mrc_table_insert(&engine->by_dialler_tag, setup->source_tag, connection)) {
            mrc_conn_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
            return MRC_END_MEMORY;
        }
        connection->phase = MRC_HALF_OPEN;
        connection->peer_params = params;
        connection->peer_tag = setup->source_tag;
        connection->qp.peer_id = setup->sqp;
        connection->qp.peer_port = setup->own_port;
        connection->route = datagram->route;
        connection->confined = params.confined || (!params.unconfined && !engine->context.config.restricted &&
                                                   mrc_route_is_tunnel(&engine->context, &datagram->route));
        connection->handshake.deadline = engine->context.now + engine->context.config.peer_timeout_ns;
        mrc_link_before(&engine->half_open, &connection->waiting);
        engine->half_open_count++;
        if (params.authenticated)
            mrc_auth_start(connection);
    }
    if (connection->phase < MRC_DISCOVERING)
        send_params(connection, MRC_SETUP_ACCEPT, setup->attempt, &datagram->route);
    return MRC_OPEN;
}

static bool is_wanted(uint64_t asked_for, uint64_t instance) {
    return !asked_for || asked_for == instance;
}

void mrc_handshake_handle_request(struct mrc_engine *engine, const struct mrc_setup *setup,
                                  const struct mrc_datagram *datagram) {
    const struct mrc_context *context = &engine->context;
    enum mrc_close_reason refusal = MRC_OPEN;
    if (!mrc_address_is_usable(&datagram->route.remote) || !mrc_address_is_usable(&datagram->route.local) ||
        !mrc_may_use(context, &datagram->route.local)) {
        engine->stats.unknown_packets++;
    } else if (setup->version != MRC_SETUP_VERSION) {
        refusal = MRC_END_VERSION;
    } else if (setup->type == MRC_SETUP_HELLO &&
               !is_wanted(mrc_get64(setup->body), context->config.instance)) {
        refusal = MRC_END_WRONG_ENDPOINT;
    } else if (mrc_setup_is_translated(setup, datagram, context->config.port)) {
        refusal = MRC_END_TRANSLATED;
    } else if (!context->config.listening) {
        refusal = MRC_END_NOT_LISTENING;
    } else if (setup->type == MRC_SETUP_CONNECT) {
        refusal = handle_connect(engine, setup, datagram);
    } else {
        uint8_t cookie[MRC_COOKIE_SIZE];
        mrc_put64(cookie, cookie_for(engine, setup, datagram, 0));
        mrc_control_answer(
            engine, (struct mrc_setup){.type = MRC_SETUP_COOKIE, .body = cookie, .body_size = sizeof cookie},
            setup, datagram);
    }
    if (refusal) {
        engine->stats.refused_connections++;
        mrc_control_answer(engine, (struct mrc_setup){.type = MRC_SETUP_REFUSE, .reason = refusal}, setup,
                           datagram);
    }
}

void mrc_conn_set_routes(struct mrc_conn *connection, const struct mrc_route *routes, const uint16_t *ports,
                         size_t count) {
    struct mrc_handshake *handshake = &connection->handshake;
    MRC_ASSERT(connection->dialled && count <= MRC_MAX_PLANES && handshake->route_count == 0);
    if (count == 0 || connection->phase != MRC_DIALLING)
        return;
    memcpy(handshake->routes, routes, count * sizeof *routes);
    memcpy(handshake->ports, ports, count * sizeof *ports);
    handshake->route_count = (uint8_t)count;
    handshake->retry_at = mrc_conn_now(connection);
    connection->route = routes[0];
    connection->qp.peer_port = ports[0];
    mrc_conn_mark_dirty(connection);
}

int mrc_engine_connect(struct mrc_engine *engine, const struct mrc_route *routes, const uint16_t *ports,
                       size_t count, uint64_t instance, uint64_t timeout_ns, struct mrc_conn **result) {
    if (!mrc_backlog_make_room(engine, true))
        return MRC_E_LIMIT;
    int status = mrc_conn_create(engine, result);
    if (status != MRC_OK)
        return status;
    struct mrc_conn *connection = *result;
    struct mrc_handshake *handshake = &connection->handshake;
    handshake->instance = instance;
    handshake->deadline = engine->context.now + mrc_min(timeout_ns, MRC_NEVER / 2);
    handshake->refusal = MRC_END_NO_ANSWER;
    connection->dialled = connection->held = true;
    mrc_conn_set_routes(connection, routes, ports, count);
    /* Until the answer names the real one, this only picks the listener's engine thread. */
    connection->qp.peer_id = connection->qp.id >> 8;
    return MRC_OK;
}

/* A bit for each dialled route by which this answer may have come. */
static uint16_t routes_of(const struct mrc_handshake *handshake, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram) {
    uint16_t routes = 0;
    for (unsigned index = 0; index < handshake->route_count; index++)
        if (mrc_address_equal(&handshake->routes[index].remote, &datagram->route.remote) &&
            handshake->ports[index] == setup->own_port)
            routes |= (uint16_t)(1U << index);
    return routes;
}

/* A bystander that shares one of the peer's addresses has no say about the others. */
static void handle_wrong_endpoint(struct mrc_conn *connection, const struct mrc_setup *setup,
                                  const struct mrc_datagram *datagram) {
    struct mrc_handshake *handshake = &connection->handshake;
    if (connection->phase != MRC_DIALLING)
        return;
    handshake->wrong_routes |= routes_of(handshake, setup, datagram);
    if (!handshake->has_cookie &&
        (handshake->refusal == MRC_END_NO_ANSWER || handshake->refusal == MRC_END_UNREACHABLE))
        handshake->refusal = MRC_END_WRONG_ENDPOINT;
    if (__builtin_popcount(handshake->wrong_routes) == handshake->route_count)
        mrc_conn_end(connection, MRC_END_WRONG_ENDPOINT, MRC_END_BY_PEER);
}

static void handle_refusal(struct mrc_conn *connection, enum mrc_close_reason reason) {
    struct mrc_handshake *handshake = &connection->handshake;
    handshake->refusal = reason;
    /* An endpoint that is closing, or only dials, may be replaced by a listener before the deadline. */
    if (reason == MRC_END_NOT_LISTENING)
        return;
    if (connection->phase == MRC_DIALLING && handshake->route_count > 1)
        handshake->deadline = mrc_min(handshake->deadline, mrc_conn_now(connection) + REFUSAL_GRACE);
    else
        mrc_conn_end(connection, reason, MRC_END_BY_PEER);
}

static void handle_answer(struct mrc_conn *connection, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram) {
    MRC_ASSERT(connection->dialled && connection->phase == MRC_DIALLING);
    struct mrc_handshake *handshake = &connection->handshake;
    if (mrc_setup_is_translated(setup, datagram, connection->engine->context.config.port)) {
        handle_refusal(connection, MRC_END_TRANSLATED);
        return;
    }
    if (!routes_of(handshake, setup, datagram) ||
        (setup->type == MRC_SETUP_COOKIE && handshake->answered_cookie) ||
        (setup->type == MRC_SETUP_ACCEPT &&
         !(read_params(&connection->peer_params, setup) &&
           is_wanted(handshake->instance, connection->peer_params.instance))))
        return;
    connection->route = datagram->route;
    connection->qp.peer_port = setup->own_port;
    if (setup->type == MRC_SETUP_COOKIE) {
        connection->confined = mrc_route_is_tunnel(&connection->engine->context, &connection->route) &&
                               !names_other_ways(connection);
        memcpy(handshake->cookie, setup->body, MRC_COOKIE_SIZE);
        handshake->has_cookie = handshake->answered_cookie = true;
        send_params(connection, MRC_SETUP_CONNECT, setup->attempt, &connection->route);
        return;
    }
    connection->confined |= connection->peer_params.confined;
    connection->peer_tag = setup->source_tag;
    connection->qp.peer_id = setup->sqp;
    handshake->rtt = mrc_conn_now(connection) - handshake->sent_at;
    handshake->attempts = 0;
    handshake->refusal = MRC_END_NO_ANSWER;
    if (connection->peer_params.authenticated != mrc_engine_has_secret(connection->engine))
        mrc_conn_end(connection, MRC_END_SECRET_MISMATCH, MRC_END_QUIETLY);
    else if (connection->peer_params.authenticated)
        mrc_auth_start(connection);
    else
        mrc_conn_trust(connection);
}

void mrc_handshake_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram) {
    struct mrc_handshake *handshake = &connection->handshake;
    /* Once the right endpoint has sent a cookie, only it can refuse. */
    if (setup->type == MRC_SETUP_REFUSE && handshake->instance && handshake->has_cookie &&
        !mrc_address_equal(&datagram->route.remote, &connection->route.remote))
        return;
    if (setup->type == MRC_SETUP_REFUSE && setup->reason == MRC_END_WRONG_ENDPOINT) {
        handle_wrong_endpoint(connection, setup, datagram);
    } else if (setup->type == MRC_SETUP_REFUSE && connection->dialled && setup->reason != MRC_OPEN) {
        handle_refusal(connection, setup->reason);
    } else if (connection->phase == MRC_DIALLING) {
        if (setup->type == MRC_SETUP_COOKIE || setup->type == MRC_SETUP_ACCEPT)
            handle_answer(connection, setup, datagram);
    } else if (setup->type == MRC_SETUP_PROOF && mrc_engine_has_secret(connection->engine)) {
        mrc_auth_handle_proof(connection, setup, &datagram->route);
    } else if (setup->type == MRC_SETUP_RESET && connection->dialled) {
        mrc_conn_end(connection, MRC_END_RESET, MRC_END_BY_PEER);
    }
}

static void send_hellos(struct mrc_conn *connection, uint8_t attempt) {
    struct mrc_handshake *handshake = &connection->handshake;
    uint8_t instance[MRC_COOKIE_SIZE];
    mrc_put64(instance, handshake->instance);
    struct mrc_setup hello = {.type = MRC_SETUP_HELLO,
                              .attempt = attempt,
                              .dqp = connection->qp.peer_id,
                              .sqp = connection->qp.id,
                              .source_tag = connection->tag,
                              .body = instance,
                              .body_size = sizeof instance};
    for (unsigned index = 0; index < handshake->route_count; index++)
        mrc_control_send(connection->engine, &hello, &handshake->routes[index], handshake->ports[index]);
    handshake->answered_cookie = false;
    if (handshake->has_cookie)
        send_params(connection, MRC_SETUP_CONNECT, attempt, &connection->route);
}

void mrc_handshake_run_timers(struct mrc_conn *connection) {
    MRC_ASSERT(connection->phase < MRC_DISCOVERING);
    struct mrc_handshake *handshake = &connection->handshake;
    const struct mrc_context *context = &connection->engine->context;
    if (context->now >= handshake->deadline) {
        mrc_conn_end(connection, connection->dialled ? handshake->refusal : MRC_END_NO_ANSWER,
                     MRC_END_QUIETLY);
        return;
    }
    if (context->now < handshake->retry_at)
        return;
    uint8_t attempt = (uint8_t)handshake->attempts;
    if (connection->phase == MRC_DIALLING)
        send_hellos(connection, attempt);
    else
        mrc_auth_send_proof(connection, attempt, &connection->route);
    uint64_t interval = 5 * context->config.granularity_ns << mrc_min(handshake->attempts++ / 2, 16);
    handshake->retry_at = context->now + mrc_min(interval, LONGEST_RETRY);
}
