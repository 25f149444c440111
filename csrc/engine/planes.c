#include "engine/planes.h"

#include "engine/candidates.h"
#include "engine/traversal.h"
#include "path/health.h"

enum {
    FAILED_CHECKS = 2
};

enum gain {
    NOTHING,
    ONE_NIC,
    TWO_NICS
};

bool mrc_planes_has_failed(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    return candidate->misses >= FAILED_CHECKS || mrc_candidate_is_down(connection, candidate);
}

/* A failed plane between the same two NICs, as when either has been renumbered. */
static struct mrc_candidate *predecessor(const struct mrc_conn *connection,
                                         const struct mrc_candidate *candidate) {
    bool full = connection->qp.paths.plane_count == MRC_MAX_PLANES;
    MRC_EACH_CANDIDATE(chosen, &connection->discovery)
        if (chosen->plane != MRC_NO_PLANE && mrc_planes_has_failed(connection, chosen) &&
            ((full && !chosen->listed) ||
             (chosen->local_device == candidate->local_device &&
              (chosen->remote_device == candidate->remote_device || chosen->remote_device == MRC_NO_DEVICE))))
            return chosen;
    return NULL;
}

static enum gain gain_of(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    if (candidate->plane != MRC_NO_PLANE || !candidate->listed)
        return NOTHING;
    const struct mrc_candidate *replaced = predecessor(connection, candidate);
    if (!replaced && connection->qp.paths.plane_count == MRC_MAX_PLANES)
        return NOTHING;
    bool local_used = false, remote_used = false, knows_remote = candidate->remote_device != MRC_NO_DEVICE;
    MRC_EACH_CANDIDATE(chosen, &connection->discovery) {
        if (chosen->plane == MRC_NO_PLANE || chosen == replaced || connection->discovery.stranded)
            continue;
        local_used |= chosen->local_device == candidate->local_device;
        remote_used |= knows_remote && chosen->remote_device == candidate->remote_device;
    }
    if (!local_used && !remote_used)
        return TWO_NICS;
    return !local_used || (knows_remote && !remote_used) ? ONE_NIC : NOTHING;
}

bool mrc_planes_want(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    return gain_of(connection, candidate) >= (candidate->rank == MRC_RANK_UNPINNED ? TWO_NICS : ONE_NIC);
}

static void take_over(struct mrc_conn *connection, struct mrc_candidate *candidate,
                      struct mrc_candidate *failed) {
    struct mrc_paths *paths = &connection->qp.paths;
    struct mrc_plane *plane = &paths->planes[failed->plane];
    candidate->plane = failed->plane;
    failed->plane = MRC_NO_PLANE;
    failed->payload = failed->shortfalls = 0;
    failed->answered = failed->doubted = false;
    mrc_traversal_drop_pinholes(failed);
    mrc_candidate_update_plane(connection, candidate);
    mrc_paths_set_payload(paths, plane, candidate->payload);
    plane->peer_down_until = plane->blocked_until = 0;
    plane->large_losses = 0;
    plane->evacuate = true;
    mrc_paths_refresh(paths);
    mrc_health_revive(paths, plane);
}

static void add(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    struct mrc_paths *paths = &connection->qp.paths;
    candidate->plane = paths->plane_count;
    struct mrc_plane *plane =
        mrc_paths_add_plane(paths, &candidate->route, candidate->nic, candidate->peer_port_number,
                            candidate->payload, candidate->rtt);
    mrc_candidate_update_plane(connection, candidate);
    plane->counters.packets_received = candidate->early.packets;
    plane->counters.bytes_received = candidate->early.bytes;
    if (candidate->payload < candidate->max_payload)
        mrc_paths_log(paths, MRC_EVENT_PAYLOAD_REDUCED, candidate->plane, candidate->payload);
    if (connection->established)
        mrc_paths_log(paths, MRC_EVENT_PLANE_UP, candidate->plane, 0);
}

static void adopt(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    struct mrc_candidate *failed = predecessor(connection, candidate);
    candidate->misses = 0;
    if (failed)
        take_over(connection, candidate, failed);
    else
        add(connection, candidate);
    /* Those that have failed may never have been told so, since nothing else was answering. */
    MRC_EACH_CANDIDATE(other, &connection->discovery)
        if (connection->discovery.stranded && other->plane != MRC_NO_PLANE && other != candidate)
            mrc_health_silence(&connection->qp.paths, &connection->qp.paths.planes[other->plane]);
    connection->discovery.stranded = false;
}

static bool choose_by_gain(struct mrc_conn *connection, bool settled, enum gain least) {
    bool awaited = false;
    for (unsigned rank = 0; rank < MRC_RANK_NONE && (settled || !awaited); rank++)
        MRC_EACH_CANDIDATE(candidate, &connection->discovery) {
            if (candidate->rank != rank || !mrc_planes_want(connection, candidate) ||
                gain_of(connection, candidate) < least || mrc_candidate_is_down(connection, candidate))
                continue;
            if (candidate->routable && mrc_candidate_is_measured(candidate))
                adopt(connection, candidate);
            else
                awaited |= rank <= MRC_RANK_LIKELY && (candidate->routable || !candidate->probed);
        }
    return awaited;
}

/* Planes that share no NIC come first, so that as few as possible fail together. */
bool mrc_planes_choose(struct mrc_conn *connection, bool settled) {
    bool awaited = choose_by_gain(connection, settled, TWO_NICS);
    return (awaited && !settled) || choose_by_gain(connection, settled, ONE_NIC);
}
