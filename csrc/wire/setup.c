#include "wire/setup.h"

#include "util/address.h"
#include "util/crc32.h"

enum {
    CRC_SIZE = 4,
    FLAG_SEALED = 1
};

void mrc_setup_encode(struct mrc_transmit *transmit, const struct mrc_setup *setup, uint16_t own_port,
                      struct mrc_session *session) {
    uint8_t *data = transmit->data;
    size_t size = transmit->size = transmit->stride = mrc_setup_size(setup);
    memset(data, 0, size);
    data[0] = MRC_SETUP_MARKER;
    data[1] = MRC_SETUP_VERSION;
    data[2] = setup->type;
    data[3] = setup->reason;
    mrc_put24(data + 4, setup->attempt, setup->dqp);
    mrc_put24(data + 8, setup->sealed ? FLAG_SEALED : 0, setup->sqp);
    mrc_put16(data + 12, own_port);
    mrc_put16(data + 14, transmit->source_port);
    mrc_put64(data + 16, setup->destination_tag);
    mrc_put64(data + 24, setup->source_tag);
    memcpy(data + 32, &transmit->route.local, sizeof transmit->route.local);
    memcpy(data + 48, &transmit->route.remote, sizeof transmit->route.remote);
    mrc_put16(data + 64, transmit->destination_port);
    if (setup->body_size)
        memcpy(data + MRC_SETUP_HEADER_SIZE, setup->body, setup->body_size);
    if (!setup->sealed) {
        mrc_put32(data + size - CRC_SIZE, __builtin_bswap32(mrc_crc32(0, data, size - CRC_SIZE)));
        return;
    }
    struct mrc_sealer sealer;
    mrc_session_reserve(session, 1, &sealer);
    mrc_sealer_seal(&sealer,
                    &(struct mrc_plaintext){.packet = data,
                                            .clear_size = MRC_SETUP_HEADER_SIZE,
                                            .head_size = size - MRC_SETUP_HEADER_SIZE - MRC_SEAL_SIZE});
    mrc_wipe(&sealer, sizeof sealer);
}

static size_t least_body_size(uint8_t type) {
    switch (type) {
    case MRC_SETUP_HELLO:
    case MRC_SETUP_COOKIE:
        return MRC_HELLO_SIZE;
    case MRC_SETUP_CONNECT:
        return MRC_CONNECT_HEADER_SIZE;
    case MRC_SETUP_PING:
    case MRC_SETUP_PONG:
        return MRC_PING_SIZE;
    case MRC_SETUP_FRAGMENT:
        return MRC_FRAGMENT_HEADER_SIZE;
    case MRC_SETUP_CLOSE:
    case MRC_SETUP_CLOSED:
    case MRC_SETUP_PORT_STATUS:
        return 4;
    default:
        return 0;
    }
}

bool mrc_setup_decode_header(struct mrc_setup *setup, const uint8_t *data, size_t size) {
    if (size < MRC_SETUP_HEADER_SIZE)
        return false;
    *setup = (struct mrc_setup){.version = data[1],
                                .type = data[2],
                                .reason = data[3],
                                .attempt = data[4],
                                .sealed = data[8] & FLAG_SEALED,
                                .dqp = mrc_get24(data + 4),
                                .sqp = mrc_get24(data + 8),
                                .own_port = mrc_get16(data + 12),
                                .source_port = mrc_get16(data + 14),
                                .destination_port = mrc_get16(data + 64),
                                .destination_tag = mrc_get64(data + 16),
                                .source_tag = mrc_get64(data + 24)};
    memcpy(&setup->source, data + 32, sizeof setup->source);
    memcpy(&setup->destination, data + 48, sizeof setup->destination);
    return true;
}

bool mrc_setup_decode(struct mrc_setup *setup, const uint8_t *data, size_t size) {
    if (!mrc_setup_decode_header(setup, data, size) || (setup->sealed && !mrc_setup_is_sealable(setup->type)))
        return false;
    size_t overhead = mrc_setup_size(setup);
    if (size < overhead + (setup->version == MRC_SETUP_VERSION ? least_body_size(setup->type) : 0))
        return false;
    setup->body = data + MRC_SETUP_HEADER_SIZE;
    setup->body_size = size - overhead;
    return setup->own_port != 0 &&
           (setup->sealed ||
            mrc_crc32(0, data, size - CRC_SIZE) == __builtin_bswap32(mrc_get32(data + size - CRC_SIZE)));
}

bool mrc_setup_is_translated(const struct mrc_setup *setup, const struct mrc_datagram *datagram,
                             uint16_t own_port) {
    return !mrc_address_equal(&setup->source, &datagram->route.remote) ||
           !mrc_address_equal(&setup->destination, &datagram->route.local) ||
           setup->source_port != datagram->source_port ||
           setup->destination_port != (datagram->ev_port ? datagram->ev_port : own_port);
}

void mrc_hello_encode(const struct mrc_hello *hello, uint8_t *body) {
    mrc_put64(body, hello->subject);
    mrc_put64(body + 8, hello->time);
    mrc_put16(body + 16, hello->ev);
    body[18] = hello->nic;
    body[19] = hello->is_public;
}

struct mrc_hello mrc_hello_decode(const uint8_t *body) {
    return (struct mrc_hello){.subject = mrc_get64(body),
                              .time = mrc_get64(body + 8),
                              .ev = mrc_get16(body + 16),
                              .nic = body[18],
                              .is_public = body[19] & 1};
}

void mrc_ping_encode(const struct mrc_ping *ping, uint8_t *body) {
    const uint8_t rest[MRC_PING_SIZE - 10] = {ping->pair,    ping->flags,      ping->traffic_class,
                                              ping->pinhole, ping->generation, ping->port_number,
                                              ping->device};
    mrc_put64(body, ping->time);
    mrc_put16(body + 8, ping->payload);
    memcpy(body + 10, rest, sizeof rest);
}

struct mrc_ping mrc_ping_decode(const uint8_t *body) {
    return (struct mrc_ping){.time = mrc_get64(body),
                             .payload = mrc_get16(body + 8),
                             .pair = body[10],
                             .flags = body[11],
                             .traffic_class = body[12],
                             .pinhole = body[13],
                             .generation = body[14],
                             .port_number = body[15],
                             .device = body[16]};
}
