/* One host writes a buffer straight into another's memory. Either end may be examples/write_array.py.
 *
 *     eval "$(mrc env c)"
 *     cc write.c $(pkg-config --cflags --libs mrc-transport) -o write
 *     ./write receive PORT
 *     ./write send HOST:PORT
 */
#include <mrc/transport.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    COUNT = 1 << 22
};

static const char NAME[] = "weights";
static const int64_t TEN_SECONDS = 10000000000;
static float weights[COUNT];

static void check(int status) {
    if (status < MRC_OK) {
        fprintf(stderr, "%s\n", mrc_last_error());
        exit(1);
    }
}

/* Starting an operation can fail, and so can the operation. */
static void finish(mrc_connection *connection, struct mrc_result *result) {
    const char *words;
    if (mrc_wait(result, MRC_FOREVER) != MRC_OK)
        check(mrc_explain(connection, result, &words));
}

static mrc_endpoint *open_endpoint(const char *port) {
    mrc_options *options;
    mrc_endpoint *endpoint;
    check(mrc_options_create(&options));
    if (port)
        check(mrc_options_set(options, "port", port));
    check(mrc_options_read_environment(options, NULL));
    check(mrc_endpoint_open(options, &endpoint));
    mrc_options_release(options);
    return endpoint;
}

static mrc_connection *receive(mrc_endpoint *endpoint) {
    char address[MRC_ADDRESS_SIZE];
    struct mrc_remote region;
    struct mrc_result notification;
    mrc_connection *connection;
    check(mrc_register(endpoint, weights, sizeof weights, MRC_ACCESS_WRITE, NAME, strlen(NAME), &region));
    check(mrc_endpoint_get_address(endpoint, address, sizeof address));
    printf("%s\n", address);
    fflush(stdout);
    check(mrc_accept(endpoint, MRC_FOREVER, &connection));
    check(mrc_notification(connection, 0, NULL, 0, &notification));
    finish(connection, &notification);
    printf("step %u: %llu bytes, ending in %.0f\n", notification.value, (unsigned long long)notification.size,
           weights[COUNT - 1]);
    return connection;
}

static mrc_connection *send_to(mrc_endpoint *endpoint, const char *address) {
    struct mrc_remote remote;
    struct mrc_result result;
    mrc_connection *connection;
    for (int index = 0; index < COUNT; index++)
        weights[index] = (float)index;
    check(mrc_connect_retrying(endpoint, address, TEN_SECONDS, &connection, NULL, 0, &result));
    finish(connection, &result);
    check(mrc_lookup(connection, NAME, strlen(NAME), &remote, NULL, 0, &result));
    finish(connection, &result);
    check(mrc_write(connection, weights, sizeof weights, &remote, 0, 7, NULL, 0, &result));
    finish(connection, &result);
    return connection;
}

int main(int count, char **arguments) {
    bool receives = count == 3 && strcmp(arguments[1], "receive") == 0;
    if (!receives && !(count == 3 && strcmp(arguments[1], "send") == 0)) {
        fprintf(stderr, "usage: write receive PORT | write send HOST:PORT\n");
        return 2;
    }
    mrc_endpoint *endpoint = open_endpoint(receives ? arguments[2] : NULL);
    mrc_connection_release(receives ? receive(endpoint) : send_to(endpoint, arguments[2]));
    check(mrc_endpoint_close(endpoint));
    mrc_endpoint_release(endpoint);
    return 0;
}
