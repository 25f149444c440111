/* What one thread needs to move bulk data for a worker without its lock: sealing, opening, copying and the
 * system calls. Each worker has a lane of its own, and one for when its thread helps another. */
#ifndef MRC_RUNTIME_LANE_H
#define MRC_RUNTIME_LANE_H

#include "engine/engine.h"
#include "os/splice.h"

#include <stdatomic.h>

enum {
    MRC_MAX_COPIES = 512 /* that are put off; any more are made at once */
};

struct mrc_copy {
    void *to;
    const void *from;
    uint32_t size, connection;
};

struct mrc_lent_slot {
    struct mrc_receipt receipt;
    uint8_t slot;
};

struct mrc_lane {
    _Alignas(64) uint8_t staging[MRC_DATAGRAM_CAPACITY];

    /* The lock of the worker that it serves guards these two, and they guard the rest. */
    bool receiving, sending;

    /* It is touching the engine's or the application's memory without that lock. */
    atomic_bool copying, sealing;

    struct mrc_udp_receiver receiver;
    struct mrc_copy copies[MRC_MAX_COPIES];
    unsigned copy_count;
    uint32_t defers_for; /* the connection whose copies may now be put off, or 0 */
    uint32_t failed[MRC_RECEIVE_BATCH];
    unsigned failed_count;

    struct mrc_splicer splicer;
    struct mrc_lent_slot lent[MRC_STAGING_SLOTS]; /* a queue of those that the kernel may have */
    unsigned lent_first, lent_count, slots_used;
    unsigned plain_bursts; /* to send before splicing again */
};

/* NULL if out of memory. */
struct mrc_lane *mrc_lane_create(void);
void mrc_lane_destroy(struct mrc_lane *lane);

/* The engine's hook `copy`. While this thread admits a lane's datagrams, it puts off their payloads. */
bool mrc_lane_copy(void *to, const void *from, size_t size);
void mrc_lane_admit(struct mrc_lane *lane);
void mrc_lane_make_copies(struct mrc_lane *lane);

/* The engine's hook `fence`, for one lane. The caller holds the lock of the worker that it serves. */
uint32_t mrc_lane_fence(struct mrc_lane *lane);

/* A slot to seal a burst into and lend to the kernel, or NULL if it should go by `staging`. A slot is never
 * written while the kernel may have it: that could put plaintext on the wire. Needs that lock too. */
uint8_t *mrc_lane_take_slot(struct mrc_lane *lane, const struct mrc_engine *engine,
                            const struct mrc_burst *burst);

/* Gives back the slots' memory. */
void mrc_lane_rest(struct mrc_lane *lane);

#endif
