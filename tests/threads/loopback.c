#include "loopback.h"

#include "core/address.h"

#include <unistd.h>

static struct mrc_address loopback(uint8_t last) {
    return mrc_address_from_v4((uint8_t[]){127, 0, 0, last});
}

struct host open_host(unsigned threads, uint64_t peer_timeout_ns) {
    struct mrc_options options;
    mrc_options_defaults(&options);
    options.config.listening = options.config.restricted = true;
    options.config.shard_count = (uint8_t)threads;
    options.config.peer_timeout_ns = peer_timeout_ns;
    options.config.paths = PATHS;
    options.config.ev_count = PATHS + PATHS / 4;
    options.addresses[options.address_count++] = loopback(1);
    options.addresses[options.address_count++] = loopback(2);
    struct host host;
    struct mrc_signals signals;
    CHECK(mrc_endpoint_open(&options, &host.endpoint, &signals) == 0);
    host.port = options.config.port;
    return host;
}

struct mrc_connection *start_dialling(const struct host *from, const struct host *to, uint64_t timeout_ns) {
    struct mrc_address address = loopback(1);
    struct mrc_connection *connection;
    int status = mrc_connect(from->endpoint, &address, &to->port, 1, 0, timeout_ns, &connection);
    CHECK(status == MRC_OK || status == MRC_E_ENDED);
    return status == MRC_OK ? connection : NULL;
}

void connect_hosts(const struct host *from, const struct host *to, struct mrc_connection **ends) {
    struct mrc_op opened = {.kind = MRC_OP_OPENED};
    ends[0] = start_dialling(from, to, 20 * MRC_SECOND);
    mrc_post(ends[0], &opened);
    CHECK(finish(ends[0], &opened) == MRC_OK);
    while (mrc_accept(to->endpoint, &ends[1]) != MRC_OK)
        usleep(100);
}

int finish(struct mrc_connection *connection, struct mrc_op *op) {
    int status;
    while ((status = mrc_wait(connection, op, 50 * MRC_MILLISECOND)) == MRC_PENDING)
        continue;
    return status;
}

uint8_t *make_pattern(size_t size, uint64_t seed) {
    uint8_t *data = malloc(mrc_max(size, 1));
    for (size_t at = 0; at < size; at += sizeof seed) {
        uint64_t word = mrc_random_next(&seed);
        memcpy(data + at, &word, mrc_min(sizeof word, size - at));
    }
    return data;
}
