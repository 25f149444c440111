/* A Write or WriteIMM as a whole: the unit that operations hand to a carrier, and get from one. */
#ifndef MRC_WIRE_MESSAGE_H
#define MRC_WIRE_MESSAGE_H

#include "util/base.h"

enum {
    MRC_MAX_MESSAGE = 1 << 20, /* so that nothing waits long behind a large write */
    MRC_MAX_HEAD = 40,
    MRC_FIRST_REGION_KEY = 1 << 20 /* lower keys name a connection's own buffers */
};

/* Set in the key of a region that shares memory with another, so that a peer can keep their writes in order.
 */
#define MRC_KEY_ALIASED UINT32_C(0x80000000)

/* One Write or WriteIMM: `head_size` bytes of `head`, and then the rest of `size` from `body`. */
struct mrc_message {
    const uint8_t *body;
    uint64_t va;
    uint32_t key, size, immediate;
    bool has_immediate;
    uint8_t head_size;
    uint8_t head[MRC_MAX_HEAD];

    /* For the layer above, which gets the message back once it is acknowledged. */
    bool owns_body, holds_close, has_hazard;
    uint32_t source_key;              /* of the region that the body lies in, or 0 */
    uint32_t batched;                 /* how many of the outbox's operations it finishes */
    struct mrc_op *source, *finishes; /* whose memory the body is, and whose end this is */

    /* The carrier's. */
    uint16_t payload, rqmsn;
    uint64_t first_psn, end_psn;
};

/* A WriteIMM that has been placed, as has everything before it. */
struct mrc_immediate {
    uint64_t psn; /* of its last packet; 0 in a free slot */
    uint64_t va;  /* of its first byte */
    uint32_t key, size, value;
};

#endif
