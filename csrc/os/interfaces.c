#include "os/interfaces.h"

#include "os/system.h"
#include "os/udp.h"
#include "util/address.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

/* When there are more addresses than slots, those least likely to be planes are left out. */
enum pass {
    LOOPBACK,
    RUNNING_V4,
    RUNNING_V6,
    DOWN,
    PASSES
};

static enum pass pass_of(const struct mrc_nic *nic) {
    if (mrc_address_is_loopback(&nic->address))
        return LOOPBACK;
    return !nic->up ? DOWN : mrc_address_is_v4(&nic->address) ? RUNNING_V4 : RUNNING_V6;
}

static bool describe(struct mrc_nic *nic, struct ifreq *request, const struct ifaddrs *entry, int socket) {
    struct mrc_address mask;
    *nic = (struct mrc_nic){.up = (entry->ifa_flags & IFF_UP) && (entry->ifa_flags & IFF_RUNNING)};
    if (!entry->ifa_addr || !entry->ifa_netmask ||
        !mrc_socket_address_get(entry->ifa_addr, &nic->address, NULL) ||
        !mrc_address_is_usable(&nic->address) || !mrc_socket_address_get(entry->ifa_netmask, &mask, NULL))
        return false;
    bool v4 = mrc_address_is_v4(&nic->address);
    nic->prefix = v4 ? 96 : 0;
    for (size_t index = v4 ? 12 : 0; index < sizeof mask.bytes; index++)
        nic->prefix += (uint8_t)__builtin_popcount(mask.bytes[index]);
    /* An IPv4 alias is listed as "device:label". */
    *request = (struct ifreq){0};
    snprintf(request->ifr_name, sizeof request->ifr_name, "%.*s", (int)strcspn(entry->ifa_name, ":"),
             entry->ifa_name);
    if (ioctl(socket, SIOCGIFINDEX, request) != 0)
        return false;
    nic->device = (uint32_t)request->ifr_ifindex;
    if (ioctl(socket, SIOCGIFMTU, request) != 0)
        return false;
    nic->mtu = (uint32_t)request->ifr_mtu;
    return true;
}

static bool is_named(const struct mrc_settings *settings, const char *name) {
    for (unsigned index = 0; index < settings->device_count; index++)
        if (strcmp(settings->device_names[index], name) == 0)
            return true;
    return !settings->config.restricted;
}

/* A vanished address keeps its slot, so that its plane is there when it returns. Only with the table full
 * would that cost anything, and then the newcomer is left out. */
static void store(struct mrc_interfaces *interfaces, bool *seen, const struct mrc_nic *nic,
                  const char *name) {
    unsigned chosen = MRC_MAX_NICS;
    for (unsigned slot = MRC_MAX_NICS; slot-- > 0;) {
        if (interfaces->nics[slot].device &&
            mrc_address_equal(&interfaces->nics[slot].address, &nic->address)) {
            chosen = slot;
            break;
        }
        if (!interfaces->nics[slot].device)
            chosen = slot;
    }
    if (chosen == MRC_MAX_NICS || seen[chosen])
        return;
    seen[chosen] = true;
    interfaces->nics[chosen] = *nic;
    snprintf(interfaces->names[chosen], sizeof interfaces->names[chosen], "%s", name);
}

int mrc_interfaces_scan(struct mrc_interfaces *interfaces, const struct mrc_settings *settings, int socket) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return errno;
    bool seen[MRC_MAX_NICS] = {0};
    for (enum pass pass = 0; pass < PASSES; pass++)
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
            struct mrc_nic nic;
            struct ifreq request;
            if (!describe(&nic, &request, entry, socket) || pass_of(&nic) != pass)
                continue;
            if (is_named(settings, request.ifr_name))
                store(interfaces, seen, &nic, request.ifr_name);
            for (unsigned index = 0; index < settings->address_count; index++) {
                /* All of 127/8 is local, though only one address of it is listed. */
                struct mrc_nic chosen = nic;
                chosen.address = settings->addresses[index];
                if (pass == LOOPBACK ? mrc_nic_is_on_link(&nic, &chosen.address)
                                     : mrc_address_equal(&nic.address, &chosen.address))
                    store(interfaces, seen, &chosen, request.ifr_name);
            }
        }
    freeifaddrs(entries);
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        interfaces->nics[slot].up &= seen[slot];
    return mrc_tunnels_scan(&interfaces->tunnels);
}

unsigned mrc_interfaces_first_slot(const struct mrc_interfaces *interfaces, uint32_t device) {
    unsigned slot = 0;
    while (slot < MRC_MAX_NICS && (!device || interfaces->nics[slot].device != device))
        slot++;
    return slot;
}

void mrc_interfaces_name(const struct mrc_interfaces *interfaces, uint32_t device,
                         char name[MRC_INTERFACE_SIZE]) {
    unsigned slot = mrc_interfaces_first_slot(interfaces, device);
    if (slot < MRC_MAX_NICS)
        memcpy(name, interfaces->names[slot], MRC_INTERFACE_SIZE);
    else
        snprintf(name, MRC_INTERFACE_SIZE, device ? "#%u" : "lo", device);
}

int mrc_interfaces_watch(void) {
    int watcher = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    if (watcher >= 0 && bind(watcher, (struct sockaddr *)&groups, sizeof groups) != 0)
        mrc_close_descriptor(&watcher);
    return watcher;
}

void mrc_interfaces_drain(int watcher) {
    uint8_t discarded;
    while (recv(watcher, &discarded, sizeof discarded, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
        continue;
}
