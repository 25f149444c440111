#include "ops/op.h"
#include "wire/record.h"

#include <stdlib.h>

int mrc_op_set_blocks(struct mrc_op *op, const uint64_t *source_ids, const uint64_t *target_ids,
                      uint64_t count, uint64_t block_size) {
    op->blocks = calloc(mrc_max(count, 1), MRC_BLOCK_PAIR_SIZE);
    if (!op->blocks)
        return MRC_E_MEMORY;
    for (uint64_t index = 0; index < count; index++) {
        mrc_put64(op->blocks + index * MRC_BLOCK_PAIR_SIZE, source_ids[index] * block_size);
        mrc_put64(op->blocks + index * MRC_BLOCK_PAIR_SIZE + 8, target_ids[index] * block_size);
    }
    const uint64_t *remote_ids = op->kind == MRC_OP_READ ? source_ids : target_ids;
    op->span_from = count ? UINT64_MAX : 0;
    for (uint64_t index = 0; index < count; index++) {
        op->span_from = mrc_min(op->span_from, remote_ids[index] * block_size);
        op->span_to = mrc_max(op->span_to, (remote_ids[index] + 1) * block_size);
    }
    op->block_count = count;
    op->block_size = block_size;
    return MRC_OK;
}
