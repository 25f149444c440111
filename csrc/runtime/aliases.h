/* Tells whether new registered memory is also part of another region. Regions whose keys are marked as
 * aliased are ordered against all others, so only the unmarked ones are kept here, and those never overlap.
 */
#ifndef MRC_RUNTIME_ALIASES_H
#define MRC_RUNTIME_ALIASES_H

#include "util/table.h"

/* Zeroed, it is empty. It holds MRC_MAX_REGIONS at most. */
struct mrc_aliases {
    void *tree;
    struct mrc_table by_key;
};

bool mrc_aliases_overlap(const struct mrc_aliases *aliases, const void *data, uint64_t size);

/* The key is marked if the memory overlaps. MRC_OK, MRC_E_MEMORY, or MRC_E_INVALID if the key is taken. */
int mrc_aliases_add(struct mrc_aliases *aliases, uint32_t key, const void *data, uint64_t size);
void mrc_aliases_remove(struct mrc_aliases *aliases, uint32_t key);
void mrc_aliases_free(struct mrc_aliases *aliases);

#endif
