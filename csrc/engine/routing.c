#include "engine/routing.h"

#include "util/address.h"

#include <errno.h>

unsigned mrc_nic_slot(const struct mrc_context *context, const struct mrc_address *address) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        if (nic->device && !nic->gone && mrc_address_equal(&nic->address, address))
            return slot;
    }
    return MRC_NO_NIC;
}

unsigned mrc_route_slot(const struct mrc_context *context, const struct mrc_route *route) {
    unsigned found = MRC_NO_NIC;
    for (unsigned slot = 0; route->device && slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        if (nic->device != route->device || nic->gone)
            continue;
        if (mrc_address_equal(&nic->address, &route->local))
            return slot;
        if (found == MRC_NO_NIC && !mrc_address_is_loopback(&nic->address))
            found = slot;
    }
    return found;
}

uint8_t mrc_nic_number(const struct mrc_context *context, unsigned slot) {
    MRC_ASSERT(slot < MRC_MAX_NICS);
    if (mrc_address_is_loopback(&context->nics[slot].address))
        return (uint8_t)slot;
    unsigned first = 0;
    while (context->nics[first].device != context->nics[slot].device)
        first++;
    return (uint8_t)first;
}

bool mrc_may_use(const struct mrc_context *context, const struct mrc_route *route) {
    if (!context->config.restricted)
        return true;
    bool has_device = !route->device, has_address = false;
    for (const struct mrc_nic *nic = context->nics; nic < context->nics + MRC_MAX_NICS; nic++) {
        if (!nic->device || nic->gone)
            continue;
        has_device |= nic->device == route->device || nic->vrf == route->device;
        /* The table has one address of each subnet, and stands for the rest. */
        has_address |= mrc_address_equal(&nic->address, &route->local) ||
                       (nic->whole && mrc_nic_is_on_link(nic, &route->local));
    }
    return has_device && has_address;
}

bool mrc_route_is_tunnel(const struct mrc_context *context, const struct mrc_route *route) {
    unsigned slot = mrc_nic_slot(context, &route->local);
    return mrc_tunnels_include(&context->tunnels, route->device) ||
           (slot != MRC_NO_NIC && mrc_tunnels_include(&context->tunnels, context->nics[slot].device));
}

static int look_up(const struct mrc_engine *engine, struct mrc_route *route, uint32_t pin) {
    const struct mrc_context *context = &engine->context;
    route->device = pin;
    route->pinning = pin ? MRC_PINNED : MRC_UNPINNED;
    int error = engine->hooks.route ? engine->hooks.route(engine->hooks.owner, route) : 0;
    if (error || route->device || route->pinning == MRC_WITHIN_HOST)
        return error;
    unsigned slot = mrc_nic_slot(context, &route->local);
    if (mrc_nic_slot(context, &route->remote) != MRC_NO_NIC && !mrc_address_is_loopback(&route->remote))
        route->pinning = MRC_WITHIN_HOST;
    else if (slot != MRC_NO_NIC && !context->nics[slot].hosted)
        route->device = context->nics[slot].device;
    return 0;
}

int mrc_route_resolve(const struct mrc_engine *engine, struct mrc_route *route, uint32_t pin) {
    struct mrc_route found = *route;
    if (!pin && mrc_address_is_link_local(&route->remote))
        return ENETUNREACH;
    int error = look_up(engine, &found, pin);
    /* The routing table may change its mind, for a device that is not to be used. */
    if (!error && engine->context.config.restricted && found.pinning == MRC_UNPINNED && found.device)
        error = look_up(engine, &found, found.device);
    if (!error && !mrc_may_use(&engine->context, &found))
        error = EXDEV;
    if (!error)
        *route = found;
    return error;
}

unsigned mrc_routes_back(const struct mrc_engine *engine, const struct mrc_route *arrival,
                         struct mrc_route routes[2]) {
    routes[0] = routes[1] = *arrival;
    bool by_table = mrc_route_resolve(engine, &routes[0], 0) == 0;
    if (by_table && (routes[0].device == arrival->device || routes[0].pinning == MRC_WITHIN_HOST))
        return 1;
    if (!arrival->device || mrc_route_resolve(engine, &routes[1], arrival->device) != 0)
        return by_table;
    if (by_table && !mrc_tunnels_include(&engine->context.tunnels, arrival->device))
        return 2;
    routes[0] = routes[1];
    return 1;
}
