/* Algorithms for large arrays.
 *
 * The hosts form up to eight rings, called columns. On each host one rank serves each column: it adds up what
 * the host's other ranks have before a piece moves on, and hands them each piece that arrives. So a piece
 * leaves a host once on its way to be reduced, and once more to be copied, which gives all ranks the same
 * bits. With one rank on each host, this is the plain ring.
 *
 * A pass moves one piece for each column and host. Lanes take the passes in turn. */
#include "coll/algorithms.h"

enum {
    MOST_COLUMNS = MRC_WINDOW / 2,
    CHUNK = 4 << 20, /* each costs a round trip and often a switch of threads, so large ones are faster */
    LEAST_CHUNK = 128 << 10 /* below this, another lane costs more than it hides */
};

struct pass {
    struct mrc_builder *builder;
    const struct mrc_topology *topology;
    const struct mrc_part *parts; /* one for each rank, or NULL to divide the call's `own` */
    size_t unit, chunks, number;
    uint32_t columns, host;
};

struct piece {
    struct mrc_operand data;
    uint32_t home; /* the rank that has or wants it */
};

static size_t divide_up(size_t total, size_t each) {
    return (total + each - 1) / each;
}

/* As near to `wanted` as the limits on a chunk's size allow. Lanes get equal shares. Columns and wide sums
 * take more slots or larger ones, and so get smaller chunks. */
static size_t count_chunks(const struct mrc_builder *builder, size_t size, size_t wanted, size_t columns) {
    const struct mrc_collective *call = builder->call;
    size_t usual = CHUNK / mrc_max(columns, builder->schedule->reduction.growth);
    size_t largest = mrc_max(call->chunk_size ? call->chunk_size : usual, mrc_type_info(call->type)->size);
    size_t count = mrc_max(mrc_max(divide_up(size, largest), mrc_min(wanted, size / LEAST_CHUNK)), 1);
    return count > MRC_LANES ? divide_up(count, MRC_LANES) * MRC_LANES : count;
}

static uint32_t host_behind(const struct pass *pass, uint32_t distance) {
    return (pass->host + pass->topology->hosts - distance % pass->topology->hosts) % pass->topology->hosts;
}

static uint32_t server(const struct pass *pass, uint32_t column, uint32_t host) {
    return mrc_rank_at(pass->topology, host, column % mrc_ranks_on(pass->topology, host));
}

static uint32_t next_in(const struct pass *pass, uint32_t column) {
    return server(pass, column, (pass->host + 1) % pass->topology->hosts);
}

/* It is empty, and so is skipped by all, where the host has no rank for it. */
static struct piece piece_of(const struct pass *pass, uint32_t column, uint32_t host) {
    const struct mrc_topology *topology = pass->topology;
    size_t per_pass = (size_t)topology->hosts * pass->columns;
    if (!pass->parts)
        return (struct piece){mrc_share(pass->builder->call->own, pass->unit,
                                        pass->number * per_pass + (size_t)host * pass->columns + column,
                                        pass->chunks * per_pass),
                              server(pass, column, host)};
    size_t index = pass->number / pass->chunks * pass->columns + column;
    if (index >= mrc_ranks_on(topology, host))
        return (struct piece){0};
    uint32_t home = mrc_rank_at(topology, host, (uint32_t)index);
    return (struct piece){mrc_share(pass->parts[home], pass->unit, pass->number % pass->chunks, pass->chunks),
                          home};
}

/* Where this rank wants the outcome of a piece whose home it is. */
static struct mrc_operand result_of(const struct pass *pass, struct piece piece) {
    return pass->parts
               ? mrc_share(pass->builder->call->own, pass->unit, pass->number % pass->chunks, pass->chunks)
               : piece.data;
}

static void serve_reduction(const struct pass *pass, uint32_t column, uint32_t hop, struct piece piece,
                            uint8_t *spare) {
    struct mrc_builder *builder = pass->builder;
    const struct mrc_topology *topology = pass->topology;
    struct mrc_operand partial = piece.data, arriving = {0};
    if (hop)
        arriving =
            mrc_build_receive_partial(builder, server(pass, column, host_behind(pass, 1)), partial.size);
    for (uint32_t index = 0; index < mrc_ranks_on(topology, pass->host); index++) {
        uint32_t rank = mrc_rank_at(topology, pass->host, index);
        if (rank != topology->rank)
            partial =
                mrc_build_combine(builder, partial, mrc_build_receive_partial(builder, rank, partial.size));
    }
    bool in_place = hop && topology->one_host && !pass->parts && !builder->schedule->reduction.averages;
    if (in_place && hop + 1 < topology->hosts) {
        /* The result will replace this piece anyway, and its lines are in the cache once they are read. Over
         * a network that gains nothing, and the result would wait for this send's acknowledgement. */
        mrc_build_finish(builder, piece.data, partial, arriving);
        mrc_build_send(builder, next_in(pass, column), piece.data);
    } else if (hop + 1 < topology->hosts) {
        mrc_build_pass_on(builder, next_in(pass, column),
                          hop ? mrc_build_combine(builder, partial, arriving) : partial);
    } else if (piece.home == topology->rank) {
        mrc_build_finish(builder, result_of(pass, piece), partial, arriving);
    } else {
        mrc_build_finish(builder, mrc_bytes(spare, partial.size), partial, arriving);
        mrc_build_send(builder, piece.home, mrc_bytes(spare, partial.size));
    }
}

/* A piece sets out from the host after its home. */
static void reduce_pieces(const struct pass *pass, uint8_t *spare) {
    uint32_t rank = pass->topology->rank;
    for (uint32_t hop = 0; hop < pass->topology->hosts; hop++) {
        mrc_build_round(pass->builder);
        for (uint32_t column = 0; column < pass->columns; column++) {
            struct piece piece = piece_of(pass, column, host_behind(pass, hop + 1));
            if (piece.data.size && server(pass, column, pass->host) != rank)
                mrc_build_send(pass->builder, server(pass, column, pass->host), piece.data);
        }
        for (uint32_t column = 0; column < pass->columns; column++) {
            struct piece piece = piece_of(pass, column, host_behind(pass, hop + 1));
            if (piece.data.size && server(pass, column, pass->host) == rank)
                serve_reduction(pass, column, hop, piece, spare);
            else if (piece.data.size && piece.home == rank)
                mrc_build_receive(pass->builder, server(pass, column, pass->host), result_of(pass, piece));
        }
    }
}

/* On a host with more ranks than columns, some homes are not servers. */
static void hand_to_servers(const struct pass *pass) {
    uint32_t rank = pass->topology->rank;
    for (uint32_t column = 0; column < pass->columns; column++) {
        struct piece piece = piece_of(pass, column, pass->host);
        uint32_t serving = server(pass, column, pass->host);
        if (piece.data.size && piece.home == rank && serving != rank)
            mrc_build_send(pass->builder, serving, piece.data);
        else if (piece.data.size && piece.home != rank && serving == rank)
            mrc_build_receive(pass->builder, piece.home, piece.data);
    }
}

static void copy_pieces(const struct pass *pass) {
    struct mrc_builder *builder = pass->builder;
    const struct mrc_topology *topology = pass->topology;
    hand_to_servers(pass);
    for (uint32_t hop = 0; hop < topology->hosts; hop++) {
        bool last = hop + 1 == topology->hosts;
        mrc_build_round(builder);
        for (uint32_t column = 0; column < pass->columns; column++) {
            bool serves = server(pass, column, pass->host) == topology->rank;
            struct piece piece = piece_of(pass, column, host_behind(pass, hop + serves));
            if (piece.data.size && (serves ? !last : piece.home != topology->rank))
                mrc_build_receive(builder, server(pass, column, host_behind(pass, serves)), piece.data);
        }
        for (uint32_t column = 0; column < pass->columns; column++) {
            struct piece piece = piece_of(pass, column, host_behind(pass, hop));
            if (!piece.data.size || server(pass, column, pass->host) != topology->rank)
                continue;
            if (!last)
                mrc_build_send(builder, next_in(pass, column), piece.data);
            for (uint32_t index = 0; index < mrc_ranks_on(topology, pass->host); index++) {
                uint32_t rank = mrc_rank_at(topology, pass->host, index);
                if (rank != topology->rank && rank != piece.home)
                    mrc_build_send(builder, rank, piece.data);
            }
        }
    }
}

static void make_passes(struct mrc_builder *builder, const struct mrc_part *parts, bool reduces,
                        bool copies) {
    const struct mrc_topology *topology = builder->topology;
    struct pass pass = {builder,
                        topology,
                        parts,
                        .unit = mrc_type_info(builder->call->type)->size,
                        .columns = (uint32_t)mrc_min(topology->widest, MOST_COLUMNS),
                        .host = topology->host_of[topology->rank]};
    size_t largest = parts ? 0 : divide_up(builder->call->own.size, (size_t)topology->hosts * pass.columns);
    for (uint32_t rank = 0; parts && rank < topology->size; rank++)
        largest = mrc_max(largest, parts[rank].size);
    pass.chunks = count_chunks(builder, largest, MRC_LANES, pass.columns);
    size_t rows = parts ? divide_up(topology->widest, pass.columns) : 1;
    largest = divide_up(largest, pass.chunks) + pass.unit;
    for (unsigned lane = 0; lane < MRC_LANES; lane++) {
        mrc_build_lane(builder, lane, largest);
        uint8_t *spare = reduces && rows > 1 ? mrc_build_scratch(builder, largest) : NULL;
        for (pass.number = lane; pass.number < rows * pass.chunks; pass.number += MRC_LANES) {
            if (reduces)
                reduce_pieces(&pass, spare);
            if (copies)
                copy_pieces(&pass);
        }
    }
}

void mrc_ring_all_reduce(struct mrc_builder *builder) {
    make_passes(builder, NULL, true, true);
}

void mrc_ring_reduce_scatter(struct mrc_builder *builder) {
    make_passes(builder, builder->call->sources, true, false);
}

void mrc_ring_all_gather(struct mrc_builder *builder) {
    make_passes(builder, builder->call->targets, false, true);
}

/* A chain starts at the root, and visits all of a host's ranks before the next host's. */
static uint32_t chain_rank(const struct mrc_topology *topology, uint32_t root, uint32_t place) {
    uint32_t first = topology->first[topology->host_of[root]];
    uint32_t rank = topology->order[(first + place) % topology->size];
    return place == 0 ? root : rank == root ? topology->order[first] : rank;
}

static void make_chain(struct mrc_builder *builder, bool reduces) {
    const struct mrc_collective *call = builder->call;
    const struct mrc_topology *topology = builder->topology;
    uint32_t place = 0;
    while (chain_rank(topology, call->root, place) != topology->rank)
        place++;
    bool last = place + 1 == topology->size;
    uint32_t nearer = chain_rank(topology, call->root, place ? place - 1 : 0);
    uint32_t further = chain_rank(topology, call->root, place + 1);
    /* It takes one chunk's time for each rank to fill, so it needs many more chunks than ranks. */
    size_t chunks = count_chunks(builder, call->own.size, (size_t)8 * (topology->size - 2) + MRC_LANES, 1);
    size_t unit = mrc_type_info(call->type)->size;
    for (unsigned lane = 0; lane < MRC_LANES; lane++) {
        mrc_build_lane(builder, lane, mrc_share(call->own, unit, 0, chunks).size);
        for (size_t index = lane; index < chunks; index += MRC_LANES) {
            struct mrc_operand chunk = mrc_share(call->own, unit, index, chunks);
            mrc_build_round(builder);
            if (!reduces) {
                if (place)
                    mrc_build_receive(builder, nearer, chunk);
                if (!last)
                    mrc_build_send(builder, further, chunk);
            } else if (last) {
                mrc_build_send(builder, nearer, chunk);
            } else {
                struct mrc_operand theirs = mrc_build_receive_partial(builder, further, chunk.size);
                if (place)
                    mrc_build_pass_on(builder, nearer, mrc_build_combine(builder, chunk, theirs));
                else
                    mrc_build_finish(builder, chunk, chunk, theirs);
            }
        }
    }
}

void mrc_chain_broadcast(struct mrc_builder *builder) {
    make_chain(builder, false);
}

void mrc_chain_reduce(struct mrc_builder *builder) {
    make_chain(builder, true);
}

/* One message for each part, empty ones too, so that sizes are checked. At each step every rank sends to a
 * different one. */
void mrc_direct_exchange(struct mrc_builder *builder) {
    const struct mrc_collective *call = builder->call;
    uint32_t rank = builder->topology->rank, size = builder->topology->size;
    mrc_build_lane(builder, 0, 0);
    if (call->kind == MRC_GATHER && rank != call->root)
        mrc_build_send(builder, call->root, mrc_whole(call->own));
    if (call->kind == MRC_SCATTER && rank != call->root)
        mrc_build_receive(builder, call->root, mrc_whole(call->own));
    for (uint32_t distance = 1; distance < size; distance++) {
        uint32_t ahead = (rank + distance) % size, behind = (rank + size - distance) % size;
        if (call->targets)
            mrc_build_receive(builder, behind, mrc_whole(call->targets[behind]));
        if (call->sources)
            mrc_build_send(builder, ahead, mrc_whole(call->sources[ahead]));
    }
}
