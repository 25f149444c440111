#include "os/sockets.h"

#include "os/system.h"
#include "os/udp.h"
#include "util/address.h"

#include <linux/filter.h>
#include <netinet/udp.h>

enum {
    IPV6_FLOWINFO_OPTION = 11,
    SEND_BUFFER = 1 << 20,
    QUEUE_PAIR_LOW_BYTE = 7
};

static void set_option(int socket, int level, int name, int value) {
    /* Each is an optimisation or applies to one family only, so a refusal is not an error. */
    setsockopt(socket, level, name, &value, sizeof value);
}

static uint32_t get_option(int socket, int name) {
    int value = 0;
    getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return (uint32_t)value;
}

static int create(struct mrc_sockets *sockets) {
    int descriptor = socket(sockets->family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0 && errno == EAFNOSUPPORT) {
        sockets->family = AF_INET;
        descriptor = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    }
    if (descriptor < 0)
        return descriptor;
    set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_option(descriptor, IPPROTO_IP, IP_RECVERR, 1);
    set_option(descriptor, IPPROTO_IPV6, IPV6_RECVERR, 1);
    /* Never fragment, and believe our own probes rather than ICMP about the path's MTU. */
    set_option(descriptor, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    set_option(descriptor, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(descriptor, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    set_option(descriptor, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
    return descriptor;
}

static int bind_port(const struct mrc_sockets *sockets, int socket, uint16_t *port) {
    union mrc_socket_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(*port)}};
    socklen_t size = sizeof address.v6;
    if (sockets->family == AF_INET) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(*port)};
        size = sizeof address.v4;
    }
    if (bind(socket, &address.any, size) != 0 || getsockname(socket, &address.any, &size) != 0)
        return errno;
    mrc_socket_address_get(&address.any, &(struct mrc_address){0}, port);
    return 0;
}

static void prepare_to_receive(const struct mrc_sockets *sockets, int socket,
                               const struct mrc_settings *settings) {
    if (sockets->family == AF_INET)
        set_option(socket, IPPROTO_IP, IP_PKTINFO, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    set_option(socket, IPPROTO_IP, IP_RECVTOS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_FLOWINFO_OPTION, 1);
    set_option(socket, SOL_UDP, UDP_GRO, 1);
    set_option(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1); /* the specification sends a zero checksum */
    set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(socket, SOL_SOCKET, SO_RXQ_OVFL, 1);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, (int)settings->socket_buffer);
}

/* The kernel hands each packet to the socket of the thread that owns its queue pair. */
static int steer(int socket, unsigned shard_count) {
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, QUEUE_PAIR_LOW_BYTE),
                                 BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, shard_count),
                                 BPF_STMT(BPF_RET | BPF_A, 0)};
    struct sock_fprog program = {.len = sizeof code / sizeof *code, .filter = code};
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ? errno : 0;
}

static int open_listeners(struct mrc_sockets *sockets, struct mrc_settings *settings) {
    struct mrc_config *config = &settings->config;
    for (unsigned shard = 0; shard < config->shard_count; shard++) {
        int listener = sockets->listeners[shard] = create(sockets);
        if (listener < 0)
            return errno;
        prepare_to_receive(sockets, listener, settings);
        /* The first binds alone, so that a port in use by another endpoint is an error and not shared. */
        set_option(listener, SOL_SOCKET, SO_REUSEPORT, shard > 0);
        int error = bind_port(sockets, listener, &config->port);
        if (error)
            return error;
        set_option(listener, SOL_SOCKET, SO_REUSEPORT, config->shard_count > 1);
    }
    return config->shard_count > 1 ? steer(sockets->listeners[0], config->shard_count) : 0;
}

void mrc_sockets_init(struct mrc_sockets *sockets) {
    *sockets = (struct mrc_sockets){.family = AF_INET6, .router = -1};
    memset(sockets->listeners, -1, sizeof sockets->listeners);
    memset(sockets->ev_sockets, -1, sizeof sockets->ev_sockets);
}

int mrc_sockets_open(struct mrc_sockets *sockets, struct mrc_settings *settings) {
    settings->failed = "bind the endpoint's UDP port";
    int error = open_listeners(sockets, settings);
    if (error)
        return error;
    settings->failed = "open a socket for each path";
    for (unsigned ev = 0; ev < settings->config.ev_count; ev++) {
        int ev_socket = sockets->ev_sockets[ev] = create(sockets);
        if (ev_socket < 0)
            return errno;
        set_option(ev_socket, SOL_SOCKET, SO_RCVBUF, 4096); /* it only ever holds ICMP errors */
        if ((error = bind_port(sockets, ev_socket, &settings->config.evs[ev].source_port)))
            return error;
    }
    if ((sockets->router = create(sockets)) < 0)
        return errno;
    int stride;
    sockets->segments =
        getsockopt(sockets->router, SOL_UDP, UDP_SEGMENT, &stride, &(socklen_t){sizeof stride}) == 0;
    sockets->receive_buffer = get_option(sockets->listeners[0], SO_RCVBUF);
    sockets->send_buffer = get_option(sockets->listeners[0], SO_SNDBUF);
    return 0;
}

void mrc_sockets_close(struct mrc_sockets *sockets) {
    for (size_t shard = 0; shard < MRC_MAX_THREADS; shard++)
        mrc_close_descriptor(&sockets->listeners[shard]);
    for (size_t ev = 0; ev < MRC_MAX_EVS; ev++)
        mrc_close_descriptor(&sockets->ev_sockets[ev]);
    mrc_close_descriptor(&sockets->router);
}

int mrc_sockets_find_source(const struct mrc_sockets *sockets, struct mrc_route *route, uint16_t port) {
    union mrc_socket_address address;
    socklen_t size;
    if (!mrc_socket_address_set(&address, &size, sockets->family, &route->remote, port))
        return EAFNOSUPPORT;
    int error = connect(sockets->router, &address.any, size) ? errno : 0;
    size = sizeof address;
    if (!error && getsockname(sockets->router, &address.any, &size) == 0)
        mrc_socket_address_get(&address.any, &route->local, NULL);
    /* A connected socket would keep its source address for the next question. */
    if (connect(sockets->router, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) &&
        !error)
        error = errno;
    return error;
}

bool mrc_sockets_has_route(const struct mrc_sockets *sockets, const struct mrc_route *route, uint16_t port) {
    enum {
        LOOK_UP_ONLY = MSG_CONFIRM | 0x10 /* with the kernel's MSG_PROBE, nothing is sent */
    };
    union mrc_socket_address remote;
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = {0};
    struct msghdr message = {.msg_name = &remote, .msg_control = control, .msg_controllen = sizeof control};
    if (!mrc_socket_address_set(&remote, &message.msg_namelen, sockets->family, &route->remote, port))
        return false;
    struct cmsghdr *source = CMSG_FIRSTHDR(&message);
    if (mrc_address_is_v4(&route->local)) {
        *source = (struct cmsghdr){CMSG_LEN(sizeof(struct in_pktinfo)), IPPROTO_IP, IP_PKTINFO};
        memcpy(CMSG_DATA(source) + offsetof(struct in_pktinfo, ipi_spec_dst), route->local.bytes + 12, 4);
    } else {
        *source = (struct cmsghdr){CMSG_LEN(sizeof(struct in6_pktinfo)), IPPROTO_IPV6, IPV6_PKTINFO};
        memcpy(CMSG_DATA(source), route->local.bytes, 16);
    }
    message.msg_controllen = CMSG_ALIGN(source->cmsg_len);
    return sendmsg(sockets->router, &message, LOOK_UP_ONLY) == 0;
}
