#include "os/tunnels.h"

#include "os/system.h"
#include "util/address.h"

#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

enum {
    DUMP_BUFFER = 32768 /* the kernel puts no more in one message of a dump */
};

struct device {
    const char *kind;
    uint32_t lower, master;
};

static struct device describe(struct nlmsghdr *message) {
    struct device device = {.kind = ""};
    bool lower_is_elsewhere = false;
    size_t left = IFLA_PAYLOAD(message);
    for (struct rtattr *at = IFLA_RTA(NLMSG_DATA(message)); RTA_OK(at, (int)left); at = RTA_NEXT(at, left)) {
        struct rtattr *first = RTA_DATA(at);
        if (at->rta_type == IFLA_LINK)
            memcpy(&device.lower, first, sizeof device.lower);
        else if (at->rta_type == IFLA_MASTER)
            memcpy(&device.master, first, sizeof device.master);
        else if (at->rta_type == IFLA_LINKINFO && RTA_OK(first, (int)RTA_PAYLOAD(at)) &&
                 first->rta_type == IFLA_INFO_KIND)
            device.kind = RTA_DATA(first);
        lower_is_elsewhere |= at->rta_type == IFLA_LINK_NETNSID;
    }
    if (lower_is_elsewhere)
        device.lower = 0;
    return device;
}

static bool is_tunnel(const struct ifinfomsg *link, const char *kind) {
    /* Those that pass for Ethernet. The rest, WireGuard among them, have a hardware type that tells. */
    static const char *const kinds[] = {"tun",       "vxlan",  "geneve",    "gretap",
                                        "ip6gretap", "erspan", "ip6erspan", "macsec"};
    static const unsigned short types[] = {ARPHRD_NONE,  ARPHRD_TUNNEL, ARPHRD_TUNNEL6, ARPHRD_SIT,
                                           ARPHRD_IPGRE, ARPHRD_IP6GRE, ARPHRD_PPP};
    bool found = false;
    for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++)
        found |= strcmp(kind, kinds[index]) == 0;
    for (size_t index = 0; index < sizeof types / sizeof *types; index++)
        found |= link->ifi_type == types[index];
    return found;
}

static void add(struct mrc_tunnels *tunnels, uint32_t device) {
    if (device && tunnels->count < MRC_MAX_TUNNELS && !mrc_tunnels_include(tunnels, device))
        tunnels->devices[tunnels->count++] = device;
}

static void consider(struct mrc_tunnels *tunnels, struct nlmsghdr *message) {
    const struct ifinfomsg *link = NLMSG_DATA(message);
    struct device device = describe(message);
    if (!is_tunnel(link, device.kind) && !mrc_tunnels_include(tunnels, device.lower))
        return;
    add(tunnels, (uint32_t)link->ifi_index);
    /* A bridge with a tunnel for a port is an overlay, but one with taps is a hypervisor's own network. */
    if (strcmp(device.kind, "tun") != 0)
        add(tunnels, device.master);
}

static int read_dump(struct mrc_tunnels *tunnels, int netlink) {
    _Alignas(struct nlmsghdr) uint8_t buffer[DUMP_BUFFER];
    for (;;) {
        ssize_t left = TEMP_FAILURE_RETRY(recv(netlink, buffer, sizeof buffer, 0));
        if (left < 0)
            return errno;
        for (struct nlmsghdr *message = (void *)buffer; NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_type == NLMSG_DONE)
                return 0;
            if (message->nlmsg_type == NLMSG_ERROR)
                return -((struct nlmsgerr *)NLMSG_DATA(message))->error;
            consider(tunnels, message);
        }
    }
}

int mrc_tunnels_scan(struct mrc_tunnels *tunnels) {
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
    } request = {.header = {.nlmsg_len = sizeof request,
                            .nlmsg_type = RTM_GETLINK,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};
    int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0)
        return errno;
    tunnels->count = 0;
    int error = send(netlink, &request, sizeof request, 0) < 0 ? errno : read_dump(tunnels, netlink);
    close(netlink);
    return error;
}
