/* Registered memory, found by key or by name. */
#ifndef MRC_OPS_REGION_H
#define MRC_OPS_REGION_H

#include "util/table.h"
#include "wire/message.h"

struct mrc_region {
    uint8_t *data;
    uint64_t size;
    uint32_t key;
    uint8_t access;
    uint8_t name_size; /* 0 for no name */
    uint8_t name[];
};

/* Zeroed, it is empty. It holds MRC_MAX_REGIONS at most. */
struct mrc_regions {
    struct mrc_table by_key, by_name;
};

/* MRC_OK, MRC_E_EXISTS for a taken name, MRC_E_INVALID for a taken or reserved key, MRC_E_LIMIT or
 * MRC_E_MEMORY. */
int mrc_regions_add(struct mrc_regions *regions, uint32_t key, void *data, uint64_t size, uint8_t access,
                    const void *name, size_t name_size);
void mrc_regions_remove(struct mrc_regions *regions, uint32_t key);
void mrc_regions_free(struct mrc_regions *regions);

const struct mrc_region *mrc_regions_named(const struct mrc_regions *regions, const void *name,
                                           size_t name_size);

/* The region, if it exists and allows `access`. */
static inline const struct mrc_region *mrc_regions_find(const struct mrc_regions *regions, uint32_t key,
                                                        uint8_t access) {
    const struct mrc_region *region = mrc_table_find(&regions->by_key, key);
    return region && region->access & access ? region : NULL;
}

#endif
