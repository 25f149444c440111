/* A peer that knows every number of a connection and follows no rule. `side` is its victim. */
#include "rig.h"

static uint8_t buffer[MRC_TRANSMIT_CAPACITY];

struct mrc_transmit addressed(const struct side *side, unsigned requester, unsigned nic) {
    return (struct mrc_transmit){
        .data = buffer,
        .route = {.local = rig_address(requester, nic), .remote = rig_address(host_of(side), nic)},
        .source_port = port_of(requester),
        .destination_port = port_of(host_of(side))};
}

struct mrc_conn *victim(const struct side *side) {
    struct mrc_list *members = &side->engine->members;
    return mrc_list_empty(members) ? NULL : MRC_CONN_OF(members->previous, member);
}

static struct mrc_datagram build(const struct side *side, const struct mrc_packet *packet, unsigned nic,
                                 const uint8_t *payload) {
    struct mrc_transmit transmit = addressed(side, !host_of(side), nic);
    const struct mrc_conn *connection = victim(side);
    struct mrc_session *session = peer_session(side, connection);
    bool sealed = session && connection->qp.protection == &mrc_encryption && packet->dqp == connection->qp.id;
    struct mrc_envelope envelope = mrc_envelope_outgoing(sealed ? &mrc_encryption : &mrc_icrc, &transmit);
    struct mrc_sealer sealer;
    if (sealed)
        mrc_session_reserve(session, 1, envelope.sealer = &sealer);
    envelope.translated = rig.translation;
    struct mrc_packet whole = *packet;
    if (mrc_opcode_is_write(packet->opcode))
        whole.write.payload = payload;
    mrc_packet_append(&transmit, &envelope, &whole, NULL, 0);
    return arrival_of(&transmit);
}

static struct mrc_packet next_write(const struct mrc_conn *connection, uint32_t key, uint32_t size) {
    return (struct mrc_packet){
        .opcode = MRC_WRITE_ONLY_IMMEDIATE,
        .dqp = connection->qp.id,
        .psn = (uint32_t)connection->responder.expected,
        .write = {
            .key = key, .message_size = size, .payload_size = size, .rqmsn = connection->responder.rqmsn}};
}

uint32_t take_key(const struct mrc_table *table, uint32_t otherwise) {
    uint64_t start = take(1);
    for (uint64_t step = 0; start < 240 && step < table->capacity; step++)
        if (table->entries[(start + step) % table->capacity].value)
            return (uint32_t)table->entries[(start + step) % table->capacity].key;
    return (uint32_t)take_near(otherwise);
}

/* A packet that is damaged, or behind the window, or past it, must change no region. */
static void receive_in_vain(struct side *side, struct mrc_datagram datagram) {
    static uint8_t before[REGIONS][REGION_SIZE];
    for (unsigned index = 0; index < REGIONS; index++)
        if (side->regions[index].data)
            memcpy(before[index], side->regions[index].data, REGION_SIZE);
    receive(side, datagram);
    for (unsigned index = 0; index < REGIONS; index++)
        CHECK(!side->regions[index].data || !memcmp(before[index], side->regions[index].data, REGION_SIZE));
}

void forge_write(struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint8_t payload[MRC_MAX_PAYLOAD];
    uint64_t choice = take(1), size = take(2) % (MRC_MAX_PAYLOAD + 1);
    uint32_t key = choice & 8 ? take_key(&connection->channel.rendezvous, MRC_MAILBOX_KEY)
                              : (uint32_t)take_near(key_of(0));
    struct mrc_packet packet = next_write(connection, key, (uint32_t)size);
    packet.opcode = (uint8_t)(MRC_WRITE_FIRST + choice % 8 % 6);
    packet.retransmit = choice & 16;
    packet.psn = (uint32_t)take_near(packet.psn) & MRC_PSN_MASK;
    packet.write.va = take_near(choice & 32 ? REGION_SIZE - size : 0);
    packet.write.message_size = (uint32_t)take_near(size);
    packet.write.rqmsn = (uint16_t)take_near(packet.write.rqmsn);
    packet.write.immediate = (uint32_t)take(1);
    struct mrc_datagram datagram = build(side, &packet, choice / 64 % 2, memset(payload, (int)take(1), size));
    datagram.data[datagram.size - 1] ^= choice >= 240;
    uint32_t ahead = (packet.psn - (uint32_t)connection->responder.expected) & MRC_PSN_MASK;
    if (choice >= 240 || ahead >= (uint32_t)side->engine->context.config.mpr * MRC_MPR_UNIT)
        receive_in_vain(side, datagram);
    else
        receive(side, datagram);
}

/* A write in two pieces, which may lie about their places and its size. */
void forge_pieces(struct side *side) {
    static const uint8_t payload[MRC_MAX_PAYLOAD] = {2};
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint8_t whole[2 * MRC_MAX_PAYLOAD], body[2 * MRC_MAX_PAYLOAD];
    struct mrc_packet packet =
        next_write(connection, key_of(0), (uint32_t)take_near(4000) % MRC_MAX_PAYLOAD + 1);
    struct mrc_datagram datagram = build(side, &packet, 0, payload);
    size_t cuts[] = {0, take(2) % datagram.size, datagram.size};
    memcpy(whole, datagram.data, datagram.size);
    for (unsigned index = 0; index < 2; index++) {
        struct mrc_setup piece = addressed_to(connection, MRC_SETUP_FRAGMENT, body);
        piece.body_size = MRC_FRAGMENT_HEADER_SIZE + cuts[index + 1] - cuts[index];
        mrc_put24(body, 0, take_near(packet.psn));
        mrc_put16(body + 4, (uint16_t)take_near(cuts[index]));
        mrc_put16(body + 6, (uint16_t)take_near(datagram.size));
        memcpy(body + MRC_FRAGMENT_HEADER_SIZE, whole + cuts[index], cuts[index + 1] - cuts[index]);
        struct mrc_transmit transmit = addressed(side, !host_of(side), 0);
        mrc_setup_encode(&transmit, &piece, port_of(!host_of(side)), NULL);
        receive(side, arrival_of(&transmit));
    }
}

static void take_sack(const struct mrc_requester *requester, struct mrc_packet *packet, uint64_t choice) {
    struct mrc_sack_fields *sack = &packet->sack;
    sack->mark = choice / 16 % 4;
    sack->answers_probe = choice & 64;
    sack->restore_window = choice & 128;
    sack->entropy = mrc_entropy((uint16_t)(FIRST_EV_PORT + take(1) % 10), 0);
    sack->trigger_offset = (int16_t)take_near(sack->answers_probe ? 1024 : 1);
    sack->bitmap_offset = (int16_t)take_near(1);
    sack->bitmap = take(1) & 1 ? take(8) : take(1);
    sack->out_of_order = (uint16_t)take_near(requester->known_arrived - requester->sacked);
    sack->mpr = (uint8_t)take(1);
    sack->penalty = take(1) & 0x7F;
}

void forge_feedback(struct side *side) {
    static const uint8_t opcodes[] = {MRC_SACK,
                                      MRC_SACK,
                                      MRC_SACK,
                                      MRC_ACK,
                                      MRC_NACK,
                                      MRC_PROBE,
                                      MRC_ENDPOINT_REQUEST,
                                      MRC_ENDPOINT_RESPONSE};
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint64_t choice = take(1);
    struct mrc_packet packet = {.opcode = opcodes[choice % 8], .dqp = connection->qp.id};
    packet.retransmit = choice & 8;
    packet.psn = (uint32_t)take_near(connection->requester.sacked - (packet.opcode != MRC_NACK));
    packet.timestamp = (uint16_t)take_near(0);
    if (packet.opcode == MRC_SACK) {
        take_sack(&connection->requester, &packet, choice);
    } else if (packet.opcode == MRC_ACK) {
        packet.ack.syndrome = (uint8_t)take_near(MRC_SYNDROME_ACK);
    } else if (packet.opcode == MRC_NACK) {
        packet.nack.reason = (uint8_t)take(1);
        packet.nack.entropy = mrc_entropy((uint16_t)(FIRST_EV_PORT + take(1) % 10), 0);
    } else {
        packet.endpoint.operation = choice / 16 % 4;
        packet.dqp = packet.opcode == MRC_ENDPOINT_REQUEST && choice & 8 ? MRC_ENDPOINT_QPN : packet.dqp;
        packet.endpoint.port_mask = (uint32_t)take(1);
    }
    struct mrc_datagram datagram = build(side, &packet, take(1) % NICS, NULL);
    if (packet.opcode == MRC_ENDPOINT_REQUEST && choice & 64 && datagram.size < 52)
        pad_packet(&datagram, 52);
    receive(side, datagram);
}

void acknowledge_all(struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    struct mrc_packet packet = {
        .opcode = MRC_ACK, .dqp = connection->qp.id, .psn = (uint32_t)connection->requester.next - 1};
    receive(side, build(side, &packet, 0, NULL));
    wire_clear();
}

static struct mrc_record take_record(const struct mrc_channel *channel) {
    struct mrc_record record = {.type = (enum mrc_record_type)(take(1) % (MRC_RECORD_LOCAL + 2))};
    if (record.type == MRC_RECORD_CTS && channel->send_queue.offers.count == 0)
        record.type = MRC_RECORD_RTS;
    record.subject = record.type == MRC_RECORD_READ ? take_near(key_of(1)) : take_near(take(1) & 1);
    record.size = take_near(100);
    const struct mrc_table *offers =
        record.type == MRC_RECORD_WITHDRAW ? &channel->tagged.offers : &channel->send_queue.offers;
    record.id = record.type == MRC_RECORD_RTS ? (uint32_t)take(1) : take_key(offers, channel->last_id);
    if (record.type == MRC_RECORD_PAYLOAD)
        record.subject = take_key(&channel->rendezvous, 2);
    if (record.type == MRC_RECORD_LOCAL)
        record.id = take(1) % 5; /* the step */
    record.key = (uint32_t)take_near(record.type == MRC_RECORD_FOUND ? key_of(0) : 2);
    return record;
}

uint32_t take_whole_record(const struct mrc_channel *channel, uint8_t *payload, uint64_t size) {
    uint8_t *body = payload + MRC_RECORD_SIZE;
    struct mrc_record record = take_record(channel);
    mrc_record_encode(&record, payload);
    if (record.type != MRC_RECORD_LOCAL)
        body[0] = (uint8_t)('a' + take(1) % 4);
    for (uint64_t at = 0; record.type == MRC_RECORD_READ && at < size; at += 8)
        mrc_put64(body + at, take_near(at ? 0 : REGION_SIZE - record.size));
    if (record.type == MRC_RECORD_BATCH) {
        struct mrc_record entry = take_record(channel);
        entry.body_size = (uint32_t)take_near(mrc_sub_sat(size, mrc_entry_size(&entry)));
        mrc_entry_encode(&entry, body);
    }
    return record.type;
}

/* In order and well framed, so that only the message layer can object. Repeats reach its limits. */
void forge_record(struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint8_t payload[MRC_MAX_PAYLOAD] = {0};
    uint64_t choice = take(1), size = choice % 64;
    struct mrc_packet packet = next_write(connection, MRC_MAILBOX_KEY, (uint32_t)(MRC_RECORD_SIZE + size));
    packet.write.immediate = take_whole_record(&connection->channel, payload, size);
    if (choice % 8 == 7) {
        /* The end of a longer record, whose start is whatever the mailbox holds. */
        packet.write.message_size = (uint32_t)take_near(MRC_MAX_EAGER);
        packet.write.va = take_near(packet.write.message_size - packet.write.payload_size);
    }
    for (uint64_t left = choice >= 248 ? 2 * take(1) + 1 : 1; left;
         left--, packet.psn++, packet.write.rqmsn++)
        receive(side, build(side, &packet, 0, payload));
}

void forge_rendezvous(struct side *side) {
    static const uint8_t payload[MRC_MAX_PAYLOAD] = {1};
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint32_t key = take_key(&connection->channel.rendezvous, key_of(0));
    const struct mrc_rendezvous *rendezvous = mrc_table_find(&connection->channel.rendezvous, key);
    uint64_t choice = take(1), size = choice / 4;
    struct mrc_packet packet = next_write(connection, key, (uint32_t)size);
    packet.opcode = choice & 1 ? MRC_WRITE_ONLY : MRC_WRITE_ONLY_IMMEDIATE;
    packet.write.immediate = choice / 2 % 2;
    packet.write.va = take_near(mrc_sub_sat(rendezvous ? rendezvous->size : REGION_SIZE, size));
    receive(side, build(side, &packet, 0, payload));
}
