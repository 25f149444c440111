/* Lets a program's own datagrams use an endpoint's port, which may be the only one that a firewall admits. */
#include "os/system.h"
#include "runtime/endpoint.h"
#include "runtime/error.h"

#include <linux/filter.h>
#include <netinet/in.h>

enum {
    QUEUE_PAIR_LOW_BYTE = 7,
    FIRST_OWN_BYTE = 0xC0 /* opcodes and the set-up marker */
};

/* The engine threads' sockets come first in the port's group, and keep their packets. */
static int steer(int socket, uint8_t first_byte, unsigned threads) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first_byte, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, threads),           BPF_STMT(BPF_LD | BPF_B | BPF_ABS, QUEUE_PAIR_LOW_BYTE),
        BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, threads), BPF_STMT(BPF_RET | BPF_A, 0)};
    struct sock_fprog program;
    memset(&program, 0, sizeof program); /* its padding goes to the kernel too */
    program.len = sizeof code / sizeof *code;
    program.filter = code;
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program);
}

/* A descriptor, or -1 with errno set. */
static int join(int listener, uint8_t first_byte, unsigned threads) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        return -1;
    int joined = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (joined < 0)
        return -1;
    if ((address.ss_family == AF_INET6 &&
         setsockopt(joined, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) != 0) ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) != 0 ||
        setsockopt(joined, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)) != 0 ||
        bind(joined, (struct sockaddr *)&address, size) != 0 || steer(joined, first_byte, threads) != 0) {
        int error = errno;
        mrc_close_descriptor(&joined);
        errno = error;
    }
    return joined;
}

int mrc_endpoint_share_port(mrc_endpoint *endpoint, uint8_t first_byte) {
    MRC_REQUIRE_ENDPOINT(endpoint, "share the port");
    if (first_byte >= FIRST_OWN_BYTE)
        return mrc_fail(MRC_E_INVALID, "first_byte is %u; allowed: 0 to %d", first_byte, FIRST_OWN_BYTE - 1);
    pthread_mutex_lock(&endpoint->lock);
    int result = endpoint->closed ? mrc_fail_to(MRC_E_CLOSED, "share the port")
                                  : join(endpoint->sockets.listeners[0], first_byte, endpoint->worker_count);
    if (!endpoint->closed && result < 0)
        result = mrc_fail_errno(errno, "share the endpoint's port");
    pthread_mutex_unlock(&endpoint->lock);
    return result;
}
