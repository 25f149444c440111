/* The first part of a turn: from the sockets to the engine. */
#include "runtime/turn.h"

#include <stdlib.h>

enum {
    ERRORS_PER_TURN = 64,
    OTHERS_PER_TURN = 16,
    MAX_FORWARDED = 256,
    TRICKLE_SIZE = 12288 /* per datagram: GRO is merging little or nothing */
};

static const uint64_t OTHERS_INTERVAL = MRC_MILLISECOND;
static const uint64_t OTHERS_MEMORY = MRC_SECOND; /* they are read at every turn while they bring data */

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
    bool more, overflowed;
};

struct batch {
    struct mrc_datagram datagrams[MRC_RECEIVE_BATCH];
    uint32_t opened_for[MRC_RECEIVE_BATCH]; /* the connection, if all of a datagram's packets are its own */
    unsigned count;
    size_t bytes;
    bool more, failed;
};

static void read_batch(struct mrc_lane *lane, int socket, uint16_t ev_port, struct batch *batch) {
    unsigned count = mrc_udp_receive(&lane->receiver, socket, &batch->more);
    uint64_t now = count ? mrc_now() : 0;
    batch->failed = batch->more && count == 0;
    batch->count = 0;
    batch->bytes = 0;
    for (unsigned index = 0; index < count; index++) {
        struct mrc_datagram *datagram = &batch->datagrams[batch->count];
        if (!mrc_udp_datagram(&lane->receiver, index, now, datagram))
            continue;
        datagram->ev_port = ev_port;
        batch->bytes += datagram->size;
        batch->opened_for[batch->count++] = 0;
    }
}

static void open_ahead(struct mrc_worker *worker, struct batch *batch) {
    struct mrc_opener openers[MRC_RECEIVE_BATCH];
    for (unsigned index = 0; index < batch->count; index++)
        mrc_engine_get_opener(worker->engine, &batch->datagrams[index], &openers[index]);
    mrc_worker_step_out(worker);
    for (unsigned index = 0; index < batch->count; index++)
        if (mrc_opener_run(&openers[index], &batch->datagrams[index]))
            batch->opened_for[index] = openers[index].connection;
    mrc_wipe(openers, batch->count * sizeof *openers);
    mrc_worker_step_in(worker);
}

/* Giving up the lock reports what has finished, and that must wait until the ACKs for it have left. */
static bool may_step_out(const struct mrc_worker *worker) {
    return !mrc_engine_has_finished(worker->engine);
}

static void place(struct mrc_worker *worker, struct mrc_lane *lane, struct batch *batch) {
    mrc_lane_admit(lane);
    for (unsigned index = 0; index < batch->count; index++) {
        lane->defers_for = batch->opened_for[index];
        forward(worker, mrc_engine_receive(worker->engine, &batch->datagrams[index]),
                &batch->datagrams[index], 0);
    }
    mrc_lane_admit(NULL);
    if (!lane->copy_count)
        return;
    bool steps_out = may_step_out(worker);
    if (steps_out) {
        lane->copying = true;
        mrc_worker_step_out(worker);
    }
    mrc_lane_make_copies(lane);
    if (steps_out) {
        lane->copying = false;
        mrc_worker_step_in(worker);
    }
    if (lane->failed_count)
        mrc_engine_fence(worker->engine);
}

static void receive_from(struct mrc_worker *worker, struct mrc_lane *lane, int socket, uint16_t ev_port,
                         struct intake *intake) {
    struct batch batch;
    if (worker->now - worker->bulk_received_at < MRC_MILLISECOND && may_step_out(worker)) {
        mrc_worker_step_out(worker);
        read_batch(lane, socket, ev_port, &batch);
        mrc_worker_step_in(worker);
    } else {
        read_batch(lane, socket, ev_port, &batch);
        mrc_worker_tick(worker);
    }
    if (batch.bytes >= MRC_BULK_SIZE && may_step_out(worker) && !worker->closed)
        open_ahead(worker, &batch);
    if (worker->closed)
        return;
    if (batch.failed)
        mrc_turn_read_errors(worker, socket);
    uint32_t drops = lane->receiver.kernel_drops ? lane->receiver.kernel_drops - worker->kernel_drops : 0;
    if (drops && drops < INT32_MAX) {
        worker->kernel_drops += drops;
        worker->drops += drops;
        intake->overflowed = true;
    }
    worker->truncated += lane->receiver.truncated;
    intake->more |= batch.more;
    intake->datagrams += batch.count;
    intake->bytes += batch.bytes;
    place(worker, lane, &batch);
}

static void receive_from_others(struct mrc_worker *worker, struct mrc_lane *lane, struct intake *intake) {
    struct epoll_event events[OTHERS_PER_TURN];
    int count = epoll_wait(worker->others, events, OTHERS_PER_TURN, 0);
    worker->others_polled_at = count == OTHERS_PER_TURN ? 0 : worker->now;
    intake->more |= count == OTHERS_PER_TURN;
    for (int index = 0; index < count && !worker->closed; index++) {
        union mrc_other_socket other = {events[index].data.u64};
        if (events[index].events & EPOLLERR)
            mrc_turn_read_errors(worker, other.socket);
        if (events[index].events & EPOLLIN) {
            worker->others_heard_at = worker->now;
            receive_from(worker, lane, other.socket, other.ev_port, intake);
        }
    }
}

static void receive_forwarded(struct mrc_worker *worker) {
    for (unsigned left = worker->forwarded_count; left > 0; left--) {
        struct forwarded *copy = take_forwarded(worker);
        if (copy->icmp_error)
            mrc_engine_icmp_error(worker->engine, copy->icmp_error, copy->data, copy->datagram.size);
        else
            mrc_engine_receive(worker->engine, &copy->datagram);
        free(copy);
    }
}

bool mrc_turn_receive(struct mrc_worker *worker, struct mrc_lane *lane) {
    if (lane->receiving)
        return true;
    struct intake intake = {0};
    uint64_t long_message_packets = mrc_engine_long_message_packets(worker->engine);
    lane->receiving = true;
    receive_from(worker, lane, worker->socket, 0, &intake);
    bool is_backed_up = intake.more;
    uint64_t now = worker->received_at = worker->now;
    if (!worker->closed &&
        (now - worker->others_heard_at < OTHERS_MEMORY || now - worker->others_polled_at > OTHERS_INTERVAL))
        receive_from_others(worker, lane, &intake);
    lane->receiving = false;
    if (worker->closed)
        return false;
    receive_forwarded(worker);
    worker->unmerged = mrc_engine_long_message_packets(worker->engine) != long_message_packets &&
                       intake.bytes < intake.datagrams * TRICKLE_SIZE;
    if (intake.datagrams == 0)
        return intake.more;
    worker->heard_at = now;
    mrc_engine_set_pressure(worker->engine, is_backed_up ? mrc_udp_fullness(worker->socket) : 0,
                            intake.overflowed);
    if (intake.bytes >= MRC_BULK_SIZE)
        worker->bulk_at = worker->bulk_received_at = mrc_worker_tick(worker);
    return intake.more;
}
