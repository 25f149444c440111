/* Checks that many calls share. Each handle starts with a mark of its kind, so that one passed in place of
 * another is refused. */
#ifndef MRC_RUNTIME_HANDLES_H
#define MRC_RUNTIME_HANDLES_H

#include "runtime/error.h"

enum mrc_handle_kind {
    MRC_IS_OPTIONS = 0x6D72634F,
    MRC_IS_ENDPOINT = 0x6D726345,
    MRC_IS_CONNECTION = 0x6D726343,
    MRC_IS_CQ = 0x6D726351
};

static inline bool mrc_handle_is(const void *handle, enum mrc_handle_kind kind) {
    return handle && *(const enum mrc_handle_kind *)handle == kind;
}

static inline int mrc_check_buffer(const void *data, size_t size) {
    if (!data && size)
        return mrc_fail(MRC_E_INVALID, "the buffer is NULL, but its size is %zu", size);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)data)
        return mrc_fail(MRC_E_INVALID, "no buffer can have the size %zu", size);
    return MRC_OK;
}

static inline int mrc_check_name(const void *name, size_t size) {
    if (size == 0 || size > MRC_MAX_NAME)
        return mrc_fail(MRC_E_INVALID, "a region's name is %zu bytes long; allowed: 1 to %d", size,
                        MRC_MAX_NAME);
    return name ? MRC_OK : mrc_fail(MRC_E_INVALID, "a region's name is NULL");
}

/* Returns from a call that was given something else. */
#define MRC_REQUIRE_HANDLE(handle, kind)                                                                     \
    do {                                                                                                     \
        if (!mrc_handle_is(handle, kind))                                                                    \
            return mrc_fail(MRC_E_INVALID, "%s: %s is %s", __func__, #handle,                                \
                            (handle) ? "not such a handle" : "NULL");                                        \
    } while (0)

#endif
