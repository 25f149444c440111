/* Endpoints with two loopback planes, and data that can be checked. */
#ifndef THREADS_LOOPBACK_H
#define THREADS_LOOPBACK_H

#include "fuzz/check.h"
#include "util/base.h"

enum {
    PATHS = 8
};

struct host {
    mrc_endpoint *endpoint;
    char address[MRC_ADDRESS_SIZE];
};

struct host open_host(const char *threads, const char *peer_timeout, bool shared_memory);

/* Fills `ends` with the dialler's and the listener's. Nobody else may be dialling. */
void connect_hosts(const struct host *from, const struct host *to, mrc_connection **ends);

/* An allocation of exactly `size` bytes, which depend on `seed`. */
uint8_t *make_pattern(size_t size, uint64_t seed);

#endif
