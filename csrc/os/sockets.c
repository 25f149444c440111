#include "os/sockets.h"

#include "os/system.h"
#include "os/udp.h"
#include "util/address.h"

#include <linux/filter.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    IPV6_FLOWINFO_OPTION = 11,
    BIND_TO_INDEX_OPTION = 62,
    AUTO_FLOW_LABEL_OPTION = 70,
    MOST_DRAWS = 256, /* of a port, until one is not reserved */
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

static void prepare_to_receive(int socket, const struct mrc_settings *settings) {
    set_option(socket, IPPROTO_IP, IP_PKTINFO, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    set_option(socket, IPPROTO_IP, IP_RECVTOS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    set_option(socket, IPPROTO_IPV6, IPV6_FLOWINFO_OPTION, 1);
    set_option(socket, SOL_UDP, UDP_GRO, 1);
    set_option(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1); /* the specification sends a zero checksum */
    set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(socket, SOL_SOCKET, SO_RCVBUF, (int)settings->socket_buffer);
}

/* The kernel hands each packet to the socket of the thread that owns its queue pair. */
static int steer(int socket, unsigned shard_count) {
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, QUEUE_PAIR_LOW_BYTE),
                                 BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, shard_count),
                                 BPF_STMT(BPF_RET | BPF_A, 0)};
    struct sock_fprog program;
    memset(&program, 0, sizeof program); /* its padding goes to the kernel too */
    program.len = sizeof code / sizeof *code;
    program.filter = code;
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ? errno : 0;
}

static bool is_reserved(const struct mrc_settings *settings, uint16_t port) {
    for (const struct mrc_port_range *range = settings->reserved;
         range < settings->reserved + MRC_RESERVED_RANGES; range++)
        if ((uint16_t)(port - range->first) < range->count)
            return true;
    return false;
}

/* With `shares`, it joins the sockets that this endpoint has on that port already. */
static int open_socket(struct mrc_sockets *sockets, const struct mrc_settings *settings, int *socket,
                       uint16_t *port, bool shares, uint32_t vrf) {
    for (unsigned draws = 1;; draws++) {
        uint16_t bound = *port;
        if ((*socket = create(sockets)) < 0)
            return errno;
        if (shares)
            set_option(*socket, SOL_SOCKET, SO_REUSEPORT, 1);
        if (vrf && setsockopt(*socket, SOL_SOCKET, BIND_TO_INDEX_OPTION, &vrf, sizeof vrf) != 0)
            return errno;
        int error = bind_port(sockets, *socket, &bound);
        if (error)
            return error;
        if (*port || !is_reserved(settings, bound) || draws == MOST_DRAWS) {
            *port = bound;
            prepare_to_receive(*socket, settings);
            set_option(*socket, SOL_SOCKET, SO_NO_CHECK, settings->exact_udp);
            return 0;
        }
        mrc_close_descriptor(socket);
    }
}

static int open_listeners(struct mrc_sockets *sockets, struct mrc_settings *settings) {
    struct mrc_config *config = &settings->config;
    for (unsigned shard = 0; shard < config->shard_count; shard++) {
        /* The first binds alone, so that a port in use by another endpoint is an error and not shared. */
        int error = open_socket(sockets, settings, &sockets->listeners[shard], &config->port, shard > 0, 0);
        if (error)
            return error;
        set_option(sockets->listeners[shard], SOL_SOCKET, SO_REUSEPORT, config->shard_count > 1);
        set_option(sockets->listeners[shard], SOL_SOCKET, SO_RXQ_OVFL, 1);
    }
    return config->shard_count > 1 ? steer(sockets->listeners[0], config->shard_count) : 0;
}

static int watch(const struct mrc_sockets *sockets, unsigned shard, int socket, uint16_t ev_port) {
    union mrc_other_socket other = {0};
    other.socket = socket;
    other.ev_port = ev_port;
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = other.packed};
    return epoll_ctl(sockets->others[shard], EPOLL_CTL_ADD, socket, &event) ? errno : 0;
}

int mrc_sockets_join_vrf(struct mrc_sockets *sockets, const struct mrc_settings *settings, uint32_t vrf) {
    unsigned index = 0, shards = settings->config.shard_count;
    uint16_t port = settings->config.port;
    while (index < MRC_MAX_PLANES && sockets->vrfs[index] && sockets->vrfs[index] != vrf)
        index++;
    /* Under `ip vrf exec`, every socket is bound to a VRF already. */
    if (index == MRC_MAX_PLANES || sockets->vrfs[index] ||
        get_option(sockets->listeners[0], BIND_TO_INDEX_OPTION))
        return 0;
    int *listeners = sockets->vrf_listeners[index], error = 0;
    sockets->vrfs[index] = vrf;
    set_option(sockets->listeners[0], SOL_SOCKET, SO_REUSEPORT, 1);
    for (unsigned shard = 0; !error && shard < shards; shard++)
        if (!(error = open_socket(sockets, settings, &listeners[shard], &port, true, vrf)))
            error = watch(sockets, shard, listeners[shard], 0);
    return error || shards == 1 ? error : steer(listeners[0], shards);
}

void mrc_sockets_init(struct mrc_sockets *sockets) {
    *sockets = (struct mrc_sockets){.family = AF_INET6};
    memset(sockets->listeners, -1, sizeof sockets->listeners);
    memset(sockets->ev_sockets, -1, sizeof sockets->ev_sockets);
    memset(sockets->vrf_listeners, -1, sizeof sockets->vrf_listeners);
    memset(sockets->others, -1, sizeof sockets->others);
}

int mrc_sockets_open(struct mrc_sockets *sockets, struct mrc_settings *settings) {
    struct mrc_config *config = &settings->config;
    settings->failed = "bind the endpoint's UDP port";
    int error = open_listeners(sockets, settings), stride;
    if (error)
        return error;
    settings->failed = "open a socket for each path";
    for (unsigned shard = 0; shard < config->shard_count; shard++)
        if ((sockets->others[shard] = epoll_create1(EPOLL_CLOEXEC)) < 0)
            return errno;
    for (unsigned ev = 0; ev < config->ev_count; ev++) {
        uint16_t *port = &config->evs[ev].source_port;
        if ((error = open_socket(sockets, settings, &sockets->ev_sockets[ev], port, false, 0)) ||
            (error = watch(sockets, ev % config->shard_count, sockets->ev_sockets[ev], *port)))
            return error;
    }
    /* Linux makes up a label in place of 0. Where other EVs have labels, switches read this one's too. */
    bool labelled = false;
    for (unsigned ev = 0; ev < config->ev_count; ev++)
        labelled |= config->evs[ev].flow_label != 0;
    for (unsigned ev = 0; labelled && ev < config->ev_count; ev++)
        if (!config->evs[ev].flow_label)
            set_option(sockets->ev_sockets[ev], IPPROTO_IPV6, AUTO_FLOW_LABEL_OPTION, 0);
    sockets->segments = !settings->exact_udp && getsockopt(sockets->listeners[0], SOL_UDP, UDP_SEGMENT,
                                                           &stride, &(socklen_t){sizeof stride}) == 0;
    sockets->receive_buffer = get_option(sockets->listeners[0], SO_RCVBUF);
    sockets->send_buffer = get_option(sockets->listeners[0], SO_SNDBUF);
    return 0;
}

void mrc_sockets_close(struct mrc_sockets *sockets) {
    for (size_t shard = 0; shard < MRC_MAX_THREADS; shard++) {
        mrc_close_descriptor(&sockets->listeners[shard]);
        mrc_close_descriptor(&sockets->others[shard]);
        for (size_t index = 0; index < MRC_MAX_PLANES; index++)
            mrc_close_descriptor(&sockets->vrf_listeners[index][shard]);
    }
    for (size_t ev = 0; ev < MRC_MAX_EVS; ev++)
        mrc_close_descriptor(&sockets->ev_sockets[ev]);
}

/* The number that follows `label` in a small file, or `otherwise`. */
static uint64_t read_number(const char *path, const char *label, uint64_t otherwise) {
    char text[512] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *found = text[0] ? strstr(text, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, 10) : otherwise;
}

/* Each endpoint takes a hundredth of the ports that are left, so that there are always some for the next, and
 * never the last eighth, which everything else on the host needs. */
unsigned mrc_sockets_affordable(void) {
    static const char range[] = "/proc/sys/net/ipv4/ip_local_port_range";
    uint64_t ports = mrc_sub_sat(read_number(range, "\t", 60999), read_number(range, "", 32768));
    uint64_t used = read_number("/proc/thread-self/net/sockstat", "UDP: inuse ", 0) +
                    read_number("/proc/thread-self/net/sockstat6", "UDP6: inuse ", 0);
    struct rlimit descriptors = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return (unsigned)mrc_min(mrc_sub_sat(ports - ports / 8, used) / 100, descriptors.rlim_cur / 12);
}
