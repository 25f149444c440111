#include "runtime/buffers.h"

#include "runtime/handles.h"

#include <stdlib.h>

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const struct mrc_buffer *)a)->data;
    uintptr_t right = (uintptr_t)((const struct mrc_buffer *)b)->data;
    return (left > right) - (left < right);
}

/* Bytes that fell on each other would be lost, and a message could no longer be given back. */
static int check_apart(const struct mrc_pieces *pieces) {
    struct mrc_buffer *sorted = malloc(pieces->count * sizeof *sorted);
    if (!sorted)
        return mrc_fail_to(MRC_E_MEMORY, "list the buffers");
    for (uint64_t index = 0, start = 0; index < pieces->count; start = pieces->all[index++].end)
        sorted[index] = (struct mrc_buffer){pieces->all[index].data, pieces->all[index].end - start};
    qsort(sorted, pieces->count, sizeof *sorted, by_address);
    bool apart = true;
    for (uint64_t index = 1; index < pieces->count; index++)
        apart &= (uintptr_t)sorted[index].data - (uintptr_t)sorted[index - 1].data >= sorted[index - 1].size;
    free(sorted);
    return apart ? MRC_OK : mrc_fail(MRC_E_INVALID, "two of the buffers to be filled overlap");
}

int mrc_set_buffers(struct mrc_op *op, const struct mrc_buffer *buffers, size_t count) {
    if (count > MRC_MAX_BUFFERS)
        return mrc_fail(MRC_E_INVALID, "the list has %zu buffers; allowed: up to %d", count, MRC_MAX_BUFFERS);
    if (count && !buffers)
        return mrc_fail(MRC_E_INVALID, "the list of buffers is NULL, but its count is %zu", count);
    struct mrc_pieces *pieces = NULL;
    if (count > 1 && !(op->pieces = pieces = calloc(1, sizeof *pieces + count * sizeof *pieces->all)))
        return mrc_fail_to(MRC_E_MEMORY, "list the buffers");
    for (size_t index = 0; index < count; index++) {
        struct mrc_buffer buffer = buffers[index];
        int status = mrc_check_buffer(buffer.data, buffer.size);
        if (status != MRC_OK)
            return status;
        if (buffer.size > PTRDIFF_MAX - op->size)
            return mrc_fail(MRC_E_INVALID, "the buffers together are more than a transfer can hold");
        op->data = op->size ? op->data : buffer.data;
        op->size += buffer.size;
        if (pieces && buffer.size)
            pieces->all[pieces->count++] = (struct mrc_piece){buffer.data, op->size};
    }
    bool fills = op->kind == MRC_OP_READ || mrc_op_is_receive(op);
    return fills && pieces && pieces->count > 1 ? check_apart(pieces) : MRC_OK;
}
