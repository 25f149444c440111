/* Questions about IP addresses. */
#ifndef MRC_UTIL_ADDRESS_H
#define MRC_UTIL_ADDRESS_H

#include "util/bytes.h"

static inline bool mrc_address_equal(const struct mrc_address *a, const struct mrc_address *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static inline bool mrc_address_is_v4(const struct mrc_address *address) {
    return mrc_get64(address->bytes) == 0 && mrc_get32(address->bytes + 8) == 0xFFFF;
}

static inline struct mrc_address mrc_address_from_v4(const void *four_bytes) {
    struct mrc_address address = {.bytes = {[10] = 0xFF, [11] = 0xFF}};
    memcpy(address.bytes + 12, four_bytes, 4);
    return address;
}

static inline bool mrc_address_is_loopback(const struct mrc_address *address) {
    if (mrc_address_is_v4(address))
        return address->bytes[12] == 127;
    return mrc_get64(address->bytes) == 0 && mrc_get64(address->bytes + 8) == 1;
}

/* IPv6's, which mean nothing without a device. */
static inline bool mrc_address_is_link_local(const struct mrc_address *address) {
    return (mrc_get16(address->bytes) & 0xFFC0) == 0xFE80;
}

static inline bool mrc_address_is_zero(const struct mrc_address *address) {
    return (mrc_get64(address->bytes) | mrc_get64(address->bytes + 8)) == 0;
}

/* False for unspecified, multicast and broadcast addresses, which cannot be a plane. */
static inline bool mrc_address_is_usable(const struct mrc_address *address) {
    if (mrc_address_is_v4(address))
        return address->bytes[12] != 0 && address->bytes[12] < 224;
    if (mrc_get64(address->bytes) == 0)
        return mrc_address_is_loopback(address);
    return address->bytes[0] != 0xFF;
}

/* Whether packets can pass between the two at all. */
static inline bool mrc_address_same_scope(const struct mrc_address *a, const struct mrc_address *b) {
    return mrc_address_is_v4(a) == mrc_address_is_v4(b) &&
           mrc_address_is_loopback(a) == mrc_address_is_loopback(b) &&
           mrc_address_is_link_local(a) == mrc_address_is_link_local(b);
}

static inline bool mrc_nic_is_on_link(const struct mrc_nic *nic, const struct mrc_address *address) {
    size_t whole = nic->prefix / 8;
    unsigned rest = nic->prefix % 8;
    if (memcmp(nic->address.bytes, address->bytes, whole) != 0)
        return false;
    return rest == 0 || (nic->address.bytes[whole] ^ address->bytes[whole]) >> (8 - rest) == 0;
}

static inline bool mrc_tunnels_include(const struct mrc_tunnels *tunnels, uint32_t device) {
    for (uint32_t index = 0; index < tunnels->count; index++)
        if (tunnels->devices[index] == device)
            return true;
    return false;
}

static inline bool mrc_route_is_pinned(const struct mrc_route *route) {
    return route->pinning == MRC_PINNED || route->pinning == MRC_PINNED_ALONE;
}

static inline bool mrc_route_same_ends(const struct mrc_route *a, const struct mrc_route *b) {
    return mrc_address_equal(&a->local, &b->local) && mrc_address_equal(&a->remote, &b->remote);
}

#endif
