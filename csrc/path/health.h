/* Tells random loss, a lossy link, a dead path and a dead plane apart, and probes for their return.
 *
 * Silence alone condemns nothing, since a paused process is silent too: a loss or a missed probe counts only
 * once something sent later has been answered. */
#ifndef MRC_PATH_HEALTH_H
#define MRC_PATH_HEALTH_H

#include "path/paths.h"
#include "wire/packet.h"

/* Something stamped `stamp` has arrived by this path. */
void mrc_health_delivered(struct mrc_paths *paths, struct mrc_plane *plane, struct mrc_path *path,
                          uint64_t stamp);

/* A packet stamped `stamp` is lost. `congested` says that a full queue may be to blame. */
void mrc_health_lost(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t ev, uint64_t stamp,
                     bool congested);

/* An ECN mark or a trim, or with `always` the responder's request to stop using the path. */
void mrc_health_skip(struct mrc_paths *paths, uint16_t ev, bool always);

void mrc_health_silence(struct mrc_paths *paths, struct mrc_plane *plane);
void mrc_health_revive(struct mrc_paths *paths, struct mrc_plane *plane);

/* The peer's port status, with a bit set for each of its ports that is reachable. */
void mrc_health_port_status(struct mrc_paths *paths, uint32_t mask);

void mrc_health_probe(struct mrc_paths *paths, int ev);

/* Probes the next plane in turn other than `plane`, or another path of it if it is the only one. */
void mrc_health_probe_elsewhere(struct mrc_paths *paths, const struct mrc_plane *plane);

/* Tests one more path. A connection that only receives has no other way to find dead paths for its SACKs. */
void mrc_health_sweep(struct mrc_paths *paths, struct mrc_plane *plane);

/* Tests several, when nothing seems to get through. */
void mrc_health_search(struct mrc_paths *paths, struct mrc_plane *plane);

/* Pings cross the plane, and yet data does not. The paths that work may be the very ones that were retired,
 * and no data arrives to pay for their probes. */
void mrc_health_reconsider(struct mrc_paths *paths, struct mrc_plane *plane);

/* Gives the probe's EV and returns its stamp, or 0 if a later one has replaced it. */
uint64_t mrc_health_probe_answered(struct mrc_paths *paths, uint16_t probe_id, enum mrc_mark mark,
                                   uint16_t *answered);

/* The EV of a probe that counts as sent from now, or MRC_NO_EV. */
int mrc_health_next_probe(struct mrc_paths *paths, uint16_t *probe_id);

uint64_t mrc_health_deadline(const struct mrc_paths *paths);
void mrc_health_run_timers(struct mrc_paths *paths);

/* A packet has arrived, in either direction. Suspicion may spend only a share of that on probes. */
static inline void mrc_health_earn_probes(struct mrc_paths *paths) {
    paths->probe_credit += paths->probe_credit < MRC_MAX_PROBE_CREDIT;
}

/* Whether data has moved lately. An idle connection probes nothing. */
static inline bool mrc_health_is_active(const struct mrc_paths *paths) {
    const struct mrc_context *context = paths->context;
    return paths->active_at && context->now - paths->active_at < 500 * context->config.granularity_ns;
}

#endif
