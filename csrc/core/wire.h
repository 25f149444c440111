/* OCP MRC 1.0 packets: encoding, bounds-checked decoding and the ICRC. */
#ifndef MRC_WIRE_H
#define MRC_WIRE_H

#include "core/context.h"

enum mrc_opcode {
    MRC_WRITE_FIRST = 0xC6,
    MRC_WRITE_MIDDLE = 0xC7,
    MRC_WRITE_LAST = 0xC8,
    MRC_WRITE_LAST_IMMEDIATE = 0xC9,
    MRC_WRITE_ONLY = 0xCA,
    MRC_WRITE_ONLY_IMMEDIATE = 0xCB,
    MRC_ACK = 0xD1,
    MRC_ENDPOINT_REQUEST = 0xD8,
    MRC_ENDPOINT_RESPONSE = 0xD9,
    MRC_SACK = 0xDC,
    MRC_NACK = 0xDD,
    MRC_PROBE = 0xDE
};

enum mrc_syndrome {
    MRC_SYNDROME_ACK = 0x1F,
    MRC_SYNDROME_INVALID_REQUEST = 0x61,
    MRC_SYNDROME_REMOTE_ACCESS = 0x62
};

enum mrc_nack_reason {
    MRC_NACK_TRIMMED = 0x01,
    MRC_NACK_TRIMMED_LAST_HOP = 0x02,
    MRC_NACK_UNEXPECTED_EVENT = 0x19 /* fatal; every other reason asks for a resend */
};

enum mrc_mark {
    MRC_MARK_NONE,
    MRC_MARK_SKIP_ONCE,
    MRC_MARK_ALWAYS_SKIP
};

enum mrc_endpoint_operation {
    MRC_PORT_STATUS,
    MRC_EV_PROBE
};

enum {
    MRC_BTH_SIZE = 12,
    MRC_ICRC_SIZE = 4,
    MRC_WRITE_OVERHEAD = 36, /* BTH, METH, RETH and ICRC */
    MRC_IMMEDIATE_SIZE = 4,
    MRC_NOMINAL_OVERHEAD = 48, /* a packet's nominal size is its UDP length plus 40 */
    MRC_MIN_PAYLOAD = 256,
    MRC_MAX_PAYLOAD = 4096,
    MRC_ENDPOINT_QPN = 2,
    MRC_MPR_UNIT = 128,
    MRC_SACK_BITS = 64,
    MRC_TICK_NS = 128,
    MRC_MAX_TICKS = 0xFFFF,
    MRC_ECN_ECT0 = 2,
    MRC_ECN_CE = 3
};

struct mrc_write_fields {
    uint64_t va;
    uint32_t key, message_size, immediate;
    uint32_t payload_size;
    const uint8_t *payload; /* decoding only */
    uint16_t rqmsn, msn;
};

struct mrc_sack_fields {
    uint64_t bitmap;
    uint32_t entropy, received_units;
    int16_t trigger_offset; /* the probe's identifier in the answer to one */
    int16_t bitmap_offset;
    uint16_t out_of_order;
    uint8_t mark, mpr, penalty;
    bool answers_probe, restore_window;
};

struct mrc_packet {
    uint8_t opcode;
    bool ack_request, retransmit;
    bool stamped, private_stamp; /* a request has a timestamp, and its unit is not 128 ns */
    uint16_t timestamp;          /* in an answer to an unstamped request, the service time */
    uint32_t dqp, sqp;           /* only the low 16 bits of sqp travel, and only in SACKs, NACKs and probes */
    uint32_t psn;
    union {
        struct mrc_write_fields write;
        struct mrc_sack_fields sack;
        struct {
            uint32_t entropy;
            uint8_t reason;
        } nack;
        struct {
            uint32_t msn;
            uint8_t syndrome;
        } ack;
        struct {
            uint32_t port_mask;
            uint8_t operation;
        } endpoint;
        uint16_t probe_id;
    };
};

/* The ICRC of the IP and UDP headers, which packets of one length in one burst share. */
struct mrc_icrc {
    const struct mrc_address *source, *destination;
    uint16_t source_port, destination_port;
    size_t size; /* the UDP payload size that `seed` is for; 0 at first */
    uint32_t seed;
};

static inline bool mrc_opcode_is_write(uint8_t opcode) {
    return opcode >= MRC_WRITE_FIRST && opcode <= MRC_WRITE_ONLY_IMMEDIATE;
}

static inline bool mrc_opcode_has_immediate(uint8_t opcode) {
    return opcode == MRC_WRITE_LAST_IMMEDIATE || opcode == MRC_WRITE_ONLY_IMMEDIATE;
}

static inline bool mrc_opcode_ends_message(uint8_t opcode) {
    return opcode >= MRC_WRITE_LAST;
}

static inline uint32_t mrc_write_packet_size(uint32_t payload_size, bool immediate) {
    return MRC_WRITE_OVERHEAD + (immediate ? MRC_IMMEDIATE_SIZE : 0) + ((payload_size + 3) & ~3U);
}

static inline uint32_t mrc_entropy(uint16_t source_port, uint32_t flow_label) {
    return (uint32_t)source_port << 16 | (flow_label & 0xFFFF);
}

static inline uint16_t mrc_entropy_port(uint32_t entropy) {
    return (uint16_t)(entropy >> 16);
}

static inline struct mrc_icrc mrc_icrc_outgoing(const struct mrc_transmit *transmit) {
    return (struct mrc_icrc){.source = &transmit->route.local,
                             .destination = &transmit->route.remote,
                             .source_port = transmit->source_port,
                             .destination_port = transmit->destination_port};
}

static inline struct mrc_icrc mrc_icrc_incoming(const struct mrc_datagram *datagram, uint16_t port) {
    return (struct mrc_icrc){.source = &datagram->route.remote,
                             .destination = &datagram->route.local,
                             .source_port = datagram->source_port,
                             .destination_port = port};
}

/* `size` is at least a BTH and an ICRC. */
bool mrc_wire_verify(struct mrc_icrc *icrc, uint8_t *data, size_t size);

/* Reads only the BTH, which is all that a trimmed packet can be trusted to have. */
void mrc_wire_decode_base(struct mrc_packet *packet, const uint8_t *data);

/* False if the opcode is unknown or the lengths do not add up. */
bool mrc_wire_decode(struct mrc_packet *packet, const uint8_t *data, size_t size);

/* Appends a control packet to a transmit. All but the last of a transmit must have one size. */
void mrc_wire_append_control(struct mrc_transmit *transmit, struct mrc_icrc *icrc,
                             const struct mrc_packet *packet);

/* Appends a write whose payload is `head_size` bytes of `head` and then the rest from `body`. */
void mrc_wire_append_write(struct mrc_transmit *transmit, struct mrc_icrc *icrc,
                           const struct mrc_packet *packet, const uint8_t *head, size_t head_size,
                           const uint8_t *body);

#endif
