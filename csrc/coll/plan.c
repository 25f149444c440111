/* Picks a call's algorithm, and sees to what stays on this rank. */
#include "coll/algorithms.h"
#include "coll/call.h"

#include <stdlib.h>

enum {
    SMALL_PER_RANK = 32 << 10,
    SMALL_ALL_TO_ALL = 4 << 10, /* Bruck's algorithm forwards each part several times */
    FIRST_SCRATCH = 16 << 10
};

static mrc_algorithm *choose(const struct mrc_call *call, uint32_t ranks) {
    static mrc_algorithm *const algorithms[][2] = {
        [MRC_BARRIER] = {mrc_doubling_all_reduce, mrc_doubling_all_reduce},
        [MRC_ALL_REDUCE] = {mrc_doubling_all_reduce, mrc_ring_all_reduce},
        [MRC_BROADCAST] = {mrc_tree_broadcast, mrc_chain_broadcast},
        [MRC_REDUCE] = {mrc_tree_reduce, mrc_chain_reduce},
        [MRC_REDUCE_SCATTER] = {mrc_doubling_reduce_scatter, mrc_ring_reduce_scatter},
        [MRC_ALL_GATHER] = {mrc_bruck_all_gather, mrc_ring_all_gather},
        [MRC_GATHER] = {mrc_tree_gather, mrc_direct_exchange},
        [MRC_SCATTER] = {mrc_tree_scatter, mrc_direct_exchange},
        [MRC_ALL_TO_ALL] = {mrc_bruck_all_to_all, mrc_direct_exchange}};
    const struct mrc_collective *given = &call->given;
    size_t small = (size_t)ranks * (given->kind == MRC_ALL_TO_ALL ? SMALL_ALL_TO_ALL : SMALL_PER_RANK);
    bool large = given->algorithm == MRC_BY_SIZE ? call->size > small : given->algorithm == MRC_FEWEST_BYTES;
    /* A ring would send nothing for empty arrays, and so find no mismatch. */
    return algorithms[given->kind][given->uneven || (large && call->size)];
}

/* The least range that holds all the parts. */
static struct mrc_operand extent(const struct mrc_part *parts, uint32_t count) {
    uint8_t *first = NULL;
    uintptr_t end = 0;
    for (const struct mrc_part *part = parts; part < parts + count; part++) {
        if (part->size && (!first || (uintptr_t)part->data < (uintptr_t)first))
            first = part->data;
        end = part->size ? mrc_max(end, (uintptr_t)part->data + part->size) : end;
    }
    return mrc_bytes(first, end - (uintptr_t)first);
}

/* Has copies made of the sources that a target overlaps. This rank's own may be its own target. */
static void set_apart(struct mrc_builder *builder, struct mrc_part *sources) {
    const struct mrc_collective *call = builder->call;
    uint32_t rank = builder->topology->rank, count = call->targets ? builder->topology->size : 1;
    const struct mrc_part *targets = call->targets ? call->targets : &call->own;
    struct mrc_operand all = extent(targets, count);
    for (uint32_t index = 0; index < builder->topology->size; index++) {
        struct mrc_operand source = mrc_whole(sources[index]);
        if (!mrc_overlap(source, all) ||
            (index == rank && source.data == targets[call->targets ? rank : 0].data))
            continue;
        uint32_t target = 0;
        while (target < count && !mrc_overlap(source, mrc_whole(targets[target])))
            target++;
        if (target < count) {
            sources[index].data = mrc_build_scratch(builder, source.size);
            mrc_build_copy(builder, mrc_whole(sources[index]), source);
        }
    }
}

static void build(struct mrc_builder *builder, const struct mrc_call *call) {
    struct mrc_collective given = call->given;
    struct mrc_part sources[MRC_MAX_RANKS];
    uint32_t rank = builder->topology->rank, ranks = builder->topology->size;
    builder->call = &given;
    mrc_build_lane(builder, MRC_PROLOGUE, 0);
    if (given.sources && given.kind != MRC_SCATTER) {
        given.sources = memcpy(sources, given.sources, ranks * sizeof *sources);
        set_apart(builder, sources);
    } else if (given.targets) {
        mrc_build_copy(builder, mrc_whole(given.targets[rank]), mrc_whole(given.own));
    }
    if (ranks > 1)
        choose(call, ranks)(builder);
    if (given.sources && given.targets) {
        mrc_build_lane(builder, 1, 0);
        mrc_build_copy(builder, mrc_whole(given.targets[rank]), mrc_whole(given.sources[rank]));
    } else if (given.sources && (given.kind == MRC_SCATTER || ranks == 1)) {
        mrc_build_lane(builder, MRC_EPILOGUE, 0);
        mrc_build_copy(builder, mrc_whole(given.own), mrc_whole(given.sources[rank]));
    }
    mrc_build_end(builder);
    builder->call = NULL;
}

bool mrc_call_plan(struct mrc_call *call, const struct mrc_topology *topology,
                   struct mrc_schedule *schedule) {
    mrc_reduction_init(&schedule->reduction, call->given.type, call->given.op, call->given.swapped);
    /* Only the steps tell how much scratch they need, so they are written again if there was too little. */
    for (size_t needed = FIRST_SCRATCH;;) {
        if (needed > schedule->scratch_size) {
            mrc_schedule_trim(schedule, true);
            if (!(schedule->scratch = calloc(1, needed)))
                return false;
            schedule->scratch_size = needed;
        }
        struct mrc_builder builder = {.schedule = schedule, .topology = topology};
        build(&builder, call);
        if (builder.out_of_memory || builder.scratch_used <= schedule->scratch_size)
            return !builder.out_of_memory;
        needed = builder.scratch_used;
    }
}
