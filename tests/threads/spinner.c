/* Random calls from several threads, with closing, cancelling and deregistering racing verified traffic.
 * Memory is freed the moment that the header allows, so the sanitizers see any later use.
 *
 *     spinner SEED ROUNDS ENGINE_THREADS
 */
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
    X(withdrawals) X(dials) X(closes) X(endpoint_closes)
// clang-format on
#define AS_FIELD(name) atomic_uint name;
#define AS_JSON(name) printf(", \"" #name "\": %u", tally.name);

static struct { TALLIES(AS_FIELD) } tally;

static struct host hosts[2];
static mrc_cq *queues[2];
static mrc_connection *pairs[PAIRS][2];
static atomic_uint last_serial;

/* One step of one worker, on a connection that the other workers use too. */
struct step {
    uint64_t *random;
    struct host *own, *other;
    mrc_connection *near, *far;
    uint32_t serial; /* unique: its tag and name */
    size_t size;
    bool late; /* near the end of its round */
};

static uint64_t below(const struct step *step, uint64_t limit) {
    return mrc_random_next(step->random) % limit;
}

/* By each of the ways that there are to wait. `host` is the operation's own. */
static int await(const struct step *step, const struct host *host, struct mrc_result *result) {
    uint64_t way = below(step, 4);
    mrc_cq *cq = queues[host - hosts];
    struct mrc_result taken[8];
    int status;
    if (way == 0 && mrc_cq_watch(cq, step->serial, result) == MRC_PENDING) {
        CHECK(mrc_cq_poll(cq, taken, COUNT(taken), sizeof *taken, (int64_t)below(step, 2) * 100000) >= 0);
    } else if (way == 1) {
        CHECK(mrc_wait_any((struct mrc_result *[]){result, result}, 2,
                           (int64_t)below(step, MRC_MILLISECOND)) >= 0);
    } else if (way == 2) {
        while ((status = __atomic_load_n(&result->status, __ATOMIC_ACQUIRE)) == MRC_PENDING)
            usleep(100);
        return status;
    }
    return mrc_wait(result, MRC_FOREVER);
}

/* A write to a region that was taken back ends the connection, with MRC_E_ACCESS. */
static bool succeeded(int status) {
    CHECK(status == MRC_OK || status == MRC_E_CLOSED || status == MRC_E_PEER_LOST || status == MRC_E_ACCESS);
    tally.cut_short += status != MRC_OK;
    return status == MRC_OK;
}

struct loan {
    uint8_t *data;
    struct mrc_remote remote;
};

static bool lend(const struct step *step, struct loan *loan, uint64_t seed, unsigned access) {
    *loan = (struct loan){.data = make_pattern(step->size, seed)};
    return succeeded(mrc_register(step->other->endpoint, loan->data, step->size, access, &step->serial,
                                  sizeof step->serial, &loan->remote));
}

static void take_back(const struct step *step, struct loan *loan) {
    mrc_deregister(step->other->endpoint, &loan->remote);
    free(loan->data);
    loan->data = NULL;
}

static void write_region(const struct step *step) {
    uint8_t *source = make_pattern(step->size, step->serial);
    struct mrc_blocks halves = {(int64_t[]){1, 0}, (int64_t[]){1, 0}, 2, step->size / 2};
    int64_t notify = below(step, 2) ? 0 : MRC_NO_NOTIFY;
    struct mrc_result result;
    struct loan loan;
    if (lend(step, &loan, 0, MRC_ACCESS_WRITE)) {
        if (step->size && step->size % 2 == 0 && below(step, 2))
            CHECK(mrc_write_blocks(step->near, source, step->size, &loan.remote, &halves,
                                   notify ? NULL : &(struct mrc_notice){0}, NULL, 0, &result) == MRC_OK);
        else
            CHECK(mrc_write(step->near, source, step->size, &loan.remote, 0, notify, NULL, 0, &result) ==
                  MRC_OK);
        if (below(step, 64) == 0)
            take_back(step, &loan);
        bool done = succeeded(await(step, step->own, &result));
        mrc_deregister(step->other->endpoint, &loan.remote);
        CHECK(!done || !loan.data || memcmp(loan.data, source, step->size) == 0);
        tally.writes += done && loan.data;
    }
    free(source);
    take_back(step, &loan);
}

static void read_region(const struct step *step) {
    uint8_t *expected = make_pattern(step->size, step->serial), *into = make_pattern(step->size, 0);
    struct mrc_result result;
    struct loan loan;
    if (lend(step, &loan, step->serial, MRC_ACCESS_READ)) {
        CHECK(mrc_read(step->near, into, step->size, &loan.remote, 0, NULL, 0, &result) == MRC_OK);
        if (below(step, 3) == 0) {
            mrc_wait(&result, (int64_t)below(step, 300 * MRC_MICROSECOND));
            take_back(step, &loan);
        }
        int status = await(step, step->own, &result);
        if (status == MRC_E_ACCESS && !loan.data) {
            tally.refused_reads++;
        } else if (succeeded(status)) {
            CHECK(memcmp(into, expected, step->size) == 0);
            tally.reads++;
        }
    }
    free(expected);
    free(into);
    take_back(step, &loan);
}

/* Returns its buffer, or NULL if the library allocates. */
static uint8_t *post_receive(const struct step *step, struct mrc_result *result) {
    uint8_t *into = below(step, 2) ? make_pattern(step->size, 0) : NULL;
    CHECK(mrc_recv(step->far, into, into ? step->size : 0, step->serial,
                   MRC_REVOCABLE | (into ? 0 : MRC_ALLOCATE), NULL, 0, result) == MRC_OK);
    return into;
}

static void send_message(const struct step *step) {
    uint8_t *source = make_pattern(step->size, step->serial);
    struct mrc_result send, receive;
    CHECK(mrc_send(step->near, source, step->size, step->serial, NULL, 0, &send) == MRC_OK);
    uint8_t *into = post_receive(step, &receive);
    while (below(step, 3) == 0) {
        mrc_wait(&receive, (int64_t)below(step, 300 * MRC_MICROSECOND));
        CHECK(mrc_cancel(&receive) < MRC_OK);
        free(into);
        tally.cancels++;
        into = post_receive(step, &receive);
    }
    if (below(step, 4) == 0) {
        mrc_wait(&send, (int64_t)below(step, 300 * MRC_MICROSECOND));
        if (mrc_withdraw(&send) == MRC_E_CANCELLED) {
            tally.withdrawals++;
            free(source);
            source = make_pattern(step->size, ~step->serial);
            CHECK(mrc_send(step->near, source, step->size, step->serial, NULL, 0, &send) == MRC_OK);
        } else {
            free(source);
            source = make_pattern(step->size, step->serial);
        }
    }
    bool sent = succeeded(await(step, step->own, &send));
    int status = await(step, step->other, &receive);
    bool received = succeeded(status == MRC_READY ? mrc_collect(&receive) : status);
    into = into ? into : receive.data;
    CHECK(received || !sent);
    CHECK(!received ||
          (receive.size == step->size && (!step->size || memcmp(into, source, step->size) == 0)));
    tally.messages += received;
    free(into);
    free(source);
}

static void look_up(const struct step *step) {
    struct mrc_result result;
    struct mrc_remote found;
    struct loan loan;
    CHECK(mrc_lookup(step->near, &step->serial, sizeof step->serial, &found, NULL, 0, &result) == MRC_OK);
    if (!lend(step, &loan, 0, MRC_ACCESS_READ) || below(step, 4) == 0) {
        CHECK(mrc_cancel(&result) <= MRC_OK);
    } else if (succeeded(await(step, step->own, &result))) {
        CHECK(memcmp(&found, &loan.remote, sizeof found) == 0);
        tally.lookups++;
    }
    take_back(step, &loan);
}

static void take_notification(const struct step *step) {
    struct mrc_result result;
    CHECK(mrc_notification(step->far, MRC_REVOCABLE, NULL, 0, &result) == MRC_OK);
    if (mrc_wait(&result, (int64_t)below(step, MRC_MILLISECOND)) == MRC_READY && below(step, 2))
        tally.notifications += mrc_collect(&result) == MRC_OK;
    CHECK(mrc_cancel(&result) <= MRC_OK);
}

static void operate(const struct step *step) {
    mrc_endpoint *endpoint = step->own->endpoint;
    struct mrc_path_stats paths[PATHS];
    struct mrc_plane_stats planes[MRC_MAX_PLANES];
    struct mrc_connection_stats stats;
    char *json, line[100];
    CHECK(mrc_endpoint_snapshot(endpoint, 8, 2, NULL, 0, &json) == MRC_OK);
    mrc_free(json);
    CHECK(mrc_endpoint_events(endpoint, 0, &json) == MRC_OK);
    mrc_free(json);
    CHECK(mrc_connection_get_stats(step->near, &stats, sizeof stats,
                                   &(struct mrc_array){planes, sizeof *planes, COUNT(planes), 0},
                                   &(struct mrc_array){paths, sizeof *paths, COUNT(paths), 0}) == MRC_OK);
    CHECK(mrc_endpoint_next_log_line(endpoint, line, sizeof line) >= 0);
    mrc_endpoint_deny(endpoint, (int64_t)below(step, PATHS / 2), below(step, 2));
    mrc_endpoint_drain(endpoint, "lo", below(step, 4) == 0);
}

static void dial_and_leave(const struct step *step) {
    struct mrc_result opened;
    mrc_connection *connection;
    if (!succeeded(mrc_connect(step->own->endpoint, step->other->address, 300 * MRC_MILLISECOND, &connection,
                               NULL, 0, &opened)))
        return;
    tally.dials += mrc_wait(&opened, (int64_t)(below(step, 2) * MRC_SECOND)) == MRC_OK;
    CHECK(mrc_cancel(&opened) <= MRC_OK);
    if (below(step, 2))
        CHECK((below(step, 2) ? mrc_abort(connection) : mrc_close(connection, NULL, 0, NULL)) == MRC_OK);
    mrc_connection_release(connection);
    if (mrc_accept(step->other->endpoint, 0, &connection) == MRC_OK)
        mrc_connection_release(connection);
}

static void wreck(const struct step *step) {
    uint64_t choice = below(step, step->late ? 4 : 128);
    if (choice < 2) {
        CHECK((choice ? mrc_abort(step->near) : mrc_close(step->near, NULL, 0, NULL)) == MRC_OK);
        tally.closes++;
    } else if (choice == 2) {
        if (below(step, 2))
            mrc_endpoint_shutdown(step->own->endpoint, 5 * MRC_MILLISECOND);
        mrc_endpoint_abort(step->own->endpoint);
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
        struct step step = {.random = random, .serial = ++last_serial};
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

static void play_round(uint64_t seed, const char *engine_threads) {
    pthread_t workers[WORKERS];
    uint64_t randoms[WORKERS];
    bool shared_memory = mrc_random_next(&seed) % 2;
    alarm(WATCHDOG_SECONDS);
    for (unsigned side = 0; side < 2; side++) {
        hosts[side] = open_host(engine_threads, "1", shared_memory);
        CHECK(mrc_cq_create(hosts[side].endpoint, &queues[side]) == MRC_OK && mrc_cq_fd(queues[side]) >= 0);
    }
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
        mrc_connection_release(pairs[pair][0]);
        mrc_connection_release(pairs[pair][1]);
    }
    mrc_cq_release(queues[0]);
    mrc_cq_release(queues[1]);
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
        play_round(mrc_random_next(&seed), arguments[3]);
    CHECK(count_descriptors() == descriptors);
    printf("{\"rounds\": %u", rounds);
    TALLIES(AS_JSON)
    puts("}");
    return 0;
}
