/* Random jobs on a lossy simulated network: every result is checked, and every ending.
 *
 *     seeds FIRST COUNT
 */
#include "coll/sim/job.h"
#include "util/base.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_RANKS = 24,
    MOST_BUFFERS = 4096
};

enum ending {
    ORDERLY,
    FROZEN,
    MISMATCHED,
    DESERTED,
    ENDINGS
};

#define CHECK(condition)                                                                                     \
    ((condition) ? (void)0 : (fprintf(stderr, "seed %llu: %s\n", seed, #condition), abort()))

static unsigned long long seed;
static uint64_t state;
static struct mrc_sim *sim;
static struct mrc_sim_job *job;
static uint32_t ranks;
static unsigned long kinds[MRC_ALL_TO_ALL + 1], endings[ENDINGS], retired, two_levels, lost_packets;

static uint32_t below(uint64_t bound) {
    return (uint32_t)(mrc_random_next(&state) % bound);
}

static void run_for(uint64_t duration) {
    CHECK(mrc_sim_job_run(job, mrc_sim_now(sim) + duration) != MRC_SIM_NO_MEMORY);
}

static void expect_all(int status, const char *words, uint32_t except) {
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct mrc_sim_rank seen = mrc_sim_job_get_rank(job, rank);
        if (rank != except && (seen.status != status || !strstr(seen.failure, words))) {
            fprintf(stderr, "seed %llu: rank %u of %u has %d, '%s'\n", seed, rank, ranks, seen.status,
                    seen.failure);
            abort();
        }
    }
}

/* Element `index` of what one rank has for another. */
static int16_t value(uint32_t from, uint32_t to, size_t index) {
    return (int16_t)mrc_mix(seed + (from << 8 | to) + (index << 16));
}

/* Each is an allocation of its own, so that ASan sees any access beyond it. */
static struct mrc_part filled(size_t count, uint32_t from, uint32_t to) {
    int16_t *data = count ? malloc(count * sizeof *data) : NULL;
    for (size_t index = 0; index < count; index++)
        data[index] = value(from, to, index);
    return (struct mrc_part){data, count * sizeof *data};
}

static void expect_copy(struct mrc_part part, uint32_t from, uint32_t to) {
    for (size_t index = 0; index < part.size / 2; index++)
        CHECK(((int16_t *)part.data)[index] == value(from, to, index));
}

static void expect_reduced(struct mrc_part part, uint32_t to, enum mrc_reduce_op op) {
    for (size_t index = 0; index < part.size / 2; index++) {
        int32_t sum = 0;
        for (uint32_t from = 0; from < ranks; from++)
            sum += value(from, to, index);
        CHECK(((int16_t *)part.data)[index] == (int16_t)(op == MRC_AVG ? sum / (int32_t)ranks : sum));
    }
}

struct buffers {
    struct mrc_part own, sources[MOST_RANKS], targets[MOST_RANKS];
};

static void check_rank(const struct mrc_collective *call, uint32_t rank, struct buffers *buffers) {
    enum mrc_collective_kind kind = call->kind;
    if (kind == MRC_ALL_REDUCE || (kind == MRC_REDUCE && rank == call->root))
        expect_reduced(buffers->own, ranks, call->op);
    else if (kind == MRC_REDUCE_SCATTER)
        expect_reduced(buffers->own, rank, call->op);
    else
        expect_copy(buffers->own, kind == MRC_BROADCAST || kind == MRC_SCATTER ? call->root : rank,
                    kind == MRC_SCATTER ? rank : ranks);
    for (uint32_t other = 0; other < ranks; other++) {
        expect_copy(buffers->sources[other], rank, other);
        if (kind == MRC_ALL_GATHER || kind == MRC_ALL_TO_ALL || (kind == MRC_GATHER && rank == call->root))
            expect_copy(buffers->targets[other], other, kind == MRC_ALL_TO_ALL ? rank : ranks);
        free(buffers->sources[other].data);
        free(buffers->targets[other].data);
    }
    free(buffers->own.data);
}

static void run_collective(void) {
    struct mrc_collective call = {.kind = below(MRC_ALL_TO_ALL + 1), .type = MRC_INT16, .root = below(ranks)};
    call.op = below(2) ? MRC_AVG : MRC_SUM;
    call.algorithm = below(3);
    call.uneven = below(2) && (call.kind == MRC_REDUCE_SCATTER || call.kind == MRC_ALL_GATHER ||
                               call.kind == MRC_ALL_TO_ALL);
    /* Only a message too large to be sent eagerly waits for its receive, and so can deadlock. */
    bool large = below(5) == 0 && call.kind != MRC_ALL_TO_ALL && ranks <= 12;
    size_t count = large      ? (call.kind <= MRC_REDUCE ? 40000 * ranks : 40000)
                   : below(3) ? below(200)
                              : below(3);
    size_t counts[MOST_RANKS];
    call.chunk_size = large ? 0 : 16 + below(100);
    call.algorithm = large ? MRC_FEWEST_BYTES : call.algorithm;
    for (uint32_t rank = 0; rank < ranks; rank++)
        counts[rank] = call.uneven && below(2) ? below(2) * below(count + 1) : count;
    static struct buffers all[MOST_RANKS];
    for (uint32_t turn = 0, first = below(ranks); turn < ranks; turn++) {
        uint32_t rank = (first + turn) % ranks;
        struct buffers *buffers = &all[rank];
        buffers->own = filled(counts[rank], rank, ranks);
        for (uint32_t other = 0; other < ranks; other++) {
            size_t each = call.kind == MRC_ALL_TO_ALL ? mrc_min(counts[rank], counts[other]) : counts[other];
            bool scatters = call.kind == MRC_REDUCE_SCATTER || call.kind >= MRC_SCATTER;
            bool gathers = call.kind >= MRC_ALL_GATHER && call.kind != MRC_SCATTER;
            buffers->sources[other] = filled(scatters ? each : 0, rank, other);
            buffers->targets[other] = filled(gathers ? each : 0, ranks, ranks);
        }
        call.own = buffers->own;
        call.sources = buffers->sources;
        call.targets = buffers->targets;
        CHECK(mrc_sim_job_post(job, rank, &call) == MRC_OK);
        if (below(2 * ranks) == 0)
            run_for(below(below(2) ? 400 * MRC_MILLISECOND : 6 * MRC_MILLISECOND));
    }
    run_for(30 * MRC_SECOND);
    expect_all(MRC_OK, "", ranks);
    for (uint32_t rank = 0; rank < ranks; rank++)
        check_rank(&call, rank, &all[rank]);
    kinds[call.kind]++;
}

static uint32_t count_connections(void) {
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < ranks; rank++)
        count += mrc_sim_job_get_rank(job, rank).stats.connections;
    return count;
}

static void end(enum ending ending) {
    static int16_t data[MOST_RANKS][MOST_BUFFERS];
    uint32_t odd = ending == ORDERLY ? ranks : below(ranks);
    struct mrc_collective call = {MRC_ALL_REDUCE, MRC_INT16, .algorithm = below(3)};
    char words[64] = "mismatched calls";
    if (ending == FROZEN)
        mrc_sim_apply(sim, &(struct mrc_sim_change){MRC_SIM_SET_PAUSED, .host = (int32_t)odd,
                                                    .leaf = MRC_SIM_ANY, .spine = MRC_SIM_ANY, .amount = 1});
    if (ending == DESERTED)
        mrc_sim_job_leave(job, odd);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        call.own = (struct mrc_part){data[rank], rank == odd ? 2 : sizeof *data};
        if (rank != odd || ending == MISMATCHED)
            CHECK(mrc_sim_job_post(job, rank, &call) == MRC_OK);
        if (ending == ORDERLY)
            mrc_sim_job_leave(job, rank);
    }
    run_for(30 * MRC_SECOND);
    if (ending == FROZEN || ending == DESERTED)
        snprintf(words, sizeof words, ending == FROZEN ? "rank %u was lost" : "rank %u left the group", odd);
    static const int statuses[] = {MRC_OK, MRC_E_PEER_LOST, MRC_E_MISMATCH, MRC_E_CLOSED};
    expect_all(statuses[ending], ending == ORDERLY ? "" : words, ending == MISMATCHED ? ranks : odd);
    endings[ending]++;
}

static void run_seed(void) {
    state = seed;
    ranks = 2 + below(below(2) ? 6 : MOST_RANKS - 1);
    struct mrc_sim_config config = {.seed = seed,
                                    .hosts = ranks,
                                    .hosts_per_leaf = ranks,
                                    .planes = 1,
                                    .mtu = 9000,
                                    .rates = {10000000000, 10000000000, 10000000000, 10000000000},
                                    .link_delay_ns = 1000 + below(200000),
                                    .queue = 1 << 20,
                                    .nic_queue = 1 << 20};
    mrc_config_defaults(&config.engine);
    config.engine.paths = config.engine.ev_count = 2;
    config.engine.peer_timeout_ns = 3 * MRC_SECOND;
    uint32_t hosts[MOST_RANKS], host_count = below(2) ? 2 + below(3) : 0, crowded = below(2);
    for (uint32_t rank = 0; rank < ranks; rank++)
        hosts[rank] = host_count ? (crowded && below(3) ? 0 : below(host_count)) : rank;
    two_levels += host_count != 0;
    CHECK((sim = mrc_sim_create(&config)) && (job = mrc_sim_job_create(sim, ranks, hosts)));
    mrc_sim_apply(sim, &(struct mrc_sim_change){MRC_SIM_SET_LOSS, 0xF, MRC_SIM_ANY, MRC_SIM_ANY, MRC_SIM_ANY,
                                                MRC_SIM_ANY, .share = below(2) * 0.02});
    run_for(30 * MRC_SECOND);
    expect_all(MRC_OK, "", ranks);
    uint32_t watched = count_connections();
    for (unsigned calls = 1 + below(4); calls--;) {
        run_collective();
        if (count_connections() > watched && below(6) == 0) {
            /* Sometimes the next call meets links as they are being retired. */
            bool fully = below(2);
            run_for(fully ? 70 * MRC_SECOND : 60 * MRC_SECOND);
            CHECK(!fully || count_connections() == watched);
            for (uint32_t before = count_connections(); before > watched && count_connections() == before;)
                run_for(MRC_MILLISECOND);
            retired++;
        }
    }
    end(below(ENDINGS));
    lost_packets += mrc_sim_get_counters(sim)->lost;
    mrc_sim_job_destroy(job);
    mrc_sim_destroy(sim);
}

int main(int count, char **words) {
    if (count != 3)
        return 2;
    seed = strtoull(words[1], NULL, 10);
    for (unsigned long long last = seed + strtoull(words[2], NULL, 10); seed < last; seed++)
        run_seed();
    printf("{\"retired\": %lu, \"two levels\": %lu, \"lost packets\": %lu", retired, two_levels,
           lost_packets);
    for (int kind = 0; kind <= MRC_ALL_TO_ALL; kind++)
        printf(", \"kind %d\": %lu", kind, kinds[kind]);
    for (int ending = 0; ending < ENDINGS; ending++)
        printf(", \"ending %d\": %lu", ending, endings[ending]);
    puts("}");
    return 0;
}
