/* Which candidates become planes. Each must bring a NIC, at either end, that no plane has yet. */
#ifndef MRC_ENGINE_PLANES_H
#define MRC_ENGINE_PLANES_H

#include "engine/state.h"

/* Whether it would add to the planes, or could take the place of one that has failed. */
bool mrc_planes_want(const struct mrc_conn *connection, const struct mrc_candidate *candidate);

/* Whether its plane has stopped answering pings, or has no link. */
bool mrc_planes_has_failed(const struct mrc_conn *connection, const struct mrc_candidate *candidate);

/* Takes the measured candidates in order of rank. Until `settled`, none passes over a better one. Returns
 * whether a likely one is still awaited. */
bool mrc_planes_choose(struct mrc_conn *connection, bool settled);

/* Loss alone never shrinks packets: that takes smaller ones passing, time after time, where larger ones fail.
 */
static inline bool mrc_candidate_is_measured(const struct mrc_candidate *candidate) {
    return candidate->payload >= candidate->max_payload || candidate->shortfalls >= 3;
}

#endif
