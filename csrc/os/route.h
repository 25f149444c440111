/* Which local addresses to dial a peer's addresses from. */
#ifndef MRC_OS_ROUTE_H
#define MRC_OS_ROUTE_H

#include "os/interfaces.h"
#include "os/sockets.h"

struct mrc_routes {
    struct mrc_route routes[MRC_MAX_PLANES];
    uint16_t ports[MRC_MAX_PLANES];
    size_t count;
    int error; /* why the last address had no route */
};

struct mrc_host {
    const struct mrc_interfaces *interfaces;
    const struct mrc_sockets *sockets;
    bool restricted;
};

/* `found` is zeroed. One thread at a time may use the sockets for this. */
void mrc_routes_find(struct mrc_routes *found, const struct mrc_host *host,
                     const struct mrc_address *addresses, const uint16_t *ports, size_t count);

#endif
