/* io_uring: batched GSO sends, from registered memory without a copy or else with one, and a multishot
 * receive into a ring of provided buffers. */
#include "bare.h"

#include <errno.h>
#include <liburing.h>

enum {
    BATCH = 4,
    BUFFERS = 16,
    ENTRIES = 64
};

static struct io_uring ring;
static int sockets[SOURCE_PORTS], listener;
static _Alignas(4096) uint8_t buffers[BUFFERS][BURST_BYTES];
static _Alignas(65536) struct io_uring_buf provided[BUFFERS]; /* at the start of a page of any size */
static bool in_use[BUFFERS];

static void need_uring(int result, const char *step) {
    errno = -result;
    need(result, step);
}

static void open_ring(void) {
    unsigned flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
    need_uring(io_uring_queue_init(ENTRIES, &ring, flags), "io_uring_setup");
}

static void submit_and_wait(void) {
    struct io_uring_cqe *first;
    struct __kernel_timespec wait = {.tv_nsec = WAIT_MS * 1000000L};
    int result = io_uring_submit_and_wait_timeout(&ring, &first, 1, &wait, NULL);
    need_uring(result == -ETIME ? 0 : result, "io_uring_enter");
}

static void open_sender(struct loop *loop) {
    open_ring();
    open_gso_sockets(loop, sockets);
    need_uring(io_uring_register_files(&ring, sockets, SOURCE_PORTS), "IORING_REGISTER_FILES");
    struct iovec all = {buffers, sizeof buffers};
    need_uring(io_uring_register_buffers(&ring, &all, 1), "IORING_REGISTER_BUFFERS");
}

/* The lowest free buffers are the ones still in the cache. */
static void send_batch(struct loop *loop, bool zero_copy) {
    static unsigned turn;
    for (int i = 0, queued = 0; i < BUFFERS && queued < BATCH; i++) {
        if (in_use[i])
            continue;
        struct io_uring_sqe *request = io_uring_get_sqe(&ring);
        int file = (int)(turn++ % SOURCE_PORTS);
        build_burst(loop, buffers[i]);
        if (zero_copy)
            io_uring_prep_send_zc_fixed(request, file, buffers[i], loop->burst_size, 0, 0, 0);
        else
            io_uring_prep_send(request, file, buffers[i], loop->burst_size, 0);
        request->flags |= IOSQE_FIXED_FILE;
        request->user_data = (uint64_t)i;
        in_use[i] = true;
        queued++;
    }
    submit_and_wait();
    struct io_uring_cqe *done;
    while (io_uring_peek_cqe(&ring, &done) == 0) {
        if (!(done->flags & IORING_CQE_F_NOTIF) && done->res != -ECONNREFUSED)
            need_uring(done->res, zero_copy ? "IORING_OP_SEND_ZC" : "IORING_OP_SEND");
        if (!(done->flags & IORING_CQE_F_MORE))
            in_use[done->user_data] = false;
        io_uring_cqe_seen(&ring, done);
    }
}

static void send_zero_copy(struct loop *loop) {
    send_batch(loop, true);
}

static void send_copying(struct loop *loop) {
    send_batch(loop, false);
}

static void provide(unsigned short id) {
    struct io_uring_buf_ring *pool = (struct io_uring_buf_ring *)provided;
    io_uring_buf_ring_add(pool, buffers[id], BURST_BYTES, id, io_uring_buf_ring_mask(BUFFERS), 0);
    io_uring_buf_ring_advance(pool, 1);
}

static void arm_receive(void) {
    struct io_uring_sqe *request = io_uring_get_sqe(&ring);
    io_uring_prep_recv_multishot(request, listener, NULL, 0, 0);
    request->flags |= IOSQE_BUFFER_SELECT;
    request->buf_group = 0;
}

static void open_receiver(struct loop *loop) {
    open_ring();
    listener = open_gro_socket(loop);
    struct io_uring_buf_reg pool = {.ring_addr = (uintptr_t)provided, .ring_entries = BUFFERS};
    need_uring(io_uring_register_buf_ring(&ring, &pool, 0), "IORING_REGISTER_PBUF_RING");
    for (int id = 0; id < BUFFERS; id++)
        provide((unsigned short)id);
    arm_receive();
}

static void receive_bursts(struct loop *loop) {
    submit_and_wait();
    struct io_uring_cqe *done;
    while (io_uring_peek_cqe(&ring, &done) == 0) {
        if (done->res != -ENOBUFS)
            need_uring(done->res, "a multishot IORING_OP_RECV");
        if (done->flags & IORING_CQE_F_BUFFER) {
            unsigned short id = (unsigned short)(done->flags >> IORING_CQE_BUFFER_SHIFT);
            place_burst(loop, buffers[id], (size_t)done->res);
            provide(id);
        }
        if (!(done->flags & IORING_CQE_F_MORE))
            arm_receive();
        io_uring_cqe_seen(&ring, done);
    }
}

const struct datapath datapaths[] = {
    {"uring-zero-copy", open_sender, send_zero_copy, open_receiver, receive_bursts},
    {"uring-copy", open_sender, send_copying, open_receiver, receive_bursts},
    {0}};
