/* Set-up packets from a peer that has the other side's key and follows no rule. `side` is its victim. */
#include "os/crypto.h"
#include "rig.h"

enum {
    BODY_CAPACITY = MRC_CONNECT_HEADER_SIZE + MRC_MAX_PARAMS_SIZE + MRC_NOISE_OVERHEAD
};

static const uint8_t ZEROS[MRC_SECRET_SIZE], EPHEMERAL[MRC_SECRET_SIZE] = {7};

static void take_addresses(const struct side *side, struct mrc_addresses *addresses) {
    uint64_t count = take(1);
    addresses->generation = (uint8_t)take(1);
    addresses->count = (uint8_t)(count >= 224 ? count % (MRC_MAX_NICS + 1) : count % 4);
    for (unsigned index = 0; index < addresses->count; index++) {
        uint64_t choice = take(1);
        struct mrc_advertised_address *item = &addresses->items[index];
        *item = (struct mrc_advertised_address){
            .address = rig_address(choice & 1 ? index : !host_of(side), choice & 2 ? 0 : index),
            .mtu = choice & 4 ? (uint16_t)take(2) : 1500,
            .port_number = (uint8_t)(index + 1),
            .device = choice & 8 ? (choice & 64 ? MRC_NO_DEVICE : 0) : (uint8_t)index};
        if (choice & 16)
            item->address.bytes[choice & 32 ? 0 : 12] = (uint8_t)take(1);
    }
}

static size_t take_params(const struct side *side, uint8_t *data) {
    uint64_t flags = take(1);
    struct mrc_params params = {.instance = take(1),
                                .first_psn = (uint32_t)take_near(0),
                                .receive_buffer = (uint32_t)take_near(0),
                                .rtt_us = (uint32_t)take_near(0),
                                .immediate_limit = (uint16_t)take_near(MRC_IMMEDIATE_LIMIT),
                                .mpr = (uint8_t)take_near(8),
                                .encrypts = side->engine->hooks.security.encrypts != (flags >= 224),
                                .has_aegis = flags & 1,
                                .confined = flags & 2,
                                .unconfined = flags & 4};
    take_addresses(side, &params.addresses);
    return mrc_params_encode(&params, data);
}

static void start_noise(const struct side *side, struct mrc_noise *noise, unsigned mode,
                        const struct mrc_conn *dialler) {
    const uint8_t *key = rig.sides[!host_of(side)].engine->hooks.security.key;
    uint8_t prologue[16] = {'m', 'r', 'c', MRC_SETUP_VERSION};
    mrc_put24(prologue + 4, (uint8_t)mode, dialler->qp.id);
    mrc_put64(prologue + 8, dialler->tag);
    CHECK(mrc_noise_start(noise, &mrc_libcrypto, mode == MRC_MODE_KEYED && key ? key : ZEROS, prologue,
                          sizeof prologue));
}

/* In the name of the other side's dialler, whose cookie it takes. */
static size_t take_connect(const struct side *side, struct mrc_setup *setup, uint8_t *body) {
    const struct mrc_conn *dialler = victim(&rig.sides[!host_of(side)]);
    uint8_t *message = body + MRC_CONNECT_HEADER_SIZE;
    size_t size = take_params(side, message);
    struct mrc_noise noise;
    if (!dialler || !dialler->handshake.opening)
        return MRC_CONNECT_HEADER_SIZE + size;
    setup->sqp = dialler->qp.id;
    setup->source_tag = dialler->tag;
    mrc_put64(body, dialler->handshake.opening->cookie);
    body[8] = (uint8_t)take_near(dialler->handshake.mode);
    if (body[8] == MRC_MODE_BARE)
        return MRC_CONNECT_HEADER_SIZE + size;
    start_noise(side, &noise, body[8], dialler);
    CHECK(mrc_noise_write_first(&noise, EPHEMERAL, message, size, message));
    return MRC_CONNECT_HEADER_SIZE + size + MRC_NOISE_OVERHEAD;
}

static size_t take_accept(const struct side *side, const struct mrc_conn *dialler, uint8_t *body) {
    const struct mrc_opening *opening = dialler && dialler->dialled ? dialler->handshake.opening : NULL;
    uint8_t offer[MRC_MAX_PARAMS_SIZE];
    size_t size = take_params(side, body);
    struct mrc_noise noise;
    struct mrc_noise_keys keys;
    if (!opening || !opening->has_cookie || dialler->handshake.mode == MRC_MODE_BARE)
        return size;
    start_noise(side, &noise, dialler->handshake.mode, dialler);
    if (mrc_noise_read_first(&noise, opening->message, opening->message_size, offer))
        CHECK(mrc_noise_write_second(&noise, EPHEMERAL, body, size, body, &keys));
    return size + MRC_NOISE_OVERHEAD;
}

/* One that is on its way to the other side. Its time is masked, so a forger can answer no other. */
static struct mrc_ping overhear_ping(const struct mrc_conn *connection) {
    uint8_t body[MRC_MAX_PACKET];
    for (size_t step = 0, start = take(1); connection && step < rig.wire_count; step++) {
        const struct mrc_datagram *datagram = &rig.wire[(start + step) % rig.wire_count];
        size_t end = datagram->size - MRC_COUNTER_SIZE;
        struct mrc_setup setup;
        if (!mrc_setup_decode(&setup, datagram->data, datagram->size) || setup.type != MRC_SETUP_PING ||
            setup.source_tag != connection->tag || setup.body_size < MRC_PING_SIZE ||
            setup.body_size > sizeof body)
            continue;
        if (!setup.sealed)
            return mrc_ping_decode(setup.body);
        if (mrc_session_is_started(&connection->session) &&
            mrc_aead_open(&connection->session.send, mrc_get64(datagram->data + end), datagram->data,
                          MRC_SETUP_HEADER_SIZE, end, body))
            return mrc_ping_decode(body);
    }
    return (struct mrc_ping){0};
}

static size_t take_ping(const struct mrc_conn *connection, uint8_t *body) {
    struct mrc_ping ping = overhear_ping(connection);
    uint64_t changes = take(1);
    ping.payload = changes & 1 ? (uint16_t)take_near(1024) : ping.payload;
    ping.pair = changes & 2 ? (uint8_t)take_near(0) : ping.pair;
    ping.flags ^= changes & 4 ? (uint8_t)(1 << take(1) % 8) : 0;
    ping.traffic_class = changes & 8 ? (uint8_t)take(1) : ping.traffic_class;
    ping.pinhole = changes & 16 ? (uint8_t)take_near(0) : ping.pinhole;
    ping.generation += changes & 32;
    ping.port_number = changes & 64 ? (uint8_t)take(1) : 1;
    ping.device = changes & 128 ? (uint8_t)take(1) : 0;
    mrc_ping_encode(&ping, body);
    return MRC_PING_SIZE;
}

static size_t take_body(const struct side *side, const struct mrc_conn *connection, struct mrc_setup *setup,
                        uint8_t *body) {
    struct mrc_addresses addresses;
    switch (setup->type) {
    case MRC_SETUP_HELLO:
    case MRC_SETUP_COOKIE:
        mrc_hello_encode(&(struct mrc_hello){take_near(0), take_near(0), (uint16_t)take_near(0),
                                             (uint8_t)take_near(0), take(1) & 1},
                         body);
        return MRC_HELLO_SIZE;
    case MRC_SETUP_CONNECT:
        return take_connect(side, setup, body);
    case MRC_SETUP_ACCEPT:
        return take_accept(side, connection, body);
    case MRC_SETUP_PING:
    case MRC_SETUP_PONG:
        return take_ping(connection, body);
    case MRC_SETUP_ADDRESSES:
        take_addresses(side, &addresses);
        return mrc_addresses_encode(&addresses, body);
    default:
        mrc_put32(body, (uint32_t)take_near(connection ? connection->requester.next - 1 : 0));
        return MRC_FRAGMENT_HEADER_SIZE;
    }
}

struct mrc_setup addressed_to(const struct mrc_conn *connection, uint8_t type, const uint8_t *body) {
    struct mrc_setup setup = {.type = type, .body = body};
    if (connection) {
        setup.dqp = connection->qp.id;
        setup.sqp = connection->qp.peer_id;
        setup.destination_tag = connection->tag;
        setup.source_tag = connection->peer_tag;
    }
    return setup;
}

static void forge(struct side *side, uint8_t type) {
    const struct mrc_conn *connection = victim(side);
    struct mrc_session *session = peer_session(side, connection);
    uint8_t body[BODY_CAPACITY] = {0};
    uint64_t choice = take(1), way = take(1);
    struct mrc_setup setup = addressed_to(connection, type, body);
    setup.reason = (uint8_t)take(1);
    setup.attempt = choice % 4;
    setup.body_size = take_body(side, connection, &setup, body);
    setup.body_size = choice >= 240 ? take(1) % setup.body_size : setup.body_size;
    setup.sealed = session && mrc_setup_is_sealable(type) != (choice / 16 == 14);
    struct mrc_transmit transmit =
        addressed(side, way % 8 == 7 ? STRANGER : !host_of(side), choice / 4 % 4 % NICS);
    if (way & 8)
        transmit.source_port = FIRST_EV_PORT + way % 4;
    if (way % 8 == 6)
        transmit.destination_port = FIRST_EV_PORT;
    mrc_setup_encode(&transmit, &setup, port_of(!host_of(side)), session);
    /* As a translator would, or a peer that claims to have moved. */
    transmit.source_port += way / 16 % 4 == 3;
    if (way >= 192)
        transmit.route.local = rig_address(STRANGER, nic_of(&transmit.route.local));
    receive(side, arrival_of(&transmit));
}

void forge_setup(struct side *side) {
    forge(side, take(1) % 16);
}

void forge_ping(struct side *side) {
    static const uint8_t types[] = {MRC_SETUP_PING, MRC_SETUP_PING, MRC_SETUP_PONG, MRC_SETUP_PONG,
                                    MRC_SETUP_ADDRESSES};
    forge(side, types[take(1) % COUNT(types)]);
}

/* Without a cookie or a tag, it must leave no state and get back no more than it sent. */
void stranger_knocks(struct side *side) {
    uint8_t body[BODY_CAPACITY] = {0};
    const struct mrc_conn *connection = victim(side);
    struct mrc_setup setup = {.type = take(1) % 16, .dqp = connection ? connection->qp.id : 0, .body = body};
    setup.attempt = (uint8_t)take(1);
    setup.body_size =
        mrc_min(take(1), MRC_CONNECT_HEADER_SIZE + take_params(side, body + MRC_CONNECT_HEADER_SIZE));
    rig_flush();
    struct mrc_transmit transmit = addressed(side, STRANGER, 0);
    mrc_setup_encode(&transmit, &setup, port_of(STRANGER), NULL);
    uint64_t sent = rig.bytes_to_stranger, connections = side->engine->by_id.count;
    receive(side, arrival_of(&transmit));
    rig_flush();
    CHECK(rig.bytes_to_stranger - sent <= transmit.size && side->engine->by_id.count == connections);
}
