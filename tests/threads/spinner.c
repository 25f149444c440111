/* Random calls from several threads, with closing, cancelling and deregistering racing verified traffic.
 * Memory is freed the moment that api.h allows, so the sanitizers see any later use.
 *
 *     spinner SEED ROUNDS ENGINE_THREADS
 */
#include "core/region.h"
#include "loopback.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    WORKERS = 4,
    PAIRS = 3,
    STEPS = 60,
    WATCHDOG_SECONDS = 30
};

// clang-format off
#define TALLIES(X) \
    X(writes) X(reads) X(messages) X(lookups) X(notifications) X(cancels) X(refused_reads) X(cut_short) \
    X(dials) X(closes) X(endpoint_closes)
// clang-format on
#define AS_FIELD(name) atomic_uint name;
#define AS_JSON(name) printf(", \"" #name "\": %u", tally.name);

static struct { TALLIES(AS_FIELD) } tally;

static struct host hosts[2];
static struct mrc_connection *pairs[PAIRS][2];
static atomic_uint last_serial;

/* One step of one worker, on a connection that the other workers use too. */
struct step {
    uint64_t *random;
    struct host *own, *other;
    struct mrc_connection *near, *far;
    uint32_t serial; /* unique: its key, tag and name */
    size_t size;
    bool late; /* near the end of its round */
};

static uint64_t below(const struct step *step, uint64_t limit) {
    return mrc_random_next(step->random) % limit;
}

/* By each of the ways that there are to wait. */
static int await(const struct step *step, struct mrc_connection *connection, struct mrc_op *op) {
    uint64_t way = below(step, 4), watches[8];
    struct mrc_op never = {.status = MRC_PENDING};
    if (way == 0 && mrc_watch(connection, op, step->serial, step->serial % 2) == MRC_PENDING) {
        mrc_poll(step->own->endpoint, watches, COUNT(watches));
        mrc_poll(step->other->endpoint, watches, COUNT(watches));
    } else if (way == 1) {
        mrc_wait_any(connection, (struct mrc_op *[]){&never, op}, 2, below(step, MRC_MILLISECOND));
    } else if (way == 2) {
        while (__atomic_load_n(&op->status, __ATOMIC_ACQUIRE) == MRC_PENDING)
            usleep(100);
        return op->status;
    }
    return finish(connection, op);
}

static bool succeeded(int status) {
    CHECK(status == MRC_OK || status == MRC_E_ENDED);
    tally.cut_short += status != MRC_OK;
    return status == MRC_OK;
}

static bool lend(const struct step *step, uint8_t *data, uint8_t access) {
    return succeeded(mrc_register(step->other->endpoint, step->serial, data, step->size, access,
                                  &step->serial, sizeof step->serial));
}

static void take_back(const struct step *step, uint8_t **region) {
    mrc_deregister(step->other->endpoint, step->serial);
    free(*region);
    *region = NULL;
}

static void write_region(const struct step *step) {
    uint8_t *source = make_pattern(step->size, step->serial), *region = make_pattern(step->size, 0);
    struct mrc_op op = {.kind = MRC_OP_WRITE, .data = source, .size = step->size, .key = step->serial};
    op.notify = below(step, 2);
    if (lend(step, region, MRC_ACCESS_WRITE)) {
        if (step->size % 2 == 0 && below(step, 2))
            CHECK(mrc_set_blocks(&op, (uint64_t[]){1, 0}, (uint64_t[]){1, 0}, 2, step->size / 2) == MRC_OK);
        mrc_post(step->near, &op);
        if (below(step, 64) == 0)
            take_back(step, &region);
        bool done = succeeded(await(step, step->near, &op));
        mrc_deregister(step->other->endpoint, step->serial);
        CHECK(!done || !region || memcmp(region, source, step->size) == 0);
        tally.writes += done && region;
    }
    free(source);
    take_back(step, &region);
}

static void read_region(const struct step *step) {
    uint8_t *expected = make_pattern(step->size, step->serial), *into = make_pattern(step->size, 0);
    uint8_t *region = make_pattern(step->size, step->serial);
    struct mrc_op op = {.kind = MRC_OP_READ, .data = into, .size = step->size, .key = step->serial};
    if (lend(step, region, MRC_ACCESS_READ)) {
        mrc_post(step->near, &op);
        if (below(step, 3) == 0) {
            mrc_wait(step->near, &op, below(step, 300 * MRC_MICROSECOND));
            take_back(step, &region);
        }
        int status = await(step, step->near, &op);
        if (status == MRC_E_ACCESS && !region) {
            tally.refused_reads++;
        } else if (succeeded(status)) {
            CHECK(memcmp(into, expected, step->size) == 0);
            tally.reads++;
        }
    }
    free(expected);
    free(into);
    take_back(step, &region);
}

static void post_receive(const struct step *step, struct mrc_op *op) {
    *op = (struct mrc_op){.kind = MRC_OP_RECEIVE, .tag = step->serial};
    if (below(step, 2)) {
        op->kind = MRC_OP_RECEIVE_INTO;
        op->data = make_pattern(op->size = step->size, 0);
    }
    mrc_post(step->far, op);
}

static void send_message(const struct step *step) {
    uint8_t *source = make_pattern(step->size, step->serial);
    struct mrc_op send = {.kind = MRC_OP_SEND, .data = source, .size = step->size, .tag = step->serial},
                  receive;
    mrc_post(step->near, &send);
    post_receive(step, &receive);
    while (below(step, 3) == 0) {
        mrc_wait(step->far, &receive, below(step, 300 * MRC_MICROSECOND));
        uint8_t *buffer = receive.kind == MRC_OP_RECEIVE_INTO ? receive.data : NULL;
        CHECK(mrc_cancel(step->far, &receive) == MRC_OK && receive.status != MRC_PENDING);
        free(buffer);
        tally.cancels++;
        post_receive(step, &receive);
    }
    bool sent = succeeded(await(step, step->near, &send));
    bool received = succeeded(await(step, step->far, &receive));
    CHECK(received || !sent);
    CHECK(!received || (receive.size == step->size && memcmp(receive.data, source, step->size) == 0));
    tally.messages += received;
    free(receive.data);
    free(source);
}

static void look_up(const struct step *step) {
    uint8_t *region = make_pattern(step->size, 0);
    uint32_t name = step->serial;
    struct mrc_op op = {.kind = MRC_OP_LOOKUP, .data = (uint8_t *)&name, .size = sizeof name};
    mrc_post(step->near, &op);
    if (!lend(step, region, MRC_ACCESS_READ) || below(step, 4) == 0) {
        mrc_cancel(step->near, &op);
    } else if (succeeded(await(step, step->near, &op))) {
        CHECK(op.key == step->serial && op.size == step->size);
        tally.lookups++;
    }
    take_back(step, &region);
}

static void take_notification(const struct step *step) {
    struct mrc_op op = {.kind = MRC_OP_NOTIFICATION};
    mrc_post(step->far, &op);
    if (mrc_wait(step->far, &op, below(step, MRC_MILLISECOND)) == MRC_OK && below(step, 2))
        tally.notifications++;
    else
        mrc_cancel(step->far, &op);
}

static void operate(const struct step *step) {
    static _Thread_local struct mrc_path_stats paths[MRC_MAX_EVS];
    struct mrc_endpoint *endpoint = step->own->endpoint;
    struct mrc_plane_stats planes[MRC_MAX_PLANES];
    struct mrc_connection_stats stats;
    struct mrc_connection_info info;
    struct mrc_nic nics[MRC_MAX_NICS];
    char names[MRC_MAX_NICS][16];
    uint32_t ids[8];
    for (size_t count = mrc_endpoint_list(endpoint, ids, COUNT(ids)); count-- > 0;)
        mrc_endpoint_inspect(endpoint, ids[count], &info, &stats, planes, paths);
    mrc_get_info(step->near, &info);
    mrc_get_stats(step->near, &stats, planes, paths);
    mrc_endpoint_get_stats(endpoint, &(struct mrc_endpoint_stats){0});
    mrc_endpoint_get_nics(endpoint, nics, names);
    mrc_endpoint_get_events(endpoint, 0, 0, (struct mrc_event[4]){0}, 4);
    mrc_take_attention(endpoint);
    mrc_deny(endpoint, (unsigned)below(step, PATHS / 2), below(step, 2));
    mrc_drain(endpoint, nics[0].device, below(step, 4) == 0);
}

static void dial_and_leave(const struct step *step) {
    struct mrc_op opened = {.kind = MRC_OP_OPENED};
    struct mrc_connection *connection = start_dialling(step->own, step->other, 300 * MRC_MILLISECOND);
    if (!connection)
        return;
    mrc_post(connection, &opened);
    tally.dials += mrc_wait(connection, &opened, below(step, 2) * MRC_SECOND) == MRC_OK;
    mrc_cancel(connection, &opened);
    if (below(step, 2))
        mrc_close(connection, below(step, 2) * MRC_MILLISECOND);
    mrc_release(connection);
    if (mrc_accept(step->other->endpoint, &connection) == MRC_OK)
        mrc_release(connection);
}

static void wreck(const struct step *step) {
    uint64_t choice = below(step, step->late ? 4 : 128);
    if (choice < 2) {
        mrc_close(step->near, choice * MRC_MILLISECOND);
        tally.closes++;
    } else if (choice == 2) {
        if (below(step, 2)) {
            mrc_endpoint_shut_down(step->own->endpoint, MRC_MILLISECOND);
            mrc_endpoint_wait_quiet(step->own->endpoint, 5 * MRC_MILLISECOND);
        }
        mrc_endpoint_close(step->own->endpoint);
        tally.endpoint_closes++;
    }
}

static void *work(void *random) {
    static void (*const actions[])(const struct step *) = {
        write_region, write_region,   write_region, read_region, read_region,
        send_message, send_message,   send_message, look_up,     take_notification,
        operate,      dial_and_leave, wreck};
    static const size_t sizes[] = {0, 8, 8, 1001, 5000, 65536, 70001, 300000};
    for (unsigned count = 0; count < STEPS; count++) {
        struct step step = {.random = random, .serial = MRC_FIRST_REGION_KEY + ++last_serial};
        uint64_t pair = below(&step, PAIRS), side = below(&step, 2);
        step.late = count > STEPS - STEPS / 5;
        step.own = &hosts[side];
        step.other = &hosts[!side];
        step.near = pairs[pair][side];
        step.far = pairs[pair][!side];
        step.size = sizes[below(&step, COUNT(sizes))];
        actions[below(&step, COUNT(actions))](&step);
    }
    return NULL;
}

static void play_round(uint64_t seed, unsigned engine_threads) {
    pthread_t workers[WORKERS];
    uint64_t randoms[WORKERS];
    alarm(WATCHDOG_SECONDS);
    for (unsigned side = 0; side < 2; side++)
        hosts[side] = open_host(engine_threads, MRC_SECOND);
    for (unsigned pair = 0; pair < PAIRS; pair++)
        connect_hosts(&hosts[0], &hosts[1], pairs[pair]);
    for (unsigned index = 0; index < WORKERS; index++) {
        randoms[index] = mrc_random_next(&seed);
        CHECK(pthread_create(&workers[index], NULL, work, &randoms[index]) == 0);
    }
    for (unsigned index = 0; index < WORKERS; index++)
        pthread_join(workers[index], NULL);
    /* One endpoint goes before its connections, and the other after. */
    mrc_endpoint_release(hosts[0].endpoint);
    for (unsigned pair = 0; pair < PAIRS; pair++) {
        mrc_release(pairs[pair][0]);
        mrc_release(pairs[pair][1]);
    }
    mrc_endpoint_release(hosts[1].endpoint);
}

static unsigned count_descriptors(void) {
    unsigned count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int main(int count, char **arguments) {
    if (count != 4) {
        fprintf(stderr, "usage: spinner SEED ROUNDS ENGINE_THREADS\n");
        return 2;
    }
    uint64_t seed = strtoull(arguments[1], NULL, 10);
    unsigned rounds = (unsigned)strtoul(arguments[2], NULL, 10), descriptors = count_descriptors();
    for (unsigned round = 0; round < rounds; round++)
        play_round(mrc_random_next(&seed), (unsigned)strtoul(arguments[3], NULL, 10));
    CHECK(count_descriptors() == descriptors);
    printf("{\"rounds\": %u", rounds);
    TALLIES(AS_JSON)
    puts("}");
    return 0;
}
