#include "engine/candidates.h"

#include "util/address.h"

enum {
    UNKNOWN_DEVICE = 0xFF
};

unsigned mrc_nic_slot(const struct mrc_context *context, const struct mrc_address *address) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        if (context->nics[slot].device && mrc_address_equal(&context->nics[slot].address, address))
            return slot;
    return MRC_NO_NIC;
}

bool mrc_may_use(const struct mrc_context *context, const struct mrc_address *address) {
    return !context->config.restricted || mrc_nic_slot(context, address) != MRC_NO_NIC;
}

bool mrc_route_is_tunnel(const struct mrc_context *context, const struct mrc_route *route) {
    unsigned slot = mrc_nic_slot(context, &route->local);
    return mrc_tunnels_include(&context->tunnels, route->device) ||
           (slot != MRC_NO_NIC && mrc_tunnels_include(&context->tunnels, context->nics[slot].device));
}

/* A number that the addresses of one NIC share. Each loopback address counts as a NIC of its own. */
static uint8_t device_of(const struct mrc_context *context, unsigned slot) {
    if (mrc_address_is_loopback(&context->nics[slot].address))
        return (uint8_t)slot;
    unsigned first = 0;
    while (context->nics[first].device != context->nics[slot].device)
        first++;
    return (uint8_t)first;
}

/* Loopback goes with loopback only, and in one family: both families are the same device. */
static bool suits(const struct mrc_address *address, const struct mrc_route *handshake) {
    if (!mrc_address_is_loopback(&handshake->remote))
        return mrc_address_is_usable(address) && !mrc_address_is_loopback(address);
    return mrc_address_is_loopback(address) &&
           mrc_address_is_v4(address) == mrc_address_is_v4(&handshake->remote);
}

void mrc_params_add_addresses(struct mrc_params *params, const struct mrc_context *context,
                              const struct mrc_route *route) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        if (nic->device && suits(&nic->address, route) &&
            (!params->confined || mrc_address_equal(&nic->address, &route->local)))
            params->addresses[params->address_count++] =
                (struct mrc_advertised_address){.address = nic->address,
                                                .mtu = (uint16_t)mrc_min(nic->mtu, UINT16_MAX),
                                                .port_number = (uint8_t)(slot + 1),
                                                .device = device_of(context, slot)};
    }
}

static uint16_t largest_payload(const struct mrc_conn *connection, uint64_t mtu,
                                const struct mrc_address *address) {
    uint64_t headers = (mrc_address_is_v4(address) ? 20 : 40) + 8;
    uint16_t payload = MRC_MAX_PAYLOAD;
    while (payload > MRC_MIN_PAYLOAD &&
           headers + mrc_write_packet_size(connection->qp.protection, payload, true) > mtu)
        payload /= 2;
    return payload;
}

struct mrc_candidate *mrc_candidates_find(struct mrc_discovery *discovery, const struct mrc_route *route) {
    for (unsigned index = 0; index < discovery->count; index++)
        if (mrc_route_same_ends(&discovery->candidates[index].route, route))
            return &discovery->candidates[index];
    return NULL;
}

static const struct mrc_advertised_address *offered(const struct mrc_params *params,
                                                    const struct mrc_address *address) {
    for (unsigned index = 0; index < params->address_count; index++)
        if (mrc_address_equal(&params->addresses[index].address, address))
            return &params->addresses[index];
    return NULL;
}

static struct mrc_candidate *list(struct mrc_conn *connection, struct mrc_route route, enum mrc_rank rank) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_discovery *discovery = &connection->discovery;
    struct mrc_candidate *candidate = mrc_candidates_find(discovery, &route);
    if (!candidate) {
        if (discovery->count == MRC_MAX_CANDIDATES || !mrc_may_use(context, &route.local) ||
            (connection->confined && !mrc_route_same_ends(&route, &connection->route)))
            return NULL;
        candidate = &discovery->candidates[discovery->count++];
        *candidate = (struct mrc_candidate){.rank = (uint8_t)rank, .plane = MRC_NO_PLANE};
    }
    const struct mrc_advertised_address *remote = offered(&connection->peer_params, &route.remote);
    unsigned slot = mrc_nic_slot(context, &route.local);
    uint64_t mtu = remote ? remote->mtu : UINT16_MAX;
    if (slot != MRC_NO_NIC)
        mtu = mrc_min(mtu, context->nics[slot].mtu);
    /* The handshake's own route is known to work as the routing table has it; and traffic within one host
     * goes by loopback whichever device has the address. */
    if (slot != MRC_NO_NIC && candidate->rank != MRC_RANK_HANDSHAKE)
        route.device = context->nics[slot].device;
    /* If the tunnel's route goes, its data must not follow the default one. */
    if (connection->confined)
        route.device = connection->route.device;
    if (mrc_nic_slot(context, &route.remote) != MRC_NO_NIC && !mrc_address_is_loopback(&route.remote))
        route.device = 0;
    candidate->route = route;
    candidate->nic = (uint8_t)slot;
    candidate->max_payload = largest_payload(connection, mtu, &route.remote);
    candidate->payload = (uint16_t)mrc_min(candidate->payload, candidate->max_payload);
    candidate->local_device = slot == MRC_NO_NIC ? UNKNOWN_DEVICE : device_of(context, slot);
    candidate->remote_device = remote ? remote->device : UNKNOWN_DEVICE;
    candidate->peer_port_number = remote ? remote->port_number : 0;
    if (candidate->plane != MRC_NO_PLANE) {
        struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
        plane->nic = candidate->nic;
        plane->route = route;
        plane->max_payload = candidate->max_payload;
        mrc_paths_set_payload(&connection->qp.paths, plane,
                              (uint16_t)mrc_min(plane->payload, candidate->max_payload));
    }
    return candidate;
}

/* Which local slots (rows) and offered addresses (bits) can be paired, and which of them share a subnet. */
struct pairings {
    uint32_t possible[MRC_MAX_NICS], on_link[MRC_MAX_NICS];
};

static struct pairings find_pairings(const struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_params *params = &connection->peer_params;
    struct pairings pairings = {0};
    for (unsigned remote = 0; remote < params->address_count; remote++) {
        const struct mrc_address *address = &params->addresses[remote].address;
        /* An address that we have too, such as a container bridge's, would only lead back here. */
        if (!suits(address, &connection->route) ||
            (!mrc_address_is_loopback(address) && mrc_nic_slot(context, address) != MRC_NO_NIC))
            continue;
        for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
            const struct mrc_nic *nic = &context->nics[slot];
            if (!nic->device || !suits(&nic->address, &connection->route) ||
                mrc_address_is_v4(&nic->address) != mrc_address_is_v4(address) ||
                (!mrc_address_is_loopback(address) && offered(params, &nic->address)))
                continue;
            pairings.possible[slot] |= 1U << remote;
            pairings.on_link[slot] |= (uint32_t)mrc_nic_is_on_link(nic, address) << remote;
        }
    }
    return pairings;
}

static bool is_matched(const uint32_t *rows, unsigned slot, unsigned remote) {
    unsigned locals = 0, local_place = 0;
    for (unsigned other = 0; other < MRC_MAX_NICS; other++) {
        locals += rows[other] >> remote & 1;
        local_place += other < slot && rows[other] >> remote & 1;
    }
    unsigned remotes = (unsigned)__builtin_popcount(rows[slot]);
    unsigned remote_place = (unsigned)__builtin_popcount(rows[slot] & ((1U << remote) - 1));
    return locals && remotes &&
           (local_place % remotes == remote_place || remote_place % locals == local_place);
}

static enum mrc_rank rank_of(const struct mrc_conn *connection, const struct pairings *pairings,
                             unsigned slot, unsigned remote) {
    if (!(pairings->possible[slot] >> remote & 1))
        return MRC_RANK_NONE;
    bool dialled_family = mrc_address_is_v4(&connection->peer_params.addresses[remote].address) ==
                          mrc_address_is_v4(&connection->route.remote);
    if (pairings->on_link[slot] >> remote & 1) {
        if (!is_matched(pairings->on_link, slot, remote))
            return MRC_RANK_LIKELY;
        return dialled_family ? MRC_RANK_MATCHED : MRC_RANK_MATCHED_OTHER_FAMILY;
    }
    /* Linux answers ARP for any of its addresses, so a NIC with a neighbour would also reach the addresses of
     * other planes, and look like a plane of its own. */
    for (unsigned other = 0; other < MRC_MAX_NICS; other++)
        if (pairings->on_link[other] & (other == slot ? UINT32_MAX : 1U << remote))
            return MRC_RANK_NONE;
    if (!dialled_family)
        return MRC_RANK_ROUTED_OTHER_FAMILY;
    return is_matched(pairings->possible, slot, remote) ? MRC_RANK_LIKELY : MRC_RANK_ROUTED;
}

void mrc_candidates_update(struct mrc_conn *connection) {
    const struct mrc_params *params = &connection->peer_params;
    const struct mrc_nic *nics = connection->engine->context.nics;
    struct pairings pairings = find_pairings(connection);
    uint8_t ranks[MRC_MAX_NICS][MRC_MAX_NICS];
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        for (unsigned remote = 0; remote < params->address_count; remote++)
            ranks[slot][remote] = (uint8_t)rank_of(connection, &pairings, slot, remote);
    for (enum mrc_rank rank = 0; rank < MRC_RANK_NONE; rank++) {
        if (rank == MRC_RANK_HANDSHAKE)
            list(connection, connection->route, rank);
        for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
            for (unsigned remote = 0; remote < params->address_count; remote++)
                if (ranks[slot][remote] == rank &&
                    !(rank > MRC_RANK_HANDSHAKE &&
                      mrc_address_equal(&nics[slot].address, &connection->route.local) &&
                      mrc_address_equal(&params->addresses[remote].address, &connection->route.remote)))
                    list(connection,
                         (struct mrc_route){.local = nics[slot].address,
                                            .remote = params->addresses[remote].address},
                         rank);
    }
}

struct mrc_candidate *mrc_candidates_learn(struct mrc_conn *connection, const struct mrc_route *route) {
    if (!suits(&route->local, &connection->route) || !suits(&route->remote, &connection->route))
        return NULL;
    return list(connection, *route, MRC_RANK_ROUTED);
}

bool mrc_candidate_is_wanted(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    if (candidate->plane != MRC_NO_PLANE || connection->qp.paths.plane_count == MRC_MAX_PLANES)
        return false;
    bool local_used = false, remote_used = false;
    for (unsigned index = 0; index < connection->discovery.count; index++) {
        const struct mrc_candidate *chosen = &connection->discovery.candidates[index];
        if (chosen->plane == MRC_NO_PLANE)
            continue;
        local_used |= chosen->local_device == candidate->local_device;
        remote_used |=
            chosen->remote_device == candidate->remote_device && chosen->remote_device != UNKNOWN_DEVICE;
    }
    return candidate->rank <= MRC_RANK_MATCHED_OTHER_FAMILY ? !(local_used && remote_used)
                                                            : !(local_used || remote_used);
}
