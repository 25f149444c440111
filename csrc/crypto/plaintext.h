/* What is to be sealed, and where. */
#ifndef MRC_CRYPTO_PLAINTEXT_H
#define MRC_CRYPTO_PLAINTEXT_H

#include <stddef.h>
#include <stdint.h>

enum {
    MRC_MAX_PADDING = 3
};

/* The packet becomes: the clear bytes; the ciphertext of head, body and padding; the tag. */
struct mrc_plaintext {
    uint8_t *packet;
    size_t clear_size; /* at `packet`: authenticated, and left readable */
    size_t head_size;  /* already in place after those */
    /* Outside the packet. Another thread may be changing it: the tag is right whichever bytes are seen. */
    const uint8_t *body;
    size_t body_size;
    size_t padding; /* zero bytes, MRC_MAX_PADDING at most */
};

#endif
