/* Plain sockets: one send for each GSO burst, and batched GRO reads. */
#include "bare.h"

#include <errno.h>
#include <sys/socket.h>

enum {
    BATCH = 4
};

static int sockets[SOURCE_PORTS], listener;
static _Alignas(64) uint8_t buffers[BATCH][BURST_BYTES];

static void open_sender(struct loop *loop) {
    open_gso_sockets(loop, sockets);
}

/* Bursts that leave back to back share one wake-up of the receiver, as those of an io_uring batch do. */
static void send_bursts(struct loop *loop) {
    static unsigned turn;
    for (int i = 0; i < BATCH; i++)
        build_burst(loop, buffers[i]);
    /* The receiver may leave first, and its port then answers with an ICMP error. */
    for (int i = 0; i < BATCH; i++)
        if (send(sockets[turn++ % SOURCE_PORTS], buffers[i], loop->burst_size, 0) < 0 &&
            errno != ECONNREFUSED)
            need(-1, "send");
}

static void open_receiver(struct loop *loop) {
    listener = open_gro_socket(loop);
}

static void receive_bursts(struct loop *loop) {
    struct iovec spaces[BATCH];
    struct mmsghdr messages[BATCH];
    for (int i = 0; i < BATCH; i++) {
        spaces[i] = (struct iovec){buffers[i], BURST_BYTES};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &spaces[i], .msg_iovlen = 1}};
    }
    int count = recvmmsg(listener, messages, BATCH, MSG_WAITFORONE, NULL);
    for (int i = 0; i < count; i++)
        place_burst(loop, buffers[i], messages[i].msg_len);
}

const struct datapath datapaths[] = {{"udp-loop", open_sender, send_bursts, open_receiver, receive_bursts},
                                     {0}};
