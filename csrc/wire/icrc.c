/* The invariant CRC, which protects against accidents only. */
#include "util/address.h"
#include "util/crc32.h"
#include "wire/packet.h"

enum {
    MASKED_BTH_BYTE = 4,
    UDP_HEADER_SIZE = 8,
    UDP_PROTOCOL = 17
};

/* Fields that routers may change stay all ones. A socket neither picks nor reports the IPv4
 * identification, so it counts as zero, with DF set. */
static uint32_t icrc_seed(struct mrc_envelope *envelope, size_t size) {
    if (envelope->icrc_size == size)
        return envelope->icrc_seed;
    uint8_t headers[8 + 40 + UDP_HEADER_SIZE];
    memset(headers, 0xFF, sizeof headers);
    uint8_t *ip = headers + 8, *udp;
    uint16_t udp_size = (uint16_t)(size + UDP_HEADER_SIZE);
    if (mrc_address_is_v4(envelope->source)) {
        ip[0] = 0x45;
        mrc_put16(ip + 2, (uint16_t)(udp_size + 20));
        mrc_put32(ip + 4, 0x4000);
        ip[9] = UDP_PROTOCOL;
        memcpy(ip + 12, envelope->source->bytes + 12, 4);
        memcpy(ip + 16, envelope->destination->bytes + 12, 4);
        udp = ip + 20;
    } else {
        ip[0] = 0x6F;
        mrc_put16(ip + 4, udp_size);
        ip[6] = UDP_PROTOCOL;
        memcpy(ip + 8, envelope->source->bytes, 16);
        memcpy(ip + 24, envelope->destination->bytes, 16);
        udp = ip + 40;
    }
    mrc_put16(udp, envelope->source_port);
    mrc_put16(udp + 2, envelope->destination_port);
    mrc_put16(udp + 4, udp_size);
    envelope->icrc_size = size;
    envelope->icrc_seed = mrc_crc32(0, headers, (size_t)(udp + UDP_HEADER_SIZE - headers));
    return envelope->icrc_seed;
}

/* The ICRC so far of a packet of `size` bytes, up to its `covered`th. */
static uint32_t icrc_start(struct mrc_envelope *envelope, uint8_t *data, size_t covered, size_t size) {
    uint8_t masked = data[MASKED_BTH_BYTE];
    data[MASKED_BTH_BYTE] = 0xFF;
    bool translated = mrc_get16(data + MRC_PARTITION_OFFSET) == MRC_PARTITION_TRANSLATED;
    uint32_t crc = mrc_crc32(translated ? 0 : icrc_seed(envelope, size), data, covered);
    data[MASKED_BTH_BYTE] = masked;
    return crc;
}

static void seal(struct mrc_envelope *envelope, uint8_t *packet, size_t size, size_t filled,
                 const uint8_t *body, size_t body_size) {
    size_t covered = size - MRC_ICRC_SIZE, pad = covered - filled - body_size;
    if (envelope->translated)
        mrc_put16(packet + MRC_PARTITION_OFFSET, MRC_PARTITION_TRANSLATED);
    uint32_t crc = icrc_start(envelope, packet, filled, size);
    if (body_size)
        crc = mrc_crc32_copy(crc, packet + filled, body, body_size);
    if (pad)
        crc = mrc_crc32(crc, memset(packet + covered - pad, 0, pad), pad);
    mrc_put32(packet + covered, __builtin_bswap32(crc));
}

static enum mrc_verdict verify(struct mrc_envelope *envelope, uint8_t *packet, size_t size) {
    size_t covered = size - MRC_ICRC_SIZE;
    uint32_t crc = icrc_start(envelope, packet, covered, size);
    return crc == __builtin_bswap32(mrc_get32(packet + covered)) ? MRC_GENUINE : MRC_DAMAGED;
}

const struct mrc_protection mrc_icrc = {.overhead = MRC_ICRC_SIZE, .seal = seal, .open = verify};
