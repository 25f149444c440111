/* A region as portable bytes. docs/protocol.md has the format. */
#ifndef MRC_WIRE_TOKEN_H
#define MRC_WIRE_TOKEN_H

#include "util/base.h"

enum {
    MRC_TOKEN_VERSION = 1
};

enum mrc_token_verdict {
    MRC_TOKEN_GOOD,
    MRC_TOKEN_FOREIGN,
    MRC_TOKEN_OTHER_VERSION, /* its fifth byte says which */
    MRC_TOKEN_DAMAGED
};

void mrc_token_encode(const struct mrc_remote *remote, uint8_t token[MRC_TOKEN_SIZE]);
enum mrc_token_verdict mrc_token_decode(struct mrc_remote *remote, const uint8_t *token, size_t size);

#endif
