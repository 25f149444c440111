/* Questions to the kernel's routing netlink. */
#ifndef MRC_OS_NETLINK_H
#define MRC_OS_NETLINK_H

#include "util/base.h"

#include <sys/socket.h>

#include <linux/rtnetlink.h>

struct mrc_netlink_request {
    struct nlmsghdr header;
    union {
        struct ifinfomsg link;
        struct ifaddrmsg address;
        struct rtmsg route;
        uint8_t bytes[128];
    };
};

/* Returns whether it wants more. After false, a dump leaves the socket unusable. */
typedef bool mrc_netlink_visitor(void *owner, struct nlmsghdr *message);

/* A descriptor, or -1 with errno set. */
int mrc_netlink_open(void);

void mrc_netlink_add(struct mrc_netlink_request *request, unsigned short type, const void *data, size_t size);

/* Shows each message of the answer to `visit`. Returns 0 or an errno. */
int mrc_netlink_ask(int netlink, struct mrc_netlink_request *request, mrc_netlink_visitor *visit,
                    void *owner);

/* The attribute of this type among `size` bytes of them, or NULL. */
struct rtattr *mrc_netlink_find(void *attributes, size_t size, unsigned short type);

/* The same, after a message's fixed header of `header_size` bytes. */
static inline struct rtattr *mrc_netlink_attribute(struct nlmsghdr *message, size_t header_size,
                                                   unsigned short type) {
    return mrc_netlink_find((uint8_t *)NLMSG_DATA(message) + NLMSG_ALIGN(header_size),
                            mrc_sub_sat(message->nlmsg_len, NLMSG_SPACE(header_size)), type);
}

/* 0 for NULL. */
static inline uint32_t mrc_netlink_number(const struct rtattr *attribute) {
    uint32_t number = 0;
    if (attribute && RTA_PAYLOAD(attribute) >= sizeof number)
        memcpy(&number, RTA_DATA(attribute), sizeof number);
    return number;
}

/* False unless it holds an IP address. */
bool mrc_netlink_address(const struct rtattr *attribute, struct mrc_address *address);

#endif
