/* The sizes of payload that a plane may have. */
#ifndef MRC_ENGINE_PAYLOAD_H
#define MRC_ENGINE_PAYLOAD_H

#include "engine/state.h"
#include "util/address.h"

/* The specification allows only powers of two. A sealed packet is none of its own, and can fill the MTU. */
static inline uint16_t mrc_largest_payload(const struct mrc_conn *connection, const struct mrc_route *route,
                                           uint64_t mtu) {
    enum {
        STEP = 64
    };
    const struct mrc_protection *protection = connection->qp.protection;
    uint64_t headers = (mrc_address_is_v4(&route->remote) ? 20 : 40) + 8;
    uint64_t room = mrc_clamp(mrc_sub_sat(mtu, headers + mrc_write_packet_size(protection, 0, true)),
                              MRC_MIN_PAYLOAD, MRC_MAX_PAYLOAD);
    return (uint16_t)(protection == &mrc_encryption ? room - room % STEP
                                                    : 1U << (63 - __builtin_clzll(room)));
}

/* The next to try: a power of two, or what Ethernet's usual MTU allows. */
static inline uint16_t mrc_smaller_payload(const struct mrc_conn *connection, const struct mrc_route *route,
                                           uint16_t payload) {
    uint16_t usual = mrc_largest_payload(connection, route, 1500);
    uint16_t power = (uint16_t)(1U << (63 - __builtin_clzll(payload - 1U)));
    return usual < payload && usual > power ? usual : power;
}

#endif
