/* OCP MRC 1.0 packets: encoding, and bounds-checked decoding. */
#ifndef MRC_WIRE_PACKET_H
#define MRC_WIRE_PACKET_H

#include "util/bytes.h"
#include "wire/protection.h"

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
    MRC_PARTITION_OFFSET = 2,
    MRC_WRITE_HEADERS = 32,                                 /* BTH, METH and RETH */
    MRC_WRITE_OVERHEAD = MRC_WRITE_HEADERS + MRC_ICRC_SIZE, /* as windows count it, whatever the protection */
    MRC_IMMEDIATE_SIZE = 4,
    MRC_NOMINAL_OVERHEAD = 48, /* a packet's nominal size is its UDP length plus 40 */
    MRC_MIN_PAYLOAD = 256,
    MRC_MAX_PAYLOAD = 4096,
    MRC_PAYLOAD_STEP = 64,
    MRC_MAX_PACKET = MRC_WRITE_HEADERS + MRC_IMMEDIATE_SIZE + MRC_MAX_PAYLOAD + MRC_MAX_TRAILER,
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
    const uint8_t *payload; /* when encoding, what follows the head */
    uint16_t rqmsn, msn;
};

struct mrc_sack_fields {
    uint64_t bitmap;
    uint32_t entropy, received_units;
    uint32_t
        arrival_us; /* if `timed`: the responder's clock when the trigger arrived. Not in the specification */
    int16_t trigger_offset; /* the probe's identifier in the answer to one */
    int16_t bitmap_offset;
    uint16_t out_of_order;
    uint8_t mark, mpr, penalty;
    bool answers_probe, restore_window, timed;
    bool crowded; /* the responder's endpoint is receiving from others too. Nor is this */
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

static inline bool mrc_opcode_is_write(uint8_t opcode) {
    return opcode >= MRC_WRITE_FIRST && opcode <= MRC_WRITE_ONLY_IMMEDIATE;
}

static inline bool mrc_opcode_has_immediate(uint8_t opcode) {
    return opcode == MRC_WRITE_LAST_IMMEDIATE || opcode == MRC_WRITE_ONLY_IMMEDIATE;
}

static inline bool mrc_opcode_ends_message(uint8_t opcode) {
    return opcode >= MRC_WRITE_LAST;
}

/* The PMTU is not on the wire, so any size that could be one passes for it. */
static inline bool mrc_write_has_valid_length(const struct mrc_packet *packet) {
    uint32_t size = packet->write.payload_size;
    if (packet->opcode >= MRC_WRITE_ONLY)
        return size == packet->write.message_size;
    bool is_full = size >= MRC_MIN_PAYLOAD && size % MRC_PAYLOAD_STEP == 0;
    return size < packet->write.message_size && (packet->opcode >= MRC_WRITE_LAST ? size > 0 : is_full);
}

static inline uint32_t mrc_write_packet_size(const struct mrc_protection *protection, uint32_t payload_size,
                                             bool immediate) {
    return MRC_WRITE_HEADERS + protection->overhead + (immediate ? MRC_IMMEDIATE_SIZE : 0) +
           ((payload_size + 3) & ~3U);
}

static inline uint64_t mrc_nominal_size(uint32_t payload_size) {
    return payload_size + MRC_WRITE_OVERHEAD + MRC_NOMINAL_OVERHEAD;
}

static inline uint32_t mrc_entropy(uint16_t source_port, uint32_t flow_label) {
    return (uint32_t)source_port << 16 | (flow_label & 0xFFFF);
}

static inline uint16_t mrc_entropy_port(uint32_t entropy) {
    return (uint16_t)(entropy >> 16);
}

/* Reads only the BTH, which is all that a trimmed packet can be trusted to have. */
void mrc_packet_decode_base(struct mrc_packet *packet, const uint8_t *data);

/* `size` leaves out the trailer. False if the packet is not MRC's or its lengths do not add up. A request
 * that MRC does not support reads as a write of an invalid length, since both get the same NAK. */
bool mrc_packet_decode(struct mrc_packet *packet, const uint8_t *data, size_t size);

/* Encodes and seals a packet at the end of a transmit. All but the last of a transmit must have one size. A
 * write's payload starts with `head_size` bytes of `head`. */
void mrc_packet_append(struct mrc_transmit *transmit, struct mrc_envelope *envelope,
                       const struct mrc_packet *packet, const uint8_t *head, size_t head_size);

#endif
