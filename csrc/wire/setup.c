#include "wire/setup.h"

#include "util/address.h"
#include "util/crc32.h"

enum {
    NAMES_SIZE = 64,
    CRC_SIZE = 4,
    FLAG_SECRET = 1,
    FLAG_CONFINED = 16,
    FLAG_UNCONFINED = 32,
    FLAGS_ALWAYS_SET = 2 | 4 | 8 /* dynamic MPR, trim NACKs, service time */
};

void mrc_setup_encode(struct mrc_transmit *transmit, const struct mrc_setup *setup, uint16_t own_port) {
    uint8_t *data = transmit->data;
    size_t size = transmit->size = transmit->stride = mrc_setup_size(setup);
    memset(data, 0, size);
    data[0] = MRC_SETUP_MARKER;
    data[1] = MRC_SETUP_VERSION;
    data[2] = setup->type;
    data[3] = setup->reason;
    mrc_put24(data + 4, setup->attempt, setup->dqp);
    mrc_put24(data + 8, 0, setup->sqp);
    mrc_put16(data + 12, own_port);
    mrc_put16(data + 14, transmit->source_port);
    mrc_put64(data + 16, setup->destination_tag);
    mrc_put64(data + 24, setup->source_tag);
    memcpy(data + 32, &transmit->route.local, sizeof transmit->route.local);
    memcpy(data + 48, &transmit->route.remote, sizeof transmit->route.remote);
    mrc_put16(data + 64, transmit->destination_port);
    if (setup->body_size)
        memcpy(data + MRC_SETUP_HEADER_SIZE, setup->body, setup->body_size);
    mrc_put32(data + size - CRC_SIZE, __builtin_bswap32(mrc_crc32(0, data, size - CRC_SIZE)));
}

static size_t least_body_size(uint8_t type) {
    switch (type) {
    case MRC_SETUP_HELLO:
    case MRC_SETUP_COOKIE:
        return MRC_COOKIE_SIZE;
    case MRC_SETUP_CONNECT:
    case MRC_SETUP_ACCEPT:
        return MRC_COOKIE_SIZE + MRC_PARAMS_FIXED_SIZE;
    case MRC_SETUP_PROOF:
        return MRC_PROOF_SIZE;
    case MRC_SETUP_PING:
    case MRC_SETUP_PONG:
        return MRC_PING_SIZE;
    case MRC_SETUP_FRAGMENT:
        return MRC_FRAGMENT_HEADER_SIZE;
    case MRC_SETUP_CLOSE:
    case MRC_SETUP_CLOSED:
        return 4;
    default:
        return 0;
    }
}

bool mrc_setup_decode_names(struct mrc_setup *setup, const uint8_t *data, size_t size) {
    if (size < NAMES_SIZE)
        return false;
    *setup = (struct mrc_setup){.version = data[1],
                                .type = data[2],
                                .reason = data[3],
                                .attempt = data[4],
                                .dqp = mrc_get24(data + 4),
                                .sqp = mrc_get24(data + 8),
                                .own_port = mrc_get16(data + 12),
                                .source_port = mrc_get16(data + 14),
                                .destination_tag = mrc_get64(data + 16),
                                .source_tag = mrc_get64(data + 24)};
    memcpy(&setup->source, data + 32, sizeof setup->source);
    memcpy(&setup->destination, data + 48, sizeof setup->destination);
    return true;
}

bool mrc_setup_decode(struct mrc_setup *setup, const uint8_t *data, size_t size) {
    if (!mrc_setup_decode_names(setup, data, size) ||
        size < MRC_SETUP_OVERHEAD + least_body_size(setup->type) ||
        mrc_crc32(0, data, size - CRC_SIZE) != __builtin_bswap32(mrc_get32(data + size - CRC_SIZE)))
        return false;
    setup->destination_port = mrc_get16(data + 64);
    setup->body = data + MRC_SETUP_HEADER_SIZE;
    setup->body_size = size - MRC_SETUP_OVERHEAD;
    return setup->own_port != 0;
}

bool mrc_setup_is_translated(const struct mrc_setup *setup, const struct mrc_datagram *datagram,
                             uint16_t own_port) {
    return !mrc_address_equal(&setup->source, &datagram->route.remote) ||
           !mrc_address_equal(&setup->destination, &datagram->route.local) ||
           setup->source_port != datagram->source_port || setup->destination_port != own_port;
}

size_t mrc_params_encode(const struct mrc_params *params, uint8_t *data) {
    memcpy(data, params->nonce, MRC_NONCE_SIZE);
    mrc_put64(data + 16, params->instance);
    mrc_put32(data + 24, params->first_psn);
    mrc_put32(data + 28, params->receive_buffer);
    data[32] = params->mpr;
    data[33] = FLAGS_ALWAYS_SET | (params->authenticated ? FLAG_SECRET : 0) |
               (params->confined ? FLAG_CONFINED : 0) | (params->unconfined ? FLAG_UNCONFINED : 0);
    mrc_put16(data + 34, params->immediate_limit);
    data[36] = params->shard;
    data[37] = params->address_count;
    mrc_put16(data + 38, 0);
    uint8_t *at = data + MRC_PARAMS_FIXED_SIZE;
    for (size_t index = 0; index < params->address_count; index++, at += MRC_PARAMS_ADDRESS_SIZE) {
        const struct mrc_advertised_address *offered = &params->addresses[index];
        memcpy(at, &offered->address, sizeof offered->address);
        at[16] = offered->port_number;
        at[17] = offered->device;
        mrc_put16(at + 18, offered->mtu);
    }
    return (size_t)(at - data);
}

bool mrc_params_decode(struct mrc_params *params, const uint8_t *data, size_t size) {
    if (size < MRC_PARAMS_FIXED_SIZE)
        return false;
    *params = (struct mrc_params){.instance = mrc_get64(data + 16),
                                  .first_psn = mrc_get24(data + 24),
                                  .receive_buffer = mrc_get32(data + 28),
                                  .mpr = data[32],
                                  .authenticated = data[33] & FLAG_SECRET,
                                  .confined = data[33] & FLAG_CONFINED,
                                  .unconfined = data[33] & FLAG_UNCONFINED,
                                  .immediate_limit = mrc_get16(data + 34),
                                  .shard = data[36],
                                  .address_count = data[37]};
    memcpy(params->nonce, data, MRC_NONCE_SIZE);
    /* A notified write of more than one message needs two WriteIMMs at once. */
    if (params->mpr == 0 || params->immediate_limit < 2 || params->address_count > MRC_MAX_NICS ||
        size < MRC_PARAMS_FIXED_SIZE + (size_t)params->address_count * MRC_PARAMS_ADDRESS_SIZE)
        return false;
    const uint8_t *at = data + MRC_PARAMS_FIXED_SIZE;
    for (size_t index = 0; index < params->address_count; index++, at += MRC_PARAMS_ADDRESS_SIZE) {
        struct mrc_advertised_address *offered = &params->addresses[index];
        *offered = (struct mrc_advertised_address){
            .port_number = at[16], .device = at[17], .mtu = mrc_get16(at + 18)};
        memcpy(&offered->address, at, sizeof offered->address);
        if (offered->port_number > MRC_MAX_NICS)
            return false;
    }
    return true;
}
