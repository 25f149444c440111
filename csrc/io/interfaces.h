/* The local NICs, kept up to date from netlink. */
#ifndef MRC_INTERFACES_H
#define MRC_INTERFACES_H

#include "api.h"
#include "io/tunnels.h"

struct mrc_interfaces {
    struct mrc_nic nics[MRC_MAX_NICS];
    char names[MRC_MAX_NICS][16];
    struct mrc_tunnels tunnels;
};

/* Updates the table, in which an address keeps its slot. `socket` is any socket. 0 or an errno. */
int mrc_interfaces_scan(struct mrc_interfaces *interfaces, const struct mrc_options *options, int socket);

/* A socket that is readable when links or addresses have changed, or -1. */
int mrc_interfaces_watch(void);
void mrc_interfaces_drain(int watcher);

#endif
