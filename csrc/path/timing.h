/* The timers that find failures. Their unit is the hosts' timing noise, and owes nothing to the queue that
 * congestion control aims for. */
#ifndef MRC_PATH_TIMING_H
#define MRC_PATH_TIMING_H

#include "path/paths.h"

static inline uint64_t mrc_plane_granularity(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    return mrc_max(paths->context->config.granularity_ns, plane->delay.base_rtt / 4);
}

/* The probe timeout: how long an answer on this plane may take before it is worth asking. */
static inline uint64_t mrc_plane_pto(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    return plane->response.smoothed + 4 * plane->response.variation + mrc_plane_granularity(paths, plane) / 4;
}

/* Doubles with each attempt, up to 100 ms by default. */
static inline uint64_t mrc_plane_backoff(const struct mrc_paths *paths, const struct mrc_plane *plane,
                                         unsigned attempts) {
    uint64_t pto = mrc_plane_pto(paths, plane);
    return mrc_min(pto << mrc_min(attempts, 12),
                   mrc_max(50 * paths->context->config.granularity_ns, 4 * pto));
}

#endif
