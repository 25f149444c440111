#include "wire/packet.h"

enum {
    ACK_REQUEST_BIT = 0x80,
    RETRANSMIT_BIT = 0x20,
    TIMESTAMP_BIT = 0x10,
    METH_SIZE = 4,
    TSETH_SIZE = 4,
    RETH_SIZE = 16,
    TIMED_FLAG = 0x08, /* in a SACK's cc_fl, which the specification leaves unused */
    CROWDED_FLAG = 0x02,
    ARRIVAL_SIZE = 4
};

/* The size of the headers between the BTH and the trailer, or 0 if this is no control opcode. */
static size_t control_size(uint8_t opcode) {
    switch (opcode) {
    case MRC_ACK:
        return 4;
    case MRC_ENDPOINT_REQUEST:
    case MRC_PROBE:
        return 16;
    case MRC_NACK:
        return 20;
    case MRC_ENDPOINT_RESPONSE:
    case MRC_SACK:
        return 36;
    default:
        return 0;
    }
}

/* Of MRC's transport, and none of the responses that InfiniBand defines. */
static bool is_request(uint8_t opcode) {
    return opcode >> 5 == MRC_WRITE_FIRST >> 5 && (opcode < 0xCD || opcode > 0xD2);
}

void mrc_packet_decode_base(struct mrc_packet *packet, const uint8_t *data) {
    packet->opcode = data[0];
    packet->dqp = mrc_get24(data + 4);
    packet->ack_request = data[8] & ACK_REQUEST_BIT;
    packet->retransmit = data[8] & RETRANSMIT_BIT;
    packet->psn = mrc_get24(data + 8);
    packet->stamped = packet->private_stamp = false;
    packet->timestamp = 0;
}

static void decode_stamp(struct mrc_packet *packet, const uint8_t *row) {
    packet->timestamp = mrc_get16(row);
    packet->private_stamp = row[2] & 0x80;
    packet->stamped = (row[3] & 0x0F) == 1;
}

static bool decode_write(struct mrc_packet *packet, const uint8_t *data, size_t size) {
    bool has_stamp = data[8] & TIMESTAMP_BIT, has_immediate = mrc_opcode_has_immediate(packet->opcode);
    size_t pad = data[1] >> 4 & 3;
    size_t overhead =
        MRC_WRITE_HEADERS + (has_immediate ? MRC_IMMEDIATE_SIZE : 0) + (has_stamp ? TSETH_SIZE : 0) + pad;
    if (size < overhead || size - overhead > MRC_MAX_PAYLOAD)
        return false;
    struct mrc_write_fields *write = &packet->write;
    const uint8_t *at = data + MRC_BTH_SIZE;
    write->rqmsn = mrc_get16(at);
    write->msn = mrc_get16(at + 2);
    at += METH_SIZE;
    if (has_stamp) {
        decode_stamp(packet, at);
        at += TSETH_SIZE;
    }
    write->va = mrc_get64(at);
    write->key = mrc_get32(at + 8);
    write->message_size = mrc_get32(at + 12);
    at += RETH_SIZE;
    write->immediate = has_immediate ? mrc_get32(at) : 0;
    write->payload = has_immediate ? at + MRC_IMMEDIATE_SIZE : at;
    write->payload_size = (uint32_t)(size - overhead);
    return write->payload_size <= write->message_size;
}

static void decode_sack(struct mrc_packet *packet, const uint8_t *seth) {
    packet->psn = mrc_get24(seth + 12);
    packet->timestamp = mrc_get16(seth + 28);
    packet->sack = (struct mrc_sack_fields){
        .mark = seth[1] >> 5 & 3,
        .answers_probe = seth[1] & 0x02,
        .trigger_offset = (int16_t)mrc_get16(seth + 2),
        .entropy = mrc_get32(seth + 4),
        .timed = seth[16] & TIMED_FLAG,
        .crowded = seth[16] & CROWDED_FLAG,
        .mpr = seth[17],
        .bitmap_offset = (int16_t)mrc_get16(seth + 18),
        .bitmap = mrc_get64(seth + 20),
        .out_of_order = mrc_get16(seth + 30) & 0x7FFF,
        .restore_window = seth[32] & 0x80,
        .penalty = seth[32] & 0x7F,
        .received_units = mrc_get24(seth + 32),
    };
}

bool mrc_packet_decode(struct mrc_packet *packet, const uint8_t *data, size_t size) {
    if (size < MRC_BTH_SIZE || size % 4 != 0 || (data[1] & 0x0F) != 0)
        return false;
    mrc_packet_decode_base(packet, data);
    if (mrc_opcode_is_write(packet->opcode))
        return decode_write(packet, data, size);
    size_t needed = control_size(packet->opcode);
    if (needed == 0 && is_request(packet->opcode)) {
        packet->opcode = MRC_WRITE_MIDDLE;
        packet->write = (struct mrc_write_fields){.payload = data};
        return true;
    }
    if (needed == 0 || size < MRC_BTH_SIZE + needed)
        return false;
    const uint8_t *header = data + MRC_BTH_SIZE;
    switch (packet->opcode) {
    case MRC_ACK:
        packet->ack.syndrome = header[0];
        packet->ack.msn = mrc_get24(header);
        break;
    case MRC_SACK:
        decode_sack(packet, header);
        if (packet->sack.timed && size < MRC_BTH_SIZE + needed + ARRIVAL_SIZE)
            return false;
        packet->sack.arrival_us = packet->sack.timed ? mrc_get32(header + needed) : 0;
        break;
    case MRC_NACK:
        packet->nack.reason = header[2];
        packet->nack.entropy = mrc_get32(header + 4);
        packet->psn = mrc_get24(header + 12);
        packet->timestamp = mrc_get16(header + 18);
        break;
    case MRC_PROBE:
        packet->probe_id = mrc_get16(header + 4);
        decode_stamp(packet, header + 12);
        break;
    case MRC_ENDPOINT_REQUEST:
        packet->endpoint.operation = header[1] & 3;
        packet->endpoint.port_mask = mrc_get32(header + 4);
        decode_stamp(packet, header + 12);
        break;
    default:
        packet->endpoint.operation = header[1] >> 2 & 3;
        packet->timestamp = mrc_get16(header + 28);
    }
    return true;
}

static void encode_base(uint8_t *data, const struct mrc_packet *packet, uint32_t pad) {
    mrc_put32(data, (uint32_t)packet->opcode << 24 | pad << 20 | MRC_PARTITION_DEFAULT);
    mrc_put24(data + 4, 0, packet->dqp);
    mrc_put24(
        data + 8,
        (uint8_t)((packet->ack_request ? ACK_REQUEST_BIT : 0) | (packet->retransmit ? RETRANSMIT_BIT : 0)),
        packet->psn);
}

/* spdcid is always the requester's number and dpdcid the responder's, whichever of them sends. */
static void encode_pair(uint8_t *row, uint32_t requester, uint32_t responder) {
    mrc_put16(row, (uint16_t)requester);
    mrc_put16(row + 2, (uint16_t)responder);
}

static void encode_sack(uint8_t *seth, const struct mrc_packet *packet) {
    const struct mrc_sack_fields *sack = &packet->sack;
    seth[1] = (uint8_t)(sack->mark << 5 | (sack->answers_probe ? 0x02 : 0));
    mrc_put16(seth + 2, (uint16_t)sack->trigger_offset);
    mrc_put32(seth + 4, sack->entropy);
    encode_pair(seth + 8, packet->dqp, packet->sqp);
    mrc_put24(seth + 12, 0, packet->psn);
    seth[16] = (sack->timed ? TIMED_FLAG : 0) | (sack->crowded ? CROWDED_FLAG : 0);
    seth[17] = sack->mpr;
    mrc_put16(seth + 18, (uint16_t)sack->bitmap_offset);
    mrc_put64(seth + 20, sack->bitmap);
    mrc_put16(seth + 28, packet->timestamp);
    mrc_put16(seth + 30, sack->out_of_order);
    mrc_put24(seth + 32, (uint8_t)((sack->restore_window ? 0x80 : 0) | sack->penalty), sack->received_units);
}

/* This and the next return the size of the headers. */
static size_t encode_control(uint8_t *data, const struct mrc_packet *packet) {
    uint8_t *header = data + MRC_BTH_SIZE;
    size_t covered = MRC_BTH_SIZE + control_size(packet->opcode);
    MRC_ASSERT(covered > MRC_BTH_SIZE);
    memset(data, 0, covered);
    encode_base(data, packet, 0);
    switch (packet->opcode) {
    case MRC_ACK:
        mrc_put24(header, packet->ack.syndrome, packet->ack.msn);
        break;
    case MRC_SACK:
        encode_sack(header, packet);
        if (packet->sack.timed) {
            mrc_put32(data + covered, packet->sack.arrival_us);
            covered += ARRIVAL_SIZE;
        }
        break;
    case MRC_NACK:
        header[2] = packet->nack.reason;
        mrc_put32(header + 4, packet->nack.entropy);
        encode_pair(header + 8, packet->dqp, packet->sqp);
        mrc_put24(header + 12, 0, packet->psn);
        header[16] = 2 << 4; /* cc_type: a timestamp follows */
        mrc_put16(header + 18, packet->timestamp);
        break;
    case MRC_PROBE:
        mrc_put16(header + 4, packet->probe_id);
        encode_pair(header + 8, packet->sqp, packet->dqp);
        break;
    case MRC_ENDPOINT_REQUEST:
        header[1] = packet->endpoint.operation;
        mrc_put32(header + 4, packet->endpoint.port_mask);
        break;
    default:
        header[1] = (uint8_t)(packet->endpoint.operation << 2);
        mrc_put16(header + 28, packet->timestamp);
    }
    return covered;
}

static size_t encode_write(uint8_t *data, const struct mrc_packet *packet) {
    const struct mrc_write_fields *write = &packet->write;
    uint8_t *at = data + MRC_BTH_SIZE;
    encode_base(data, packet, -write->payload_size & 3);
    mrc_put32(at, (uint32_t)write->rqmsn << 16 | write->msn);
    mrc_put64(at + 4, write->va);
    mrc_put32(at + 12, write->key);
    mrc_put32(at + 16, write->message_size);
    if (!mrc_opcode_has_immediate(packet->opcode))
        return MRC_WRITE_HEADERS;
    mrc_put32(data + MRC_WRITE_HEADERS, write->immediate);
    return MRC_WRITE_HEADERS + MRC_IMMEDIATE_SIZE;
}

void mrc_packet_append(struct mrc_transmit *transmit, struct mrc_envelope *envelope,
                       const struct mrc_packet *packet, const uint8_t *head, size_t head_size) {
    uint8_t *data = transmit->data + transmit->size;
    bool is_write = mrc_opcode_is_write(packet->opcode);
    size_t payload_size = is_write ? packet->write.payload_size : 0;
    size_t headers = is_write ? encode_write(data, packet) : encode_control(data, packet);
    size_t size = headers + ((payload_size + 3) & ~(size_t)3) + envelope->protection->overhead;
    MRC_ASSERT(head_size <= payload_size && transmit->size + size <= MRC_TRANSMIT_CAPACITY);
    if (head_size)
        memcpy(data + headers, head, head_size);
    envelope->protection->seal(envelope, data, size, headers + head_size,
                               is_write ? packet->write.payload : NULL, payload_size - head_size);
    if (transmit->size == 0)
        transmit->stride = size;
    transmit->size += size;
}
