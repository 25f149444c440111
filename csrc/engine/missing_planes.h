/* Planes that should be there and have never worked: those on a NIC that the user named, and those between
 * two NICs in one subnet. They have no paths, so they exist only in statistics and events. */
#ifndef MRC_ENGINE_MISSING_PLANES_H
#define MRC_ENGINE_MISSING_PLANES_H

#include "engine/state.h"

/* Fills as many as there are, up to MRC_MAX_PLANES with the connection's own, and returns how many. */
unsigned mrc_missing_planes_list(const struct mrc_conn *connection, struct mrc_plane_stats *planes);

/* Logs each once, when discovery has given up hurrying. */
void mrc_missing_planes_tick(struct mrc_conn *connection);

#endif
