/* Arbitrary bytes as one packet. What decodes must lie inside the packet and survive a round trip. */
#include "check.h"
#include "util/address.h"
#include "util/crc32.h"
#include "wire/packet.h"
#include "wire/params.h"
#include "wire/setup.h"

static uint8_t buffers[2][MRC_TRANSMIT_CAPACITY];

static struct mrc_transmit encode(const struct mrc_packet *packet, bool v4, uint8_t *buffer) {
    struct mrc_transmit transmit = {.data = buffer, .source_port = 49152, .destination_port = 4971};
    if (v4)
        transmit.route.local = transmit.route.remote = mrc_address_from_v4("\x0A\0\0\1");
    struct mrc_envelope envelope = mrc_envelope_outgoing(&mrc_icrc, &transmit);
    mrc_packet_append(&transmit, &envelope, packet, NULL, 0);
    return transmit;
}

static void check_packet(const uint8_t *data, size_t size) {
    struct mrc_packet packet = {0}, again = {0};
    if (size >= MRC_BTH_SIZE)
        mrc_packet_decode_base(&packet, data);
    if (size < MRC_ICRC_SIZE || !mrc_packet_decode(&packet, data, size - MRC_ICRC_SIZE))
        return;
    if (mrc_opcode_is_write(packet.opcode)) {
        CHECK(packet.write.payload_size <= MRC_MAX_PAYLOAD);
        CHECK(mrc_fits((uint64_t)(packet.write.payload - data), packet.write.payload_size,
                       size - MRC_ICRC_SIZE));
    }
    bool v4 = packet.psn & 1;
    struct mrc_transmit first = encode(&packet, v4, buffers[0]);
    struct mrc_envelope envelope = mrc_envelope_outgoing(&mrc_icrc, &first);
    CHECK(first.size <= size && mrc_icrc.open(&envelope, first.data, first.size) == MRC_GENUINE);
    CHECK(mrc_packet_decode(&again, first.data, first.size - MRC_ICRC_SIZE));
    struct mrc_transmit second = encode(&again, v4, buffers[1]);
    CHECK(second.size == first.size && memcmp(first.data, second.data, first.size) == 0);

    /* The ICRC leaves out only the byte that holds FECN and BECN. */
    size_t bit = mrc_get32(data + size - MRC_ICRC_SIZE) % (first.size * 8);
    first.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    CHECK((mrc_icrc.open(&envelope, first.data, first.size) == MRC_GENUINE) == (bit / 8 == 4));
}

static void check_params(const uint8_t *data, size_t size) {
    struct mrc_params params, again;
    if (!mrc_params_decode(&params, data, size))
        return;
    size_t encoded = mrc_params_encode(&params, buffers[0]);
    CHECK(encoded <= size && encoded <= MRC_MAX_PARAMS_SIZE);
    CHECK(mrc_params_decode(&again, buffers[0], encoded));
    CHECK(mrc_params_encode(&again, buffers[1]) == encoded && memcmp(buffers[0], buffers[1], encoded) == 0);
}

/* Each reads as much as its type is promised. */
static void check_body(const struct mrc_setup *setup) {
    uint8_t *body = memcpy(malloc(setup->body_size), setup->body, setup->body_size);
    struct mrc_addresses addresses;
    if (setup->type == MRC_SETUP_HELLO || setup->type == MRC_SETUP_COOKIE) {
        struct mrc_hello hello = mrc_hello_decode(body);
        mrc_hello_encode(&hello, buffers[1]);
        CHECK(memcmp(buffers[1], body, MRC_HELLO_SIZE - 1) == 0);
    } else if (setup->type == MRC_SETUP_PING || setup->type == MRC_SETUP_PONG) {
        struct mrc_ping ping = mrc_ping_decode(body);
        mrc_ping_encode(&ping, buffers[1]);
        CHECK(memcmp(buffers[1], body, MRC_PING_SIZE - 3) == 0);
    } else if (mrc_addresses_decode(&addresses, body, setup->body_size)) {
        CHECK(mrc_addresses_encode(&addresses, buffers[1]) <= setup->body_size);
    }
    free(body);
}

static void check_setup(const uint8_t *data, size_t size) {
    struct mrc_setup setup, again;
    mrc_setup_decode(&setup, data, size);
    if (size < MRC_ICRC_SIZE)
        return;
    uint8_t *summed = memcpy(malloc(size), data, size);
    mrc_put32(summed + size - 4, __builtin_bswap32(mrc_crc32(0, summed, size - 4)));
    bool decoded = mrc_setup_decode(&setup, summed, size);
    CHECK(!decoded || (mrc_setup_size(&setup) == size && setup.body == summed + MRC_SETUP_HEADER_SIZE));
    if (decoded && setup.version == MRC_SETUP_VERSION)
        check_body(&setup);
    if (decoded && setup.version == MRC_SETUP_VERSION && !setup.sealed) {
        struct mrc_transmit transmit = {.data = buffers[0]};
        mrc_setup_encode(&transmit, &setup, setup.own_port, NULL);
        CHECK(transmit.size == size && mrc_setup_decode(&again, transmit.data, size));
        CHECK(again.type == setup.type && again.dqp == setup.dqp && again.source_tag == setup.source_tag);
        CHECK(memcmp(again.body, setup.body, setup.body_size) == 0);
    }
    free(summed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > MRC_TRANSMIT_CAPACITY)
        return 0;
    check_packet(data, size);
    check_setup(data, size);
    check_params(data, size);
    return 0;
}
