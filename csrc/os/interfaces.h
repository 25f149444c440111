/* The table of local NICs: of all that a host has, the few addresses that are likely to be planes. */
#ifndef MRC_OS_INTERFACES_H
#define MRC_OS_INTERFACES_H

#include "os/settings.h"

struct mrc_interfaces {
    struct mrc_nic nics[MRC_MAX_NICS];
    char names[MRC_MAX_NICS][MRC_INTERFACE_SIZE];
    struct mrc_tunnels tunnels;
};

/* Updates the table, in which an address keeps its slot. An empty selection takes all. False if out of
 * memory.
 */
bool mrc_interfaces_choose(struct mrc_interfaces *interfaces, const struct mrc_links *links,
                           const struct mrc_selection *selection);

/* MRC_MAX_NICS if the device has none. */
unsigned mrc_interfaces_first_slot(const struct mrc_interfaces *interfaces, uint32_t device);

/* A route with no device stays within this host. */
void mrc_interfaces_name(const struct mrc_interfaces *interfaces, uint32_t device,
                         char name[MRC_INTERFACE_SIZE]);

#endif
