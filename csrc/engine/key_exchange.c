#include "engine/key_exchange.h"

#include "engine/addresses.h"
#include "engine/connection.h"
#include "util/bytes.h"

static const uint8_t PUBLIC_KEY[MRC_SECRET_SIZE];

/* The prologue covers what travels outside the messages and matters. */
static bool start(const struct mrc_security *security, struct mrc_noise *noise, enum mrc_handshake_mode mode,
                  uint32_t dialler_qp, uint64_t dialler_tag) {
    uint8_t prologue[16] = {'m', 'r', 'c', MRC_SETUP_VERSION};
    mrc_put24(prologue + 4, (uint8_t)mode, dialler_qp);
    mrc_put64(prologue + 8, dialler_tag);
    return mrc_noise_start(noise, security->crypto, mode == MRC_MODE_KEYED ? security->key : PUBLIC_KEY,
                           prologue, sizeof prologue);
}

static bool install(struct mrc_conn *connection, struct mrc_noise_keys *keys) {
    const struct mrc_security *security = &connection->engine->hooks.security;
    bool aegis = security->has_aegis && connection->peer_params.has_aegis;
    bool started = mrc_session_start(&connection->session, security->crypto,
                                     aegis ? MRC_AEGIS_128X2 : MRC_CHACHA20_POLY1305, keys);
    mrc_wipe(keys, sizeof *keys);
    if (security->encrypts)
        connection->qp.protection = &mrc_encryption;
    return started;
}

/* `keys` is NULL for the first. */
static bool write_message(struct mrc_conn *connection, const struct mrc_params *params,
                          struct mrc_noise_keys *keys) {
    const struct mrc_engine_hooks *hooks = &connection->engine->hooks;
    struct mrc_opening *opening = connection->handshake.opening;
    uint8_t *message = opening->message, random[MRC_SECRET_SIZE];
    MRC_ASSERT(opening->message_size == 0);
    size_t size = opening->message_size = mrc_params_encode(params, message);
    if (connection->handshake.mode == MRC_MODE_BARE)
        return true;
    hooks->random(hooks->owner, random, sizeof random);
    bool written = keys ? mrc_noise_write_second(&opening->noise, random, message, size, message, keys)
                        : mrc_noise_write_first(&opening->noise, random, message, size, message);
    mrc_wipe(random, sizeof random);
    opening->message_size += MRC_NOISE_OVERHEAD;
    return written;
}

bool mrc_exchange_write_first(struct mrc_conn *connection, const struct mrc_params *params) {
    struct mrc_handshake *handshake = &connection->handshake;
    struct mrc_security security = connection->engine->hooks.security;
    if (handshake->opening->plan.has_key)
        security.key = handshake->opening->plan.key;
    return (handshake->mode == MRC_MODE_BARE || start(&security, &handshake->opening->noise, handshake->mode,
                                                      connection->qp.id, connection->tag)) &&
           write_message(connection, params, NULL);
}

bool mrc_exchange_write_second(struct mrc_conn *connection, const struct mrc_params *params) {
    struct mrc_noise_keys keys;
    return write_message(connection, params, &keys) &&
           (connection->handshake.mode == MRC_MODE_BARE || install(connection, &keys));
}

static bool fits(size_t size) {
    return size >= MRC_NOISE_OVERHEAD && size <= MRC_NOISE_OVERHEAD + MRC_MAX_PARAMS_SIZE;
}

static enum mrc_close_reason check_mode(const struct mrc_security *security, enum mrc_handshake_mode mode) {
    if (mode >= MRC_MODES)
        return MRC_END_PROTOCOL;
    if (mode == MRC_MODE_KEYED)
        return security->key ? MRC_OPEN : MRC_END_PUBLIC_PEER;
    if (security->closed)
        return MRC_END_NO_SECRET;
    return security->encrypts == (mode == MRC_MODE_PUBLIC) ? MRC_OPEN : MRC_END_ENCRYPTION;
}

enum mrc_close_reason mrc_exchange_read_first(const struct mrc_engine *engine, const struct mrc_setup *setup,
                                              struct mrc_noise *noise, struct mrc_params *params) {
    const struct mrc_security *security = &engine->hooks.security;
    enum mrc_handshake_mode mode = mrc_connect_mode(setup);
    const uint8_t *message = setup->body + MRC_CONNECT_HEADER_SIZE;
    size_t size = setup->body_size - MRC_CONNECT_HEADER_SIZE;
    uint8_t payload[MRC_MAX_PARAMS_SIZE];
    enum mrc_close_reason refusal = check_mode(security, mode);
    if (refusal)
        return refusal;
    if (mode != MRC_MODE_BARE) {
        if (!fits(size))
            return MRC_END_PROTOCOL;
        if (!start(security, noise, mode, setup->sqp, setup->source_tag))
            return MRC_END_MEMORY;
        if (!mrc_noise_read_first(noise, message, size, payload))
            return mode == MRC_MODE_PUBLIC ? MRC_END_PROTOCOL
                   : security->closed      ? MRC_END_WRONG_SECRET
                                           : MRC_END_PUBLIC_PEER;
        message = payload;
        size -= MRC_NOISE_OVERHEAD;
    }
    if (!mrc_params_decode(params, message, size))
        return MRC_END_PROTOCOL;
    return params->encrypts == security->encrypts ? MRC_OPEN : MRC_END_ENCRYPTION;
}

bool mrc_exchange_read_second(struct mrc_conn *connection, const struct mrc_setup *setup) {
    struct mrc_handshake *handshake = &connection->handshake;
    struct mrc_params *params = &connection->peer_params;
    struct mrc_noise_keys keys;
    uint8_t payload[MRC_MAX_PARAMS_SIZE];
    uint64_t wanted = handshake->opening->plan.instance;
    if (handshake->mode == MRC_MODE_BARE)
        return mrc_params_decode(params, setup->body, setup->body_size) &&
               (!wanted || wanted == params->instance);
    if (!fits(setup->body_size) ||
        !mrc_noise_read_second(&handshake->opening->noise, setup->body, setup->body_size, payload, &keys))
        return false;
    enum mrc_close_reason failure =
        !mrc_params_decode(params, payload, setup->body_size - MRC_NOISE_OVERHEAD) ? MRC_END_PROTOCOL
        : wanted && wanted != params->instance                                     ? MRC_END_WRONG_ENDPOINT
        : params->encrypts != connection->engine->hooks.security.encrypts          ? MRC_END_ENCRYPTION
        : !install(connection, &keys)                                              ? MRC_END_MEMORY
                                                                                   : MRC_OPEN;
    mrc_wipe(&keys, sizeof keys);
    if (failure)
        mrc_conn_end(connection, failure, MRC_END_QUIETLY);
    return !failure;
}

struct mrc_params mrc_exchange_own_params(const struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_security *security = &connection->engine->hooks.security;
    struct mrc_params params = {.instance = context->config.instance,
                                .first_psn = connection->handshake.first_psn,
                                .receive_buffer = context->config.receive_buffer,
                                .immediate_limit = MRC_IMMEDIATE_LIMIT,
                                .mpr = context->mpr,
                                .shard = context->config.shard,
                                .encrypts = security->encrypts,
                                .has_aegis = security->has_aegis,
                                .confined = connection->confined};
    mrc_addresses_list(connection, &params.addresses);
    return params;
}

void mrc_exchange_note_peer(struct mrc_conn *connection, const struct mrc_setup *setup,
                            const struct mrc_datagram *datagram) {
    bool translated = mrc_setup_is_translated(setup, datagram, connection->engine->context.config.port);
    connection->route = datagram->route;
    connection->handshake.peer_address = setup->source;
    connection->handshake.peer_own_port = setup->own_port;
    connection->qp.binding = (struct mrc_binding){
        .port = translated ? datagram->source_port : setup->own_port, .passes.translated = translated};
}
