/* The set-up packets that open, probe and close connections. docs/protocol.md has the format. The header is
 * the same in every version, so that any two releases can refuse each other. */
#ifndef MRC_WIRE_SETUP_H
#define MRC_WIRE_SETUP_H

#include "wire/datagram.h"
#include "wire/session.h"

enum mrc_setup_type {
    MRC_SETUP_HELLO = 1,
    MRC_SETUP_COOKIE = 2,
    MRC_SETUP_CONNECT = 3,
    MRC_SETUP_ACCEPT = 4,
    MRC_SETUP_REFUSE = 5,
    MRC_SETUP_PING = 7,
    MRC_SETUP_PONG = 8,
    MRC_SETUP_CLOSE = 9,
    MRC_SETUP_CLOSED = 10,
    MRC_SETUP_RESET = 11,
    MRC_SETUP_FRAGMENT = 12,
    MRC_SETUP_ADDRESSES = 13,
    MRC_SETUP_PORT_STATUS = 14
};

/* What protects a handshake. */
enum mrc_handshake_mode {
    MRC_MODE_KEYED,
    MRC_MODE_PUBLIC, /* the same, with a key of zeros */
    MRC_MODE_BARE,   /* nothing, between public endpoints that do not encrypt */
    MRC_MODES
};

enum {
    MRC_SETUP_MARKER = 0xF0,
    MRC_SETUP_VERSION = 3,
    MRC_SETUP_HEADER_SIZE = 68,
    MRC_SETUP_OVERHEAD = 72, /* unless it is sealed */
    MRC_HELLO_SIZE = 20,
    MRC_CONNECT_HEADER_SIZE = 12, /* a cookie and the mode */
    MRC_PING_SIZE = 20,
    MRC_FRAGMENT_HEADER_SIZE = 8
};

struct mrc_setup {
    uint8_t version, type, reason, attempt;
    bool sealed;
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

/* The body of a HELLO and of a COOKIE, which repeats all but the first field and sets the last. */
struct mrc_hello {
    uint64_t subject; /* the instance that is wanted or 0, and in the answer the cookie */
    uint64_t time;
    uint16_t ev; /* these two say how it was sent, and mean nothing to the listener either */
    uint8_t nic;
    bool is_public;
};

enum mrc_ping_flag {
    MRC_PING_SPRAYED = 1,        /* from an EV's port */
    MRC_PING_TO_PINHOLE = 2,     /* to one of the peer's */
    MRC_PING_TO_NEW_ADDRESS = 4, /* to where the peer seems to have moved */
    MRC_PING_OPENS_PINHOLE = 8,  /* it gets no PONG */
    MRC_PING_WANTS_PINHOLES = 16,
    MRC_PING_STALLED = 32,    /* so the fault may be in the other direction */
    MRC_PING_TRANSLATED = 64, /* in a PONG: that is how the PING arrived */
};

/* The body of a PING and of a PONG, which repeats all but the last three fields. */
struct mrc_ping {
    uint64_t time;
    uint16_t payload;
    uint8_t pair, flags, traffic_class, pinhole;
    uint8_t generation;          /* of the receiver's addresses, as the sender knows them */
    uint8_t port_number, device; /* in a PONG: of the NIC on which the PING arrived */
};

/* Those that a connection with keys seals. A FRAGMENT carries a packet that is sealed already. */
static inline bool mrc_setup_is_sealable(uint8_t type) {
    return type >= MRC_SETUP_PING && type != MRC_SETUP_RESET && type != MRC_SETUP_FRAGMENT;
}

static inline size_t mrc_setup_size(const struct mrc_setup *setup) {
    size_t overhead = setup->sealed ? MRC_SETUP_HEADER_SIZE + MRC_SEAL_SIZE : MRC_SETUP_OVERHEAD;
    return mrc_max(overhead + setup->body_size, setup->padded_size);
}

/* Fills `transmit`, which is addressed already and has room for mrc_setup_size. Only a sealed packet needs a
 * session. */
void mrc_setup_encode(struct mrc_transmit *transmit, const struct mrc_setup *setup, uint16_t own_port,
                      struct mrc_session *session);

/* False if it is too short for its type, or damaged. A sealed one has yet to be opened. */
bool mrc_setup_decode(struct mrc_setup *setup, const uint8_t *data, size_t size);

/* Reads the header of a packet that may be cut short after it. */
bool mrc_setup_decode_header(struct mrc_setup *setup, const uint8_t *data, size_t size);

bool mrc_setup_is_translated(const struct mrc_setup *setup, const struct mrc_datagram *datagram,
                             uint16_t own_port);

void mrc_hello_encode(const struct mrc_hello *hello, uint8_t *body);
struct mrc_hello mrc_hello_decode(const uint8_t *body);

void mrc_ping_encode(const struct mrc_ping *ping, uint8_t *body);
struct mrc_ping mrc_ping_decode(const uint8_t *body);

#endif
