/* The collectives on arrays whose parts are equal and adjacent. */
#include "coll/api/context.h"

/* `sources` and `targets` have a part for each rank, if the kind has such a list. */
static int post(mrc_group *group, struct mrc_collective call, size_t count, const void *own,
                const void *sources, void *targets, uint64_t *number) {
    struct mrc_part lists[2][MRC_MAX_RANKS];
    const struct mrc_type_info *type = mrc_type_info(call.type);
    MRC_GROUP_REQUIRE(group);
    if (type && count > SIZE_MAX / MRC_MAX_RANKS / type->size)
        return mrc_say(mrc_group_words(), MRC_E_INVALID, "count is %zu, which no array has", count);
    size_t size = type ? count * type->size : 0;
    call.own = (struct mrc_part){(void *)own, size};
    call.sources = lists[0];
    call.targets = lists[1];
    for (uint32_t rank = 0; call.kind >= MRC_REDUCE_SCATTER && rank < group->comm->topology.size; rank++) {
        lists[0][rank] = (struct mrc_part){sources ? (uint8_t *)sources + rank * size : NULL, size};
        lists[1][rank] = (struct mrc_part){targets ? (uint8_t *)targets + rank * size : NULL, size};
    }
    return mrc_group_post(group, &call, sizeof call, number);
}

int mrc_group_barrier(mrc_group *group, uint64_t *number) {
    return post(group, (struct mrc_collective){.kind = MRC_BARRIER}, 0, NULL, NULL, NULL, number);
}

int mrc_group_all_reduce(mrc_group *group, void *data, size_t count, enum mrc_type type,
                         enum mrc_reduce_op op, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_ALL_REDUCE, type, .op = op}, count, data, NULL, NULL,
                number);
}

int mrc_group_broadcast(mrc_group *group, void *data, size_t count, enum mrc_type type, uint32_t root,
                        uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_BROADCAST, type, .root = root}, count, data, NULL, NULL,
                number);
}

int mrc_group_reduce(mrc_group *group, void *data, size_t count, enum mrc_type type, enum mrc_reduce_op op,
                     uint32_t root, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_REDUCE, type, op, .root = root}, count, data, NULL, NULL,
                number);
}

int mrc_group_reduce_scatter(mrc_group *group, const void *parts, void *own, size_t count, enum mrc_type type,
                             enum mrc_reduce_op op, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_REDUCE_SCATTER, type, .op = op}, count, own, parts, NULL,
                number);
}

int mrc_group_all_gather(mrc_group *group, const void *own, void *parts, size_t count, enum mrc_type type,
                         uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_ALL_GATHER, .type = type}, count, own, NULL, parts,
                number);
}

int mrc_group_gather(mrc_group *group, const void *own, void *parts, size_t count, enum mrc_type type,
                     uint32_t root, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_GATHER, type, .root = root}, count, own, NULL, parts,
                number);
}

int mrc_group_scatter(mrc_group *group, const void *parts, void *own, size_t count, enum mrc_type type,
                      uint32_t root, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_SCATTER, type, .root = root}, count, own, parts, NULL,
                number);
}

int mrc_group_all_to_all(mrc_group *group, const void *sources, void *targets, size_t count,
                         enum mrc_type type, uint64_t *number) {
    return post(group, (struct mrc_collective){MRC_ALL_TO_ALL, .type = type}, count, NULL, sources, targets,
                number);
}
