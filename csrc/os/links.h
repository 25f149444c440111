/* Every device and address that the calling thread's network namespace has. */
#ifndef MRC_OS_LINKS_H
#define MRC_OS_LINKS_H

#include "util/base.h"

enum {
    MRC_MAX_LINKS = 1 << 18 /* devices, and addresses; any more go unseen */
};

struct mrc_device {
    uint32_t index, mtu;
    uint32_t master, lower; /* the device that it is a port of, and the one that it rides on; or 0 */
    char name[MRC_INTERFACE_SIZE];
    bool running, addressed;
    bool hosting;  /* lo or a dummy, which hold addresses and lead nowhere */
    bool physical; /* or made of such, as a bond or a VLAN is */
    bool bridge, vrf, tap;
    bool tunnel;  /* it wraps, and perhaps encrypts, what it carries */
    bool gateway; /* a route has one on it. Known only where it matters; see links.c */
};

struct mrc_device_address {
    struct mrc_address address;
    uint32_t device;
    uint8_t prefix; /* counted over all 128 bits */
    bool tentative;
    bool source; /* a route with a gateway names it as that */
};

struct mrc_links {
    struct mrc_device *devices; /* in order of index */
    struct mrc_device_address *addresses;
    size_t device_count, address_count;
    bool has_hosted; /* there is an address on a hosting device, loopback aside */
};

/* 0 or an errno; free it either way. */
int mrc_links_read(struct mrc_links *links);
void mrc_links_free(struct mrc_links *links);

/* NULL if there is none. */
struct mrc_device *mrc_links_device(const struct mrc_links *links, uint32_t index);

/* For those who read them. Each is NULL if there is no room. */
struct mrc_device *mrc_links_add_device(struct mrc_links *links);
struct mrc_device_address *mrc_links_add_address(struct mrc_links *links);
bool mrc_hardware_is_tunnel(unsigned type);

/* What ioctl and /proc tell, where netlink is forbidden: only devices that have an address, and no routes. */
int mrc_links_read_without_netlink(struct mrc_links *links);

/* A socket that is readable when links or addresses have changed, or -1. */
int mrc_links_watch(void);
void mrc_links_watch_routes(int watcher);
void mrc_links_drain(int watcher);

// NOLINTBEGIN(bugprone-macro-parentheses): each declares its variable
#define MRC_EACH_DEVICE(device, links)                                                                       \
    for (struct mrc_device *device = (links)->devices;                                                       \
         device && device < (links)->devices + (links)->device_count; device++)
#define MRC_EACH_ADDRESS(entry, links)                                                                       \
    for (struct mrc_device_address *entry = (links)->addresses;                                              \
         entry && entry < (links)->addresses + (links)->address_count; entry++)
// NOLINTEND(bugprone-macro-parentheses)

#endif
