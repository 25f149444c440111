#include "wire/params.h"

#include "util/bytes.h"

enum {
    FLAG_ENCRYPTS = 1,
    FLAGS_ALWAYS_SET = 2 | 4 | 8, /* dynamic MPR, trim NACKs, service time */
    FLAG_CONFINED = 16,
    FLAG_UNCONFINED = 32,
    FLAG_AEGIS = 64
};

size_t mrc_addresses_encode(const struct mrc_addresses *addresses, uint8_t *data) {
    MRC_ASSERT(addresses->count <= MRC_MAX_NICS);
    data[0] = addresses->generation;
    data[1] = addresses->count;
    mrc_put16(data + 2, 0);
    uint8_t *at = data + MRC_ADDRESSES_FIXED_SIZE;
    for (size_t index = 0; index < addresses->count; index++, at += MRC_ADVERTISED_SIZE) {
        const struct mrc_advertised_address *item = &addresses->items[index];
        memcpy(at, &item->address, sizeof item->address);
        at[16] = item->port_number;
        at[17] = item->device;
        mrc_put16(at + 18, item->mtu);
    }
    return (size_t)(at - data);
}

bool mrc_addresses_decode(struct mrc_addresses *addresses, const uint8_t *data, size_t size) {
    if (size < MRC_ADDRESSES_FIXED_SIZE || data[1] > MRC_MAX_NICS ||
        size < MRC_ADDRESSES_FIXED_SIZE + (size_t)data[1] * MRC_ADVERTISED_SIZE)
        return false;
    addresses->generation = data[0];
    addresses->count = data[1];
    const uint8_t *at = data + MRC_ADDRESSES_FIXED_SIZE;
    for (size_t index = 0; index < addresses->count; index++, at += MRC_ADVERTISED_SIZE) {
        struct mrc_advertised_address *item = &addresses->items[index];
        *item = (struct mrc_advertised_address){
            .port_number = at[16], .device = at[17], .mtu = mrc_get16(at + 18)};
        memcpy(&item->address, at, sizeof item->address);
        if (item->port_number > MRC_MAX_NICS)
            return false;
    }
    return true;
}

size_t mrc_params_encode(const struct mrc_params *params, uint8_t *data) {
    mrc_put64(data, params->instance);
    mrc_put32(data + 8, params->first_psn);
    mrc_put32(data + 12, params->receive_buffer);
    mrc_put32(data + 16, params->rtt_us);
    data[20] = params->mpr;
    data[21] = FLAGS_ALWAYS_SET | (params->encrypts ? FLAG_ENCRYPTS : 0) |
               (params->confined ? FLAG_CONFINED : 0) | (params->unconfined ? FLAG_UNCONFINED : 0) |
               (params->has_aegis ? FLAG_AEGIS : 0);
    mrc_put16(data + 22, params->immediate_limit);
    mrc_put24(data + 24, params->shard, 0);
    return MRC_PARAMS_FIXED_SIZE + mrc_addresses_encode(&params->addresses, data + MRC_PARAMS_FIXED_SIZE);
}

bool mrc_params_decode(struct mrc_params *params, const uint8_t *data, size_t size) {
    if (size < MRC_PARAMS_FIXED_SIZE)
        return false;
    *params = (struct mrc_params){.instance = mrc_get64(data),
                                  .first_psn = mrc_get24(data + 8),
                                  .receive_buffer = mrc_get32(data + 12),
                                  .rtt_us = mrc_get32(data + 16),
                                  .mpr = data[20],
                                  .encrypts = data[21] & FLAG_ENCRYPTS,
                                  .confined = data[21] & FLAG_CONFINED,
                                  .unconfined = data[21] & FLAG_UNCONFINED,
                                  .has_aegis = data[21] & FLAG_AEGIS,
                                  .immediate_limit = mrc_get16(data + 22),
                                  .shard = data[24]};
    /* A notified write of more than one message needs two WriteIMMs at once. */
    return params->mpr > 0 && params->immediate_limit >= 2 &&
           mrc_addresses_decode(&params->addresses, data + MRC_PARAMS_FIXED_SIZE,
                                size - MRC_PARAMS_FIXED_SIZE);
}
