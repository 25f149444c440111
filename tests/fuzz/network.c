/* What the network can do to the datagrams that the engines really sent. */
#include "rig.h"
#include "util/address.h"
#include "util/crc32.h"

static unsigned owner_of(const struct mrc_address *address) {
    for (unsigned host = DIALLER; host <= STRANGER; host++)
        for (unsigned nic = 0; nic < NICS; nic++) {
            struct mrc_address own = rig_address(host, nic);
            if (mrc_address_equal(address, &own))
                return host;
        }
    return STRANGER + 1;
}

struct mrc_datagram arrival_of(const struct mrc_transmit *transmit) {
    return (struct mrc_datagram){.route = {.local = transmit->route.remote, .remote = transmit->route.local},
                                 .data = transmit->data,
                                 .size = transmit->size,
                                 .stride = transmit->stride,
                                 .source_port = transmit->source_port,
                                 .traffic_class = transmit->traffic_class};
}

void wire_add(const struct mrc_transmit *transmit) {
    unsigned host = owner_of(&transmit->route.remote);
    rig.bytes_to_stranger += host == STRANGER ? transmit->size : 0;
    if (host >= STRANGER || transmit->destination_port != port_of(host) || rig.wire_count == WIRE_CAPACITY)
        return;
    struct mrc_datagram *datagram = &rig.wire[rig.wire_count++];
    *datagram = arrival_of(transmit);
    datagram->data = memcpy(malloc(transmit->size), transmit->data, transmit->size);
}

static void remove_from_wire(struct mrc_datagram *datagram) {
    free(datagram->data);
    memmove(datagram, datagram + 1, (size_t)(rig.wire + --rig.wire_count - datagram) * sizeof *datagram);
}

void wire_clear(void) {
    while (rig.wire_count)
        free(rig.wire[--rig.wire_count].data);
}

void receive(struct side *side, struct mrc_datagram datagram) {
    const uint8_t *original = datagram.data;
    datagram.data = memcpy(malloc(datagram.size), original, datagram.size);
    datagram.arrived_at = rig.now;
    mrc_engine_receive(side->engine, &datagram);
    CHECK(memcmp(datagram.data, original, datagram.size) == 0);
    free(datagram.data);
}

static void deliver(struct mrc_datagram datagram) {
    receive(&rig.sides[owner_of(&datagram.route.local)], datagram);
}

static struct mrc_datagram *pick(void) {
    return rig.wire_count ? &rig.wire[take(1) % rig.wire_count] : NULL;
}

void deliver_all(struct side *side) {
    (void)side;
    for (size_t index = 0; index < rig.wire_count; index++)
        deliver(rig.wire[index]);
    wire_clear();
}

void deliver_one(struct side *side) {
    struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    datagram->traffic_class |= host_of(side) ? MRC_ECN_CE : 0;
    deliver(*datagram);
    remove_from_wire(datagram);
}

void duplicate_one(struct side *side) {
    (void)side;
    const struct mrc_datagram *datagram = pick();
    if (datagram)
        deliver(*datagram);
}

void drop_one(struct side *side) {
    (void)side;
    struct mrc_datagram *datagram = pick();
    if (datagram)
        remove_from_wire(datagram);
}

/* All that is bound for one NIC of this side. */
void drop_all(struct side *side) {
    struct mrc_address address = rig_address(host_of(side), take(1) % NICS);
    for (size_t index = rig.wire_count; index-- > 0;)
        if (mrc_address_equal(&rig.wire[index].route.local, &address))
            remove_from_wire(&rig.wire[index]);
}

static void reseal(const struct mrc_datagram *datagram, uint8_t *packet, size_t size) {
    struct mrc_envelope envelope =
        mrc_envelope_incoming(&mrc_icrc, datagram, port_of(owner_of(&datagram->route.local)));
    uint8_t masked = packet[4];
    if (packet[0] != MRC_SETUP_MARKER) {
        mrc_icrc.open(&envelope, packet, size);
        packet[4] = 0xFF;
    }
    mrc_put32(packet + size - 4, __builtin_bswap32(mrc_crc32(envelope.icrc_seed, packet, size - 4)));
    packet[4] = masked;
}

void pad_packet(struct mrc_datagram *datagram, size_t size) {
    memset(datagram->data + datagram->size, 0, size - datagram->size);
    datagram->size = datagram->stride = size;
    reseal(datagram, datagram->data, size);
}

/* Changes a byte near the start of one packet. On one side's turn, the checksum is made right again. */
void tamper(struct side *side) {
    struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    size_t start = take(1) * datagram->stride % datagram->size / datagram->stride * datagram->stride;
    size_t size = mrc_min(datagram->stride, datagram->size - start), offset = take(1) % size;
    datagram->data[start + offset] = (uint8_t)take(1);
    if (host_of(side))
        reseal(datagram, datagram->data + start, size);
}

void trim_one(struct side *side) {
    struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    struct mrc_datagram trimmed = *datagram;
    const struct mrc_dscp *dscp = &side->engine->context.config.dscp;
    trimmed.traffic_class = (uint8_t)((host_of(side) ? dscp->trimmed : dscp->trimmed_last_hop) << 2);
    trimmed.size = mrc_min(take(1), datagram->stride);
    deliver(trimmed);
    remove_from_wire(datagram);
}

/* ICMP "port unreachable". */
void bounce_one(struct side *side) {
    const struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    size_t size = mrc_min(take(1), datagram->size);
    uint8_t *quoted = memcpy(malloc(size), datagram->data, size);
    mrc_engine_port_unreachable(side->engine, quoted, size);
    free(quoted);
}

void refuse_sends(struct side *side) {
    uint64_t choice = take(1);
    side->refusal = (enum mrc_send_outcome)(choice % 4); /* the fourth is a send that was only slow */
    side->refusals_left = (uint8_t)(choice / 4);
}
