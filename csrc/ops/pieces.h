/* An operation's memory: one buffer at `data`, or where there are `pieces`, those taken as one. */
#ifndef MRC_OPS_PIECES_H
#define MRC_OPS_PIECES_H

#include "ops/op.h"

typedef bool mrc_copier(void *to, const void *from, size_t size);

/* Where the byte at `offset` is. Lowers `size`, which is above 0, to how many lie together there. */
uint8_t *mrc_pieces_at(uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset, uint64_t *size);

/* Each is false if `copy` is. */
bool mrc_scatter(mrc_copier *copy, uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset,
                 const uint8_t *from, uint64_t size);
bool mrc_gather(mrc_copier *copy, uint8_t *data, const struct mrc_pieces *pieces, uint64_t offset,
                uint8_t *to, uint64_t size);

#endif
