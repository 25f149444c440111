/* The devices and addresses of a service that may not use netlink, as under systemd's
 * RestrictAddressFamilies.
 */
#include "os/links.h"

#include "os/system.h"
#include "os/udp.h"
#include "util/address.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
    TENTATIVE = 0x40,
    V6_LINE_NAME = 5 /* its column in if_inet6 */
};

static void add(struct mrc_links *links, int socket, const char *label, struct mrc_device_address entry) {
    struct ifreq request = {0};
    /* An IPv4 alias is listed as "device:label". */
    snprintf(request.ifr_name, sizeof request.ifr_name, "%.*s", (int)strcspn(label, ":"), label);
    if (!mrc_address_is_usable(&entry.address) || ioctl(socket, SIOCGIFINDEX, &request) != 0)
        return;
    entry.device = (uint32_t)request.ifr_ifindex;
    struct mrc_device_address *added = mrc_links_add_address(links);
    if (added)
        *added = entry;
    MRC_EACH_DEVICE(known, links)
        if (known->index == entry.device)
            return;
    struct mrc_device *device = mrc_links_add_device(links);
    if (!device)
        return;
    memcpy(device->name, request.ifr_name, sizeof device->name);
    device->index = entry.device;
    device->mtu = ioctl(socket, SIOCGIFMTU, &request) ? 0 : (uint32_t)request.ifr_mtu;
    device->tunnel =
        !ioctl(socket, SIOCGIFHWADDR, &request) && mrc_hardware_is_tunnel(request.ifr_hwaddr.sa_family);
    int flags = ioctl(socket, SIOCGIFFLAGS, &request) ? 0 : request.ifr_flags;
    device->running = flags & IFF_UP && flags & IFF_RUNNING;
    device->hosting = flags & IFF_LOOPBACK;
    device->physical = !device->hosting;
}

static int read_ipv4(struct mrc_links *links, int socket) {
    struct ifconf list = {0};
    if (ioctl(socket, SIOCGIFCONF, &list) != 0)
        return errno;
    if (!(list.ifc_buf = malloc((size_t)list.ifc_len + 1)))
        return ENOMEM;
    int error = ioctl(socket, SIOCGIFCONF, &list) ? errno : 0;
    for (size_t index = 0; !error && index < (size_t)list.ifc_len / sizeof *list.ifc_req; index++) {
        struct ifreq *request = &list.ifc_req[index];
        struct mrc_device_address entry = {0};
        struct mrc_address mask;
        if (!mrc_socket_address_get(&request->ifr_addr, &entry.address, NULL) ||
            ioctl(socket, SIOCGIFNETMASK, request) != 0 ||
            !mrc_socket_address_get(&request->ifr_addr, &mask, NULL))
            continue;
        entry.prefix = (uint8_t)(96 + __builtin_popcount(mrc_get32(mask.bytes + 12)));
        add(links, socket, request->ifr_name, entry);
    }
    free(list.ifc_buf);
    return error;
}

/* A line is: 32 digits of address, then index, prefix, scope and flags in hexadecimal, then the name. */
static void read_ipv6_line(struct mrc_links *links, int socket, char *line) {
    struct mrc_device_address entry = {0};
    char *columns[V6_LINE_NAME + 1], *rest = NULL;
    for (size_t index = 0; index <= V6_LINE_NAME; index++)
        if (!(columns[index] = strtok_r(index ? NULL : line, " \n", &rest)))
            return;
    if (strlen(columns[0]) != 2 * sizeof entry.address.bytes)
        return;
    mrc_put64(entry.address.bytes + 8, strtoull(columns[0] + 16, NULL, 16));
    columns[0][16] = 0;
    mrc_put64(entry.address.bytes, strtoull(columns[0], NULL, 16));
    entry.prefix = (uint8_t)mrc_min(strtoul(columns[2], NULL, 16), 128);
    entry.tentative = strtoul(columns[4], NULL, 16) & TENTATIVE;
    add(links, socket, columns[V6_LINE_NAME], entry);
}

int mrc_links_read_without_netlink(struct mrc_links *links) {
    int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (any < 0)
        return errno;
    int error = read_ipv4(links, any);
    FILE *file = fopen("/proc/thread-self/net/if_inet6", "re");
    for (char line[256]; file && fgets(line, sizeof line, file);)
        read_ipv6_line(links, any, line);
    if (file)
        fclose(file);
    close(any);
    return error;
}
