#include "io/ports.h"

#include "core/address.h"
#include "io/system.h"
#include "io/udp.h"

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

static int create(struct mrc_ports *ports) {
    int descriptor = socket(ports->family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0 && errno == EAFNOSUPPORT) {
        ports->family = AF_INET;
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

static int bind_port(const struct mrc_ports *ports, int socket, uint16_t *port) {
    union mrc_socket_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(*port)}};
    socklen_t size = sizeof address.v6;
    if (ports->family == AF_INET) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(*port)};
        size = sizeof address.v4;
    }
    if (bind(socket, &address.any, size) != 0 || getsockname(socket, &address.any, &size) != 0)
        return errno;
    mrc_socket_address_get(&address.any, &(struct mrc_address){0}, port);
    return 0;
}

static void prepare_to_receive(const struct mrc_ports *ports, int socket, const struct mrc_options *options) {
    if (ports->family == AF_INET)
        set_option(socket, IPPROTO_IP, IP_PKTINFO, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    set_option(socket, IPPROTO_IP, IP_RECVTOS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_FLOWINFO_OPTION, 1);
    set_option(socket, SOL_UDP, UDP_GRO, options->offloads);
    set_option(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1); /* the specification sends a zero checksum */
    set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(socket, SOL_SOCKET, SO_RXQ_OVFL, 1);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, (int)options->socket_buffer);
}

/* The kernel hands each packet to the socket of the thread that owns its queue pair. */
static int steer(int socket, unsigned shard_count) {
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, QUEUE_PAIR_LOW_BYTE),
                                 BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, shard_count),
                                 BPF_STMT(BPF_RET | BPF_A, 0)};
    struct sock_fprog program = {.len = sizeof code / sizeof *code, .filter = code};
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ? errno : 0;
}

static int open_listeners(struct mrc_ports *ports, struct mrc_options *options) {
    struct mrc_config *config = &options->config;
    for (unsigned shard = 0; shard < config->shard_count; shard++) {
        int listener = ports->listeners[shard] = create(ports);
        if (listener < 0)
            return errno;
        prepare_to_receive(ports, listener, options);
        /* The first binds alone, so that a port in use by another endpoint is an error and not shared. */
        set_option(listener, SOL_SOCKET, SO_REUSEPORT, shard > 0);
        int error = bind_port(ports, listener, &config->port);
        if (error)
            return error;
        set_option(listener, SOL_SOCKET, SO_REUSEPORT, config->shard_count > 1);
    }
    return config->shard_count > 1 ? steer(ports->listeners[0], config->shard_count) : 0;
}

void mrc_ports_init(struct mrc_ports *ports) {
    *ports = (struct mrc_ports){.family = AF_INET6, .router = -1};
    memset(ports->listeners, -1, sizeof ports->listeners);
    memset(ports->sprayers, -1, sizeof ports->sprayers);
}

int mrc_ports_open(struct mrc_ports *ports, struct mrc_options *options) {
    options->failed = "bind the endpoint's UDP port";
    int error = open_listeners(ports, options);
    if (error)
        return error;
    options->failed = "open a socket for each path";
    for (unsigned ev = 0; ev < options->config.ev_count; ev++) {
        int sprayer = ports->sprayers[ev] = create(ports);
        if (sprayer < 0)
            return errno;
        set_option(sprayer, SOL_SOCKET, SO_RCVBUF, 4096); /* it only ever holds ICMP errors */
        if ((error = bind_port(ports, sprayer, &options->config.evs[ev].source_port)))
            return error;
    }
    if ((ports->router = create(ports)) < 0)
        return errno;
    int stride;
    ports->segments = options->offloads && getsockopt(ports->router, SOL_UDP, UDP_SEGMENT, &stride,
                                                      &(socklen_t){sizeof stride}) == 0;
    ports->receive_buffer = get_option(ports->listeners[0], SO_RCVBUF);
    ports->send_buffer = get_option(ports->listeners[0], SO_SNDBUF);
    return 0;
}

void mrc_ports_close(struct mrc_ports *ports) {
    for (size_t shard = 0; shard < MRC_MAX_SHARDS; shard++)
        mrc_close_descriptor(&ports->listeners[shard]);
    for (size_t ev = 0; ev < MRC_MAX_EVS; ev++)
        mrc_close_descriptor(&ports->sprayers[ev]);
    mrc_close_descriptor(&ports->router);
}

int mrc_ports_find_source(const struct mrc_ports *ports, struct mrc_route *route, uint16_t port) {
    union mrc_socket_address address;
    socklen_t size;
    if (!mrc_socket_address_set(&address, &size, ports->family, &route->remote, port))
        return EAFNOSUPPORT;
    int error = connect(ports->router, &address.any, size) ? errno : 0;
    size = sizeof address;
    if (!error && getsockname(ports->router, &address.any, &size) == 0)
        mrc_socket_address_get(&address.any, &route->local, NULL);
    /* A connected socket would keep its source address for the next question. */
    if (connect(ports->router, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) && !error)
        error = errno;
    return error;
}

bool mrc_ports_has_route(const struct mrc_ports *ports, const struct mrc_route *route, uint16_t port) {
    enum {
        LOOK_UP_ONLY = MSG_CONFIRM | 0x10 /* with the kernel's MSG_PROBE, nothing is sent */
    };
    union mrc_socket_address remote;
    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = {0};
    struct msghdr message = {.msg_name = &remote, .msg_control = control, .msg_controllen = sizeof control};
    if (!mrc_socket_address_set(&remote, &message.msg_namelen, ports->family, &route->remote, port))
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
    return sendmsg(ports->router, &message, LOOK_UP_ONLY) == 0;
}
