#include "engine/candidates.h"

#include "engine/addresses.h"
#include "engine/payload.h"
#include "engine/routing.h"
#include "util/address.h"

#include <stdlib.h>

enum {
    MAX_SOURCES = 64,
    HOSTED_SOURCES = 4,
    UNLISTED_DEVICES = 256 /* numbers for those that have no slot start here */
};

bool mrc_candidate_joins(const struct mrc_candidate *candidate, const struct mrc_route *arrival,
                         const struct mrc_address *peer_address) {
    return mrc_address_equal(&candidate->route.local, &arrival->local) &&
           mrc_address_equal(&candidate->peer_address, peer_address) &&
           (!mrc_address_is_link_local(&arrival->remote) || candidate->pin == arrival->device);
}

struct mrc_candidate *mrc_candidates_find(struct mrc_discovery *discovery, const struct mrc_route *arrival) {
    struct mrc_candidate *found = NULL;
    MRC_EACH_CANDIDATE(candidate, discovery) {
        if (!candidate->verified || !mrc_address_equal(&candidate->route.local, &arrival->local) ||
            !(mrc_address_equal(&candidate->route.remote, &arrival->remote) ||
              (candidate->new_port && mrc_address_equal(&candidate->new_address, &arrival->remote))))
            continue;
        if (candidate->plane != MRC_NO_PLANE && candidate->route.device == arrival->device)
            return candidate;
        if (!found || found->plane == MRC_NO_PLANE)
            found = candidate;
    }
    return found;
}

struct mrc_candidate *mrc_candidate_of_plane(struct mrc_discovery *discovery, unsigned plane) {
    struct mrc_candidate *candidate = discovery->candidates;
    while (candidate->plane != plane)
        MRC_ASSERT(++candidate < discovery->candidates + discovery->count);
    return candidate;
}

void mrc_candidate_update_plane(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    if (candidate->plane == MRC_NO_PLANE)
        return;
    struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
    plane->nic = candidate->nic;
    plane->route = candidate->route;
    plane->binding = &candidate->binding;
    plane->peer_port_number = candidate->peer_port_number;
    plane->max_payload = candidate->max_payload;
    mrc_paths_set_payload(&connection->qp.paths, plane,
                          (uint16_t)mrc_min(plane->payload, candidate->max_payload));
}

/* Works out what follows from the device that it leaves by. */
static void describe(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_route *route = &candidate->route;
    unsigned slot = candidate->pin_slot != MRC_NO_NIC ? candidate->pin_slot : mrc_route_slot(context, route);
    uint64_t mtu = candidate->remote_mtu;
    if (route->pinning == MRC_WITHIN_HOST)
        slot = mrc_nic_slot(context, &route->local);
    if (slot != MRC_NO_NIC)
        mtu = mrc_min(mtu, context->nics[slot].mtu);
    candidate->nic = (uint8_t)slot;
    candidate->local_device =
        slot == MRC_NO_NIC ? UNLISTED_DEVICES + route->device : mrc_nic_number(context, slot);
    candidate->max_payload = mrc_largest_payload(connection, route, mtu);
    candidate->payload = (uint16_t)mrc_min(candidate->payload, candidate->max_payload);
    mrc_candidate_update_plane(connection, candidate);
}

int mrc_candidate_resolve(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    int error = mrc_route_resolve(connection->engine, &candidate->route, candidate->pin);
    /* An address that we have too, such as a container bridge's, would only lead back here. */
    candidate->routable = !error && (candidate->route.pinning != MRC_WITHIN_HOST || candidate->learned ||
                                     mrc_route_same_ends(&candidate->route, &connection->route));
    /* Where the routing table agrees with a pinned one, this is nothing new. */
    MRC_EACH_CANDIDATE(twin, &connection->discovery)
        if (!candidate->pin && candidate->plane == MRC_NO_PLANE && twin->pin && twin->routable &&
            twin->listed && twin->route.device == candidate->route.device &&
            mrc_route_same_ends(&twin->route, &candidate->route))
            candidate->routable = false;
    describe(connection, candidate);
    return error;
}

/* One of our addresses, and the NIC that it would leave by. */
struct source {
    struct mrc_address address;
    uint8_t slot;
};

struct destination {
    struct mrc_address address, peer_address;
    uint16_t port;
};

static struct mrc_candidate *make_room(struct mrc_discovery *discovery, enum mrc_rank rank) {
    if (discovery->count < MRC_MAX_CANDIDATES)
        return &discovery->candidates[discovery->count++];
    struct mrc_candidate *worst = NULL;
    unsigned worst_rank = rank;
    MRC_EACH_CANDIDATE(candidate, discovery) {
        unsigned its_rank = !candidate->listed && !candidate->peer_uses                   ? MRC_RANK_NONE
                            : candidate->verified || candidate->rank == MRC_RANK_UNPINNED ? 0
                                                                                          : candidate->rank;
        if (candidate->plane == MRC_NO_PLANE && its_rank > worst_rank) {
            worst = candidate;
            worst_rank = its_rank;
        }
    }
    if (worst)
        free(worst->binding.pinholes);
    return worst;
}

/* `pin` counts only for a source without a slot. */
static struct mrc_candidate *list(struct mrc_conn *connection, const struct source *source, uint32_t pin,
                                  const struct destination *destination, enum mrc_rank rank) {
    struct mrc_discovery *discovery = &connection->discovery;
    struct mrc_candidate *candidate = NULL;
    MRC_EACH_CANDIDATE(known, discovery)
        if (known->pin_slot == source->slot && (source->slot != MRC_NO_NIC || known->pin == pin) &&
            mrc_address_equal(&known->route.local, &source->address) &&
            mrc_address_equal(&known->peer_address, &destination->peer_address))
            candidate = known;
    if (!candidate) {
        if (!(candidate = make_room(discovery, rank == MRC_RANK_UNPINNED ? MRC_RANK_HANDSHAKE : rank)))
            return NULL;
        *candidate =
            (struct mrc_candidate){.route = {.local = source->address, .remote = destination->address},
                                   .peer_address = destination->peer_address,
                                   .binding = {.port = destination->port},
                                   .pin_slot = source->slot,
                                   .remote_device = MRC_NO_DEVICE,
                                   .rank = (uint8_t)rank,
                                   .plane = MRC_NO_PLANE};
    }
    const struct mrc_advertised_address *remote =
        mrc_addresses_find(&connection->peer_params.addresses, &destination->peer_address);
    if (remote && !candidate->answered) {
        candidate->remote_device = remote->device;
        candidate->peer_port_number = remote->port_number;
    }
    candidate->remote_mtu = remote ? remote->mtu : UINT16_MAX;
    candidate->listed = true;
    candidate->pin = source->slot == MRC_NO_NIC ? pin : connection->engine->context.nics[source->slot].device;
    if (candidate->pin && candidate->route.pinning != MRC_WITHIN_HOST)
        candidate->route.device = candidate->pin;
    describe(connection, candidate);
    return candidate;
}

/* Which sources (rows) and destinations (bits) can be paired, and which of them share a subnet. */
struct pairings {
    struct source sources[MAX_SOURCES];
    struct destination destinations[MRC_MAX_NICS + 1];
    unsigned source_count, destination_count;
    uint32_t possible[MAX_SOURCES], on_link[MAX_SOURCES];
};

static struct destination handshake_destination(const struct mrc_conn *connection) {
    return (struct destination){connection->route.remote, connection->handshake.peer_address,
                                connection->qp.binding.port};
}

static bool is_shared(const struct mrc_address *address) {
    return mrc_address_is_loopback(address) || mrc_address_is_link_local(address);
}

static void find_destinations(const struct mrc_conn *connection, struct pairings *pairings) {
    const struct mrc_addresses *theirs = &connection->peer_params.addresses;
    bool has_handshake = false;
    for (unsigned index = 0; index < theirs->count; index++) {
        const struct mrc_address *address = &theirs->items[index].address;
        struct destination *next = &pairings->destinations[pairings->destination_count];
        *next = (struct destination){*address, *address, connection->handshake.peer_own_port};
        if (mrc_address_equal(address, &connection->handshake.peer_address)) {
            *next = handshake_destination(connection);
            has_handshake = true;
        } else if (!mrc_address_suits(address, &connection->route) ||
                   (!is_shared(address) &&
                    mrc_nic_slot(&connection->engine->context, address) != MRC_NO_NIC)) {
            continue;
        }
        pairings->destination_count++;
    }
    if (!has_handshake)
        pairings->destinations[pairings->destination_count++] = handshake_destination(connection);
}

static void add_source(struct pairings *pairings, const struct mrc_address *address, unsigned slot) {
    if (pairings->source_count < MAX_SOURCES)
        pairings->sources[pairings->source_count++] = (struct source){*address, (uint8_t)slot};
}

static void add_hosted_source(const struct mrc_context *context, struct pairings *pairings,
                              const struct mrc_address *address) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        struct mrc_route by_it = {.device = nic->device};
        if (nic->uplink && mrc_route_slot(context, &by_it) == slot)
            add_source(pairings, address, slot);
    }
}

static void find_sources(const struct mrc_conn *connection, struct pairings *pairings) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_address *dialled = &connection->route.local;
    unsigned dialled_slot = mrc_nic_slot(context, dialled), hosted = 0;
    if (dialled_slot == MRC_NO_NIC || context->nics[dialled_slot].hosted)
        add_hosted_source(context, pairings, dialled);
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        if (!nic->device || nic->gone || !mrc_address_suits(&nic->address, &connection->route) ||
            (slot != dialled_slot && !is_shared(&nic->address) &&
             mrc_addresses_find(&connection->peer_params.addresses, &nic->address)))
            continue;
        if (!nic->hosted)
            add_source(pairings, &nic->address, slot);
        else if (slot != dialled_slot && hosted++ < HOSTED_SOURCES)
            add_hosted_source(context, pairings, &nic->address);
    }
}

static void find_pairings(const struct mrc_conn *connection, struct pairings *pairings) {
    find_sources(connection, pairings);
    find_destinations(connection, pairings);
    for (unsigned row = 0; row < pairings->source_count; row++) {
        const struct source *source = &pairings->sources[row];
        const struct mrc_nic *nic = &connection->engine->context.nics[source->slot];
        for (unsigned bit = 0; bit < pairings->destination_count; bit++) {
            const struct mrc_address *address = &pairings->destinations[bit].address;
            if (!mrc_address_same_scope(&source->address, address))
                continue;
            pairings->possible[row] |= 1U << bit;
            /* Every link has the same link-local prefix, so that says nothing. */
            if (mrc_address_equal(&nic->address, &source->address) && mrc_nic_is_on_link(nic, address) &&
                !mrc_address_is_link_local(address))
                pairings->on_link[row] |= 1U << bit;
        }
    }
}

static bool is_matched(const uint32_t *rows, unsigned count, unsigned row, unsigned bit) {
    unsigned locals = 0, local_place = 0;
    for (unsigned other = 0; other < count; other++) {
        locals += rows[other] >> bit & 1;
        local_place += other < row && rows[other] >> bit & 1;
    }
    unsigned remotes = (unsigned)__builtin_popcount(rows[row]);
    unsigned remote_place = (unsigned)__builtin_popcount(rows[row] & ((1U << bit) - 1));
    return locals && remotes &&
           (local_place % remotes == remote_place || remote_place % locals == local_place);
}

static enum mrc_rank rank_of(const struct mrc_conn *connection, const struct pairings *pairings, unsigned row,
                             unsigned bit) {
    if (!(pairings->possible[row] >> bit & 1))
        return MRC_RANK_NONE;
    const struct mrc_route *handshake = &connection->route;
    struct mrc_route route = {.local = pairings->sources[row].address,
                              .remote = pairings->destinations[bit].address};
    bool dialled_family = mrc_address_is_v4(&route.remote) == mrc_address_is_v4(&handshake->remote);
    bool on_link = pairings->on_link[row] >> bit & 1, has_neighbour = pairings->on_link[row];
    if (on_link && is_matched(pairings->on_link, pairings->source_count, row, bit))
        return dialled_family ? MRC_RANK_MATCHED : MRC_RANK_MATCHED_OTHER_FAMILY;
    if (mrc_route_same_ends(&route, handshake))
        return MRC_RANK_HANDSHAKE;
    if (on_link)
        return MRC_RANK_LIKELY;
    if (!dialled_family || mrc_address_is_link_local(&route.remote))
        return MRC_RANK_ROUTED_OTHER_FAMILY;
    for (unsigned other = 0; other < pairings->source_count; other++)
        has_neighbour |= pairings->on_link[other] >> bit & 1;
    return !has_neighbour && is_matched(pairings->possible, pairings->source_count, row, bit)
               ? MRC_RANK_LIKELY
               : MRC_RANK_ROUTED;
}

static void list_pairings(struct mrc_conn *connection) {
    struct pairings pairings = {0};
    uint8_t ranks[MAX_SOURCES][MRC_MAX_NICS + 1];
    find_pairings(connection, &pairings);
    for (unsigned row = 0; row < pairings.source_count; row++)
        for (unsigned bit = 0; bit < pairings.destination_count; bit++)
            ranks[row][bit] = (uint8_t)rank_of(connection, &pairings, row, bit);
    for (enum mrc_rank rank = 0; rank < MRC_RANK_UNPINNED; rank++)
        for (unsigned row = 0; row < pairings.source_count; row++)
            for (unsigned bit = 0; bit < pairings.destination_count; bit++)
                if (ranks[row][bit] == rank &&
                    !list(connection, &pairings.sources[row], 0, &pairings.destinations[bit], rank))
                    return;
}

static struct mrc_candidate *list_route(struct mrc_conn *connection, const struct mrc_route *route,
                                        bool pinned, const struct destination *destination,
                                        enum mrc_rank rank) {
    unsigned slot = pinned ? mrc_route_slot(&connection->engine->context, route) : MRC_NO_NIC;
    return list(connection, &(struct source){route->local, (uint8_t)slot}, pinned ? route->device : 0,
                destination, rank);
}

void mrc_candidates_update(struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_route *handshake = &connection->route;
    struct destination dialled = handshake_destination(connection);
    MRC_EACH_CANDIDATE(candidate, &connection->discovery)
        candidate->listed = false;
    bool within_host =
        mrc_nic_slot(context, &handshake->remote) != MRC_NO_NIC && !is_shared(&handshake->remote);
    /* If a tunnel's route goes, its data must not follow the default one. */
    bool pinned = connection->confined || mrc_address_is_link_local(&handshake->remote);
    if (!connection->confined && !within_host)
        list_pairings(connection);
    list_route(connection, handshake, pinned, &dialled, pinned ? MRC_RANK_HANDSHAKE : MRC_RANK_UNPINNED);
    MRC_EACH_CANDIDATE(candidate, &connection->discovery) {
        candidate->listed |= candidate->learned && !mrc_candidate_is_down(connection, candidate);
        if (candidate->plane != MRC_NO_PLANE)
            mrc_candidate_resolve(connection, candidate);
    }
}

struct mrc_candidate *mrc_candidates_learn(struct mrc_conn *connection, const struct mrc_route *arrival,
                                           const struct mrc_address *peer_address, uint16_t port) {
    struct mrc_route routes[2];
    if (connection->confined || !mrc_address_suits(&arrival->local, &connection->route) ||
        !mrc_address_suits(&arrival->remote, &connection->route) ||
        !mrc_routes_back(connection->engine, arrival, routes))
        return NULL;
    bool pinned = routes[0].device == arrival->device && arrival->device;
    struct mrc_candidate *candidate =
        list_route(connection, arrival, pinned, &(struct destination){arrival->remote, *peer_address, port},
                   MRC_RANK_LIKELY);
    if (candidate) {
        candidate->learned = true;
        mrc_candidate_resolve(connection, candidate);
    }
    return candidate;
}
