#include "ops/region.h"

#include <stdlib.h>

static uint64_t name_hash(const uint8_t *name, size_t size) {
    uint64_t hash = size;
    for (size_t index = 0; index < size; index++)
        hash = mrc_mix(hash) + name[index];
    return hash;
}

int mrc_regions_add(struct mrc_regions *regions, uint32_t key, void *data, uint64_t size, uint8_t access,
                    const void *name, size_t name_size) {
    uint64_t hash = name_hash(name, name_size);
    if (name_size && mrc_table_find(&regions->by_name, hash))
        return MRC_E_EXISTS;
    if (key < MRC_FIRST_REGION_KEY || mrc_table_find(&regions->by_key, key))
        return MRC_E_INVALID;
    if (regions->by_key.count >= MRC_MAX_REGIONS || name_size > MRC_MAX_NAME)
        return MRC_E_LIMIT;
    struct mrc_region *region = malloc(sizeof *region + name_size);
    if (!region)
        return MRC_E_MEMORY;
    *region = (struct mrc_region){
        .data = data, .size = size, .key = key, .access = access, .name_size = (uint8_t)name_size};
    if (name_size)
        memcpy(region->name, name, name_size);
    if (!mrc_table_insert(&regions->by_key, key, region)) {
        free(region);
        return MRC_E_MEMORY;
    }
    if (name_size && !mrc_table_insert(&regions->by_name, hash, region)) {
        mrc_regions_remove(regions, key);
        return MRC_E_MEMORY;
    }
    return MRC_OK;
}

void mrc_regions_remove(struct mrc_regions *regions, uint32_t key) {
    struct mrc_region *region = mrc_table_remove(&regions->by_key, key);
    if (region && region->name_size)
        mrc_table_remove(&regions->by_name, name_hash(region->name, region->name_size));
    free(region);
}

void mrc_regions_free(struct mrc_regions *regions) {
    uint32_t cursor = 0;
    for (void *region; (region = mrc_table_next(&regions->by_key, &cursor));)
        free(region);
    mrc_table_free(&regions->by_key);
    mrc_table_free(&regions->by_name);
}

const struct mrc_region *mrc_regions_named(const struct mrc_regions *regions, const void *name,
                                           size_t name_size) {
    const struct mrc_region *region = mrc_table_find(&regions->by_name, name_hash(name, name_size));
    return region && region->name_size == name_size && memcmp(region->name, name, name_size) == 0 ? region
                                                                                                  : NULL;
}
