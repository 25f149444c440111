/* The C encoder and decoder as a filter, for test_codec.py. Each input line gets one output line.
 *
 *   encode SOURCE DESTINATION PORT PORT name=value ... [payload=HEX] [| name=value ...]   prints the burst in
 * hex decode SOURCE DESTINATION PORT PORT HEX                                               prints the fields
 */
#include "wire/packet.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct field {
    const char *name;
    size_t offset, size;
};

#define FIELD(member)                                                                                        \
    { #member, offsetof(struct mrc_packet, member), sizeof((struct mrc_packet){0}.member) }

/* clang-format off */
static const struct field fields[] = {
    FIELD(opcode), FIELD(ack_request), FIELD(retransmit), FIELD(stamped), FIELD(private_stamp),
    FIELD(timestamp), FIELD(dqp), FIELD(sqp), FIELD(psn), FIELD(probe_id),
    FIELD(write.va), FIELD(write.key), FIELD(write.message_size), FIELD(write.immediate),
    FIELD(write.payload_size), FIELD(write.rqmsn), FIELD(write.msn),
    FIELD(sack.bitmap), FIELD(sack.entropy), FIELD(sack.received_units), FIELD(sack.trigger_offset),
    FIELD(sack.bitmap_offset), FIELD(sack.out_of_order), FIELD(sack.mark), FIELD(sack.mpr),
    FIELD(sack.penalty), FIELD(sack.answers_probe), FIELD(sack.restore_window),
    FIELD(nack.entropy), FIELD(nack.reason), FIELD(ack.msn), FIELD(ack.syndrome),
    FIELD(endpoint.port_mask), FIELD(endpoint.operation), {0},
};
/* clang-format on */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied as the low bytes of a uint64_t");

static char *next_word(void) {
    static char end[] = "";
    char *word = strtok(NULL, " \n");
    return word ? word : end;
}

static struct mrc_address next_address(void) {
    struct mrc_address address;
    MRC_ASSERT(inet_pton(AF_INET6, next_word(), address.bytes) == 1);
    return address;
}

/* In an allocation of the exact size, so that the sanitizer sees any read past the end. */
static uint8_t *from_hex(const char *text, size_t *size) {
    *size = strlen(text) / 2;
    uint8_t *bytes = malloc(*size ? *size : 1);
    MRC_ASSERT(bytes);
    for (size_t i = 0; i < *size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static void print_hex(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        printf("%02x", bytes[i]);
}

static void set_field(struct mrc_packet *packet, const char *name, uint64_t value) {
    const struct field *field = fields;
    while (field->name && strcmp(field->name, name) != 0)
        field++;
    MRC_ASSERT(field->name);
    memcpy((char *)packet + field->offset, &value, field->size);
}

/* Returns whether another packet follows. */
static bool append_packet(struct mrc_transmit *transmit, struct mrc_envelope *envelope) {
    struct mrc_packet packet;
    memset(&packet, 0, sizeof packet);
    const char *payload_hex = "";
    char *word, *value;
    while ((value = strchr(word = next_word(), '='))) {
        *value++ = 0;
        if (strcmp(word, "payload") == 0)
            payload_hex = value;
        else
            set_field(&packet, word, strtoull(value, NULL, 10));
    }
    size_t size;
    uint8_t *payload = from_hex(payload_hex, &size);
    size_t head = mrc_min(packet.psn % 32, size); /* any split must give the same bytes */
    bool is_write = mrc_opcode_is_write(packet.opcode);
    if (is_write)
        packet.write.payload = payload + head;
    mrc_packet_append(transmit, envelope, &packet, payload, is_write ? head : 0);
    free(payload);
    return *word == '|';
}

static void encode(struct mrc_envelope *envelope) {
    static uint8_t buffer[MRC_TRANSMIT_CAPACITY];
    memset(buffer, 0xA5, sizeof buffer); /* exposes reserved bits and pads left unwritten */
    struct mrc_transmit transmit = {.data = buffer};
    while (append_packet(&transmit, envelope)) {
    }
    print_hex(buffer, transmit.size);
}

static void decode(struct mrc_envelope *envelope) {
    size_t size;
    uint8_t *data = from_hex(next_word(), &size);
    struct mrc_packet packet;
    memset(&packet, 0, sizeof packet);
    bool verified = mrc_icrc.open(envelope, data, size) == MRC_GENUINE,
         decoded = mrc_packet_decode(&packet, data, size - MRC_ICRC_SIZE);
    printf("verified=%d decoded=%d", verified, decoded);
    for (const struct field *field = fields; decoded && field->name; field++) {
        uint64_t value = 0;
        memcpy(&value, (char *)&packet + field->offset, field->size);
        printf(" %s=%" PRIu64, field->name, value);
    }
    if (decoded && mrc_opcode_is_write(packet.opcode)) {
        printf(" payload=");
        print_hex(packet.write.payload, packet.write.payload_size);
    }
    free(data);
}

int main(void) {
    static char line[4 * MRC_TRANSMIT_CAPACITY];
    while (fgets(line, sizeof line, stdin)) {
        bool encoding = strcmp(strtok(line, " "), "encode") == 0;
        struct mrc_address source = next_address(), destination = next_address();
        struct mrc_envelope envelope = {
            .protection = &mrc_icrc, .source = &source, .destination = &destination};
        envelope.source_port = (uint16_t)strtoul(next_word(), NULL, 10);
        envelope.destination_port = (uint16_t)strtoul(next_word(), NULL, 10);
        (encoding ? encode : decode)(&envelope);
        putchar('\n');
    }
    return 0;
}
