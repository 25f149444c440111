#include "engine/addresses.h"

#include "engine/control_queue.h"
#include "engine/routing.h"
#include "util/address.h"

/* Loopback goes with loopback only, and in one family: both families are the same device. */
bool mrc_address_suits(const struct mrc_address *address, const struct mrc_route *handshake) {
    if (!mrc_address_is_loopback(&handshake->remote))
        return mrc_address_is_usable(address) && !mrc_address_is_loopback(address);
    return mrc_address_same_scope(address, &handshake->remote);
}

void mrc_addresses_list(const struct mrc_conn *connection, struct mrc_addresses *addresses) {
    const struct mrc_context *context = &connection->engine->context;
    addresses->generation = connection->engine->generation;
    addresses->count = 0;
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        if (nic->device && !nic->gone && mrc_address_suits(&nic->address, &connection->route) &&
            (!connection->confined || mrc_address_equal(&nic->address, &connection->route.local)))
            addresses->items[addresses->count++] = (struct mrc_advertised_address){
                .address = nic->address,
                .mtu = (uint16_t)mrc_min(nic->mtu, UINT16_MAX),
                .port_number = nic->hosted ? 0 : (uint8_t)(slot + 1),
                .device = nic->hosted ? MRC_NO_DEVICE : mrc_nic_number(context, slot)};
    }
}

const struct mrc_advertised_address *mrc_addresses_find(const struct mrc_addresses *addresses,
                                                        const struct mrc_address *address) {
    for (unsigned index = 0; index < addresses->count; index++)
        if (mrc_address_equal(&addresses->items[index].address, address))
            return &addresses->items[index];
    return NULL;
}

void mrc_addresses_send(struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    MRC_ASSERT(candidate->answered);
    struct mrc_addresses addresses;
    uint8_t body[MRC_MAX_ADDRESSES_SIZE];
    mrc_addresses_list(connection, &addresses);
    size_t size = mrc_addresses_encode(&addresses, body);
    mrc_control_send_to_peer(connection,
                             (struct mrc_setup){.type = MRC_SETUP_ADDRESSES, .body = body, .body_size = size},
                             mrc_way_by(connection, candidate, false));
}

bool mrc_addresses_handle(struct mrc_conn *connection, const struct mrc_setup *setup) {
    struct mrc_addresses addresses;
    if (!mrc_addresses_decode(&addresses, setup->body, setup->body_size) ||
        addresses.generation == connection->peer_params.addresses.generation)
        return false;
    connection->peer_params.addresses = addresses;
    return true;
}
