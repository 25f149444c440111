#include "os/netlink.h"

#include "util/address.h"

#include <errno.h>

enum {
    ANSWER_BUFFER = 32768 /* the kernel puts no more in one datagram */
};

int mrc_netlink_open(void) {
    return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
}

void mrc_netlink_add(struct mrc_netlink_request *request, unsigned short type, const void *data,
                     size_t size) {
    size_t used = NLMSG_ALIGN(request->header.nlmsg_len);
    MRC_ASSERT(used + RTA_SPACE(size) <= sizeof *request);
    struct rtattr attribute = {.rta_len = (unsigned short)RTA_LENGTH(size), .rta_type = type};
    memcpy((uint8_t *)request + used, &attribute, sizeof attribute);
    memcpy((uint8_t *)request + used + sizeof attribute, data, size);
    request->header.nlmsg_len = (uint32_t)(used + RTA_SPACE(size));
}

int mrc_netlink_ask(int netlink, struct mrc_netlink_request *request, mrc_netlink_visitor *visit,
                    void *owner) {
    _Alignas(struct nlmsghdr) uint8_t buffer[ANSWER_BUFFER];
    bool dumps = (request->header.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
    request->header.nlmsg_flags |= NLM_F_REQUEST;
    if (send(netlink, request, request->header.nlmsg_len, 0) < 0)
        return errno;
    for (;;) {
        ssize_t left = recv(netlink, buffer, sizeof buffer, 0);
        if (left < 0 && errno != EINTR)
            return errno;
        for (struct nlmsghdr *message = (void *)buffer; NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_type == NLMSG_ERROR)
                return -((struct nlmsgerr *)NLMSG_DATA(message))->error;
            if (message->nlmsg_type == NLMSG_DONE || !visit(owner, message) ||
                !(dumps || message->nlmsg_flags & NLM_F_MULTI))
                return 0;
        }
    }
}

struct rtattr *mrc_netlink_find(void *attributes, size_t size, unsigned short type) {
    int left = (int)size;
    for (struct rtattr *at = attributes; RTA_OK(at, left); at = RTA_NEXT(at, left))
        if ((at->rta_type & NLA_TYPE_MASK) == type)
            return at;
    return NULL;
}

bool mrc_netlink_address(const struct rtattr *attribute, struct mrc_address *address) {
    size_t size = attribute ? RTA_PAYLOAD(attribute) : 0;
    if (size == 4)
        *address = mrc_address_from_v4(RTA_DATA(attribute));
    else if (size == sizeof *address)
        memcpy(address, RTA_DATA(attribute), size);
    return size == 4 || size == sizeof *address;
}
