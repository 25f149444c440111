#include "wire/burst.h"

static void fragment(struct mrc_burst *burst) {
    struct mrc_transmit *transmit = &burst->transmit, one = *transmit;
    size_t size = transmit->size,
           step = burst->fragments.stride - MRC_SETUP_OVERHEAD - MRC_FRAGMENT_HEADER_SIZE;
    uint8_t packet[MRC_MAX_PACKET], body[MRC_MAX_PACKET];
    MRC_ASSERT(burst->count == 1 && size <= sizeof packet);
    memcpy(packet, transmit->data, size);
    struct mrc_setup setup = burst->fragments.names;
    setup.body = body;
    /* Each transmission of a sealed packet is different, so its pieces must not be taken for another's. */
    uint32_t number = burst->protection == &mrc_encryption ? (uint32_t)burst->sealer.counter & MRC_PSN_MASK
                                                           : burst->packets[0].packet.psn;
    for (size_t offset = 0; offset < size; offset += step, one.data += one.size) {
        size_t length = mrc_min(step, size - offset);
        mrc_put24(body, 0, number);
        mrc_put16(body + 4, (uint16_t)offset);
        mrc_put16(body + 6, (uint16_t)size);
        memcpy(body + MRC_FRAGMENT_HEADER_SIZE, packet + offset, length);
        setup.body_size = MRC_FRAGMENT_HEADER_SIZE + length;
        mrc_setup_encode(&one, &setup, burst->fragments.own_port, NULL);
    }
    transmit->size = (size_t)(one.data - transmit->data);
    transmit->stride = burst->fragments.stride;
}

void mrc_burst_seal(struct mrc_burst *burst, uint8_t *buffer) {
    struct mrc_transmit *transmit = &burst->transmit;
    transmit->data = buffer;
    if (!burst->protection) {
        memcpy(buffer, burst->bytes, transmit->size);
        return;
    }
    MRC_ASSERT(burst->count > 0);
    transmit->size = transmit->stride = 0;
    struct mrc_envelope envelope = mrc_envelope_outgoing(burst->protection, transmit);
    envelope.sealer = &burst->sealer;
    envelope.translated = burst->translated;
    for (const struct mrc_planned *planned = burst->packets; planned < burst->packets + burst->count;
         planned++)
        mrc_packet_append(transmit, &envelope, &planned->packet, planned->head, planned->head_size);
    if (burst->protection == &mrc_encryption)
        mrc_wipe(&burst->sealer.key, sizeof burst->sealer.key);
    if (burst->fragments.stride && transmit->stride > burst->fragments.stride)
        fragment(burst);
}
