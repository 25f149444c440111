/* Sees only the installed header. Each misuse must get its status and words, and harm nothing. */
#include <mrc/transport.h>

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SIZE = 4096,
    WATCHDOG_SECONDS = 60
};

static const int64_t LONG = 20000000000;
static unsigned checks, failures;

static void expect(int line, int wanted, const char *words, int status) {
    checks++;
    if (status == wanted && (!words || strstr(mrc_last_error(), words)))
        return;
    fprintf(stderr, "line %d: %s (%s)\n", line, mrc_strerror(status), mrc_last_error());
    failures++;
}

#define FAILS(status, words, call) expect(__LINE__, status, words, call)
#define WORKS(call) expect(__LINE__, MRC_OK, NULL, call)
#define HOLDS(condition) expect(__LINE__, MRC_OK, NULL, (condition) ? MRC_OK : MRC_PENDING)

struct pair {
    mrc_endpoint *client, *server;
    mrc_connection *near, *far;
    char address[MRC_ADDRESS_SIZE];
    struct mrc_remote region;
    char memory[SIZE];
};

static mrc_endpoint *open_with(const char *secret) {
    mrc_options *options;
    mrc_endpoint *endpoint;
    WORKS(mrc_options_create(&options));
    WORKS(mrc_options_set(options, "port", "0"));
    WORKS(mrc_options_set(options, "interfaces", "127.0.0.1"));
    WORKS(mrc_options_set_secret(options, secret, strlen(secret)));
    WORKS(mrc_endpoint_open(options, &endpoint));
    mrc_options_release(options);
    return endpoint;
}

static int outcome(mrc_connection *connection, struct mrc_result *result) {
    const char *words;
    return mrc_wait(result, LONG) < MRC_OK ? mrc_explain(connection, result, &words) : result->status;
}

static void join(struct pair *pair) {
    struct mrc_result result;
    pair->client = open_with("open sesame");
    pair->server = open_with("open sesame");
    WORKS(mrc_endpoint_get_address(pair->server, pair->address, sizeof pair->address));
    WORKS(mrc_connect(pair->client, pair->address, LONG, &pair->near, NULL, 0, &result));
    WORKS(outcome(pair->near, &result));
    WORKS(mrc_accept(pair->server, LONG, &pair->far));
    WORKS(mrc_register(pair->server, pair->memory, SIZE, MRC_ACCESS_WRITE, "m", 1, &pair->region));
}

static void still_works(struct pair *pair) {
    struct mrc_result result;
    memset(pair->memory, 0, SIZE);
    WORKS(mrc_write(pair->near, "fine", 4, &pair->region, SIZE - 4, MRC_NO_NOTIFY, NULL, 0, &result));
    WORKS(outcome(pair->near, &result));
    HOLDS(memcmp(pair->memory + SIZE - 4, "fine", 4) == 0);
}

static void misuse_options(void) {
    mrc_options *options;
    mrc_endpoint *endpoint;
    WORKS(mrc_options_create(&options));
    FAILS(MRC_E_INVALID, "paths is 513; allowed: 1 to 512", mrc_options_set(options, "paths", "513"));
    FAILS(MRC_E_INVALID, "paths is 'many'", mrc_options_set(options, "paths", "many"));
    FAILS(MRC_E_INVALID, "no option 'pahts'", mrc_options_set(options, "pahts", "1"));
    FAILS(MRC_E_INVALID, "no interface 'nope'", mrc_options_set(options, "interfaces", "nope"));
    FAILS(MRC_E_INVALID, "value is NULL", mrc_options_set(options, "paths", NULL));
    FAILS(MRC_E_INVALID, "secret is empty", mrc_options_set_secret(options, "", 0));
    FAILS(MRC_E_INVALID, "flow label", mrc_options_add_ev(options, 0, 1 << 20, NULL));
    HOLDS(mrc_options_get(options, "paths") == NULL);
    setenv("MRC_PEER_TIMEOUT", "soon", 1);
    FAILS(MRC_E_INVALID, "MRC_PEER_TIMEOUT is 'soon'", mrc_options_read_environment(options, NULL));
    unsetenv("MRC_PEER_TIMEOUT");
    WORKS(mrc_options_set(options, "dscp.data", "49"));
    FAILS(MRC_E_INVALID, "DSCP 49", mrc_endpoint_open(options, &endpoint));
    HOLDS(endpoint == NULL);
    WORKS(mrc_options_set(options, "dscp.data", "0"));

    struct mrc_endpoint_info info;
    WORKS(mrc_options_set(options, "paths", "256"));
    WORKS(mrc_options_set(options, "interfaces", "127.0.0.1"));
    WORKS(mrc_endpoint_open(options, &endpoint));
    WORKS(mrc_endpoint_get_info(endpoint, &info, sizeof info));
    HOLDS(info.ev_count == 320);
    FAILS(MRC_E_INVALID, "has no port", mrc_accept(endpoint, 0, &(mrc_connection *){NULL}));
    for (int ev = 1; ev < info.ev_count; ev++)
        WORKS(mrc_endpoint_deny(endpoint, ev, true));
    FAILS(MRC_E_INVALID, "last", mrc_endpoint_deny(endpoint, 0, true));
    FAILS(MRC_E_INVALID, "no EV", mrc_endpoint_deny(endpoint, 320, true));

    char port[8];
    snprintf(port, sizeof port, "%u", info.port);
    WORKS(mrc_options_set(options, "port", port));
    FAILS(MRC_E_SYSTEM, port, mrc_endpoint_open(options, &(mrc_endpoint *){NULL}));
    HOLDS(errno == EADDRINUSE);
    mrc_endpoint_release(endpoint);
    mrc_options_release(options);
}

static void misuse_dialling(struct pair *pair) {
    mrc_endpoint *stranger = open_with("guess");
    mrc_connection *connection;
    struct mrc_result result;
    FAILS(MRC_E_INVALID, "not an address",
          mrc_connect(stranger, "127.0.0.1:x", LONG, &connection, NULL, 0, &result));
    FAILS(MRC_E_INVALID, "address is NULL", mrc_connect(stranger, NULL, LONG, &connection, NULL, 0, &result));
    WORKS(mrc_connect(stranger, pair->address, LONG, &connection, NULL, 0, &result));
    FAILS(MRC_E_CONNECT, "secret", outcome(connection, &result));
    WORKS(mrc_send(connection, "x", 1, 0, NULL, 0, &result));
    FAILS(MRC_E_CLOSED, "secret", outcome(connection, &result));
    mrc_endpoint_release(stranger);
    mrc_connection_release(connection);
}

static void misuse_regions(struct pair *pair) {
    struct mrc_remote other;
    char token[MRC_TOKEN_SIZE];
    FAILS(MRC_E_EXISTS, "'m'", mrc_register(pair->server, token, 1, MRC_ACCESS_READ, "m", 1, &other));
    FAILS(MRC_E_INVALID, "access", mrc_register(pair->server, token, 1, 0, NULL, 0, &other));
    FAILS(MRC_E_INVALID, "buffer is NULL",
          mrc_register(pair->server, NULL, 1, MRC_ACCESS_READ, NULL, 0, &other));
    FAILS(MRC_E_INVALID, "another endpoint's", mrc_deregister(pair->client, &pair->region));
    FAILS(MRC_E_TOO_SMALL, "token", mrc_remote_to_token(&pair->region, token, sizeof token - 1));
    WORKS(mrc_remote_to_token(&pair->region, token, sizeof token));
    WORKS(mrc_remote_from_token(token, sizeof token, &other));
    HOLDS(memcmp(&other, &pair->region, sizeof other) == 0);
    token[9] ^= 1;
    FAILS(MRC_E_INVALID, "token", mrc_remote_from_token(token, sizeof token, &other));
    WORKS(mrc_register(pair->client, token, 1, MRC_ACCESS_WRITE, NULL, 0, &other));
    FAILS(MRC_E_ACCESS, "another endpoint's",
          mrc_write(pair->near, "x", 1, &other, 0, MRC_NO_NOTIFY, NULL, 0, NULL));
    WORKS(mrc_deregister(pair->client, &other));
}

static void misuse_verbs(struct pair *pair) {
    mrc_connection *near = pair->near;
    const struct mrc_remote *region = &pair->region;
    char bytes[16] = {0};
    struct mrc_result result = {0};
    FAILS(MRC_E_RANGE, "out of range", mrc_write(near, bytes, 1, region, SIZE, MRC_NO_NOTIFY, NULL, 0, NULL));
    FAILS(MRC_E_RANGE, "out of range",
          mrc_write(near, bytes, 2, region, UINT64_MAX, MRC_NO_NOTIFY, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "notify", mrc_write(near, bytes, 1, region, 0, INT64_C(1) << 32, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "remote is NULL", mrc_write(near, bytes, 1, NULL, 0, MRC_NO_NOTIFY, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "size", mrc_send(near, bytes, SIZE_MAX, 0, NULL, 0, NULL));
    FAILS(MRC_E_ACCESS, "not registered for reading", mrc_read(near, bytes, 1, region, 0, NULL, 0, NULL));
    const struct {
        struct mrc_blocks blocks;
        int status;
        const char *words;
    } lists[] = {{{(int64_t[]){2}, (int64_t[]){0}, 1, 8}, MRC_E_RANGE, "source_ids has block 2"},
                 {{(int64_t[]){0}, (int64_t[]){SIZE / 8}, 1, 8}, MRC_E_RANGE, "target_ids has block 512"},
                 {{(int64_t[]){0}, (int64_t[]){-1}, 1, 8}, MRC_E_RANGE, "block -1"},
                 {{(int64_t[]){0}, NULL, 1, 8}, MRC_E_INVALID, "target_ids is NULL"},
                 {{(int64_t[]){0}, (int64_t[]){0}, 1, 0}, MRC_E_INVALID, "block_size is 0"},
                 {{(int64_t[]){0}, (int64_t[]){0}, SIZE_MAX, 8}, MRC_E_INVALID, "more than a transfer"}};
    for (size_t index = 0; index < sizeof lists / sizeof *lists; index++)
        FAILS(lists[index].status, lists[index].words,
              mrc_write_blocks(near, bytes, sizeof bytes, region, &lists[index].blocks, NULL, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "flags", mrc_recv(near, bytes, 1, 0, 64, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "would be lost", mrc_recv(near, NULL, 0, 0, MRC_ALLOCATE, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "not one that a verb was given", mrc_wait(&result, 0));
    FAILS(MRC_E_INVALID, "connection is NULL", mrc_send(NULL, bytes, 1, 0, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "not such a handle",
          mrc_send((mrc_connection *)pair->client, bytes, 1, 0, NULL, 0, NULL));

    WORKS(mrc_send(near, "too long", 8, 5, NULL, 0, NULL));
    WORKS(mrc_recv(pair->far, bytes, 2, 5, 0, NULL, 0, &result));
    FAILS(MRC_E_TOO_SMALL, "8", outcome(pair->far, &result));
    WORKS(mrc_recv(pair->far, bytes, result.size, 5, 0, NULL, 0, &result));
    WORKS(outcome(pair->far, &result));
    HOLDS(strcmp(bytes, "too long") == 0);
}

static void use_a_queue(struct pair *pair) {
    mrc_cq *cq;
    struct mrc_result results[2];
    WORKS(mrc_cq_create(pair->server, &cq));
    FAILS(MRC_E_INVALID, "of this endpoint", mrc_send(pair->near, "x", 1, 0, cq, 0, NULL));
    FAILS(MRC_E_INVALID, "no room", mrc_cq_poll(cq, results, 2, 1, 0));
    WORKS(mrc_recv(pair->far, NULL, 0, 9, MRC_ALLOCATE, cq, 77, NULL));
    HOLDS(mrc_cq_poll(cq, results, 2, sizeof *results, 0) == 0);
    WORKS(mrc_send(pair->near, "queued", 7, 9, NULL, 0, NULL));
    int taken = 0;
    while (!taken && poll(&(struct pollfd){.fd = mrc_cq_fd(cq), .events = POLLIN}, 1, -1) == 1)
        taken = mrc_cq_poll(cq, results, 2, sizeof *results, 0);
    HOLDS(taken == 1 && results->status == MRC_OK && results->user == 77 && !strcmp(results->data, "queued"));
    mrc_free(results->data);
    WORKS(mrc_recv(pair->far, NULL, 0, 10, MRC_ALLOCATE, cq, 0, NULL));
    mrc_cq_release(cq);
    WORKS(mrc_send(pair->near, "dropped", 7, 10, NULL, 0, results));
    WORKS(outcome(pair->near, results));
}

static void read_statistics(struct pair *pair) {
    struct {
        struct mrc_connection_stats known;
        uint64_t later;
    } newer;
    uint64_t older[3] = {0, 0, 42};
    static struct mrc_path_stats paths[MRC_MAX_EVS];
    struct mrc_array array = {paths, sizeof *paths, MRC_MAX_EVS, 0};
    newer.later = 1;
    WORKS(mrc_connection_get_stats(pair->near, &newer.known, sizeof newer, NULL, &array));
    WORKS(mrc_connection_get_stats(pair->near, (struct mrc_connection_stats *)older, 2 * sizeof *older, NULL,
                                   NULL));
    HOLDS(newer.later == 0 && older[0] == newer.known.bytes_sent && older[0] > 0 && older[2] == 42);
    HOLDS(array.count == 160);
    for (size_t index = 0; index < array.count; index++)
        HOLDS(paths[index].flow_label != 0);
}

static void use_lists(struct pair *pair) {
    static char large[2 * MRC_MAX_EAGER];
    char head[2], tail[4] = "";
    struct mrc_buffer sources[] = {{"abc", 3}, {NULL, 0}, {"de", 2}}, into[] = {{head, 2}, {tail, 3}};
    struct mrc_result result, withdrawn;
    FAILS(MRC_E_INVALID, "list of buffers is NULL", mrc_sendv(pair->near, NULL, 1, 0, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "allowed: up to", mrc_sendv(pair->near, sources, SIZE_MAX, 0, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "buffer is NULL",
          mrc_sendv(pair->near, (struct mrc_buffer[]){{head, 1}, {NULL, 1}}, 2, 0, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "overlap",
          mrc_recvv(pair->far, (struct mrc_buffer[]){{head, 2}, {head + 1, 1}}, 2, 0, 0, NULL, 0, NULL));
    FAILS(MRC_E_INVALID, "too long",
          mrc_writev(pair->near, sources, 3, &pair->region, 0, &(struct mrc_notice){0, large, sizeof large},
                     NULL, 0, NULL));

    WORKS(mrc_send(pair->near, large, sizeof large, 8, NULL, 0, &withdrawn));
    FAILS(MRC_E_CANCELLED, NULL, mrc_withdraw(&withdrawn));
    WORKS(mrc_sendv(pair->near, sources, 3, 9, NULL, 0, &result));
    WORKS(outcome(pair->near, &result));
    WORKS(mrc_recvv(pair->far, into, 2, 0, MRC_ANY_TAG, NULL, 0, &result));
    WORKS(outcome(pair->far, &result));
    HOLDS(result.tag == 9 && result.size == 5 && !memcmp(head, "ab", 2) && !strcmp(tail, "cde"));

    for (unsigned flags = 0; flags <= MRC_ALLOCATE; flags++) {
        WORKS(mrc_writev(pair->near, sources, 3, &pair->region, 1, &(struct mrc_notice){7, "hi", 3}, NULL, 0,
                         NULL));
        WORKS(mrc_notification(pair->far, flags, NULL, 0, &result));
        WORKS(outcome(pair->far, &result));
        HOLDS(result.value == 7 && result.size == 5 && !memcmp(pair->memory + 1, "abcde", 5));
        HOLDS(flags ? result.notice_size == 3 && !strcmp(result.data, "hi") : !result.data);
        mrc_free(result.data);
    }
}

/* The first receive cannot take the third message once the second has had its own. */
static void withdraw_when_overtaken(struct pair *pair) {
    enum {
        VAST = 1 << 28
    };
    char *source = calloc(1, VAST), *into = malloc(VAST), small;
    struct mrc_result send, first, second;
    for (unsigned attempt = 0; attempt < 20; attempt++) { /* until it is caught on its way */
        WORKS(mrc_send(pair->near, source, VAST, 4, NULL, 0, &send));
        WORKS(mrc_send(pair->near, "x", 1, 4, NULL, 0, &second));
        WORKS(outcome(pair->near, &second));
        WORKS(mrc_recv(pair->far, into, VAST, 4, 0, NULL, 0, &first));
        WORKS(mrc_recv(pair->far, &small, 1, 4, 0, NULL, 0, &second));
        WORKS(outcome(pair->far, &second));
        if (mrc_withdraw(&send) == MRC_E_CANCELLED)
            break;
        WORKS(outcome(pair->near, &send));
        WORKS(outcome(pair->far, &first));
    }
    free(source);
    FAILS(MRC_E_CANCELLED, "cancelled", outcome(pair->far, &first));
    free(into);
}

static void use_after_fork(struct pair *pair) {
    int status;
    if (fork() == 0)
        _exit(mrc_send(pair->near, "x", 1, 0, NULL, 0, NULL) != MRC_E_FORKED);
    HOLDS(wait(&status) > 0 && status == 0);
}

enum {
    SUNK_SIZE = 32 << 20
};

struct copier {
    struct mrc_sink sink;
    char *copy;
    size_t most;
    _Atomic bool began;
};

static bool copy_some(struct mrc_sink *sink, const void *bytes, size_t size) {
    struct copier *copier = (struct copier *)sink;
    if (sink->taken + size > copier->most)
        return false;
    memcpy(copier->copy + sink->taken, bytes, size);
    return copier->began = true;
}

static void use_a_sink(struct pair *pair) {
    char *source = malloc(SUNK_SIZE), *into = calloc(1, SUNK_SIZE);
    struct copier copier = {{copy_some, 0}, malloc(SUNK_SIZE), SUNK_SIZE / 2, false};
    struct mrc_result sent, received;
    mrc_cq *cq;
    for (size_t at = 0; at < SUNK_SIZE; at++)
        source[at] = (char)(at % 251 + 1);
    WORKS(mrc_cq_create(pair->server, &cq));
    WORKS(mrc_recv_with_sink(pair->far, into, SUNK_SIZE, 9, &copier.sink, cq, 0));
    WORKS(mrc_send(pair->near, source, SUNK_SIZE, 9, NULL, 0, &sent));
    WORKS(outcome(pair->near, &sent));
    HOLDS(mrc_cq_poll(cq, &received, 1, sizeof received, LONG) == 1 && received.status == MRC_OK);
    size_t taken = copier.sink.taken;
    HOLDS(taken && !memchr(into, 1, taken) && memcmp(copier.copy, source, taken) == 0);
    HOLDS(memcmp(into + taken, source + taken, SUNK_SIZE - taken) == 0);

    /* What it took of a withdrawn message must not pass for part of the next. The send may win the race. */
    int status = MRC_OK;
    for (unsigned tries = 0; tries < 50 && status != MRC_E_CANCELLED; tries++) {
        copier.began = false;
        WORKS(mrc_recv_with_sink(pair->far, into, SUNK_SIZE, 9, &copier.sink, cq, 0));
        WORKS(mrc_send(pair->near, source, SUNK_SIZE, 9, NULL, 0, &sent));
        while (!copier.began && mrc_wait(&sent, 0) == MRC_PENDING)
            continue;
        if ((status = mrc_withdraw(&sent)) == MRC_E_CANCELLED)
            WORKS(mrc_send(pair->near, source, SUNK_SIZE, 9, NULL, 0, &sent));
        WORKS(outcome(pair->near, &sent));
        HOLDS(mrc_cq_poll(cq, &received, 1, sizeof received, LONG) == 1);
        HOLDS(received.status == (status == MRC_E_CANCELLED ? MRC_E_FAULT : MRC_OK));
    }
    HOLDS(status == MRC_E_CANCELLED);
    mrc_cq_release(cq);
    free(source), free(into), free(copier.copy);
}

static void lose_work(struct pair *pair) {
    static char large[2 * MRC_MAX_EAGER];
    struct mrc_result result;
    WORKS(mrc_send(pair->near, large, sizeof large, 99, NULL, 0, NULL));
    mrc_cq *cq;
    WORKS(mrc_cq_create(pair->client, &cq));
    FAILS(MRC_E_CLOSED, "abandoned", mrc_endpoint_abort(pair->client));
    FAILS(MRC_E_CLOSED, "closed", mrc_cq_poll(cq, &result, 1, sizeof result, MRC_FOREVER));
    mrc_cq_release(cq);
    WORKS(mrc_send(pair->near, "x", 1, 0, NULL, 0, &result));
    FAILS(MRC_E_CLOSED, "mrc_explain gives the cause", mrc_wait(&result, 0));
    FAILS(MRC_E_CLOSED, "abort", outcome(pair->near, &result));
    FAILS(MRC_E_CLOSED, "closed", mrc_accept(pair->client, 0, &(mrc_connection *){NULL}));
}

int main(void) {
    static struct pair pair;
    void (*const misuses[])(struct pair *) = {misuse_dialling, misuse_regions,          misuse_verbs,
                                              use_a_queue,     read_statistics,         use_lists,
                                              use_a_sink,      withdraw_when_overtaken, use_after_fork};
    alarm(WATCHDOG_SECONDS);
    misuse_options();
    join(&pair);
    for (size_t index = 0; index < sizeof misuses / sizeof *misuses; index++) {
        misuses[index](&pair);
        still_works(&pair);
    }
    lose_work(&pair);
    mrc_endpoint_release(pair.server);
    mrc_connection_release(pair.far);
    mrc_connection_release(pair.near);
    mrc_endpoint_release(pair.client);
    printf("%u\n", checks);
    return failures > 0;
}
