/* The local NICs, kept up to date from netlink. */
#ifndef MRC_OS_INTERFACES_H
#define MRC_OS_INTERFACES_H

#include "os/settings.h"
#include "os/tunnels.h"

struct mrc_interfaces {
    struct mrc_nic nics[MRC_MAX_NICS];
    char names[MRC_MAX_NICS][MRC_INTERFACE_SIZE];
    struct mrc_tunnels tunnels;
};

/* Updates the table, in which an address keeps its slot. `socket` is any socket. 0 or an errno. */
int mrc_interfaces_scan(struct mrc_interfaces *interfaces, const struct mrc_settings *settings, int socket);

/* MRC_MAX_NICS if the device has none. */
unsigned mrc_interfaces_first_slot(const struct mrc_interfaces *interfaces, uint32_t device);

/* A route with no device stays within this host. */
void mrc_interfaces_name(const struct mrc_interfaces *interfaces, uint32_t device,
                         char name[MRC_INTERFACE_SIZE]);

/* A socket that is readable when links or addresses have changed, or -1. */
int mrc_interfaces_watch(void);
void mrc_interfaces_drain(int watcher);

#endif
