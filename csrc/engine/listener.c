#include "engine/listener.h"

#include "engine/backlog.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/key_exchange.h"
#include "engine/routing.h"
#include "util/address.h"
#include "util/siphash.h"

static const uint64_t COOKIE_EPOCH = 16 * MRC_SECOND;
static const uint64_t REFUSAL_LOG_INTERVAL = 10 * MRC_SECOND;

static uint64_t cookie_for(const struct mrc_engine *engine, const struct mrc_setup *setup,
                           const struct mrc_datagram *datagram, uint64_t age) {
    const uint8_t *address = datagram->route.remote.bytes;
    uint64_t words[] = {mrc_get64(address), mrc_get64(address + 8), setup->own_port, setup->source_tag,
                        engine->context.now / COOKIE_EPOCH - age};
    return mrc_siphash(engine->cookie_key, words, sizeof words / sizeof *words);
}

/* A dialler that tries several addresses goes on by the one that brings the ACCEPT. Each way therefore gets a
 * connection of its own, and those that it does not take up expire. */
static uint64_t admission_for(const struct mrc_engine *engine, const struct mrc_setup *setup,
                              const struct mrc_datagram *datagram) {
    const uint8_t *remote = datagram->route.remote.bytes, *local = datagram->route.local.bytes;
    uint64_t words[] = {mrc_get64(remote),    mrc_get64(remote + 8), mrc_get64(local),
                        mrc_get64(local + 8), setup->own_port,       setup->source_tag};
    return mrc_siphash(engine->cookie_key, words, sizeof words / sizeof *words) | 1;
}

static void send_cookie(struct mrc_engine *engine, const struct mrc_setup *setup,
                        const struct mrc_datagram *datagram) {
    uint8_t body[MRC_HELLO_SIZE];
    struct mrc_hello hello = mrc_hello_decode(setup->body);
    hello.subject = cookie_for(engine, setup, datagram, 0);
    hello.is_public = !engine->hooks.security.closed;
    mrc_hello_encode(&hello, body);
    mrc_control_answer(engine,
                       (struct mrc_setup){.type = MRC_SETUP_COOKIE, .body = body, .body_size = sizeof body},
                       setup, datagram);
}

static enum mrc_close_reason open_half(struct mrc_conn *connection, const struct mrc_setup *setup,
                                       const struct mrc_datagram *datagram) {
    struct mrc_engine *engine = connection->engine;
    const struct mrc_context *context = &engine->context;
    const struct mrc_params *theirs = &connection->peer_params;
    connection->phase = MRC_HALF_OPEN;
    connection->peer_tag = setup->source_tag;
    connection->qp.peer_id = setup->sqp;
    mrc_exchange_note_peer(connection, setup, datagram);
    connection->confined = theirs->confined || (!theirs->unconfined && !context->config.restricted &&
                                                mrc_route_is_tunnel(context, &datagram->route));
    connection->handshake.mode = mrc_connect_mode(setup);
    connection->handshake.rtt = mrc_min(theirs->rtt_us * MRC_MICROSECOND, MRC_LONGEST_RTT);
    connection->handshake.deadline = context->now + context->config.peer_timeout_ns;
    connection->handshake.admission = admission_for(engine, setup, datagram);
    struct mrc_params ours = mrc_exchange_own_params(connection);
    if (!mrc_exchange_write_second(connection, &ours) ||
        !mrc_table_insert(&engine->by_admission, connection->handshake.admission, connection)) {
        mrc_conn_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
        return MRC_END_MEMORY;
    }
    mrc_link_before(&engine->half_open, &connection->waiting);
    engine->half_open_count++;
    return MRC_OPEN;
}

static enum mrc_close_reason admit(struct mrc_engine *engine, const struct mrc_setup *setup,
                                   const struct mrc_datagram *datagram, struct mrc_conn **connection) {
    struct mrc_noise noise = {0};
    struct mrc_params params;
    enum mrc_close_reason refusal = mrc_exchange_read_first(engine, setup, &noise, &params);
    if (!refusal && (!mrc_backlog_make_room(engine, false) || mrc_conn_create(engine, connection) != MRC_OK))
        refusal = MRC_END_FULL;
    if (!refusal) {
        (*connection)->handshake.opening->noise = noise;
        (*connection)->peer_params = params;
        refusal = open_half(*connection, setup, datagram);
    }
    mrc_wipe(&noise, sizeof noise);
    return refusal;
}

/* Returns the reason for refusing, if there is one. */
static enum mrc_close_reason handle_connect(struct mrc_engine *engine, const struct mrc_setup *setup,
                                            const struct mrc_datagram *datagram) {
    uint64_t cookie = mrc_get64(setup->body);
    if (cookie != cookie_for(engine, setup, datagram, 0) &&
        cookie != cookie_for(engine, setup, datagram, 1)) {
        engine->stats.unknown_packets++;
        return MRC_OPEN;
    }
    struct mrc_conn *connection =
        mrc_table_find(&engine->by_admission, admission_for(engine, setup, datagram));
    enum mrc_close_reason refusal = connection ? MRC_OPEN : admit(engine, setup, datagram, &connection);
    struct mrc_transmit way;
    if (refusal || connection->phase != MRC_HALF_OPEN || !mrc_way_back(engine, setup, datagram, &way))
        return refusal;
    const struct mrc_opening *opening = connection->handshake.opening;
    mrc_control_send_to_peer(connection,
                             (struct mrc_setup){.type = MRC_SETUP_ACCEPT,
                                                .attempt = setup->attempt,
                                                .body = opening->message,
                                                .body_size = opening->message_size},
                             way);
    return MRC_OPEN;
}

/* Whoever waits here for that dialler should learn why it does not come. */
static void log_refusal(struct mrc_engine *engine, enum mrc_close_reason reason,
                        const struct mrc_route *route) {
    uint64_t now = engine->context.now;
    bool is_mismatch = reason == MRC_END_WRONG_SECRET || reason == MRC_END_NO_SECRET ||
                       reason == MRC_END_PUBLIC_PEER || reason == MRC_END_ENCRYPTION ||
                       reason == MRC_END_VERSION;
    if (!is_mismatch || (engine->refusal_logged_at && now - engine->refusal_logged_at < REFUSAL_LOG_INTERVAL))
        return;
    engine->refusal_logged_at = now;
    mrc_context_log(
        &engine->context,
        (struct mrc_log_entry){.kind = MRC_EVENT_PEER_REFUSED, .route = *route, .detail = (uint16_t)reason});
}

void mrc_listener_handle(struct mrc_engine *engine, const struct mrc_setup *setup,
                         const struct mrc_datagram *datagram) {
    const struct mrc_config *config = &engine->context.config;
    enum mrc_close_reason refusal = MRC_OPEN;
    bool is_hello = setup->type == MRC_SETUP_HELLO;
    if (!mrc_address_is_usable(&datagram->route.remote) || !mrc_address_is_usable(&datagram->route.local) ||
        datagram->ev_port || !datagram->source_port)
        engine->stats.unknown_packets++;
    else if (setup->version != MRC_SETUP_VERSION)
        refusal = MRC_END_VERSION;
    else if (is_hello && mrc_get64(setup->body) && mrc_get64(setup->body) != config->instance)
        refusal = MRC_END_WRONG_ENDPOINT;
    else if (!config->listening)
        refusal = MRC_END_NOT_LISTENING;
    else if (is_hello)
        send_cookie(engine, setup, datagram);
    else
        refusal = handle_connect(engine, setup, datagram);
    if (!refusal)
        return;
    engine->stats.refused_connections++;
    log_refusal(engine, refusal, &datagram->route);
    mrc_control_answer(engine, (struct mrc_setup){.type = MRC_SETUP_REFUSE, .reason = refusal}, setup,
                       datagram);
}
