#include "io/dial.h"

#include "core/address.h"

static void add(struct mrc_dial *dial, const struct mrc_route *route, uint16_t port) {
    for (size_t index = 0; index < dial->count; index++)
        if (mrc_route_same_ends(&dial->routes[index], route) && dial->ports[index] == port)
            return;
    if (dial->count < MRC_MAX_PLANES) {
        dial->routes[dial->count] = *route;
        dial->ports[dial->count++] = port;
    }
}

static struct mrc_route route_by(const struct mrc_nic *nic, const struct mrc_address *remote) {
    return (struct mrc_route){.local = nic->address, .remote = *remote, .device = nic->device};
}

static const struct mrc_nic *neighbour(const struct mrc_endpoint *endpoint,
                                       const struct mrc_address *remote) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &endpoint->interfaces.nics[slot];
        if (nic->up && mrc_nic_is_on_link(nic, remote))
            return nic;
    }
    return NULL;
}

/* Routed planes may each reach the peer by a table of their own, which only their source address selects. */
static void add_routed_planes(struct mrc_dial *dial, const struct mrc_endpoint *endpoint,
                              const struct mrc_address *remote, uint16_t port) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &endpoint->interfaces.nics[slot];
        struct mrc_route route = route_by(nic, remote);
        if (nic->up && mrc_address_is_v4(&route.local) == mrc_address_is_v4(remote) &&
            !mrc_address_is_loopback(&route.local) && !mrc_address_is_loopback(remote) &&
            mrc_ports_has_route(&endpoint->ports, &route, port))
            add(dial, &route, port);
    }
}

void mrc_dial_plan(struct mrc_dial *dial, const struct mrc_endpoint *endpoint,
                   const struct mrc_address *addresses, const uint16_t *ports, size_t count) {
    bool restricted = endpoint->options.config.restricted;
    for (size_t index = 0; index < count; index++) {
        /* A chosen interface comes before the routing table's choice, if it is the peer's neighbour. */
        const struct mrc_nic *nic = restricted ? neighbour(endpoint, &addresses[index]) : NULL;
        struct mrc_route route = {.remote = addresses[index]};
        if (nic && !mrc_address_equal(&nic->address, &route.remote))
            route = route_by(nic, &addresses[index]);
        else if ((dial->error = mrc_ports_find_source(&endpoint->ports, &route, ports[index])))
            continue;
        add(dial, &route, ports[index]);
    }
    bool unrouted = dial->count == 0;
    for (size_t index = 0; (restricted || unrouted) && index < count; index++)
        if (!neighbour(endpoint, &addresses[index]))
            add_routed_planes(dial, endpoint, &addresses[index], ports[index]);
}
