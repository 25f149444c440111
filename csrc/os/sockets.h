/* An endpoint's sockets: one that receives for each engine thread, and one that sends for each EV. All peers
 * share them, so their number does not grow with connections. */
#ifndef MRC_OS_SOCKETS_H
#define MRC_OS_SOCKETS_H

#include "os/settings.h"

struct mrc_sockets {
    int family; /* AF_INET6, for both families, unless the kernel lacks it */
    int listeners[MRC_MAX_THREADS];
    int ev_sockets[MRC_MAX_EVS];
    int router;                           /* never sends: connecting it asks the routing table */
    uint32_t receive_buffer, send_buffer; /* as granted */
    bool segments;
};

void mrc_sockets_init(struct mrc_sockets *sockets);

/* Fills in the settings' ports. Returns 0 or an errno; close them either way. */
int mrc_sockets_open(struct mrc_sockets *sockets, struct mrc_settings *settings);
void mrc_sockets_close(struct mrc_sockets *sockets);

/* The source address that the routing table picks for `route->remote`. 0 or an errno. Not thread-safe. */
int mrc_sockets_find_source(const struct mrc_sockets *sockets, struct mrc_route *route, uint16_t port);

/* Whether the routing rules lead anywhere from `route->local` to `route->remote`. */
bool mrc_sockets_has_route(const struct mrc_sockets *sockets, const struct mrc_route *route, uint16_t port);

#endif
