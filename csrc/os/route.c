#include "os/route.h"

#include "util/address.h"

static void add(struct mrc_routes *found, const struct mrc_route *route, uint16_t port) {
    for (size_t index = 0; index < found->count; index++)
        if (mrc_route_same_ends(&found->routes[index], route) && found->ports[index] == port)
            return;
    if (found->count < MRC_MAX_PLANES) {
        found->routes[found->count] = *route;
        found->ports[found->count++] = port;
    }
}

static struct mrc_route route_by(const struct mrc_nic *nic, const struct mrc_address *remote) {
    return (struct mrc_route){.local = nic->address, .remote = *remote, .device = nic->device};
}

static const struct mrc_nic *neighbour(const struct mrc_host *host, const struct mrc_address *remote) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &host->interfaces->nics[slot];
        if (nic->up && mrc_nic_is_on_link(nic, remote))
            return nic;
    }
    return NULL;
}

/* Routed planes may each reach the peer by a table of their own, which only their source address selects. */
static void add_routed_planes(struct mrc_routes *found, const struct mrc_host *host,
                              const struct mrc_address *remote, uint16_t port) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &host->interfaces->nics[slot];
        struct mrc_route route = route_by(nic, remote);
        if (nic->up && mrc_address_is_v4(&route.local) == mrc_address_is_v4(remote) &&
            !mrc_address_is_loopback(&route.local) && !mrc_address_is_loopback(remote) &&
            mrc_sockets_has_route(host->sockets, &route, port))
            add(found, &route, port);
    }
}

void mrc_routes_find(struct mrc_routes *found, const struct mrc_host *host,
                     const struct mrc_address *addresses, const uint16_t *ports, size_t count) {
    bool restricted = host->restricted;
    for (size_t index = 0; index < count; index++) {
        /* A chosen interface comes before the routing table's choice, if it is the peer's neighbour. */
        const struct mrc_nic *nic = restricted ? neighbour(host, &addresses[index]) : NULL;
        struct mrc_route route = {.remote = addresses[index]};
        if (nic && !mrc_address_equal(&nic->address, &route.remote))
            route = route_by(nic, &addresses[index]);
        else if ((found->error = mrc_sockets_find_source(host->sockets, &route, ports[index])))
            continue;
        add(found, &route, ports[index]);
    }
    bool unrouted = found->count == 0;
    for (size_t index = 0; (restricted || unrouted) && index < count; index++)
        if (!neighbour(host, &addresses[index]))
            add_routed_planes(found, host, &addresses[index], ports[index]);
}
