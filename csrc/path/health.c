#include "path/health.h"

#include "path/select.h"
#include "path/timing.h"

#include <math.h>

enum {
    PROBE_EV_BITS = 10, /* a probe's identifier is a sequence number and then the EV */
    PROBE_SEQUENCE_MASK = 0x3F,
    MAX_PROBE_AGE = 16, /* in later probes of the same path */
    DEAD_PATH_LOSSES = 4,
    DEAD_PATH_MISSES = 3,
    SILENT_PLANE_BURSTS = 3,
    SILENT_PLANE_MISSES = 5,
    PLANE_ANSWERS = 2,
    DEAD_PATH_ANSWERS = 3,
    LOSSY_PATH_ANSWERS = 24, /* a link that drops a fifth passes this once in 200 tries */
    WITNESSES = 3,
    SEARCH_PATHS = 4
};

static const uint64_t PORT_STATUS_LIFETIME = MRC_SECOND;
static const uint64_t RECONSIDERATION = MRC_SECOND / 2;

static void check_path_at(struct mrc_paths *paths, struct mrc_path *path, uint64_t time) {
    path->check_at = time;
    paths->check_at = mrc_min(paths->check_at, time);
}

static uint8_t count_up(uint8_t count) {
    return count == UINT8_MAX ? count : (uint8_t)(count + 1);
}

static void retire(struct mrc_paths *paths, uint16_t ev, bool lossy) {
    struct mrc_path *path = &paths->paths[ev];
    MRC_ASSERT(path->plane < paths->plane_count);
    struct mrc_plane *plane = &paths->planes[path->plane];
    if (!path->in_service || plane->good <= 1)
        return;
    path->state = MRC_PATH_ASSUMED_BAD;
    path->lossy = lossy;
    path->answers = 0;
    path->misses = lossy ? 4 : 0;
    path->probed_at = 0;
    /* Its losses would otherwise hide the next lossy path among its siblings. */
    plane->recent_lost = (uint32_t)mrc_sub_sat(plane->recent_lost, path->recent_lost);
    check_path_at(paths, path, paths->context->now + mrc_plane_backoff(paths, plane, path->misses));
    mrc_paths_activate_spares(paths, plane);
    mrc_paths_log(paths, lossy ? MRC_EVENT_PATH_LOSSY : MRC_EVENT_PATH_DEAD, path->plane, ev);
}

static void restore(struct mrc_paths *paths, uint16_t ev, bool marked) {
    struct mrc_path *path = &paths->paths[ev];
    MRC_ASSERT(path->state == MRC_PATH_ASSUMED_BAD);
    path->state = marked ? MRC_PATH_SKIP : MRC_PATH_GOOD;
    path->check_at = 0;
    path->recent_sent = path->recent_lost = path->silent_losses = path->misses = 0;
    mrc_paths_activate_spares(paths, &paths->planes[path->plane]);
    mrc_paths_log(paths, MRC_EVENT_PATH_REVIVED, path->plane, ev);
}

void mrc_health_silence(struct mrc_paths *paths, struct mrc_plane *plane) {
    if (plane->silent)
        return;
    plane->silent = true;
    mrc_paths_refresh(paths);
}

void mrc_health_revive(struct mrc_paths *paths, struct mrc_plane *plane) {
    if (!plane->silent || plane->state == MRC_PLANE_LINK_DOWN)
        return;
    plane->silent = false;
    mrc_paths_refresh(paths);
}

void mrc_health_delivered(struct mrc_paths *paths, struct mrc_plane *plane, struct mrc_path *path,
                          uint64_t stamp) {
    MRC_ASSERT(stamp <= paths->last_stamp);
    if (stamp > path->newest_delivered) {
        path->newest_delivered = stamp;
        path->silent_losses = 0;
    }
    if (stamp <= plane->newest_delivered)
        return;
    plane->newest_delivered = stamp;
    plane->proven_ev = (uint16_t)(path - paths->paths);
    plane->silent_bursts = plane->missed_probes = plane->refusals = 0;
    plane->suspect_until = 0;
    paths->newest_delivered = mrc_max(paths->newest_delivered, stamp);
    paths->reported_until =
        mrc_max(paths->reported_until, mrc_min(stamp + plane->rtt.smoothed, paths->context->now));
}

static void probe_and_watch(struct mrc_paths *paths, uint16_t ev) {
    MRC_ASSERT(paths->paths[ev].plane < paths->plane_count);
    struct mrc_path *path = &paths->paths[ev];
    const struct mrc_plane *plane = &paths->planes[path->plane];
    /* A suspect that still carries data costs more than one that is retired, or a path tested on spec. */
    bool urgent = path->in_service && (path->silent_losses || path->misses || plane->suspect_until);
    unsigned reserve = urgent ? 0 : MRC_FIRST_PROBE_CREDIT / 2;
    /* Where the probes themselves are lost to congestion, more of them only crowd out the data. */
    if (paths->probe_credit >= MRC_PROBE_COST + reserve) {
        paths->probe_credit -= MRC_PROBE_COST;
        mrc_health_probe(paths, ev);
    } else if (path->state != MRC_PATH_ASSUMED_BAD) {
        return;
    } else {
        path->probed_at = 0;
    }
    path->checks = 0;
    check_path_at(paths, path,
                  paths->context->now + mrc_plane_backoff(paths, plane, path->misses) +
                      mrc_plane_granularity(paths, plane));
}

/* Half as much loss again as its siblings, by three standard deviations. */
static bool is_lossy(const struct mrc_plane *plane, const struct mrc_path *path) {
    if (plane->recent_sent <= 2U * path->recent_sent)
        return false;
    double siblings = (double)mrc_sub_sat(plane->recent_lost, path->recent_lost) /
                      (double)(plane->recent_sent - path->recent_sent);
    double expected = siblings * path->recent_sent;
    return path->recent_lost > 1.5 * expected + 3 * sqrt(expected) + 3;
}

/* Only other planes have delivered since a packet of this one. More data would wait as long again. */
static void suspect(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t ev) {
    if (plane->suspect_until > paths->context->now)
        return;
    plane->suspect_until = paths->context->now + 2 * mrc_plane_pto(paths, plane);
    for (unsigned count = 0; count < SILENT_PLANE_BURSTS; count++) {
        int other = mrc_paths_next_ev(paths, plane, ev);
        if (other != MRC_NO_EV && !paths->paths[other].check_at)
            probe_and_watch(paths, (uint16_t)other);
    }
}

void mrc_health_lost(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t ev, uint64_t stamp,
                     bool congested) {
    MRC_ASSERT(ev < paths->context->config.ev_count && stamp <= paths->last_stamp);
    struct mrc_path *path = &paths->paths[ev];
    path->lost++;
    plane->recent_lost++;
    if (path->plane != mrc_plane_index(paths, plane))
        return;
    if (stamp > plane->newest_delivered) {
        if (plane->silent_bursts == 0 || plane->last_silent_ev != ev || plane->good == 1)
            plane->silent_bursts = count_up(plane->silent_bursts);
        plane->last_silent_ev = ev;
        if (plane->silent_bursts >= SILENT_PLANE_BURSTS)
            mrc_health_silence(paths, plane);
        else
            suspect(paths, plane, ev);
        return;
    }
    if (stamp > path->newest_delivered) {
        path->silent_losses = count_up(path->silent_losses);
        if (path->silent_losses >= DEAD_PATH_LOSSES * (congested || plane->cc.common.rationed ? 4 : 1))
            retire(paths, ev, false);
        /* Small messages would take many turns of the rotation to lose that many on each path. */
        else if (path->in_service && !path->check_at && !congested &&
                 (!plane->cc.common.rationed || path->silent_losses > 1))
            probe_and_watch(paths, ev);
    } else if (!congested) {
        path->recent_lost++;
        if (is_lossy(plane, path))
            retire(paths, ev, true);
    }
}

void mrc_health_skip(struct mrc_paths *paths, uint16_t ev, bool always) {
    struct mrc_path *path = &paths->paths[ev];
    uint64_t now = paths->context->now;
    if (always) {
        if (path->plane != MRC_NO_PLANE)
            retire(paths, ev, false);
    } else if (path->state == MRC_PATH_GOOD) {
        path->state = MRC_PATH_SKIP;
        /* Marks come by the thousand, and would push every other event out of the log. */
        if (!paths->skip_logged_at || now - paths->skip_logged_at >= 100 * MRC_MILLISECOND) {
            paths->skip_logged_at = now;
            mrc_paths_log(paths, MRC_EVENT_PATH_SKIPPED, path->plane, ev);
        }
    }
}

void mrc_health_port_status(struct mrc_paths *paths, uint32_t mask) {
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (plane->peer_port_number == 0)
            continue;
        bool down = !(mask >> plane->peer_port_number & 1);
        plane->peer_down_until = down ? paths->context->now + PORT_STATUS_LIFETIME : 0;
        plane->silent |= down;
        if (plane->silent)
            paths->check_at = plane->check_at = paths->context->now;
    }
    mrc_paths_refresh(paths);
}

void mrc_health_probe(struct mrc_paths *paths, int ev) {
    if (ev == MRC_NO_EV || paths->paths[ev].probe_queued)
        return;
    MRC_ASSERT(paths->probe_count < paths->context->config.ev_count);
    paths->paths[ev].probe_queued = true;
    paths->probes[paths->probe_count++] = (uint16_t)ev;
}

void mrc_health_probe_elsewhere(struct mrc_paths *paths, const struct mrc_plane *plane) {
    struct mrc_plane *chosen = NULL;
    for (unsigned step = 0; step < paths->plane_count; step++) {
        struct mrc_plane *other = &paths->planes[paths->probe_cursor++ % paths->plane_count];
        if (!mrc_paths_usable(paths, other))
            continue;
        chosen = other;
        if (other != plane)
            break;
    }
    if (chosen)
        mrc_health_probe(paths, mrc_paths_next_ev(paths, chosen, MRC_NO_EV));
}

void mrc_health_sweep(struct mrc_paths *paths, struct mrc_plane *plane) {
    if (plane->state != MRC_PLANE_UP)
        return;
    /* By number rather than in the shuffled order, so that a lap misses none. */
    unsigned ev_count = paths->context->config.ev_count;
    for (unsigned step = 0; step < ev_count; step++) {
        plane->sweep = (uint16_t)((plane->sweep + 1) % ev_count);
        const struct mrc_path *path = &paths->paths[plane->sweep];
        if (path->plane == mrc_plane_index(paths, plane) && path->in_service && !path->check_at) {
            probe_and_watch(paths, plane->sweep);
            return;
        }
    }
}

void mrc_health_search(struct mrc_paths *paths, struct mrc_plane *plane) {
    for (unsigned count = 0; count < SEARCH_PATHS; count++)
        mrc_health_sweep(paths, plane);
}

void mrc_health_reconsider(struct mrc_paths *paths, struct mrc_plane *plane) {
    unsigned wanted =
        MRC_FIRST_PROBE_CREDIT + DEAD_PATH_ANSWERS * MRC_PROBE_COST * (plane->count - plane->good);
    paths->probe_credit = (uint16_t)mrc_max(paths->probe_credit, mrc_min(wanted, MRC_MAX_PROBE_CREDIT));
    paths->active_at = paths->context->now;
    plane->reconsidered_until = paths->context->now + RECONSIDERATION;
    if (plane->state == MRC_PLANE_SILENT) {
        plane->backoff = 0;
        paths->check_at = plane->check_at = paths->context->now;
    }
}

static void hear_plane(struct mrc_paths *paths, struct mrc_plane *plane) {
    if (plane->silent && ++plane->answers >= PLANE_ANSWERS)
        mrc_health_revive(paths, plane);
    else if (plane->silent)
        paths->check_at = plane->check_at = paths->context->now;
}

uint64_t mrc_health_probe_answered(struct mrc_paths *paths, uint16_t probe_id, enum mrc_mark mark,
                                   uint16_t *answered) {
    uint16_t ev = *answered = probe_id & ((1 << PROBE_EV_BITS) - 1);
    if (ev >= paths->context->config.ev_count)
        return 0;
    struct mrc_path *path = &paths->paths[ev];
    uint64_t stamp = path->probed_at, now = paths->context->now;
    unsigned age = (path->probe_sequence - (probe_id >> PROBE_EV_BITS)) & PROBE_SEQUENCE_MASK;
    if (!stamp || (age && (age > MAX_PROBE_AGE || !path->replaced_at)))
        return 0;
    struct mrc_plane *plane = &paths->planes[path->plane];
    if (age) {
        /* Once the round trip has outgrown the interval between probes, every answer is like this. */
        mrc_health_delivered(paths, plane, path, path->replaced_at);
        path->replaced_at = 0;
        hear_plane(paths, plane);
        return 0;
    }
    path->probed_at = path->replaced_at = 0;
    mrc_health_delivered(paths, plane, path, stamp);
    if (path->state != MRC_PATH_ASSUMED_BAD) {
        path->misses = 0;
        path->check_at = 0;
        if (mark == MRC_MARK_ALWAYS_SKIP)
            retire(paths, ev, false);
    } else if (mark == MRC_MARK_ALWAYS_SKIP) {
        path->answers = 0;
        path->misses = count_up(path->misses);
    } else if (++path->answers >= (path->lossy ? LOSSY_PATH_ANSWERS : DEAD_PATH_ANSWERS)) {
        restore(paths, ev, mark == MRC_MARK_SKIP_ONCE);
    } else {
        check_path_at(paths, path, now + mrc_plane_granularity(paths, plane));
    }
    hear_plane(paths, plane);
    return stamp;
}

int mrc_health_next_probe(struct mrc_paths *paths, uint16_t *probe_id) {
    while (paths->probe_count) {
        uint16_t ev = paths->probes[--paths->probe_count];
        struct mrc_path *path = &paths->paths[ev];
        path->probe_queued = false;
        if (path->state == MRC_PATH_DENIED || path->plane == MRC_NO_PLANE ||
            paths->planes[path->plane].state == MRC_PLANE_LINK_DOWN)
            continue;
        path->probe_sequence = (path->probe_sequence + 1) & PROBE_SEQUENCE_MASK;
        if (!path->probed_at || !path->replaced_at)
            path->replaced_at = path->probed_at;
        path->probed_at = mrc_paths_stamp(paths);
        *probe_id = (uint16_t)(path->probe_sequence << PROBE_EV_BITS | ev);
        return ev;
    }
    return MRC_NO_EV;
}

static void check_path(struct mrc_paths *paths, uint16_t ev) {
    MRC_ASSERT(paths->paths[ev].plane < paths->plane_count);
    struct mrc_path *path = &paths->paths[ev];
    struct mrc_plane *plane = &paths->planes[path->plane];
    bool missed = path->probed_at && path->probed_at < paths->newest_delivered;
    path->check_at = 0;
    if (path->state == MRC_PATH_ASSUMED_BAD) {
        if (path->probed_at) {
            path->answers = 0;
            path->misses = count_up(path->misses);
        }
        probe_and_watch(paths, ev);
    } else if (!path->probed_at || plane->state != MRC_PLANE_UP) {
        path->misses = 0;
    } else if (missed) {
        bool siblings_answer = path->probed_at < plane->newest_delivered;
        path->misses = count_up(path->misses);
        if (!siblings_answer && ++plane->missed_probes >= SILENT_PLANE_MISSES) {
            mrc_health_silence(paths, plane);
        } else if (siblings_answer && path->misses >= DEAD_PATH_MISSES) {
            retire(paths, ev, false);
        } else {
            /* Faults take many paths at once, so one miss speeds the sweep up. */
            probe_and_watch(paths, ev);
            mrc_health_sweep(paths, plane);
        }
    } else if (path->checks++ < WITNESSES) {
        mrc_health_probe_elsewhere(paths, plane);
        check_path_at(paths, path, paths->context->now + mrc_plane_backoff(paths, plane, path->checks));
    }
}

static void check_plane(struct mrc_paths *paths, struct mrc_plane *plane) {
    uint64_t now = paths->context->now;
    plane->check_at = 0;
    if (plane->peer_down_until && now >= plane->peer_down_until) {
        plane->peer_down_until = 0;
        mrc_paths_refresh(paths);
    }
    if (plane->state != MRC_PLANE_SILENT)
        return;
    if (plane->peer_down_until) {
        plane->check_at = plane->peer_down_until;
        return;
    }
    mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
    plane->check_at = now + mrc_plane_backoff(paths, plane, plane->answers ? 0 : plane->backoff / 2U);
    plane->backoff = count_up(plane->backoff);
    if (plane->backoff % 4 == 0)
        plane->answers = 0;
}

uint64_t mrc_health_deadline(const struct mrc_paths *paths) {
    return mrc_health_is_active(paths) ? paths->check_at : MRC_NEVER;
}

void mrc_health_run_timers(struct mrc_paths *paths) {
    uint64_t now = paths->context->now;
    if (now < mrc_health_deadline(paths))
        return;
    paths->check_at = MRC_NEVER;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (plane->check_at && plane->check_at <= now)
            check_plane(paths, plane);
        if (plane->check_at)
            paths->check_at = mrc_min(paths->check_at, plane->check_at);
    }
    for (uint16_t ev = 0; ev < paths->context->config.ev_count; ev++) {
        const struct mrc_path *path = &paths->paths[ev];
        if (path->check_at && path->check_at <= now)
            check_path(paths, ev);
        if (path->check_at)
            paths->check_at = mrc_min(paths->check_at, path->check_at);
    }
}
