#include "runtime/turn.h"

#include "os/guard.h"

#include <stdlib.h>

enum {
    BURSTS_PER_TURN = 8,
    PROBES_PER_TURN = 256,
    ERRORS_PER_TURN = 64,
    OTHERS_PER_TURN = 16,
    MAX_FORWARDED = 256,
    BULK_SIZE = 16384,
    TRICKLE_SIZE = 12288 /* per datagram: GRO is merging little or nothing */
};

static const uint64_t SLOW_SEND = 400 * MRC_MICROSECOND;
static const uint64_t OTHERS_INTERVAL = MRC_MILLISECOND;
static const uint64_t OTHERS_MEMORY =
    MRC_SECOND; /* they are read at every turn while they have brought data */
static const uint64_t LONGEST_TIMER_DELAY = 2 * MRC_MILLISECOND;

struct forwarded {
    struct mrc_list link;
    struct mrc_datagram datagram;
    int icmp_error; /* 0, or the data is what that error quoted */
    uint8_t data[];
};

/* Rare: GRO has merged two connections' packets, or the packet is for the whole endpoint. */
static void forward(struct mrc_worker *worker, uint32_t workers, const struct mrc_datagram *datagram,
                    int icmp_error) {
    struct mrc_endpoint *endpoint = worker->endpoint;
    for (; workers; workers &= workers - 1) {
        struct mrc_worker *other = endpoint->workers[__builtin_ctz(workers)];
        struct forwarded *copy =
            other->forwarded_count < MAX_FORWARDED ? malloc(sizeof *copy + datagram->size) : NULL;
        if (!copy)
            continue;
        *copy = (struct forwarded){.datagram = *datagram, .icmp_error = icmp_error};
        copy->datagram.data = memcpy(copy->data, datagram->data, datagram->size);
        pthread_mutex_lock(&endpoint->forwarding);
        mrc_link_before(&other->forwarded, &copy->link);
        other->forwarded_count++;
        pthread_mutex_unlock(&endpoint->forwarding);
        mrc_signal_set(other->kick);
    }
}

static struct forwarded *take_forwarded(struct mrc_worker *worker) {
    if (!worker->forwarded_count)
        return NULL;
    pthread_mutex_lock(&worker->endpoint->forwarding);
    struct mrc_list *link = mrc_list_pop(&worker->forwarded);
    worker->forwarded_count--;
    pthread_mutex_unlock(&worker->endpoint->forwarding);
    return MRC_CONTAINER(link, struct forwarded, link);
}

void mrc_turn_drop_forwarded(struct mrc_worker *worker) {
    for (struct forwarded *copy; (copy = take_forwarded(worker));)
        free(copy);
}

void mrc_turn_read_errors(struct mrc_worker *worker, int socket) {
    uint8_t quoted[MRC_SETUP_HEADER_SIZE];
    for (unsigned count = 0; count < ERRORS_PER_TURN; count++) {
        struct mrc_datagram datagram = {.data = quoted, .size = sizeof quoted};
        int error = 0;
        if (!mrc_udp_take_error(socket, quoted, &datagram.size, &error))
            return;
        if (error)
            forward(worker, mrc_engine_icmp_error(worker->engine, error, quoted, datagram.size), &datagram,
                    error);
    }
}

struct intake {
    size_t datagrams, bytes;
    bool more;
};

static void receive_from(struct mrc_worker *worker, int socket, uint16_t ev_port, struct intake *intake) {
    bool more;
    unsigned count = mrc_udp_receive(&worker->receiver, socket, &more);
    uint64_t now = mrc_worker_tick(worker);
    if (more && count == 0)
        mrc_turn_read_errors(worker, socket);
    intake->more |= more;
    intake->datagrams += count;
    for (unsigned index = 0; index < count; index++) {
        struct mrc_datagram datagram;
        if (!mrc_udp_datagram(&worker->receiver, index, now, &datagram))
            continue;
        intake->bytes += datagram.size;
        datagram.ev_port = ev_port;
        forward(worker, mrc_engine_receive(worker->engine, &datagram), &datagram, 0);
    }
}

static void receive_from_others(struct mrc_worker *worker, struct intake *intake) {
    struct epoll_event events[OTHERS_PER_TURN];
    int count = epoll_wait(worker->others, events, OTHERS_PER_TURN, 0);
    worker->others_polled_at = count == OTHERS_PER_TURN ? 0 : worker->now;
    intake->more |= count == OTHERS_PER_TURN;
    for (int index = 0; index < count; index++) {
        union mrc_other_socket other = {events[index].data.u64};
        if (events[index].events & EPOLLERR)
            mrc_turn_read_errors(worker, other.socket);
        if (events[index].events & EPOLLIN) {
            worker->others_heard_at = worker->now;
            receive_from(worker, other.socket, other.ev_port, intake);
        }
    }
}

static bool receive(struct mrc_worker *worker) {
    struct intake intake = {0};
    uint64_t long_message_packets = mrc_engine_long_message_packets(worker->engine);
    receive_from(worker, worker->socket, 0, &intake);
    bool is_backed_up = intake.more;
    uint64_t now = worker->received_at = worker->now;
    if (now - worker->others_heard_at < OTHERS_MEMORY || now - worker->others_polled_at > OTHERS_INTERVAL)
        receive_from_others(worker, &intake);
    for (unsigned left = worker->forwarded_count; left > 0; left--) {
        struct forwarded *copy = take_forwarded(worker);
        if (copy->icmp_error)
            mrc_engine_icmp_error(worker->engine, copy->icmp_error, copy->data, copy->datagram.size);
        else
            mrc_engine_receive(worker->engine, &copy->datagram);
        free(copy);
    }
    worker->unmerged = mrc_engine_long_message_packets(worker->engine) != long_message_packets &&
                       intake.bytes < intake.datagrams * TRICKLE_SIZE;
    if (intake.datagrams == 0)
        return intake.more;
    worker->heard_at = now;
    mrc_engine_set_pressure(worker->engine, is_backed_up ? mrc_udp_fullness(worker->socket) : 0,
                            worker->receiver.drops != worker->drops_seen);
    worker->drops_seen = worker->receiver.drops;
    if (intake.bytes >= BULK_SIZE)
        worker->bulk_at = mrc_worker_tick(worker);
    return intake.more;
}

static void seal(void *argument) {
    struct mrc_burst *burst = argument;
    mrc_burst_seal(burst, burst->transmit.data);
}

static enum mrc_send_outcome send_burst(struct mrc_worker *worker, struct mrc_burst *burst) {
    static const enum mrc_send_outcome outcomes[] = {[MRC_SENT] = MRC_SEND_DONE,
                                                     [MRC_SENT_UNSEGMENTED] = MRC_SEND_DONE,
                                                     [MRC_UNSENT_FILTERED] = MRC_SEND_DROPPED,
                                                     [MRC_UNSENT_BLOCKED] = MRC_SEND_BLOCKED,
                                                     [MRC_UNSENT_UNREACHABLE] = MRC_SEND_UNREACHABLE,
                                                     [MRC_UNSENT_TOO_BIG] = MRC_SEND_TOO_BIG};
    const struct mrc_transmit *transmit = &burst->transmit;
    int socket = transmit->ev < 0 ? worker->socket : worker->endpoint->sockets.ev_sockets[transmit->ev];
    uint64_t planned_at = worker->now;
    enum mrc_send_result result = mrc_udp_send(&worker->sender, socket, transmit);
    mrc_worker_tick(worker);
    burst->error = worker->sender.last_error;
    if (result == MRC_SENT_UNSEGMENTED)
        mrc_engine_log(worker->engine, (struct mrc_log_entry){.kind = MRC_EVENT_GSO_REFUSED,
                                                              .route = transmit->route,
                                                              .connection = burst->connection,
                                                              .plane = burst->plane,
                                                              .detail = (uint16_t)worker->sender.last_error});
    if (transmit->size >= BULK_SIZE)
        worker->bulk_at = worker->now;
    bool slow = outcomes[result] == MRC_SEND_DONE && worker->now - planned_at > SLOW_SEND;
    return slow ? MRC_SEND_DELAYED : outcomes[result];
}

/* Acknowledgements have no limit here, so they have left before the application hears of what they are for.
 */
bool mrc_turn_transmit(struct mrc_worker *worker, unsigned bursts) {
    struct mrc_burst burst;
    worker->held_bytes = worker->held_posts = 0;
    for (unsigned probes = 0; bursts && probes < PROBES_PER_TURN;) {
        mrc_engine_flush(worker->engine);
        if (!mrc_engine_plan(worker->engine, &burst))
            return false;
        burst.transmit.data = worker->staging;
        bool sealed = mrc_guard_run(seal, &burst);
        mrc_engine_sent(worker->engine, &burst, sealed ? send_burst(worker, &burst) : MRC_SEND_FAULT);
        bursts -= burst.has_data;
        probes += burst.protection && burst.packets[0].packet.opcode == MRC_PROBE;
    }
    return true;
}

bool mrc_turn(struct mrc_worker *worker) {
    bool more = receive(worker);
    /* What is still in the socket may be the very answer that a timer is waiting for. */
    uint64_t now = worker->now;
    if (!more || now - worker->timers_ran_at > LONGEST_TIMER_DELAY) {
        worker->timers_ran_at = now;
        mrc_engine_run_timers(worker->engine);
    }
    return mrc_turn_transmit(worker, BURSTS_PER_TURN) || more;
}
