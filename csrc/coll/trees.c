/* Algorithms for small arrays. Those that can, go in two levels: within each host, and among one leader from
 * each. */
#include "coll/algorithms.h"

/* Some ranks, with their root first. */
struct team {
    uint32_t count, place; /* this rank's; `count` is 0 if it has none */
    uint16_t ranks[MRC_MAX_RANKS];
};

struct levels {
    struct team local, leaders;
};

static void enrol(struct team *team, uint32_t rank, uint32_t own) {
    team->place = rank == own ? team->count : team->place;
    team->ranks[team->count++] = (uint16_t)rank;
}

static uint32_t leader_of(const struct mrc_topology *topology, uint32_t host, uint32_t root) {
    return host == topology->host_of[root] ? root : mrc_rank_at(topology, host, 0);
}

static void find_levels(struct levels *levels, const struct mrc_topology *topology, uint32_t root) {
    uint32_t own = topology->rank, host = topology->host_of[own], leader = leader_of(topology, host, root);
    levels->local.count = levels->local.place = levels->leaders.count = levels->leaders.place = 0;
    enrol(&levels->local, leader, own);
    for (uint32_t index = 0; index < mrc_ranks_on(topology, host); index++)
        if (mrc_rank_at(topology, host, index) != leader)
            enrol(&levels->local, mrc_rank_at(topology, host, index), own);
    for (uint32_t index = 0; own == leader && index < topology->hosts; index++)
        enrol(&levels->leaders,
              leader_of(topology, (topology->host_of[root] + index) % topology->hosts, root), own);
}

/* In a binomial tree, the subtree at a place is a run of this many places. Its children are a power of two
 * further on. */
static uint32_t span_of(uint32_t place, uint32_t count) {
    return place ? (uint32_t)mrc_min(place & -place, count - place) : count;
}

static uint32_t parent_of(uint32_t place) {
    return place & (place - 1);
}

/* The largest power of two that is at most `count`, or 0. */
static uint32_t floor_power(uint32_t count) {
    return count ? UINT32_C(1) << (31 - __builtin_clz(count)) : 0;
}

static void broadcast(struct mrc_builder *builder, const struct team *team, struct mrc_operand data) {
    if (!team->count)
        return;
    if (team->place) {
        mrc_build_receive(builder, team->ranks[parent_of(team->place)], data);
        mrc_build_end(builder); /* an empty message too */
    }
    for (uint32_t distance = floor_power(span_of(team->place, team->count) - 1); distance; distance /= 2)
        mrc_build_send(builder, team->ranks[team->place + distance], data);
}

/* Returns the team's partial result on its root. With a `result`, the team covers the rest of the group. */
static struct mrc_operand reduce(struct mrc_builder *builder, const struct team *team,
                                 struct mrc_operand partial, const struct mrc_operand *result) {
    uint32_t span = span_of(team->place, team->count);
    for (uint32_t distance = 1; distance < span; distance *= 2) {
        struct mrc_operand theirs =
            mrc_build_receive_partial(builder, team->ranks[team->place + distance], partial.size);
        if (result && !team->place && 2 * distance >= span)
            mrc_build_finish(builder, *result, partial, theirs);
        else
            partial = mrc_build_combine(builder, partial, theirs);
    }
    if (team->place)
        mrc_build_pass_on(builder, team->ranks[parent_of(team->place)], partial);
    return partial;
}

/* Three ranks need one step this way, and three by doubling. */
static void exchange_among_three(struct mrc_builder *builder, const struct team *team,
                                 struct mrc_operand partial, struct mrc_operand result) {
    struct mrc_operand all[3] = {0};
    all[team->place] = partial;
    for (uint32_t distance = 1; distance < 3; distance++) {
        uint32_t other = (team->place + distance) % 3;
        all[other] = mrc_build_receive_partial(builder, team->ranks[other], result.size);
    }
    for (uint32_t distance = 1; distance < 3; distance++)
        mrc_build_send(builder, team->ranks[(team->place + distance) % 3], partial);
    mrc_build_finish(builder, result, mrc_build_combine(builder, all[0], all[1]), all[2]);
}

/* Places beyond the largest power of two leave their part with one within it. */
static void double_up(struct mrc_builder *builder, const struct team *team, struct mrc_operand partial,
                      struct mrc_operand result) {
    uint32_t place = team->place, core = floor_power(team->count);
    if (place >= core) {
        mrc_build_pass_on(builder, team->ranks[place - core], partial);
        mrc_build_receive(builder, team->ranks[place - core], result);
        mrc_build_end(builder);
        return;
    }
    bool has_extra = place + core < team->count;
    if (has_extra)
        partial = mrc_build_combine(
            builder, partial, mrc_build_receive_partial(builder, team->ranks[place + core], result.size));
    for (uint32_t distance = 1; distance < core; distance *= 2) {
        mrc_build_round(builder);
        uint32_t partner = place ^ distance;
        MRC_ASSERT(partner < team->count);
        struct mrc_operand theirs = mrc_build_receive_partial(builder, team->ranks[partner], result.size);
        mrc_build_send(builder, team->ranks[partner], partial);
        /* Both partners use one order, which decides between 0.0 and -0.0, and between NaNs. */
        struct mrc_operand first = place & distance ? theirs : partial,
                           second = place & distance ? partial : theirs;
        if (2 * distance == core)
            mrc_build_finish(builder, result, first, second);
        else
            partial = mrc_build_combine(builder, first, second);
    }
    if (has_extra)
        mrc_build_send(builder, team->ranks[place + core], result);
}

static void all_reduce(struct mrc_builder *builder, struct mrc_operand data) {
    struct levels levels;
    find_levels(&levels, builder->topology, 0);
    struct mrc_operand partial = reduce(builder, &levels.local, data, NULL);
    if (levels.leaders.count == 3)
        exchange_among_three(builder, &levels.leaders, partial, data);
    else if (levels.leaders.count)
        double_up(builder, &levels.leaders, partial, data);
    broadcast(builder, &levels.local, data);
}

void mrc_doubling_all_reduce(struct mrc_builder *builder) {
    mrc_build_lane(builder, 0, builder->call->own.size);
    all_reduce(builder, mrc_whole(builder->call->own));
}

void mrc_tree_broadcast(struct mrc_builder *builder) {
    struct levels levels;
    find_levels(&levels, builder->topology, builder->call->root);
    mrc_build_lane(builder, 0, 0);
    broadcast(builder, &levels.leaders, mrc_whole(builder->call->own));
    broadcast(builder, &levels.local, mrc_whole(builder->call->own));
}

void mrc_tree_reduce(struct mrc_builder *builder) {
    struct levels levels;
    struct mrc_operand data = mrc_whole(builder->call->own);
    find_levels(&levels, builder->topology, builder->call->root);
    mrc_build_lane(builder, 0, data.size);
    struct mrc_operand partial = reduce(builder, &levels.local, data, NULL);
    if (levels.leaders.count)
        reduce(builder, &levels.leaders, partial, &data);
}

/* The rank that is `distance` after `rank`. */
static uint32_t after(const struct mrc_builder *builder, uint32_t rank, uint32_t distance) {
    return (rank + distance) % builder->topology->size;
}

static uint32_t before(const struct mrc_builder *builder, uint32_t rank, uint32_t distance) {
    return after(builder, rank, builder->topology->size - distance);
}

/* The bytes in `count` parts, from that of `first` on and round. */
static size_t run_size(const struct mrc_builder *builder, const struct mrc_part *parts, uint32_t first,
                       uint32_t count) {
    size_t size = 0;
    for (uint32_t index = 0; index < count; index++)
        size += parts[after(builder, first, index)].size;
    return size;
}

/* Copies all parts, from that of `first` on and round, to or from one run. */
static void pack(struct mrc_builder *builder, uint8_t *run, const struct mrc_part *parts, uint32_t first,
                 bool unpacks) {
    for (uint32_t index = 0; index < builder->topology->size; index++) {
        struct mrc_operand part = mrc_whole(parts[after(builder, first, index)]),
                           packed = mrc_bytes(run, part.size);
        mrc_build_copy(builder, unpacks ? part : packed, unpacks ? packed : part);
        run += part.size;
    }
}

void mrc_doubling_reduce_scatter(struct mrc_builder *builder) {
    const struct mrc_collective *call = builder->call;
    size_t size = run_size(builder, call->sources, 0, builder->topology->size);
    uint8_t *whole = mrc_build_scratch(builder, size);
    mrc_build_lane(builder, 0, size);
    pack(builder, whole, call->sources, 0, false);
    all_reduce(builder, mrc_bytes(whole, size));
    mrc_build_copy(
        builder, mrc_whole(call->own),
        mrc_bytes(whole + run_size(builder, call->sources, 0, builder->topology->rank), call->own.size));
}

/* A rank holds a run of parts that starts with its own, and doubles it each step. */
void mrc_bruck_all_gather(struct mrc_builder *builder) {
    const struct mrc_part *parts = builder->call->targets;
    uint32_t rank = builder->topology->rank, size = builder->topology->size;
    uint8_t *run = mrc_build_scratch(builder, run_size(builder, parts, 0, size));
    mrc_build_lane(builder, 0, 0);
    mrc_build_copy(builder, mrc_bytes(run, parts[rank].size), mrc_whole(parts[rank]));
    for (uint32_t distance = 1; distance < size; distance *= 2) {
        uint32_t count = (uint32_t)mrc_min(distance, size - distance),
                 source = after(builder, rank, distance);
        mrc_build_receive(builder, source,
                          mrc_bytes(run + run_size(builder, parts, rank, distance),
                                    run_size(builder, parts, source, count)));
        mrc_build_send(builder, before(builder, rank, distance),
                       mrc_bytes(run, run_size(builder, parts, rank, count)));
    }
    pack(builder, run, parts, rank, true);
}

/* Each part makes one hop for each bit of the distance that it has to go. */
void mrc_bruck_all_to_all(struct mrc_builder *builder) {
    const struct mrc_collective *call = builder->call;
    uint32_t rank = builder->topology->rank, size = builder->topology->size;
    size_t each = call->sources[0].size;
    uint8_t *where[MRC_MAX_RANKS]; /* the part that has each distance to go in all */
    mrc_build_lane(builder, 0, 0);
    for (uint32_t index = 0; index < size; index++)
        where[index] = call->sources[after(builder, rank, index)].data;
    for (uint32_t distance = 1; distance < size; distance *= 2) {
        uint8_t *leaving = mrc_build_scratch(builder, size / 2 * each);
        uint8_t *arriving = mrc_build_scratch(builder, size / 2 * each);
        size_t packed = 0;
        for (uint32_t index = distance; index < size; index = (index + 1) | distance, packed += each) {
            mrc_build_copy(builder, mrc_bytes(leaving + packed, each), mrc_bytes(where[index], each));
            where[index] = arriving + packed;
        }
        mrc_build_receive(builder, before(builder, rank, distance), mrc_bytes(arriving, packed));
        mrc_build_send(builder, after(builder, rank, distance), mrc_bytes(leaving, packed));
    }
    for (uint32_t index = 1; index < size; index++)
        mrc_build_copy(builder, mrc_whole(call->targets[before(builder, rank, index)]),
                       mrc_bytes(where[index], each));
}

/* The parts of the subtree `distance` places on, within those of this rank's. */
static struct mrc_operand subtree(uint8_t *run, size_t each, uint32_t distance, uint32_t span) {
    return mrc_bytes(run + distance * each, mrc_min(distance, span - distance) * each);
}

void mrc_tree_gather(struct mrc_builder *builder) {
    const struct mrc_collective *call = builder->call;
    uint32_t rank = builder->topology->rank, place = before(builder, rank, call->root);
    uint32_t span = span_of(place, builder->topology->size);
    size_t each = call->own.size;
    uint8_t *run = mrc_build_scratch(builder, span * each);
    mrc_build_lane(builder, 0, 0);
    mrc_build_copy(builder, mrc_bytes(run, each), mrc_whole(place ? call->own : call->targets[rank]));
    for (uint32_t distance = 1; distance < span; distance *= 2)
        mrc_build_receive(builder, after(builder, rank, distance), subtree(run, each, distance, span));
    if (place)
        mrc_build_send(builder, after(builder, call->root, parent_of(place)), mrc_bytes(run, span * each));
    else
        pack(builder, run, call->targets, rank, true);
}

void mrc_tree_scatter(struct mrc_builder *builder) {
    const struct mrc_collective *call = builder->call;
    uint32_t rank = builder->topology->rank, place = before(builder, rank, call->root);
    uint32_t span = span_of(place, builder->topology->size);
    size_t each = call->own.size;
    uint8_t *run = mrc_build_scratch(builder, span * each);
    mrc_build_lane(builder, 0, 0);
    if (place)
        mrc_build_receive(builder, after(builder, call->root, parent_of(place)), mrc_bytes(run, span * each));
    else
        pack(builder, run, call->sources, rank, false);
    for (uint32_t distance = floor_power(span - 1); distance; distance /= 2)
        mrc_build_send(builder, after(builder, rank, distance), subtree(run, each, distance, span));
    if (place)
        mrc_build_copy(builder, mrc_whole(call->own), mrc_bytes(run, each));
}
