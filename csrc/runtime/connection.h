/* The application's handle of a connection. */
#ifndef MRC_RUNTIME_CONNECTION_H
#define MRC_RUNTIME_CONNECTION_H

#include "runtime/address.h"
#include "runtime/worker.h"

struct mrc_dial {
    char written[MRC_ADDRESS_SIZE]; /* the hosts and ports, for messages */
    uint64_t started_at;
};

struct mrc_connection {
    enum mrc_handle_kind kind;
    struct mrc_worker *worker;
    struct mrc_conn *conn;
    struct mrc_dial *dial; /* NULL if it was accepted */

    /* The worker's lock guards these. */
    struct mrc_list revocable; /* requests that are not yet collected */
    uint64_t peer_instance;    /* 0 until it is known */
};

/* The caller holds the worker's lock. */
struct mrc_connection_info mrc_conn_describe(const struct mrc_conn *conn);

/* Returns from a call that was not given a connection of this process. */
#define MRC_REQUIRE_CONNECTION(connection)                                                                   \
    do {                                                                                                     \
        MRC_REQUIRE_HANDLE(connection, MRC_IS_CONNECTION);                                                   \
        if ((connection)->worker->endpoint->forked)                                                          \
            return mrc_fail_to(MRC_E_FORKED, "use the connection");                                          \
    } while (0)

#endif
