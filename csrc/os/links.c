#include "os/links.h"

#include "os/netlink.h"
#include "os/system.h"
#include "util/address.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_ROUTES = 4096, /* that are read, in each family; a router's table can have a million */
    FEW_ADDRESSES = 16, /* all of which get a slot, whichever have gateways */
    HARDWARE_IP6GRE = 823
};

/* The capacity doubles whenever the count reaches a power of two. */
static void *append(void **items, size_t *count, size_t size) {
    if (*count == MRC_MAX_LINKS)
        return NULL;
    if ((*count & (*count - 1)) == 0) {
        void *grown = realloc(*items, mrc_max(2 * *count, 1) * size);
        if (!grown)
            return NULL;
        *items = grown;
    }
    return memset((uint8_t *)*items + (*count)++ * size, 0, size);
}

struct mrc_device *mrc_links_add_device(struct mrc_links *links) {
    return append((void **)&links->devices, &links->device_count, sizeof *links->devices);
}

struct mrc_device_address *mrc_links_add_address(struct mrc_links *links) {
    return append((void **)&links->addresses, &links->address_count, sizeof *links->addresses);
}

static int by_index(const void *first, const void *second) {
    const struct mrc_device *a = first, *b = second;
    return (a->index > b->index) - (a->index < b->index);
}

struct mrc_device *mrc_links_device(const struct mrc_links *links, uint32_t index) {
    if (!links->device_count)
        return NULL;
    return bsearch(&(struct mrc_device){.index = index}, links->devices, links->device_count,
                   sizeof *links->devices, by_index);
}

bool mrc_hardware_is_tunnel(unsigned type) {
    return type == ARPHRD_NONE || type == ARPHRD_TUNNEL || type == ARPHRD_TUNNEL6 || type == ARPHRD_SIT ||
           type == ARPHRD_IPGRE || type == HARDWARE_IP6GRE || type == ARPHRD_PPP;
}

/* `kinds` has a space before and after each. */
static bool is_among(const char *kind, const char *kinds) {
    char word[32];
    snprintf(word, sizeof word, " %.28s ", kind);
    return strstr(kinds, word);
}

static bool visit_link(void *owner, struct nlmsghdr *message) {
    const struct ifinfomsg *link = NLMSG_DATA(message);
    struct rtattr *name = mrc_netlink_attribute(message, sizeof *link, IFLA_IFNAME);
    struct rtattr *info = mrc_netlink_attribute(message, sizeof *link, IFLA_LINKINFO);
    info = info ? mrc_netlink_find(RTA_DATA(info), RTA_PAYLOAD(info), IFLA_INFO_KIND) : NULL;
    struct mrc_device *device = name ? mrc_links_add_device(owner) : NULL;
    if (!device)
        return true;
    char kind[32] = "";
    if (info)
        snprintf(kind, sizeof kind, "%.*s", (int)RTA_PAYLOAD(info), (char *)RTA_DATA(info));
    snprintf(device->name, sizeof device->name, "%.*s", (int)RTA_PAYLOAD(name), (char *)RTA_DATA(name));
    device->index = (uint32_t)link->ifi_index;
    device->mtu = mrc_netlink_number(mrc_netlink_attribute(message, sizeof *link, IFLA_MTU));
    device->master = mrc_netlink_number(mrc_netlink_attribute(message, sizeof *link, IFLA_MASTER));
    if (!mrc_netlink_attribute(message, sizeof *link, IFLA_LINK_NETNSID))
        device->lower = mrc_netlink_number(mrc_netlink_attribute(message, sizeof *link, IFLA_LINK));
    device->running = link->ifi_flags & IFF_UP && link->ifi_flags & IFF_RUNNING;
    device->hosting = link->ifi_flags & IFF_LOOPBACK || is_among(kind, " dummy vrf ");
    device->physical = !device->hosting && (!kind[0] || is_among(kind, " bond team vlan ipoib dsa "));
    device->bridge = is_among(kind, " bridge openvswitch ");
    device->vrf = is_among(kind, " vrf ");
    device->tap = is_among(kind, " tun ");
    /* These pass for Ethernet. The rest, WireGuard among them, have a hardware type that tells. */
    device->tunnel = mrc_hardware_is_tunnel(link->ifi_type) ||
                     is_among(kind, " tun vxlan geneve gretap ip6gretap erspan ip6erspan macsec ");
    return true;
}

static bool visit_address(void *owner, struct nlmsghdr *message) {
    const struct ifaddrmsg *header = NLMSG_DATA(message);
    struct mrc_address address;
    /* On a point-to-point link, the second is the far end's. */
    if ((!mrc_netlink_address(mrc_netlink_attribute(message, sizeof *header, IFA_LOCAL), &address) &&
         !mrc_netlink_address(mrc_netlink_attribute(message, sizeof *header, IFA_ADDRESS), &address)) ||
        !mrc_address_is_usable(&address) || header->ifa_flags & IFA_F_DADFAILED)
        return true;
    struct mrc_device_address *entry = mrc_links_add_address(owner);
    if (entry)
        *entry = (struct mrc_device_address){
            .address = address,
            .device = header->ifa_index,
            .prefix = (uint8_t)mrc_min(header->ifa_prefixlen + (mrc_address_is_v4(&address) ? 96U : 0U), 128),
            .tentative = header->ifa_flags & IFA_F_TENTATIVE && !(header->ifa_flags & IFA_F_OPTIMISTIC)};
    return true;
}

struct route_reader {
    struct mrc_links *links;
    struct mrc_address source; /* the last one marked */
    unsigned count;
};

static bool note_gateway(struct mrc_links *links, uint32_t index, void *attributes, size_t size) {
    struct mrc_device *device = mrc_links_device(links, index);
    if (!device ||
        !(mrc_netlink_find(attributes, size, RTA_GATEWAY) || mrc_netlink_find(attributes, size, RTA_VIA)))
        return false;
    return device->gateway = true;
}

static bool visit_route(void *owner, struct nlmsghdr *message) {
    struct route_reader *reader = owner;
    void *attributes = RTM_RTA(NLMSG_DATA(message));
    size_t size = RTM_PAYLOAD(message);
    struct rtattr *hops = mrc_netlink_find(attributes, size, RTA_MULTIPATH);
    bool has_gateway = note_gateway(
        reader->links, mrc_netlink_number(mrc_netlink_find(attributes, size, RTA_OIF)), attributes, size);
    int left = hops ? (int)RTA_PAYLOAD(hops) : 0;
    for (struct rtnexthop *hop = hops ? RTA_DATA(hops) : NULL; left >= (int)sizeof *hop && RTNH_OK(hop, left);
         left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
        has_gateway |= note_gateway(reader->links, (uint32_t)hop->rtnh_ifindex, RTNH_DATA(hop),
                                    hop->rtnh_len - sizeof *hop);
    struct mrc_address source;
    if (has_gateway && mrc_netlink_address(mrc_netlink_find(attributes, size, RTA_PREFSRC), &source) &&
        !mrc_address_equal(&source, &reader->source)) {
        reader->source = source;
        MRC_EACH_ADDRESS(entry, reader->links)
            entry->source |= mrc_address_equal(&entry->address, &source);
    }
    return ++reader->count < MOST_ROUTES;
}

static int dump(uint16_t type, size_t header_size, uint8_t family, mrc_netlink_visitor *visit, void *owner) {
    struct mrc_netlink_request request = {.header = {.nlmsg_len = (uint32_t)NLMSG_LENGTH(header_size),
                                                     .nlmsg_type = type,
                                                     .nlmsg_flags = NLM_F_DUMP},
                                          .bytes = {family}};
    int netlink = mrc_netlink_open();
    if (netlink < 0)
        return errno;
    int error = mrc_netlink_ask(netlink, &request, visit, owner);
    close(netlink);
    return error;
}

/* In order of index, which is nearly always the order of stacking. */
static void inherit(struct mrc_links *links) {
    MRC_EACH_DEVICE(device, links) {
        const struct mrc_device *lower = mrc_links_device(links, device->lower);
        struct mrc_device *master = mrc_links_device(links, device->master);
        device->tunnel |= lower && lower->tunnel;
        if (!master || master->vrf)
            continue;
        /* A bridge with a tunnel for a port is an overlay, but one with taps is a hypervisor's own network.
         */
        master->tunnel |= device->tunnel && !device->tap;
        master->physical |= device->physical;
    }
    MRC_EACH_ADDRESS(entry, links) {
        struct mrc_device *device = mrc_links_device(links, entry->device);
        if (!device || mrc_address_is_link_local(&entry->address))
            continue;
        device->addressed = true;
        links->has_hosted |= device->hosting && !mrc_address_is_loopback(&entry->address);
    }
}

int mrc_links_read(struct mrc_links *links) {
    *links = (struct mrc_links){0};
    int error = dump(RTM_GETLINK, sizeof(struct ifinfomsg), AF_UNSPEC, visit_link, links);
    if (!error)
        error = dump(RTM_GETADDR, sizeof(struct ifaddrmsg), AF_UNSPEC, visit_address, links);
    bool forbidden = error == EAFNOSUPPORT || error == EPERM || error == EACCES || error == EPROTONOSUPPORT;
    if (forbidden) {
        mrc_links_free(links);
        error = mrc_links_read_without_netlink(links);
    }
    if (error || !links->device_count)
        return error;
    qsort(links->devices, links->device_count, sizeof *links->devices, by_index);
    inherit(links);
    for (unsigned v6 = 0; v6 < 2 && !forbidden && (links->has_hosted || links->address_count > FEW_ADDRESSES);
         v6++)
        dump(RTM_GETROUTE, sizeof(struct rtmsg), v6 ? AF_INET6 : AF_INET, visit_route,
             &(struct route_reader){.links = links});
    return 0;
}

void mrc_links_free(struct mrc_links *links) {
    free(links->devices);
    free(links->addresses);
    *links = (struct mrc_links){0};
}

int mrc_links_watch(void) {
    int watcher = mrc_netlink_open();
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    if (watcher >= 0 && bind(watcher, (struct sockaddr *)&groups, sizeof groups) != 0)
        mrc_close_descriptor(&watcher);
    return watcher;
}

void mrc_links_watch_routes(int watcher) {
    setsockopt(watcher, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, &(int){RTNLGRP_IPV4_ROUTE}, sizeof(int));
    setsockopt(watcher, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, &(int){RTNLGRP_IPV6_ROUTE}, sizeof(int));
}

void mrc_links_drain(int watcher) {
    uint8_t discarded;
    for (unsigned count = 0; count < MRC_MAX_LINKS; count++)
        if (recv(watcher, &discarded, sizeof discarded, MSG_DONTWAIT) < 0 && errno != ENOBUFS)
            return;
}
