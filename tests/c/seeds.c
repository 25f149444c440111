/* Runs random work under random faults through real engines: `seeds FIRST COUNT [-v]`.
 * It stops at the first broken promise, and otherwise prints what the seeds did as JSON. */
#include "world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_EVENTS_PER_STEP = 5000000,
    MAX_EVENTS_PER_PACKET = 50,
    REPEAT_EVERY = 8
};

#define RECOVERY_LIMIT (60 * MRC_SECOND)

static void say(const struct world *world, const char *format, va_list arguments) {
    uint64_t now = world->sim ? mrc_sim_now(world->sim) - MRC_SECOND : 0;
    fprintf(stderr, "seed %" PRIu64 " at %.3f us: ", world->seed, (double)now / MRC_MICROSECOND);
    vfprintf(stderr, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized): the caller starts it
    fputc('\n', stderr);
}

void note(const struct world *world, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (world->verbose)
        say(world, format, arguments);
    va_end(arguments);
}

static void describe_side(const struct world *world, unsigned side) {
    struct mrc_connection_stats stats;
    struct mrc_connection_info info;
    struct mrc_plane_stats planes[MRC_MAX_PLANES];
    mrc_conn_get_stats(world->sides[side].connection, &stats, planes, NULL);
    mrc_conn_get_info(world->sides[side].connection, &info);
    note(world, "side %u: ending %u, %u pending, %" PRIu64 " packets sent, %" PRIu64 " resent", side,
         info.close_reason, stats.pending, stats.packets_sent, stats.packets_resent);
    for (const struct mrc_plane_stats *plane = planes; plane < planes + stats.plane_count; plane++)
        note(world, "  plane %u: state %u, payload %u, %" PRIu64 " of %" PRIu64 " in flight, RTT %" PRIu64,
             plane->route.device - 1, plane->state, plane->payload, plane->in_flight, plane->window,
             plane->rtt_ns);
}

void fail(const struct world *world, const char *format, ...) {
    for (unsigned side = 0; side < world->side_count; side++)
        if (world->sides[side].connection)
            describe_side(world, side);
    va_list arguments;
    va_start(arguments, format);
    say(world, format, arguments);
    va_end(arguments);
    _Exit(1); /* skips the leak check, whose report would bury the message */
}

static void advance(struct world *world, uint64_t duration) {
    for (uint32_t host = 0; host < MAX_HOSTS; host++)
        mrc_sim_wake(world->sim, host);
    uint64_t until = mrc_sim_now(world->sim) + duration, sent = mrc_sim_get_counters(world->sim)->sent;
    /* With a round trip of a microsecond, real traffic can use up the events too. */
    while (mrc_sim_run(world->sim, until, MAX_EVENTS_PER_STEP) != MRC_SIM_REACHED) {
        if (mrc_sim_get_counters(world->sim)->sent - sent < MAX_EVENTS_PER_STEP / MAX_EVENTS_PER_PACKET)
            fail(world, "an engine spins");
        sent = mrc_sim_get_counters(world->sim)->sent;
    }
}

/* False if the condition does not come true within the limit. */
static bool await(struct world *world, bool (*condition)(const struct world *), uint64_t limit) {
    for (uint64_t waited = 0; !condition(world);) {
        if (waited > limit)
            return false;
        uint64_t step = world->tick + waited / 4;
        advance(world, step);
        waited += step;
    }
    return true;
}

static bool all_open(const struct world *world) {
    for (unsigned side = 0; side < world->side_count; side += 2)
        if (world->sides[side].opened.status != MRC_OK)
            return false;
    return true;
}

static bool all_finished(const struct world *world) {
    return !first_unfinished(world);
}

static bool all_ended(const struct world *world) {
    for (unsigned side = 0; side < world->side_count; side++)
        if (world->sides[side].ended.status == MRC_PENDING)
            return false;
    return true;
}

static void dial(struct world *world) {
    for (struct side *side = world->sides; side < world->sides + world->side_count; side += 2) {
        side->opened.kind = MRC_OP_OPENED;
        if (mrc_sim_connect(world->sim, side->host, side[1].host, PATIENCE, &side->connection) ||
            mrc_conn_post(side->connection, &side->opened))
            fail(world, "cannot dial");
    }
    while (one_in(world, 3))
        change_weather(world);
    if (await(world, all_open, MRC_SECOND))
        return;
    clear_outages(world);
    if (!await(world, all_open, RECOVERY_LIMIT))
        fail(world, "a connection did not open");
}

static void ride_out_storm(struct world *world) {
    world->start = mrc_sim_now(world->sim);
    uint64_t calm = PICK(world, 2, 10, 1000);
    while (!is_due(world, world->storm)) {
        advance(world, below(world, 2 * world->tick));
        if (one_in(world, calm))
            change_weather(world);
    }
    if (one_in(world, 20)) /* long enough for every timer to back off */
        advance(world, below(world, 5 * MRC_SECOND));
}

static bool has_lost_peer(const struct world *world, unsigned side) {
    struct mrc_connection_info info = {0};
    for (unsigned end = side & ~1U; end <= (side | 1) && !info.close_reason; end++)
        if (world->sides[end].connection)
            mrc_conn_get_info(world->sides[end].connection, &info);
    return info.close_reason != MRC_OPEN;
}

static void finish_and_close(struct world *world) {
    heal(world);
    /* Where a peer has left and every farewell was lost, it takes the timeout to find out. */
    if (!await(world, all_finished, RECOVERY_LIMIT) &&
        !(has_lost_peer(world, first_unfinished(world)->side) && await(world, all_finished, 2 * PATIENCE)))
        fail(world, "job %td is stuck although a path works", first_unfinished(world) - world->jobs);
    for (unsigned index = 0; index < world->side_count; index++) {
        struct side *side = &world->sides[index];
        if (!side->connection)
            continue;
        mrc_sim_engine(world->sim, side->host);
        side->ended.kind = MRC_OP_ENDED;
        mrc_conn_post(side->connection, &side->ended);
        if (side->ended.status != MRC_PENDING && !is_doomed(world, index))
            fail(world, "side %u ended for no reason", index);
        if (index % 2 == 0 || one_in(world, 2))
            side->close_due = 0;
    }
    if (!await(world, all_ended, 2 * PATIENCE))
        fail(world, "a closed connection did not end");
    advance(world, 2 * MRC_SECOND); /* for the latest duplicates */
}

static void count_and_release(struct world *world) {
    for (struct side *side = world->sides; side < world->sides + world->side_count; side++) {
        if (!side->connection)
            continue;
        struct mrc_connection_stats stats;
        mrc_conn_get_stats(side->connection, &stats, NULL, NULL);
        world->tally->resent += stats.packets_resent;
        world->tally->duplicates_seen += stats.duplicates;
        world->tally->corruption_seen += stats.corrupt_packets;
        int32_t first = world->config.engine.first_psn;
        world->tally->wrapped += first >= 0 && first + stats.packets_sent - stats.packets_resent > 1 << 24;
        if (one_in(world, 2))
            mrc_conn_release(side->connection);
    }
}

static struct mrc_sim_counters run_seed(uint64_t seed, bool verbose, struct tally *tally) {
    struct world *world = allocate(sizeof *world);
    world->seed = world->random_state = seed;
    world->start = MRC_NEVER;
    world->verbose = verbose;
    world->tally = tally;
    choose_network(world);
    plan_work(world);
    world->sim = mrc_sim_create(&world->config);
    if (!world->sim)
        fail(world, "out of memory");
    mrc_sim_set_application(world->sim, take_turn, world);
    register_unnamed(world);
    set_climate(world);
    dial(world);
    ride_out_storm(world);
    if (one_in(world, 16))
        tally->halted++;
    else
        finish_and_close(world);
    world->halted = true;
    for (uint32_t host = 0; host < MAX_HOSTS; host++) {
        mrc_engine_halt(mrc_sim_engine(world->sim, host));
        take_turn(world, host);
    }
    check_memory(world);
    count_and_release(world);
    struct mrc_sim_counters counters = *mrc_sim_get_counters(world->sim);
    mrc_sim_destroy(world->sim);
    free_work(world);
    free(world);
    return counters;
}

#define ADD(field) (sum->field += counters->field)

static void add(struct mrc_sim_counters *sum, const struct mrc_sim_counters *counters) {
    ADD(sent), ADD(refused), ADD(queue_drops), ADD(socket_drops), ADD(marked), ADD(trimmed), ADD(lost);
    ADD(black_holed), ADD(oversized), ADD(corrupted), ADD(reordered), ADD(duplicated), ADD(waited_for_pause);
    sum->trace = mrc_mix(sum->trace) + counters->trace;
}

#define SHOW(record, field) printf("\"" #field "\": %" PRIu64 ", ", (record)->field)

static void report(const struct tally *work, const struct mrc_sim_counters *network) {
    printf("{");
    SHOW(work, writes), SHOW(work, empty_writes), SHOW(work, block_jobs), SHOW(work, notifications);
    SHOW(work, reads), SHOW(work, sends), SHOW(work, lookups), SHOW(work, refusals), SHOW(work, too_small);
    SHOW(work, cancelled), SHOW(work, ended), SHOW(work, halted), SHOW(work, one_path), SHOW(work, wrapped);
    SHOW(work, tiny_windows), SHOW(work, resent), SHOW(work, duplicates_seen), SHOW(work, corruption_seen);
    SHOW(network, sent), SHOW(network, refused), SHOW(network, queue_drops), SHOW(network, socket_drops);
    SHOW(network, marked), SHOW(network, trimmed), SHOW(network, lost), SHOW(network, black_holed);
    SHOW(network, oversized), SHOW(network, corrupted), SHOW(network, reordered), SHOW(network, duplicated);
    SHOW(network, waited_for_pause);
    printf("\"trace\": %" PRIu64 "}\n", network->trace);
}

int main(int argc, char **argv) {
    bool verbose = argc == 4 && strcmp(argv[3], "-v") == 0;
    if (argc != 3 && !verbose) {
        fputs("usage: seeds FIRST COUNT [-v]\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 0), count = strtoull(argv[2], NULL, 0);
    struct tally tally = {0}, ignored = {0};
    struct mrc_sim_counters sum = {0};
    for (uint64_t seed = first; seed - first < count; seed++) {
        struct mrc_sim_counters counters = run_seed(seed, verbose, &tally);
        if (seed % REPEAT_EVERY == 0 && run_seed(seed, false, &ignored).trace != counters.trace) {
            fprintf(stderr, "seed %" PRIu64 " does not repeat its trace\n", seed);
            return 1;
        }
        add(&sum, &counters);
    }
    report(&tally, &sum);
    return 0;
}
