#include "runtime/aliases.h"

#include "wire/message.h"

#include <search.h>
#include <stdlib.h>

struct extent {
    uintptr_t from, to;
};

static int compare(const void *first, const void *second) {
    const struct extent *a = first, *b = second;
    return a->to <= b->from ? -1 : a->from >= b->to;
}

static struct extent extent_of(const void *data, uint64_t size) {
    return (struct extent){(uintptr_t)data, (uintptr_t)data + size};
}

bool mrc_aliases_overlap(const struct mrc_aliases *aliases, const void *data, uint64_t size) {
    struct extent extent = extent_of(data, size);
    return size && tfind(&extent, &aliases->tree, compare);
}

int mrc_aliases_add(struct mrc_aliases *aliases, uint32_t key, const void *data, uint64_t size) {
    if (mrc_table_find(&aliases->by_key, key))
        return MRC_E_INVALID;
    if (key >= MRC_KEY_ALIASED || !size)
        return MRC_OK;
    struct extent *extent = malloc(sizeof *extent);
    if (extent)
        *extent = extent_of(data, size);
    if (extent && mrc_table_insert(&aliases->by_key, key, extent) && tsearch(extent, &aliases->tree, compare))
        return MRC_OK;
    mrc_table_remove(&aliases->by_key, key);
    free(extent);
    return MRC_E_MEMORY;
}

void mrc_aliases_remove(struct mrc_aliases *aliases, uint32_t key) {
    struct extent *extent = mrc_table_remove(&aliases->by_key, key);
    if (extent)
        tdelete(extent, &aliases->tree, compare);
    free(extent);
}

void mrc_aliases_free(struct mrc_aliases *aliases) {
    tdestroy(aliases->tree, free);
    mrc_table_free(&aliases->by_key);
}
