#include "wire/token.h"

#include "util/bytes.h"
#include "util/crc32.h"

enum {
    MAGIC = 0x4D524352, /* MRCR */
    COVERED = MRC_TOKEN_SIZE - 4
};

void mrc_token_encode(const struct mrc_remote *remote, uint8_t token[MRC_TOKEN_SIZE]) {
    mrc_put32(token, MAGIC);
    token[4] = MRC_TOKEN_VERSION;
    token[5] = (uint8_t)remote->access;
    mrc_put64(token + 6, remote->instance);
    mrc_put32(token + 14, remote->key);
    mrc_put64(token + 18, remote->size);
    mrc_put32(token + COVERED, mrc_crc32(0, token, COVERED));
}

enum mrc_token_verdict mrc_token_decode(struct mrc_remote *remote, const uint8_t *token, size_t size) {
    if (size < 5 || mrc_get32(token) != MAGIC)
        return MRC_TOKEN_FOREIGN;
    if (token[4] != MRC_TOKEN_VERSION)
        return MRC_TOKEN_OTHER_VERSION;
    if (size != MRC_TOKEN_SIZE || mrc_get32(token + COVERED) != mrc_crc32(0, token, COVERED))
        return MRC_TOKEN_DAMAGED;
    *remote = (struct mrc_remote){.access = token[5],
                                  .instance = mrc_get64(token + 6),
                                  .key = mrc_get32(token + 14),
                                  .size = mrc_get64(token + 18)};
    return MRC_TOKEN_GOOD;
}
