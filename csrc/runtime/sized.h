/* Structs that the caller's build may know to be shorter or longer than ours. */
#ifndef MRC_RUNTIME_SIZED_H
#define MRC_RUNTIME_SIZED_H

#include "runtime/error.h"

static inline void mrc_copy_sized(void *to, size_t size, const void *from, size_t our_size) {
    memcpy(to, from, mrc_min(size, our_size));
    if (size > our_size)
        memset((uint8_t *)to + our_size, 0, size - our_size);
}

/* A size far from ours is more likely that of a pointer, or an argument out of place. */
static inline int mrc_check_sized(const void *to, size_t size, const char *name) {
    if (!to)
        return mrc_fail(MRC_E_INVALID, "%s is NULL", name);
    if (size <= sizeof(void *) || size > 65536)
        return mrc_fail(MRC_E_INVALID, "the size of %s is given as %zu; pass the size of the struct", name,
                        size);
    return MRC_OK;
}

static inline int mrc_check_array(const struct mrc_array *array, const char *name) {
    return array && array->capacity ? mrc_check_sized(array->items, array->item_size, name) : MRC_OK;
}

static inline void mrc_fill_array(struct mrc_array *array, const void *items, size_t item_size,
                                  size_t count) {
    array->count = mrc_min(count, array->capacity);
    for (size_t index = 0; index < array->count; index++)
        mrc_copy_sized((uint8_t *)array->items + index * array->item_size, array->item_size,
                       (const uint8_t *)items + index * item_size, item_size);
}

#endif
