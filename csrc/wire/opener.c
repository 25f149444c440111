#include "wire/opener.h"

#include "wire/packet.h"

static bool open_one(const struct mrc_opener *opener, struct mrc_envelope *envelope, uint8_t *packet,
                     size_t size) {
    if (size < MRC_BTH_SIZE + opener->protection->overhead || !mrc_opcode_is_write(packet[0]) ||
        mrc_get24(packet + 4) != opener->connection)
        return false;
    if (opener->protection == &mrc_icrc)
        return mrc_icrc.open(envelope, packet, size) == MRC_GENUINE;
    size -= MRC_COUNTER_SIZE;
    uint64_t counter = mrc_get64(packet + size);
    return counter >> MRC_EPOCH_BITS == opener->epoch &&
           mrc_aead_open(&opener->key, counter, packet, MRC_BTH_SIZE, size, packet + MRC_BTH_SIZE);
}

bool mrc_opener_run(const struct mrc_opener *opener, struct mrc_datagram *datagram) {
    if (!opener->protection)
        return false;
    struct mrc_envelope envelope = mrc_envelope_incoming(opener->protection, datagram, opener->port);
    size_t stride = datagram->stride ? datagram->stride : datagram->size, offset = 0;
    bool all = true;
    datagram->opened_for = opener->tag;
    for (uint64_t bit = 1; bit && offset < datagram->size; bit <<= 1, offset += stride) {
        if (open_one(opener, &envelope, datagram->data + offset, mrc_min(stride, datagram->size - offset)))
            datagram->opened |= bit;
        else
            all = false;
    }
    return all && offset >= datagram->size;
}
