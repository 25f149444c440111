/* The scoreboard of one connection's planes and paths. */
#ifndef MRC_PATH_PATHS_H
#define MRC_PATH_PATHS_H

#include "path/context.h"
#include "path/plane.h"

enum {
    MRC_PROBE_COST = 2,
    MRC_FIRST_PROBE_CREDIT = 12 * MRC_PROBE_COST,
    MRC_MAX_PROBE_CREDIT = 256 * MRC_PROBE_COST
};

struct mrc_paths {
    struct mrc_context *context;
    uint32_t connection; /* for the log */
    uint16_t payload;    /* the largest that every plane carries */
    struct mrc_path *paths;
    uint16_t *order;  /* EVs grouped by plane, shuffled within each */
    uint16_t *probes; /* EVs that wait to send a probe */
    uint16_t probe_count;
    uint16_t probe_credit; /* in packets that have arrived; it pays for the probes of suspect paths */
    uint64_t last_stamp, newest_delivered;
    uint64_t reported_until; /* feedback so far tells what had arrived by about this time */
    uint64_t active_at, check_at, skip_logged_at;
    uint8_t plane_count, cursor, probe_cursor;
    struct mrc_plane planes[MRC_MAX_PLANES];
};

/* `paths` is zeroed but for its context and connection. False if out of memory. */
bool mrc_paths_init(struct mrc_paths *paths);
void mrc_paths_free(struct mrc_paths *paths);

/* There must be room for another plane. */
struct mrc_plane *mrc_paths_add_plane(struct mrc_paths *paths, const struct mrc_route *route, uint8_t nic,
                                      uint8_t peer_port_number, uint16_t payload, uint64_t rtt);
void mrc_paths_set_payload(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t payload);

/* Brings states up to date with the local NICs, the operator's overrides and what health has found. */
void mrc_paths_refresh(struct mrc_paths *paths);
void mrc_paths_start_controller(const struct mrc_paths *paths, struct mrc_plane *plane);

/* Puts as many spares in service as the plane has paths out of it. */
void mrc_paths_activate_spares(struct mrc_paths *paths, struct mrc_plane *plane);

void mrc_paths_shuffle(struct mrc_paths *paths, const struct mrc_plane *plane);

void mrc_paths_log(struct mrc_paths *paths, enum mrc_event_kind kind, unsigned plane, uint16_t detail);
void mrc_paths_get_stats(const struct mrc_paths *paths, struct mrc_plane_stats *planes,
                         struct mrc_path_stats *path_stats);

static inline unsigned mrc_plane_index(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    MRC_ASSERT(plane >= paths->planes && plane < paths->planes + paths->plane_count);
    return (unsigned)(plane - paths->planes);
}

/* A send time that is unique within the connection, so that stamps also give the order of sending. */
static inline uint64_t mrc_paths_stamp(struct mrc_paths *paths) {
    return paths->last_stamp = mrc_max(paths->context->now, paths->last_stamp + 1);
}

#endif
