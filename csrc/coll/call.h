/* A collective that has been posted: checked, described, and turned into a schedule when its turn comes. */
#ifndef MRC_COLL_CALL_H
#define MRC_COLL_CALL_H

#include "coll/schedule.h"
#include "coll/words.h"
#include "util/list.h"

enum {
    MRC_DESCRIPTION_SIZE = 160
};

struct mrc_call {
    struct mrc_list queue;
    struct mrc_collective given; /* with only the lists that this rank uses, which are in `parts` */
    uint64_t digest; /* of all that the ranks must agree on, and so all that picks the algorithm */
    size_t size;     /* of the whole, in bytes */
    char description[MRC_DESCRIPTION_SIZE];
    struct mrc_part parts[];
};

/* The caller frees it. MRC_E_INVALID or MRC_E_MEMORY, with `why`. */
int mrc_call_create(const struct mrc_collective *given, const struct mrc_topology *topology,
                    struct mrc_call **call, struct mrc_words *why);

/* Whether some rank's result does not depend on every other rank. */
bool mrc_call_is_rooted(const struct mrc_call *call);

/* plan.c. False if out of memory. */
bool mrc_call_plan(struct mrc_call *call, const struct mrc_topology *topology, struct mrc_schedule *schedule);

#endif
