#include "path/select.h"

#include "path/timing.h"
#include "wire/packet.h"

enum {
    DWELL_ROUND_TRIPS = 8,
    FIRST_RETRIAL = 128 /* in units of the granularity */
};

static const uint64_t LONGEST_RETRIAL = 10 * MRC_SECOND;

/* A late plane holds up the whole transfer, whereas an idle one costs only its own share. */
static const double LAG_MARGIN = 1.25;

static bool is_up(const struct mrc_plane *plane) {
    return plane->state == MRC_PLANE_UP && plane->good > 0;
}

bool mrc_paths_usable(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    if (is_up(plane))
        return true;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        const struct mrc_plane *other = &paths->planes[index];
        /* One that answers although it is drained, or reported down, is better than a silent one. */
        if (is_up(other) || (plane->silent && !other->silent && other->good > 0))
            return false;
    }
    return plane->state != MRC_PLANE_LINK_DOWN && plane->good > 0;
}

static double rate_of(const struct mrc_plane *plane) {
    const struct mrc_cc *cc = &plane->cc.common;
    double rate = cc->rate > 0 ? cc->rate : cc->window / (double)(plane->response.smoothed + 1);
    return cc->rationed && cc->pacing_rate > 0 ? mrc_least(rate, cc->pacing_rate) : rate;
}

/* Until the answer to `size` more bytes. */
static double time_to_deliver(const struct mrc_plane *plane, uint64_t size) {
    double rate = rate_of(plane);
    return mrc_most((double)plane->delay.base_rtt, (double)plane->in_flight / rate) + (double)size / rate;
}

bool mrc_paths_would_lag(const struct mrc_paths *paths, const struct mrc_plane *plane, uint32_t candidates,
                         uint64_t size, uint64_t waiting) {
    double own = time_to_deliver(plane, size) - (double)paths->context->config.granularity_ns / 8,
           carried = 0;
    for (; candidates; candidates &= candidates - 1) {
        const struct mrc_plane *other = &paths->planes[__builtin_ctz(candidates)];
        if (time_to_deliver(other, size) < own)
            carried += (own - time_to_deliver(other, 0)) * rate_of(other);
    }
    return LAG_MARGIN * carried > (double)waiting;
}

bool mrc_paths_retry(struct mrc_paths *paths, struct mrc_plane *plane, uint32_t candidates,
                     uint64_t waiting) {
    uint64_t now = paths->context->now;
    uint64_t pause =
        mrc_min(FIRST_RETRIAL * mrc_plane_granularity(paths, plane) << plane->retrials, LONGEST_RETRIAL);
    /* If distance alone rules it out, probes will show when that ends. */
    if (plane->in_flight || now - plane->chosen_at < pause ||
        mrc_paths_would_lag(paths, plane, candidates, 0, waiting))
        return false;
    bool again = plane->retried_at && plane->chosen_at < plane->retried_at + pause;
    plane->retrials = again ? (uint8_t)mrc_min(plane->retrials + 1U, 8) : 0;
    plane->retried_at = plane->chosen_at = now;
    plane->tried = false;
    mrc_paths_start_controller(paths, plane);
    return true;
}

uint64_t mrc_paths_horizon(const struct mrc_paths *paths) {
    double rate = 0, first = INFINITY, last = 0;
    for (const struct mrc_plane *plane = paths->planes; plane < paths->planes + paths->plane_count; plane++) {
        if (!is_up(plane) || plane->rested_until > paths->context->now)
            continue;
        rate += rate_of(plane);
        first = mrc_least(first, time_to_deliver(plane, 0));
        last = mrc_most(last, time_to_deliver(plane, (uint64_t)mrc_least(plane->cc.common.window / 4,
                                                                         MRC_TRANSMIT_CAPACITY) +
                                                         mrc_nominal_size(plane->payload)));
    }
    double lead = last - first - (double)paths->context->config.granularity_ns / 8;
    return lead > 0 ? (uint64_t)mrc_least(LAG_MARGIN * lead * rate, 1e15) : 0;
}

int mrc_paths_next_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid) {
    int fallback = MRC_NO_EV;
    bool restored = false;
    /* Two laps see every path once, even across a shuffle. */
    for (unsigned step = 0; step < 2U * plane->count; step++) {
        if (plane->cursor >= plane->count) {
            plane->cursor = 0;
            mrc_paths_shuffle(paths, plane);
        }
        int ev = paths->order[plane->first + plane->cursor++];
        struct mrc_path *path = &paths->paths[ev];
        if (!path->in_service)
            continue;
        if (path->state == MRC_PATH_SKIP) {
            path->state = MRC_PATH_GOOD;
            /* One skip per burst: when most paths are marked, there is nowhere better to go. */
            if (!restored) {
                restored = true;
                fallback = ev;
                continue;
            }
        }
        if (ev != avoid)
            return ev;
        fallback = ev;
    }
    return fallback;
}

void mrc_paths_recycle(struct mrc_plane *plane, uint16_t ev) {
    MRC_ASSERT(plane->recycled_count <= MRC_RECYCLED_EVS);
    plane->recycled[(plane->recycled_first + plane->recycled_count) % MRC_RECYCLED_EVS] = ev;
    if (plane->recycled_count < MRC_RECYCLED_EVS)
        plane->recycled_count++;
    else
        plane->recycled_first++;
}

/* One EV for several round trips, so that the host's queue sees one flow. */
static int dwell(struct mrc_paths *paths, struct mrc_plane *plane, int avoid) {
    uint64_t now = paths->context->now;
    const struct mrc_path *path = &paths->paths[plane->dwelling_ev];
    if (now < plane->dwells_until && plane->dwelling_ev != avoid && path->in_service &&
        path->plane == mrc_plane_index(paths, plane))
        return plane->dwelling_ev;
    int ev = mrc_paths_next_ev(paths, plane, avoid);
    plane->dwelling_ev = (uint16_t)(ev == MRC_NO_EV ? 0 : ev);
    plane->dwells_until =
        now + DWELL_ROUND_TRIPS * mrc_max(plane->response.smoothed, paths->context->config.granularity_ns);
    return ev;
}

int mrc_paths_data_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid) {
    if (plane->nic != MRC_NO_NIC && paths->context->now < paths->context->shared_until[plane->nic])
        return dwell(paths, plane, avoid);
    while (plane->recycled_count) {
        plane->recycled_count--;
        int ev = plane->recycled[plane->recycled_first++ % MRC_RECYCLED_EVS];
        const struct mrc_path *path = &paths->paths[ev];
        if (ev != avoid && path->in_service && path->state == MRC_PATH_GOOD &&
            path->plane == mrc_plane_index(paths, plane))
            return ev;
    }
    return mrc_paths_next_ev(paths, plane, avoid);
}

/* Whether something sent within some 32 probe timeouts has arrived, which vouches for `proven_ev`. */
static bool is_proven(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    return plane->newest_delivered &&
           paths->context->now < plane->newest_delivered + mrc_plane_backoff(paths, plane, 5);
}

int mrc_paths_reply_ev(struct mrc_paths *paths, struct mrc_plane *plane, bool answers_probe) {
    /* Where most paths are dead both ways, neither end could otherwise tell whose path had lost a probe. */
    const struct mrc_path *path = &paths->paths[plane->proven_ev];
    uint64_t *random = &paths->context->shuffle_state;
    bool reconsiders = answers_probe && paths->context->now < plane->reconsidered_until && plane->count;
    if (answers_probe && is_proven(paths, plane) &&
        (path->in_service || (reconsiders && path->state == MRC_PATH_ASSUMED_BAD)) &&
        path->plane == mrc_plane_index(paths, plane) && mrc_random_next(random) % 4)
        return plane->proven_ev;
    if (reconsiders) {
        int ev = paths->order[plane->first + mrc_random_next(random) % plane->count];
        if (paths->paths[ev].state == MRC_PATH_ASSUMED_BAD)
            return ev;
    }
    return mrc_paths_next_ev(paths, plane, MRC_NO_EV);
}

unsigned mrc_paths_reply_plane(struct mrc_paths *paths, unsigned plane, bool answers_probe) {
    /* A plane that we hold for silent may be the only one left. If neither end ever answered on it, neither
     * could find that out. */
    bool insists = answers_probe && plane != MRC_NO_PLANE && paths->planes[plane].state == MRC_PLANE_SILENT &&
                   mrc_random_next(&paths->context->shuffle_state) % 2;
    if (plane == MRC_NO_PLANE || !(insists || is_up(&paths->planes[plane])))
        for (unsigned step = 0; step < paths->plane_count; step++) {
            unsigned other = paths->probe_cursor++ % paths->plane_count;
            if (is_up(&paths->planes[other])) {
                plane = other;
                break;
            }
        }
    return plane;
}
