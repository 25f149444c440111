/* Sends each client's messages back to it, from one thread and its own poll loop.
 *
 *     eval "$(mrc env c)"
 *     cc echo.c $(pkg-config --cflags --libs mrc-transport) -o echo
 *     ./echo PORT
 */
#include <mrc/transport.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

/* It has one operation under way at a time, which carries its address as `user`. */
struct client {
    mrc_connection *connection;
    void *message;
};

static mrc_cq *cq;

static int check(int status) {
    if (status < MRC_OK) {
        fprintf(stderr, "%s\n", mrc_last_error());
        exit(1);
    }
    return status;
}

static int await_message(struct client *client) {
    return mrc_recv(client->connection, NULL, 0, 0, MRC_ALLOCATE, cq, (uintptr_t)client, NULL);
}

static void admit(mrc_connection *connection) {
    struct client *client = malloc(sizeof *client);
    if (!client)
        abort();
    *client = (struct client){.connection = connection};
    check(await_message(client));
}

static void complete(const struct mrc_result *result) {
    struct client *client = (struct client *)(uintptr_t)result->user;
    mrc_free(client->message);
    client->message = result->data;
    if (result->status != MRC_OK) {
        mrc_connection_release(client->connection);
        free(client);
    } else if (result->verb == MRC_RECV) {
        check(mrc_send(client->connection, result->data, result->size, 0, cq, result->user, NULL));
    } else {
        check(await_message(client));
    }
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: echo PORT\n");
        return 2;
    }
    mrc_options *options;
    mrc_endpoint *endpoint;
    char address[MRC_ADDRESS_SIZE];
    check(mrc_options_create(&options));
    check(mrc_options_set(options, "port", arguments[1]));
    check(mrc_options_read_environment(options, NULL));
    check(mrc_endpoint_open(options, &endpoint));
    mrc_options_release(options);
    check(mrc_cq_create(endpoint, &cq));
    check(mrc_endpoint_get_address(endpoint, address, sizeof address));
    printf("%s\n", address);
    fflush(stdout);

    struct pollfd watched[] = {{.fd = check(mrc_endpoint_accept_fd(endpoint)), .events = POLLIN},
                               {.fd = check(mrc_cq_fd(cq)), .events = POLLIN}};
    while (poll(watched, 2, -1) >= 0) {
        mrc_connection *connection;
        struct mrc_result results[64];
        while (watched[0].revents && check(mrc_accept(endpoint, 0, &connection)) == MRC_OK)
            admit(connection);
        int taken = check(mrc_cq_poll(cq, results, sizeof results / sizeof *results, sizeof *results, 0));
        for (int index = 0; index < taken; index++)
            complete(&results[index]);
    }
    perror("poll");
    return 1;
}
