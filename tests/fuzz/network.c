/* What the network can do to the datagrams that the engines really sent. */
#include "rig.h"
#include "util/address.h"
#include "util/crc32.h"

#include <errno.h>
#include <limits.h>

unsigned nic_of(const struct mrc_address *address) {
    return address->bytes[rig.v6 ? 7 : 14];
}

/* UINT_MAX for nobody's. */
unsigned owner_of(const struct mrc_address *address) {
    unsigned host = address->bytes[15] - 1U;
    struct mrc_address own = rig_address(host, nic_of(address));
    return nic_of(address) < NICS && mrc_address_equal(address, &own) ? host : UINT_MAX;
}

struct mrc_datagram arrival_of(const struct mrc_transmit *transmit) {
    uint16_t port = transmit->destination_port;
    return (struct mrc_datagram){.route = {.local = transmit->route.remote,
                                           .remote = transmit->route.local,
                                           .device = nic_of(&transmit->route.remote) + 1},
                                 .data = transmit->data,
                                 .size = transmit->size,
                                 .stride = transmit->stride,
                                 .source_port = transmit->source_port,
                                 .ev_port = port >= FIRST_EV_PORT ? port : 0,
                                 .traffic_class = transmit->traffic_class};
}

/* What stands in front of the dialler. False if it drops the packet. */
static bool pass_middlebox(struct mrc_transmit *transmit) {
    unsigned outside = rig.translation < 2 ? DIALLER : TRANSLATOR + rig.translation - 2;
    uint16_t shift = (uint16_t)(100 * rig.translation);
    struct mrc_route *route = &transmit->route;
    if (rig.drops_marks && transmit->traffic_class)
        return false;
    if (owner_of(&route->local) == DIALLER) {
        route->local = rig_address(outside, nic_of(&route->local));
        transmit->source_port += shift;
        return true;
    }
    if (owner_of(&route->remote) != outside)
        return false;
    route->remote = rig_address(DIALLER, nic_of(&route->remote));
    transmit->destination_port -= shift;
    return !rig.firewall || transmit->source_port == port_of(LISTENER);
}

void change_middlebox(struct side *side) {
    (void)side;
    uint64_t choice = take(1);
    rig.translation = choice % 4;
    rig.firewall = choice & 4;
    rig.drops_marks = choice >= 192;
}

void wire_add(const struct mrc_transmit *transmit) {
    struct mrc_transmit passed = *transmit;
    rig.bytes_to_stranger += owner_of(&transmit->route.remote) == STRANGER ? transmit->size : 0;
    if (!pass_middlebox(&passed) || rig.wire_count == WIRE_CAPACITY)
        return;
    unsigned host = owner_of(&passed.route.remote), port = passed.destination_port;
    if (host >= STRANGER ||
        (port != port_of(host) && port - FIRST_EV_PORT >= rig.sides[host].engine->context.config.ev_count))
        return;
    struct mrc_datagram *datagram = &rig.wire[rig.wire_count++];
    *datagram = arrival_of(&passed);
    datagram->data = memcpy(malloc(transmit->size), transmit->data, transmit->size);
}

static void remove_from_wire(struct mrc_datagram *datagram) {
    free(datagram->data);
    memmove(datagram, datagram + 1, (size_t)(rig.wire + --rig.wire_count - datagram) * sizeof *datagram);
}

void wire_clear(void) {
    while (rig.wire_count)
        free(rig.wire[--rig.wire_count].data);
    rig.tampered = false;
}

void receive(struct side *side, struct mrc_datagram datagram) {
    datagram.data = memcpy(malloc(datagram.size), datagram.data, datagram.size);
    datagram.arrived_at = rig.now;
    mrc_engine_receive(side->engine, &datagram);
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
    rig.tampered = true;
    if (host_of(side))
        reseal(datagram, datagram->data + start, size);
}

/* What a connection has learned from its peer. */
static uint64_t knowledge(const struct mrc_conn *connection) {
    const uint64_t facts[] = {connection->phase,
                              connection->responder.expected,
                              connection->requester.sacked,
                              connection->liveness.heard_at,
                              connection->qp.stats.packets_received,
                              connection->discovery.count,
                              connection->session.receive_epoch,
                              connection->session.window.end,
                              connection->engine->datagram_count};
    return mrc_crc32(0, facts, sizeof facts);
}

/* One bit of a sealed packet, of those that still lead it to its connection. */
void alter_sealed(struct side *side) {
    const struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    side = &rig.sides[owner_of(&datagram->route.local)];
    struct mrc_datagram altered = *datagram;
    uint8_t *data = datagram->data;
    const struct mrc_conn *connection = mrc_engine_find(side->engine, mrc_get24(data + 4));
    bool is_setup = data[0] == MRC_SETUP_MARKER;
    size_t bit = take(2) % (8 * (altered.size = altered.stride)), at = bit / 8;
    if (!connection ||
        !(is_setup ? data[8] & 1
                   : connection->qp.protection == &mrc_encryption && mrc_conn_is_live(connection)) ||
        (at >= 5 && at < 8) || (is_setup && at >= 16 && at < 32))
        return;
    uint8_t *copy = altered.data = memcpy(malloc(altered.size), data, altered.size);
    struct mrc_setup setup;
    bool is_whole = is_setup ? mrc_setup_decode(&setup, data, altered.size) &&
                                   setup.destination_tag == connection->tag &&
                                   setup.source_tag == connection->peer_tag
                             : true;
    if (is_whole && !rig.tampered) {
        uint64_t before = knowledge(connection);
        copy[at] ^= (uint8_t)(1 << bit % 8);
        receive(side, altered);
        CHECK(knowledge(connection) == before);
    }
    free(copy);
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

/* An ICMP error. */
void bounce_one(struct side *side) {
    const struct mrc_datagram *datagram = pick();
    if (!datagram)
        return;
    size_t size = mrc_min(take(1), datagram->size);
    uint8_t *quoted = memcpy(malloc(size), datagram->data, size);
    mrc_engine_icmp_error(side->engine, size % 4 ? ECONNREFUSED : EHOSTUNREACH, quoted, size);
    free(quoted);
}

void refuse_sends(struct side *side) {
    uint64_t choice = take(1);
    side->refusal =
        choice >= 240 ? MRC_SEND_DROPPED : (enum mrc_send_outcome)(choice % 4); /* the fourth is only slow */
    side->refusals_left = (uint8_t)(choice / 4);
}
