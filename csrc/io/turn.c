#include "io/turn.h"

#include "io/system.h"

#include <stdlib.h>

enum {
    BURSTS_PER_TURN = 8,
    SENDS_PER_TURN = 256,
    ERRORS_PER_TURN = 64,
    QUOTED_SIZE = 64,
    MAX_FORWARDED = 256,
    BULK_SIZE = 16384,
    TRICKLE_SIZE = 12288 /* per datagram: GRO is merging little or nothing */
};

static const uint64_t SLOW_SEND = 400 * MRC_MICROSECOND;
static const uint64_t TIMER_PATIENCE = 2 * MRC_MILLISECOND;

struct forwarded {
    struct mrc_link link;
    struct mrc_datagram datagram;
    bool unreachable; /* the data is what an ICMP error quoted */
    uint8_t data[];
};

static uint64_t tick(struct mrc_shard *shard) {
    uint64_t now = mrc_now();
    mrc_engine_set_time(shard->engine, now);
    return now;
}

/* Rare: GRO has merged two connections' packets, or the packet is for the whole endpoint. */
static void forward(struct mrc_shard *shard, uint32_t shards, const struct mrc_datagram *datagram,
                    bool unreachable) {
    struct mrc_endpoint *endpoint = shard->endpoint;
    for (; shards; shards &= shards - 1) {
        struct mrc_shard *other = endpoint->shards[__builtin_ctz(shards)];
        struct forwarded *copy =
            other->forwarded_count < MAX_FORWARDED ? malloc(sizeof *copy + datagram->size) : NULL;
        if (!copy)
            continue;
        *copy = (struct forwarded){.datagram = *datagram, .unreachable = unreachable};
        copy->datagram.data = memcpy(copy->data, datagram->data, datagram->size);
        pthread_mutex_lock(&endpoint->forwarding);
        mrc_link_before(&other->forwarded, &copy->link);
        other->forwarded_count++;
        pthread_mutex_unlock(&endpoint->forwarding);
        mrc_signal_set(other->kick);
    }
}

static struct forwarded *take_forwarded(struct mrc_shard *shard) {
    if (!shard->forwarded_count)
        return NULL;
    pthread_mutex_lock(&shard->endpoint->forwarding);
    struct mrc_link *link = mrc_list_pop(&shard->forwarded);
    shard->forwarded_count--;
    pthread_mutex_unlock(&shard->endpoint->forwarding);
    return MRC_CONTAINER(link, struct forwarded, link);
}

void mrc_turn_drop_forwarded(struct mrc_shard *shard) {
    for (struct forwarded *copy; (copy = take_forwarded(shard));)
        free(copy);
}

void mrc_turn_read_errors(struct mrc_shard *shard, int socket) {
    uint8_t quoted[QUOTED_SIZE];
    for (unsigned count = 0; count < ERRORS_PER_TURN; count++) {
        struct mrc_datagram datagram = {.data = quoted, .size = sizeof quoted};
        if (!mrc_udp_take_error(socket, quoted, &datagram.size))
            return;
        forward(shard, mrc_engine_port_unreachable(shard->engine, quoted, datagram.size), &datagram, true);
    }
}

static bool receive(struct mrc_shard *shard) {
    bool more;
    unsigned count = mrc_udp_receive(&shard->receiver, shard->socket, &more);
    uint64_t now = tick(shard);
    shard->received_at = now;
    if (more && count == 0)
        mrc_turn_read_errors(shard, shard->socket);
    size_t bytes = 0;
    const struct mrc_context *context = mrc_engine_context(shard->engine);
    uint64_t long_message_packets = context->long_message_packets;
    for (unsigned index = 0; index < count; index++) {
        struct mrc_datagram datagram;
        if (!mrc_udp_datagram(&shard->receiver, index, now, &datagram))
            continue;
        bytes += datagram.size;
        forward(shard, mrc_engine_receive(shard->engine, &datagram), &datagram, false);
    }
    for (unsigned left = shard->forwarded_count; left > 0; left--) {
        struct forwarded *copy = take_forwarded(shard);
        if (copy->unreachable)
            mrc_engine_port_unreachable(shard->engine, copy->data, copy->datagram.size);
        else
            mrc_engine_receive(shard->engine, &copy->datagram);
        free(copy);
    }
    shard->trickles =
        context->long_message_packets != long_message_packets && bytes < (size_t)count * TRICKLE_SIZE;
    if (count == 0)
        return more;
    shard->heard_at = now;
    mrc_engine_set_pressure(shard->engine, more ? mrc_udp_fullness(shard->socket) : 0,
                            shard->receiver.drops != shard->drops_seen);
    shard->drops_seen = shard->receiver.drops;
    if (bytes >= BULK_SIZE)
        shard->bulk_at = tick(shard);
    return more;
}

static void send_burst(struct mrc_shard *shard, const struct mrc_transmit *transmit) {
    static const enum mrc_send_failure failures[] = {[MRC_UNSENT_BLOCKED] = MRC_SEND_BLOCKED,
                                                     [MRC_UNSENT_UNREACHABLE] = MRC_SEND_UNREACHABLE,
                                                     [MRC_UNSENT_TOO_BIG] = MRC_SEND_TOO_BIG};
    int socket = transmit->ev < 0 ? shard->socket : shard->endpoint->ports.sprayers[transmit->ev];
    uint64_t built_at = mrc_shard_time(shard);
    enum mrc_send_result result = mrc_udp_send(&shard->sender, socket, transmit);
    uint64_t now = tick(shard);
    if (result > MRC_SENT_UNSEGMENTED)
        mrc_engine_send_failed(shard->engine, transmit, failures[result]);
    else if (now - built_at > SLOW_SEND)
        mrc_engine_send_delayed(shard->engine, transmit);
    if (result == MRC_SENT_UNSEGMENTED)
        mrc_context_log(mrc_engine_context(shard->engine),
                        (struct mrc_event){.kind = MRC_EVENT_GSO_REFUSED,
                                           .route = transmit->route,
                                           .connection = transmit->connection,
                                           .plane = transmit->plane,
                                           .detail = (uint16_t)shard->sender.last_error});
    if (transmit->size >= BULK_SIZE)
        shard->bulk_at = now;
}

bool mrc_turn_transmit(struct mrc_shard *shard, unsigned bursts) {
    struct mrc_transmit transmit = {.data = shard->staging};
    shard->held_bytes = shard->held_posts = 0;
    for (unsigned sends = 0; bursts && sends < SENDS_PER_TURN; sends++) {
        if (!mrc_engine_transmit(shard->engine, &transmit))
            return false;
        send_burst(shard, &transmit);
        bursts -= transmit.data_packets > 0;
    }
    return true;
}

bool mrc_turn(struct mrc_shard *shard) {
    bool more = receive(shard);
    /* What is still in the socket may be the very answer that a timer is waiting for. */
    uint64_t now = mrc_shard_time(shard);
    if (!more || now - shard->timers_ran_at > TIMER_PATIENCE) {
        shard->timers_ran_at = now;
        mrc_engine_run_timers(shard->engine);
    }
    return mrc_turn_transmit(shard, BURSTS_PER_TURN) || more;
}
