#include "os/udp.h"

#include "os/system.h"
#include "util/address.h"

#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <stdlib.h>

#ifndef IPV6_FLOWINFO
#define IPV6_FLOWINFO 11
#endif

enum {
    FLOW_LABEL_MASK = 0xFFFFF,
    BURST_BATCH = 4 /* whole GRO bursts, few enough to stay in the cache until they are placed */
};

bool mrc_socket_address_set(union mrc_socket_address *socket_address, socklen_t *size, int family,
                            const struct mrc_address *address, uint16_t port) {
    if (mrc_address_is_v4(address)) {
        /* A dual-stack socket takes these too. */
        socket_address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&socket_address->v4.sin_addr, address->bytes + 12, 4);
        *size = sizeof socket_address->v4;
        return true;
    }
    socket_address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&socket_address->v6.sin6_addr, address, sizeof *address);
    *size = sizeof socket_address->v6;
    return family == AF_INET6;
}

bool mrc_socket_address_get(const struct sockaddr *socket_address, struct mrc_address *address,
                            uint16_t *port) {
    const struct sockaddr_in *v4 = (const void *)socket_address;
    const struct sockaddr_in6 *v6 = (const void *)socket_address;
    if (socket_address->sa_family == AF_INET)
        *address = mrc_address_from_v4(&v4->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(address, &v6->sin6_addr, sizeof *address);
    else
        return false;
    if (port)
        *port = ntohs(socket_address->sa_family == AF_INET ? v4->sin_port : v6->sin6_port);
    return true;
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size) {
    struct cmsghdr *header = (void *)((uint8_t *)message->msg_control + message->msg_controllen);
    memset(header, 0, CMSG_SPACE(size));
    header->cmsg_level = level;
    header->cmsg_type = type;
    header->cmsg_len = CMSG_LEN(size);
    memcpy(CMSG_DATA(header), data, size);
    message->msg_controllen += CMSG_SPACE(size);
}

static void describe(struct msghdr *message, const struct mrc_transmit *transmit, bool labelled,
                     bool segmented) {
    const struct mrc_route *route = &transmit->route;
    int traffic_class = transmit->traffic_class;
    uint32_t device = mrc_route_is_pinned(route) ? route->device : 0;
    message->msg_controllen = 0;
    if (mrc_address_is_v4(&route->remote)) {
        struct in_pktinfo source = {.ipi_ifindex = (int)device};
        memcpy(&source.ipi_spec_dst, route->local.bytes + 12, 4);
        add_control(message, IPPROTO_IP, IP_PKTINFO, &source, sizeof source);
        add_control(message, IPPROTO_IP, IP_TOS, &traffic_class, sizeof traffic_class);
    } else {
        struct in6_pktinfo source = {.ipi6_ifindex = device};
        if (route->pinning != MRC_PINNED_ALONE)
            memcpy(&source.ipi6_addr, &route->local, sizeof route->local);
        add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof source);
        add_control(message, IPPROTO_IPV6, IPV6_TCLASS, &traffic_class, sizeof traffic_class);
        uint32_t label = htonl(transmit->flow_label);
        if (labelled)
            add_control(message, IPPROTO_IPV6, IPV6_FLOWINFO, &label, sizeof label);
    }
    uint16_t stride = (uint16_t)transmit->stride;
    if (segmented)
        add_control(message, SOL_UDP, UDP_SEGMENT, &stride, sizeof stride);
}

/* Returns 0 or an errno. What follows a first packet that was sent counts as sent, and at worst is lost. */
static int attempt(int socket, struct msghdr *message, const struct mrc_transmit *transmit, bool labelled,
                   bool segmented) {
    describe(message, transmit, labelled, segmented);
    if (segmented || transmit->size <= transmit->stride)
        return sendmsg(socket, message, MSG_DONTWAIT) < 0 ? errno : 0;
    struct mmsghdr messages[MRC_MAX_BURST];
    struct iovec vectors[MRC_MAX_BURST];
    unsigned count = 0;
    for (size_t offset = 0; offset < transmit->size && count < MRC_MAX_BURST; offset += transmit->stride) {
        vectors[count] =
            (struct iovec){transmit->data + offset, mrc_min(transmit->stride, transmit->size - offset)};
        messages[count] = (struct mmsghdr){.msg_hdr = *message};
        messages[count].msg_hdr.msg_iov = &vectors[count];
        count++;
    }
    int sent = sendmmsg(socket, messages, count, MSG_DONTWAIT);
    if (sent < 0)
        return errno;
    /* One packet refused, as by a firewall, need not take the others with it. */
    for (unsigned next = (unsigned)sent; next<count; next += sent> 0 ? (unsigned)sent : 1)
        sent = sendmmsg(socket, messages + next, count - next, MSG_DONTWAIT);
    return 0;
}

static bool device_segments(const struct mrc_udp_sender *sender, uint32_t device) {
    for (unsigned index = 0; index < sender->unsegmented_count; index++)
        if (sender->unsegmented_devices[index] == device)
            return false;
    return sender->segments;
}

static bool is_labelled(const struct mrc_udp_sender *sender, const struct mrc_transmit *transmit) {
    return sender->labels && transmit->flow_label && !mrc_address_is_v4(&transmit->route.remote);
}

bool mrc_udp_cork(const struct mrc_udp_sender *sender, int socket, const struct mrc_transmit *transmit) {
    union mrc_socket_address destination;
    _Alignas(struct cmsghdr) uint8_t control[MRC_CONTROL_CAPACITY];
    struct msghdr message = {.msg_name = &destination, .msg_control = control};
    if (!device_segments(sender, transmit->route.device) ||
        !mrc_socket_address_set(&destination, &message.msg_namelen, sender->family, &transmit->route.remote,
                                transmit->destination_port))
        return false;
    describe(&message, transmit, is_labelled(sender, transmit), true);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_MORE) == 0;
}

static enum mrc_send_result classify(int error) {
    switch (error) {
    case EPERM:
        return MRC_UNSENT_FILTERED;
    case ECONNREFUSED:
        return MRC_SENT;
    case EAGAIN:
    case EINTR:
    case ENOBUFS:
    case ENOMEM:
        return MRC_UNSENT_BLOCKED;
    case EMSGSIZE:
        return MRC_UNSENT_TOO_BIG;
    default:
        return MRC_UNSENT_UNREACHABLE;
    }
}

enum mrc_send_result mrc_udp_send(struct mrc_udp_sender *sender, int socket,
                                  const struct mrc_transmit *transmit) {
    union mrc_socket_address destination;
    _Alignas(struct cmsghdr) uint8_t control[MRC_CONTROL_CAPACITY];
    struct iovec vector = {transmit->data, transmit->size};
    struct msghdr message = {
        .msg_name = &destination, .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control};
    if (!mrc_socket_address_set(&destination, &message.msg_namelen, sender->family, &transmit->route.remote,
                                transmit->destination_port))
        return MRC_UNSENT_UNREACHABLE;
    bool several = transmit->size > transmit->stride;
    bool segmented = several && device_segments(sender, transmit->route.device);
    bool labelled = is_labelled(sender, transmit);
    sender->unsegmented_sends += several && !segmented;
    int error = attempt(socket, &message, transmit, labelled, segmented);
    /* An ICMP error about any peer fails the socket's next send, whoever that is for. */
    for (int retries = 0; retries < 2 && error && error != EAGAIN && error != ENOBUFS && error != EPERM;
         retries++)
        error = attempt(socket, &message, transmit, labelled, segmented);
    if (!error)
        return MRC_SENT;
    sender->errors++;
    sender->last_error = error;
    /* Labels are refused once any socket in the namespace holds an exclusive lease on one. */
    if (error == EINVAL && labelled && !attempt(socket, &message, transmit, false, segmented)) {
        sender->labels = false;
        return MRC_SENT;
    }
    /* Older kernels also say EINVAL for a segment above the MTU; sent singly, that is told apart. */
    if (segmented && (error == EIO || error == EINVAL) &&
        !(error = attempt(socket, &message, transmit, labelled, false))) {
        sender->unsegmented_sends++;
        if (sender->unsegmented_count < MRC_MAX_NICS)
            sender->unsegmented_devices[sender->unsegmented_count++] = transmit->route.device;
        else
            sender->segments = false;
        return MRC_SENT_UNSEGMENTED;
    }
    return classify(error);
}

bool mrc_udp_receiver_init(struct mrc_udp_receiver *receiver) {
    receiver->buffers = aligned_alloc(64, (size_t)MRC_RECEIVE_BATCH * MRC_DATAGRAM_CAPACITY);
    if (!receiver->buffers)
        return false;
    for (size_t index = 0; index < MRC_RECEIVE_BATCH; index++) {
        receiver->vectors[index] =
            (struct iovec){receiver->buffers + index * MRC_DATAGRAM_CAPACITY, MRC_DATAGRAM_CAPACITY};
        receiver->messages[index].msg_hdr = (struct msghdr){.msg_name = &receiver->sources[index],
                                                            .msg_iov = &receiver->vectors[index],
                                                            .msg_iovlen = 1,
                                                            .msg_control = receiver->controls[index]};
    }
    receiver->batch = receiver->used = MRC_RECEIVE_BATCH;
    return true;
}

void mrc_udp_receiver_free(struct mrc_udp_receiver *receiver) {
    free(receiver->buffers);
    receiver->buffers = NULL;
}

unsigned mrc_udp_receive(struct mrc_udp_receiver *receiver, int socket, bool *more) {
    for (unsigned index = 0; index < receiver->used; index++) {
        receiver->messages[index].msg_hdr.msg_namelen = sizeof receiver->sources[index];
        receiver->messages[index].msg_hdr.msg_controllen = MRC_CONTROL_CAPACITY;
    }
    receiver->kernel_drops = receiver->truncated = 0;
    int count = recvmmsg(socket, receiver->messages, receiver->batch, MSG_DONTWAIT, NULL);
    receiver->used = count > 0 ? (unsigned)count : 0;
    *more = count < 0 ? errno != EAGAIN && errno != EBADF : receiver->used == receiver->batch;
    if (count <= 0)
        return 0;
    size_t bytes = 0;
    for (unsigned index = 0; index < receiver->used; index++)
        bytes += receiver->messages[index].msg_len;
    receiver->batch = bytes / receiver->used > MRC_DATAGRAM_CAPACITY / 4 ? BURST_BATCH : MRC_RECEIVE_BATCH;
    receiver->wall_clock = mrc_clock(CLOCK_REALTIME);
    return receiver->used;
}

static int integer_of(struct cmsghdr *header) {
    int value;
    memcpy(&value, CMSG_DATA(header), sizeof value);
    return value;
}

static void read_ip_control(struct cmsghdr *header, struct mrc_datagram *datagram) {
    bool v4 = header->cmsg_level == IPPROTO_IP;
    if (v4 && header->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo destination;
        memcpy(&destination, CMSG_DATA(header), sizeof destination);
        datagram->route.local = mrc_address_from_v4(&destination.ipi_addr);
        datagram->route.device = (uint32_t)destination.ipi_ifindex;
    } else if (v4 && header->cmsg_type == IP_TOS) {
        datagram->traffic_class = *CMSG_DATA(header);
    } else if (!v4 && header->cmsg_type == IPV6_PKTINFO) {
        struct in6_pktinfo destination;
        memcpy(&destination, CMSG_DATA(header), sizeof destination);
        memcpy(&datagram->route.local, &destination.ipi6_addr, sizeof datagram->route.local);
        datagram->route.device = destination.ipi6_ifindex;
    } else if (!v4 && header->cmsg_type == IPV6_TCLASS) {
        datagram->traffic_class = (uint8_t)integer_of(header);
    } else if (!v4 && header->cmsg_type == IPV6_FLOWINFO) {
        datagram->flow_label = ntohl((uint32_t)integer_of(header)) & FLOW_LABEL_MASK;
    }
}

bool mrc_udp_datagram(struct mrc_udp_receiver *receiver, unsigned index, uint64_t now,
                      struct mrc_datagram *datagram) {
    struct msghdr *message = &receiver->messages[index].msg_hdr;
    size_t size = receiver->messages[index].msg_len;
    *datagram = (struct mrc_datagram){
        .data = receiver->vectors[index].iov_base, .size = size, .stride = size, .arrived_at = now};
    if (message->msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        receiver->truncated++;
        return false;
    }
    for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header; header = CMSG_NXTHDR(message, header)) {
        if (header->cmsg_level == IPPROTO_IP || header->cmsg_level == IPPROTO_IPV6) {
            read_ip_control(header, datagram);
        } else if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_GRO) {
            datagram->stride = (size_t)integer_of(header);
        } else if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SO_RXQ_OVFL) {
            receiver->kernel_drops = (uint32_t)integer_of(header);
        } else if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_TIMESTAMPNS) {
            /* The stamp is on the wall clock, which may step, so it only gives the time spent queued. */
            struct timespec stamp;
            memcpy(&stamp, CMSG_DATA(header), sizeof stamp);
            uint64_t queued = mrc_sub_sat(receiver->wall_clock, mrc_from_timespec(stamp));
            datagram->arrived_at = mrc_sub_sat(now, mrc_min(queued, MRC_SECOND));
        }
    }
    return mrc_socket_address_get(&receiver->sources[index].any, &datagram->route.remote,
                                  &datagram->source_port);
}

double mrc_udp_fullness(int socket) {
    uint32_t memory[SK_MEMINFO_VARS];
    socklen_t size = sizeof memory;
    if (getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory, &size) != 0 || memory[SK_MEMINFO_RCVBUF] == 0)
        return 0;
    return (double)memory[SK_MEMINFO_RMEM_ALLOC] / memory[SK_MEMINFO_RCVBUF];
}

bool mrc_udp_take_error(int socket, uint8_t *quoted, size_t *size, int *error) {
    _Alignas(struct cmsghdr) uint8_t control[2 * MRC_CONTROL_CAPACITY];
    struct iovec vector = {quoted, *size};
    struct msghdr message = {
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(socket, &message, MSG_ERRQUEUE | MSG_DONTWAIT);
    *size = 0;
    if (got < 0) {
        /* An error that found the queue full is still pending, and would keep the socket signalled. */
        int pending;
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){sizeof pending});
        return false;
    }
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
        struct sock_extended_err report;
        if (!(header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_RECVERR) &&
            !(header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_RECVERR))
            continue;
        memcpy(&report, CMSG_DATA(header), sizeof report);
        *error = (int)report.ee_errno;
        if (report.ee_origin != SO_EE_ORIGIN_LOCAL && *error != EMSGSIZE)
            *size = (size_t)got;
    }
    return true;
}
