/* Endpoints with two loopback planes, and data that can be checked. */
#ifndef THREADS_LOOPBACK_H
#define THREADS_LOOPBACK_H

#include "api.h"
#include "core/base.h"
#include "fuzz/check.h"

enum {
    PATHS = 8
};

struct host {
    struct mrc_endpoint *endpoint;
    uint16_t port;
};

struct host open_host(unsigned threads, uint64_t peer_timeout_ns);

/* NULL if the endpoint has closed. */
struct mrc_connection *start_dialling(const struct host *from, const struct host *to, uint64_t timeout_ns);

/* Fills `ends` with the dialler's and the listener's. Nobody else may be dialling. */
void connect_hosts(const struct host *from, const struct host *to, struct mrc_connection **ends);

/* Waits for a posted operation, for as long as the watchdog allows, and returns its status. */
int finish(struct mrc_connection *connection, struct mrc_op *op);

/* An allocation of exactly `size` bytes, which depend on `seed`. */
uint8_t *make_pattern(size_t size, uint64_t seed);

#endif
