/* The set-up packets that open, probe and close connections. docs/protocol.md has the format. */
#ifndef MRC_WIRE_SETUP_H
#define MRC_WIRE_SETUP_H

#include "wire/datagram.h"

enum mrc_setup_type {
    MRC_SETUP_HELLO = 1,
    MRC_SETUP_COOKIE = 2,
    MRC_SETUP_CONNECT = 3,
    MRC_SETUP_ACCEPT = 4,
    MRC_SETUP_REFUSE = 5,
    MRC_SETUP_PROOF = 6,
    MRC_SETUP_PING = 7,
    MRC_SETUP_PONG = 8,
    MRC_SETUP_CLOSE = 9,
    MRC_SETUP_CLOSED = 10,
    MRC_SETUP_RESET = 11,
    MRC_SETUP_FRAGMENT = 12
};

enum {
    MRC_SETUP_MARKER = 0xF0,
    MRC_SETUP_VERSION = 2,
    MRC_SETUP_HEADER_SIZE = 68,
    MRC_SETUP_OVERHEAD = 72,
    MRC_COOKIE_SIZE = 8,
    MRC_PROOF_SIZE = 32,
    MRC_NONCE_SIZE = 16,
    MRC_PING_SIZE = 12,
    MRC_FRAGMENT_HEADER_SIZE = 8,
    MRC_PARAMS_FIXED_SIZE = 40,
    MRC_PARAMS_ADDRESS_SIZE = 20,
    MRC_MAX_PARAMS_SIZE = MRC_PARAMS_FIXED_SIZE + MRC_MAX_NICS * MRC_PARAMS_ADDRESS_SIZE
};

struct mrc_setup {
    uint8_t version, type, reason, attempt;
    uint32_t dqp, sqp;
    uint64_t destination_tag, source_tag;
    uint16_t own_port;

    /* As the sender saw them, which shows address translation. */
    struct mrc_address source, destination;
    uint16_t source_port, destination_port;

    const uint8_t *body;
    size_t body_size;
    size_t padded_size; /* encoding only: the least size of the whole packet */
};

struct mrc_advertised_address {
    struct mrc_address address;
    uint16_t mtu;
    uint8_t port_number, device;
};

/* What each end tells the other about itself. */
struct mrc_params {
    uint8_t nonce[MRC_NONCE_SIZE];
    uint64_t instance;
    uint32_t first_psn, receive_buffer;
    uint16_t immediate_limit;
    uint8_t mpr, shard, address_count;
    bool authenticated;
    bool confined;   /* the handshake's route is a tunnel, and must be the only plane */
    bool unconfined; /* the dialler's user has named other ways, so a tunnel confines nothing */
    struct mrc_advertised_address addresses[MRC_MAX_NICS];
};

static inline size_t mrc_setup_size(const struct mrc_setup *setup) {
    return mrc_max(MRC_SETUP_OVERHEAD + setup->body_size, setup->padded_size);
}

/* Fills `transmit`, which is addressed already and has room for mrc_setup_size. */
void mrc_setup_encode(struct mrc_transmit *transmit, const struct mrc_setup *setup, uint16_t own_port);

/* False if it is too short for its type, or damaged. */
bool mrc_setup_decode(struct mrc_setup *setup, const uint8_t *data, size_t size);

/* Reads the queue pairs, tags and addresses of a packet that may be cut short after them. */
bool mrc_setup_decode_names(struct mrc_setup *setup, const uint8_t *data, size_t size);

bool mrc_setup_is_translated(const struct mrc_setup *setup, const struct mrc_datagram *datagram,
                             uint16_t own_port);

/* Returns the size, at most MRC_MAX_PARAMS_SIZE. */
size_t mrc_params_encode(const struct mrc_params *params, uint8_t *data);
bool mrc_params_decode(struct mrc_params *params, const uint8_t *data, size_t size);

#endif
