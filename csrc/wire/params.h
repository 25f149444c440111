/* What each end of a connection tells the other about itself. */
#ifndef MRC_WIRE_PARAMS_H
#define MRC_WIRE_PARAMS_H

#include "util/base.h"

enum {
    MRC_NO_DEVICE = 0xFF,
    MRC_PARAMS_FIXED_SIZE = 28,
    MRC_ADDRESSES_FIXED_SIZE = 4,
    MRC_ADVERTISED_SIZE = 20,
    MRC_MAX_ADDRESSES_SIZE = MRC_ADDRESSES_FIXED_SIZE + MRC_MAX_NICS * MRC_ADVERTISED_SIZE,
    MRC_MAX_PARAMS_SIZE = MRC_PARAMS_FIXED_SIZE + MRC_MAX_ADDRESSES_SIZE
};

struct mrc_advertised_address {
    struct mrc_address address;
    uint16_t mtu;
    uint8_t port_number; /* its bit in port status, or 0 */
    uint8_t device;      /* equal for the addresses of one NIC; MRC_NO_DEVICE for one of the whole host */
};

struct mrc_addresses {
    uint8_t generation; /* changes with the list */
    uint8_t count;
    struct mrc_advertised_address items[MRC_MAX_NICS];
};

struct mrc_params {
    uint64_t instance;
    uint32_t first_psn, receive_buffer;
    uint32_t rtt_us; /* as the dialler found it */
    uint16_t immediate_limit;
    uint8_t mpr, shard;
    bool encrypts, has_aegis;
    bool confined;   /* the handshake's route is a tunnel, and must be the only plane */
    bool unconfined; /* the dialler's user has named other ways, so a tunnel confines nothing */
    struct mrc_addresses addresses;
};

/* Each encoder returns the size. A decoder that fails may have changed its target. */
size_t mrc_addresses_encode(const struct mrc_addresses *addresses, uint8_t *data);
bool mrc_addresses_decode(struct mrc_addresses *addresses, const uint8_t *data, size_t size);

size_t mrc_params_encode(const struct mrc_params *params, uint8_t *data);
bool mrc_params_decode(struct mrc_params *params, const uint8_t *data, size_t size);

#endif
