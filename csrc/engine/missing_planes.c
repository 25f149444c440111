#include "engine/missing_planes.h"

#include "engine/candidates.h"
#include "engine/planes.h"
#include "engine/routing.h"
#include "util/address.h"

struct missing {
    struct mrc_route routes[MRC_MAX_PLANES];
    uint8_t slots[MRC_MAX_PLANES];
    unsigned count;
};

static bool has_device(const struct missing *missing, uint32_t device) {
    for (unsigned index = 0; index < missing->count; index++)
        if (missing->routes[index].device == device)
            return true;
    return false;
}

static void add(const struct mrc_conn *connection, struct missing *missing, unsigned slot,
                const struct mrc_address *remote) {
    const struct mrc_nic *nic = &connection->engine->context.nics[slot];
    if (has_device(missing, nic->device) ||
        connection->qp.paths.plane_count + missing->count == MRC_MAX_PLANES)
        return;
    missing->routes[missing->count] = (struct mrc_route){nic->address, *remote, nic->device, MRC_PINNED};
    missing->slots[missing->count++] = (uint8_t)slot;
}

static bool has_plane(const struct mrc_paths *paths, const struct mrc_nic *nic) {
    for (const struct mrc_plane *plane = paths->planes; plane < paths->planes + paths->plane_count; plane++)
        if (plane->route.device == nic->device || mrc_address_equal(&plane->route.local, &nic->address))
            return true;
    return false;
}

/* A failed plane is listed as itself, and not again as the other addresses of its NICs. */
static bool is_stand_in(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    MRC_EACH_CANDIDATE(chosen, &connection->discovery)
        if (chosen->plane != MRC_NO_PLANE && chosen->local_device == candidate->local_device &&
            chosen->remote_device == candidate->remote_device)
            return true;
    return false;
}

/* Nothing is missing where only one way is wanted. */
static bool spans_planes(const struct mrc_conn *connection) {
    const struct mrc_address *remote = &connection->route.remote;
    return connection->established && !connection->confined && !mrc_address_is_loopback(remote) &&
           connection->qp.paths.planes[0].route.pinning != MRC_WITHIN_HOST;
}

static struct missing find(const struct mrc_conn *connection) {
    const struct mrc_discovery *discovery = &connection->discovery;
    struct missing missing = {0};
    /* While they are being looked for again, only those that were missing before count. */
    uint32_t overdue = discovery->rounds == UINT8_MAX ? UINT32_MAX : discovery->missing;
    if (!spans_planes(connection))
        return missing;
    /* The dialler has waited for these before it called the connection established. */
    MRC_EACH_CANDIDATE(candidate, discovery)
        if (candidate->rank <= MRC_RANK_MATCHED_OTHER_FAMILY && candidate->pin_slot != MRC_NO_NIC &&
            (overdue >> candidate->pin_slot & 1 || !candidate->answered) &&
            mrc_planes_want(connection, candidate) && !is_stand_in(connection, candidate))
            add(connection, &missing, candidate->pin_slot, &candidate->route.remote);
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &connection->engine->context.nics[slot];
        if (nic->named && (overdue >> slot & 1 || !nic->up) && !has_plane(&connection->qp.paths, nic))
            add(connection, &missing, slot, &(struct mrc_address){0});
    }
    return missing;
}

unsigned mrc_missing_planes_list(const struct mrc_conn *connection, struct mrc_plane_stats *planes) {
    struct missing missing = find(connection);
    for (unsigned index = 0; planes && index < missing.count; index++) {
        bool is_up = connection->engine->context.nics[missing.slots[index]].up;
        planes[index] = (struct mrc_plane_stats){.route = missing.routes[index],
                                                 .state = is_up ? MRC_PLANE_SILENT : MRC_PLANE_LINK_DOWN};
    }
    return missing.count;
}

static enum mrc_absence cause_of(const struct mrc_nic *nic, const struct mrc_route *route) {
    if (nic->gone)
        return MRC_ABSENT_ADDRESS;
    if (!nic->up)
        return MRC_ABSENT_LINK;
    return mrc_address_is_zero(&route->remote) ? MRC_ABSENT_PARTNER : MRC_ABSENT_ANSWER;
}

void mrc_missing_planes_tick(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    struct mrc_context *context = &connection->engine->context;
    if (discovery->rounds != UINT8_MAX)
        return;
    struct missing missing = find(connection);
    uint32_t before = discovery->missing;
    discovery->missing = 0;
    for (unsigned index = 0; index < missing.count; index++) {
        unsigned slot = missing.slots[index];
        discovery->missing |= 1U << slot;
        if (!(before >> slot & 1))
            mrc_context_log(context, (struct mrc_log_entry){
                                         .kind = MRC_EVENT_PLANE_MISSING,
                                         .connection = connection->qp.id,
                                         .plane = MRC_NO_PLANE,
                                         .route = missing.routes[index],
                                         .detail = cause_of(&context->nics[slot], &missing.routes[index])});
    }
}
