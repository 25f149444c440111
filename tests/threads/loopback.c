#include "loopback.h"

struct host open_host(const char *threads, const char *peer_timeout, bool shared_memory) {
    const char *values[][2] = {{"port", "0"},
                               {"interfaces", "127.0.0.1,127.0.0.2"},
                               {"paths", "8"},
                               {"threads", threads},
                               {"peer_timeout", peer_timeout},
                               {"shared_memory", shared_memory ? "1" : "0"}};
    mrc_options *options;
    struct host host;
    CHECK(mrc_options_create(&options) == MRC_OK);
    for (size_t index = 0; index < COUNT(values); index++)
        CHECK(mrc_options_set(options, values[index][0], values[index][1]) == MRC_OK);
    CHECK(mrc_endpoint_open(options, &host.endpoint) == MRC_OK);
    CHECK(mrc_endpoint_get_address(host.endpoint, host.address, sizeof host.address) == MRC_OK);
    mrc_options_release(options);
    return host;
}

void connect_hosts(const struct host *from, const struct host *to, mrc_connection **ends) {
    struct mrc_result opened;
    CHECK(mrc_connect(from->endpoint, to->address, 20 * MRC_SECOND, &ends[0], NULL, 0, &opened) == MRC_OK);
    CHECK(mrc_wait(&opened, MRC_FOREVER) == MRC_OK);
    CHECK(mrc_accept(to->endpoint, MRC_FOREVER, &ends[1]) == MRC_OK);
}

uint8_t *make_pattern(size_t size, uint64_t seed) {
    uint8_t *data = malloc(mrc_max(size, 1));
    for (size_t at = 0; at < size; at += sizeof seed) {
        uint64_t word = mrc_random_next(&seed);
        memcpy(data + at, &word, mrc_min(sizeof word, size - at));
    }
    return data;
}
