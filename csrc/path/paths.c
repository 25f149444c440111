#include "path/paths.h"

#include "wire/packet.h"

#include <stdlib.h>

bool mrc_paths_init(struct mrc_paths *paths) {
    MRC_ASSERT(!paths->paths && paths->plane_count == 0);
    size_t count = paths->context->config.ev_count;
    paths->paths = calloc(count, sizeof *paths->paths);
    paths->order = calloc(2 * count, sizeof *paths->order);
    if (!paths->paths || !paths->order) {
        mrc_paths_free(paths);
        return false;
    }
    paths->probes = paths->order + count;
    paths->check_at = MRC_NEVER;
    paths->probe_credit = MRC_FIRST_PROBE_CREDIT;
    for (size_t ev = 0; ev < count; ev++)
        paths->paths[ev].plane = MRC_NO_PLANE;
    return true;
}

void mrc_paths_free(struct mrc_paths *paths) {
    free(paths->paths);
    free(paths->order);
    paths->paths = NULL;
    paths->order = paths->probes = NULL;
}

void mrc_paths_log(struct mrc_paths *paths, enum mrc_event_kind kind, unsigned plane, uint16_t detail) {
    struct mrc_log_entry event = {
        .kind = (uint8_t)kind, .connection = paths->connection, .plane = (uint8_t)plane, .detail = detail};
    if (plane != MRC_NO_PLANE)
        event.route = paths->planes[plane].route;
    mrc_context_log(paths->context, event);
}

void mrc_paths_shuffle(struct mrc_paths *paths, const struct mrc_plane *plane) {
    MRC_ASSERT(plane->first + plane->count <= paths->context->config.ev_count);
    uint16_t *order = paths->order + plane->first;
    for (size_t left = plane->count; left > 1; left--) {
        size_t pick = mrc_random_next(&paths->context->shuffle_state) % left;
        uint16_t ev = order[pick];
        order[pick] = order[left - 1];
        order[left - 1] = ev;
    }
}

void mrc_paths_activate_spares(struct mrc_paths *paths, struct mrc_plane *plane) {
    const uint16_t *order = paths->order + plane->first;
    unsigned regular = paths->context->config.paths, vacancies = 0;
    for (size_t index = 0; index < plane->count; index++)
        vacancies += order[index] < regular && paths->paths[order[index]].state >= MRC_PATH_ASSUMED_BAD;
    plane->good = 0;
    for (unsigned ev = 0; ev < paths->context->config.ev_count; ev++) {
        struct mrc_path *path = &paths->paths[ev];
        if (path->plane != mrc_plane_index(paths, plane))
            continue;
        bool healthy = path->state < MRC_PATH_ASSUMED_BAD;
        path->in_service = healthy && (ev < regular || vacancies > 0);
        vacancies -= path->in_service && ev >= regular;
        plane->good += path->in_service;
    }
}

/* EVs are dealt out in turn. Where there are fewer than planes, they go to planes that are up. */
static uint8_t plane_for(const struct mrc_paths *paths, unsigned ev, const uint16_t *dealt) {
    const struct mrc_config *config = &paths->context->config;
    unsigned best = MRC_NO_PLANE, best_load = UINT32_MAX;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        const struct mrc_plane *plane = &paths->planes[index];
        if (config->evs[ev].device && config->evs[ev].device != plane->route.device)
            continue;
        bool shunned = config->paths < paths->plane_count && plane->state != MRC_PLANE_UP;
        unsigned load = dealt[index] + (shunned ? MRC_MAX_EVS : 0);
        if (load < best_load) {
            best = index;
            best_load = load;
        }
    }
    return (uint8_t)best;
}

static void deal_evs(struct mrc_paths *paths) {
    unsigned ev_count = paths->context->config.ev_count;
    uint16_t dealt[MRC_MAX_PLANES + 1] = {0};
    for (unsigned ev = 0; ev < ev_count; ev++) {
        struct mrc_path *path = &paths->paths[ev];
        uint8_t plane = plane_for(paths, ev, dealt);
        dealt[plane]++;
        if (path->plane == plane)
            continue;
        /* On another plane it is another path, so what was known of its health no longer holds. */
        path->plane = plane;
        path->state = path->state == MRC_PATH_DENIED ? MRC_PATH_DENIED : MRC_PATH_GOOD;
        path->probed_at = path->check_at = path->newest_delivered = 0;
        path->recent_sent = path->recent_lost = path->silent_losses = path->misses = 0;
        path->in_service = false;
    }
    uint16_t placed = 0;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        plane->first = placed;
        plane->count = dealt[index];
        plane->cursor = plane->sweep = 0;
        for (unsigned ev = 0; ev < ev_count; ev++)
            if (paths->paths[ev].plane == index)
                paths->order[placed++] = (uint16_t)ev;
        mrc_paths_shuffle(paths, plane);
    }
    MRC_ASSERT(placed + dealt[MRC_NO_PLANE] == ev_count);
}

static enum mrc_plane_state current_state(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    const struct mrc_context *context = paths->context;
    if (plane->nic != MRC_NO_NIC && !context->nics[plane->nic].up)
        return MRC_PLANE_LINK_DOWN;
    if (plane->nic != MRC_NO_NIC && context->drained[plane->nic])
        return MRC_PLANE_DRAINED;
    return plane->silent || plane->peer_down_until ? MRC_PLANE_SILENT : MRC_PLANE_UP;
}

/* Windows step in packets of the largest size whatever the MTU: a burst costs the hosts the same. */
void mrc_paths_start_controller(const struct mrc_paths *paths, struct mrc_plane *plane) {
    const struct mrc_context *context = paths->context;
    plane->cc.fabric_ops = context->controller;
    plane->cc.common = (struct mrc_cc){.profile = &context->config.congestion,
                                       .delay = &plane->delay,
                                       .mtu = (double)mrc_nominal_size(MRC_MAX_PAYLOAD)};
    mrc_controller_start(&plane->cc, context->now);
}

static bool update_state(struct mrc_paths *paths, struct mrc_plane *plane) {
    static const enum mrc_event_kind events[] = {[MRC_PLANE_UP] = MRC_EVENT_PLANE_UP,
                                                 [MRC_PLANE_SILENT] = MRC_EVENT_PLANE_SILENT,
                                                 [MRC_PLANE_LINK_DOWN] = MRC_EVENT_PLANE_LINK_DOWN,
                                                 [MRC_PLANE_DRAINED] = MRC_EVENT_PLANE_DRAINED};
    enum mrc_plane_state state = current_state(paths, plane);
    if (state == plane->state)
        return false;
    plane->state = state;
    /* A link that is back may not forward yet, so it has to answer probes first. */
    plane->silent |= state == MRC_PLANE_LINK_DOWN;
    plane->evacuate |= plane->silent;
    plane->answers = plane->backoff = plane->silent_bursts = plane->missed_probes = 0;
    if (state == MRC_PLANE_SILENT)
        paths->check_at = plane->check_at = paths->context->now;
    if (state == MRC_PLANE_UP) {
        mrc_paths_start_controller(paths, plane);
        plane->recent_sent = plane->recent_lost = 0;
    }
    mrc_paths_log(paths, events[state], mrc_plane_index(paths, plane), 0);
    return true;
}

void mrc_paths_refresh(struct mrc_paths *paths) {
    const struct mrc_context *context = paths->context;
    bool changed = false;
    for (unsigned index = 0; index < paths->plane_count; index++)
        changed |= update_state(paths, &paths->planes[index]);
    if (changed && context->config.paths < paths->plane_count)
        deal_evs(paths);
    for (uint16_t ev = 0; ev < context->config.ev_count; ev++) {
        struct mrc_path *path = &paths->paths[ev];
        if (context->denied[ev] == (path->state == MRC_PATH_DENIED))
            continue;
        path->state = context->denied[ev] ? MRC_PATH_DENIED : MRC_PATH_GOOD;
        path->check_at = path->probed_at = 0;
        mrc_paths_log(paths, context->denied[ev] ? MRC_EVENT_PATH_DENIED : MRC_EVENT_PATH_ALLOWED,
                      path->plane, ev);
    }
    for (unsigned index = 0; index < paths->plane_count; index++)
        mrc_paths_activate_spares(paths, &paths->planes[index]);
}

void mrc_paths_set_payload(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t payload) {
    MRC_ASSERT(payload >= MRC_MIN_PAYLOAD && payload <= MRC_MAX_PAYLOAD);
    if (payload < plane->payload) {
        /* What it has lost by size says nothing about its rate. */
        mrc_paths_start_controller(paths, plane);
        mrc_paths_log(paths, MRC_EVENT_PAYLOAD_REDUCED, mrc_plane_index(paths, plane), payload);
    }
    plane->payload = payload;
    paths->payload = MRC_MAX_PAYLOAD;
    for (unsigned index = 0; index < paths->plane_count; index++)
        paths->payload = (uint16_t)mrc_min(paths->payload, paths->planes[index].payload);
}

struct mrc_plane *mrc_paths_add_plane(struct mrc_paths *paths, const struct mrc_route *route, uint8_t nic,
                                      uint8_t peer_port_number, uint16_t payload, uint64_t rtt) {
    MRC_ASSERT(paths->plane_count < MRC_MAX_PLANES);
    struct mrc_plane *plane = &paths->planes[paths->plane_count++];
    *plane = (struct mrc_plane){.route = *route,
                                .state = MRC_PLANE_UP,
                                .delay.base_rtt = mrc_max(rtt, 1),
                                .rtt = mrc_rtt_first(rtt),
                                .response = mrc_rtt_first(rtt),
                                .nic = nic,
                                .peer_port_number = peer_port_number};
    mrc_paths_start_controller(paths, plane);
    mrc_paths_set_payload(paths, plane, payload);
    deal_evs(paths);
    mrc_paths_refresh(paths);
    return plane;
}

void mrc_paths_get_stats(const struct mrc_paths *paths, struct mrc_plane_stats *planes,
                         struct mrc_path_stats *path_stats) {
    const struct mrc_config *config = &paths->context->config;
    for (unsigned index = 0; planes && index < paths->plane_count; index++)
        planes[index] = mrc_plane_get_stats(&paths->planes[index]);
    for (unsigned ev = 0; path_stats && paths->paths && ev < config->ev_count; ev++) {
        const struct mrc_path *path = &paths->paths[ev];
        bool sprays = path->plane == MRC_NO_PLANE || paths->planes[path->plane].binding->passes.spraying;
        path_stats[ev] =
            (struct mrc_path_stats){.sent = path->sent,
                                    .acknowledged = path->acknowledged,
                                    .lost = path->lost,
                                    .marked = path->marked,
                                    .rtt_ns = path->rtt_ns,
                                    .rtt_histogram = path->rtt_histogram,
                                    .flow_label = config->evs[ev].flow_label,
                                    .source_port = sprays ? config->evs[ev].source_port : config->port,
                                    .plane = path->plane,
                                    .state = path->state,
                                    .spare = ev >= config->paths};
    }
}
