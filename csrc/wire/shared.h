/* The memory that two peers on one host share, and what an engine needs of its driver to get it. Either peer
 * can change any of it at any time, so each reads a value once, and checks it. Integers are the host's. */
#ifndef MRC_WIRE_SHARED_H
#define MRC_WIRE_SHARED_H

#include "util/base.h"

#include <stdatomic.h>

enum {
    MRC_SHARED_RING = 1 << 20, /* bytes each way */
    MRC_SHARED_PAGE = 65536,   /* a multiple of any page size */
    MRC_FRAME_UNIT = 64,       /* a frame's header, and its payload rounded up */
    MRC_MAX_FRAME = 65536,
    MRC_HOST_ID_SIZE = 44,
    MRC_DOORBELL_SIZE = 16
};

enum mrc_frame_kind {
    MRC_FRAME_MIDDLE,
    MRC_FRAME_LAST,
    MRC_FRAME_LAST_IMMEDIATE,
    MRC_FRAME_WRAP /* the next is at the ring's start */
};

/* Part of a message. Its payload follows, within the ring. */
struct mrc_frame {
    uint64_t va;
    uint32_t kind, key, size, message_size, immediate;
};

/* What one end tells the other. */
struct mrc_shared_end {
    _Alignas(128) _Atomic uint64_t produced; /* bytes of its own ring, since the start */
    _Alignas(128) _Atomic uint64_t consumed; /* of the other's: placed and delivered */
    _Alignas(128) atomic_uint awake;         /* at 0 it needs a doorbell; whoever rings sets it */
};

/* The dialler's come first. */
struct mrc_shared {
    struct mrc_shared_end ends[2];
    uint8_t padding[MRC_SHARED_PAGE - 2 * sizeof(struct mrc_shared_end)];
    uint8_t rings[2][MRC_SHARED_RING];
};

/* What each way of copying a frame into one ring has lately taken. It starts zeroed, and is the driver's. */
struct mrc_fill_costs {
    uint64_t cached, streamed, count;
};

/* A doorbell is an address at which only those who were told it reach an engine. */
struct mrc_sharing {
    uint8_t host[MRC_HOST_ID_SIZE]; /* equal where doorbells mean the same */
    uint8_t doorbell[MRC_DOORBELL_SIZE];

    /* Makes zeroed memory and sends it to a doorbell. NULL if it cannot. */
    struct mrc_shared *(*create)(struct mrc_sharing *sharing, const uint8_t *doorbell, uint64_t token);

    /* False unless the token is sure to arrive. */
    bool (*ring)(struct mrc_sharing *sharing, const uint8_t *doorbell, uint64_t token);

    /* The next token at our doorbell, with any memory that came and cannot shrink. False if there is none. */
    bool (*answer)(struct mrc_sharing *sharing, uint64_t *token, struct mrc_shared **memory);

    /* As the engine's `copy`, out of a ring for more than the caches should keep, and into one. */
    bool (*stream)(void *to, const void *from, size_t size);
    bool (*fill)(struct mrc_fill_costs *costs, void *to, const void *from, size_t size);

    void (*free_pages)(uint8_t *ring);
    void (*unmap)(struct mrc_shared *memory);
};

#endif
