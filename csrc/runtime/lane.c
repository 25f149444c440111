#include "runtime/lane.h"

#include "os/guard.h"

#include <sched.h>
#include <stdlib.h>

enum {
    SMALLEST_DEFERRED = 512,
    SMALLEST_SPLICED = 32768, /* below this, two more system calls cost more than a copy */
    PLAIN_AFTER_LOSS = 16,    /* bursts for each slot that needs new pages */
    SPINS_PER_YIELD = 256
};

static _Thread_local struct mrc_lane *admitting;

struct mrc_lane *mrc_lane_create(void) {
    struct mrc_lane *lane = aligned_alloc(_Alignof(struct mrc_lane), sizeof *lane);
    if (!lane)
        return NULL;
    memset(&lane->receiving, 0, sizeof *lane - offsetof(struct mrc_lane, receiving));
    mrc_splicer_init(&lane->splicer);
    if (mrc_udp_receiver_init(&lane->receiver))
        return lane;
    free(lane);
    return NULL;
}

void mrc_lane_destroy(struct mrc_lane *lane) {
    if (!lane)
        return;
    mrc_udp_receiver_free(&lane->receiver);
    mrc_splicer_close(&lane->splicer);
    free(lane);
}

void mrc_lane_admit(struct mrc_lane *lane) {
    admitting = lane;
}

bool mrc_lane_copy(void *to, const void *from, size_t size) {
    struct mrc_lane *lane = admitting;
    if (!lane || !lane->defers_for || size < SMALLEST_DEFERRED || lane->copy_count == MRC_MAX_COPIES ||
        (uintptr_t)from - (uintptr_t)lane->receiver.buffers >=
            (size_t)MRC_RECEIVE_BATCH * MRC_DATAGRAM_CAPACITY)
        return mrc_guard_copy(to, from, size);
    lane->copies[lane->copy_count++] = (struct mrc_copy){to, from, (uint32_t)size, lane->defers_for};
    return true;
}

struct copier {
    const struct mrc_copy *volatile next;
    const struct mrc_copy *end;
};

static void copy_rest(void *argument) {
    struct copier *copier = argument;
    for (const struct mrc_copy *copy = copier->next; copy < copier->end; copier->next = ++copy)
        memcpy(copy->to, copy->from, copy->size);
}

void mrc_lane_make_copies(struct mrc_lane *lane) {
    struct copier copier = {lane->copies, lane->copies + lane->copy_count};
    while (!mrc_guard_run(copy_rest, &copier)) {
        uint32_t connection = copier.next->connection;
        MRC_ASSERT(lane->failed_count < MRC_RECEIVE_BATCH);
        lane->failed[lane->failed_count++] = connection;
        while (copier.next < copier.end && copier.next->connection == connection)
            copier.next++;
    }
    lane->copy_count = 0;
}

uint32_t mrc_lane_fence(struct mrc_lane *lane) {
    for (unsigned spins = 1; lane->copying || lane->sealing; spins++)
        if (spins % SPINS_PER_YIELD == 0)
            sched_yield();
    if (lane == admitting && lane->copy_count)
        mrc_lane_make_copies(lane);
    return lane->failed_count ? lane->failed[--lane->failed_count] : 0;
}

/* The oldest is used again if it can be, so that no more of them are in the cache than are in flight. */
static int find_slot(struct mrc_lane *lane, const struct mrc_engine *engine) {
    const struct mrc_lent_slot *oldest = &lane->lent[lane->lent_first];
    enum mrc_fate fate = lane->lent_count ? mrc_engine_fate(engine, &oldest->receipt) : MRC_FATE_IN_FLIGHT;
    if (fate == MRC_FATE_IN_FLIGHT)
        return lane->slots_used < MRC_STAGING_SLOTS ? (int)lane->slots_used++ : -1;
    if (fate == MRC_FATE_UNKNOWN) {
        mrc_splicer_renew(&lane->splicer, oldest->slot);
        lane->plain_bursts = PLAIN_AFTER_LOSS;
    }
    lane->lent_first = (lane->lent_first + 1) % MRC_STAGING_SLOTS;
    lane->lent_count--;
    return lane->splicer.refused ? -1 : oldest->slot;
}

uint8_t *mrc_lane_take_slot(struct mrc_lane *lane, const struct mrc_engine *engine,
                            const struct mrc_burst *burst) {
    struct mrc_receipt receipt;
    /* A capture may still be holding a slot's pages, and people read captures of plain packets. */
    if (!burst->has_data || burst->protection != &mrc_encryption || burst->fragments.stride ||
        burst->transmit.ev < 0 ||
        burst->count * burst->packets[0].packet.write.payload_size < SMALLEST_SPLICED)
        return NULL;
    if (lane->plain_bursts) {
        lane->plain_bursts--;
        return NULL;
    }
    int slot = mrc_engine_get_receipt(engine, burst, &receipt) && mrc_splicer_open(&lane->splicer)
                   ? find_slot(lane, engine)
                   : -1;
    if (slot < 0)
        return NULL;
    lane->lent[(lane->lent_first + lane->lent_count++) % MRC_STAGING_SLOTS] =
        (struct mrc_lent_slot){receipt, (uint8_t)slot};
    return mrc_splicer_slot(&lane->splicer, (unsigned)slot);
}

void mrc_lane_rest(struct mrc_lane *lane) {
    if (lane->sending || !lane->splicer.slots)
        return;
    mrc_splicer_close(&lane->splicer);
    lane->lent_count = lane->slots_used = lane->plain_bursts = 0;
}
