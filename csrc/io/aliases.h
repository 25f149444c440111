/* Tells whether new registered memory is also part of another region. Regions whose keys are marked as
 * aliased are ordered against all others, so only the unmarked ones are kept here, and those never overlap.
 */
#ifndef MRC_ALIASES_H
#define MRC_ALIASES_H

#include "core/table.h"

/* Zeroed, it is empty. It holds MRC_MAX_REGIONS at most. */
struct mrc_aliases {
    void *tree;
    struct mrc_table by_key;
};

/* MRC_OK, MRC_E_MEMORY, or MRC_E_INVALID if the key is taken or lacks the mark that this memory needs. */
int mrc_aliases_add(struct mrc_aliases *aliases, uint32_t key, const void *data, uint64_t size);
void mrc_aliases_remove(struct mrc_aliases *aliases, uint32_t key);
void mrc_aliases_free(struct mrc_aliases *aliases);

#endif
