/* An endpoint's sockets: one that receives for each engine thread, and one that sends for each EV. All peers
 * share them, so their number does not grow with connections. */
#ifndef MRC_PORTS_H
#define MRC_PORTS_H

#include "api.h"

struct mrc_ports {
    int family; /* AF_INET6, for both families, unless the kernel lacks it */
    int listeners[MRC_MAX_SHARDS];
    int sprayers[MRC_MAX_EVS];
    int router;                           /* never sends: connecting it asks the routing table */
    uint32_t receive_buffer, send_buffer; /* as granted */
    bool segments;
};

void mrc_ports_init(struct mrc_ports *ports);

/* Fills in the options' ports. Returns 0 or an errno; close them either way. */
int mrc_ports_open(struct mrc_ports *ports, struct mrc_options *options);
void mrc_ports_close(struct mrc_ports *ports);

/* The source address that the routing table picks for `route->remote`. 0 or an errno. Not thread-safe. */
int mrc_ports_find_source(const struct mrc_ports *ports, struct mrc_route *route, uint16_t port);

/* Whether the routing rules lead anywhere from `route->local` to `route->remote`. */
bool mrc_ports_has_route(const struct mrc_ports *ports, const struct mrc_route *route, uint16_t port);

#endif
