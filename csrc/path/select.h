/* The choice of where to send next. */
#ifndef MRC_PATH_SELECT_H
#define MRC_PATH_SELECT_H

#include "path/paths.h"

/* Whether data may use the plane. With none up, any that has a link may: the last path is never given up. */
bool mrc_paths_usable(const struct mrc_paths *paths, const struct mrc_plane *plane);

/* Whether `size` bytes on `plane` would arrive after the quicker of `candidates`, a bit for each plane, have
 * delivered all that is `waiting`. */
bool mrc_paths_would_lag(const struct mrc_paths *paths, const struct mrc_plane *plane, uint32_t candidates,
                         uint64_t size, uint64_t waiting);

/* A plane that seems too slow gets no data, and so could never show that it has recovered. At growing
 * intervals this forgets its rate, and is then true. */
bool mrc_paths_retry(struct mrc_paths *paths, struct mrc_plane *plane, uint32_t candidates, uint64_t waiting);

/* How many bytes must be waiting for no plane to lag. */
uint64_t mrc_paths_horizon(const struct mrc_paths *paths);

/* The next good EV of a plane, other than `avoid` if there is another, or MRC_NO_EV. */
int mrc_paths_next_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid);

/* For data: a recycled EV if there is one, or else the next. Reusing the paths that are quicker than their
 * siblings evens out the spines, however unevenly the EVs hash, and needs no ECN. */
int mrc_paths_data_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid);
void mrc_paths_recycle(struct mrc_plane *plane, uint16_t ev);

/* The plane for the answer to what arrived on `plane`: the same if it is healthy, or else another. */
unsigned mrc_paths_reply_plane(struct mrc_paths *paths, unsigned plane, bool answers_probe);

int mrc_paths_reply_ev(struct mrc_paths *paths, struct mrc_plane *plane, bool answers_probe);

#endif
