/* An engine's operation, with where its outcome goes. */
#ifndef MRC_RUNTIME_REQUEST_H
#define MRC_RUNTIME_REQUEST_H

#include "runtime/connection.h"

/* The last three arguments of a verb. */
struct mrc_outlet {
    mrc_cq *cq;
    uint64_t user;
    struct mrc_result *result;
};

/* A result's `internal` is its worker, and then its request for as long as that lasts. */
struct mrc_request {
    struct mrc_op op;
    struct mrc_outlet outlet;
    struct mrc_conn *conn;
    struct mrc_list revocable;
    struct mrc_remote *found; /* for a look-up */
    enum mrc_verb verb;
    bool allocates;
    uint8_t extra[]; /* a look-up's name, or the bytes of a write's notification */
};

/* Checks the outlet and reserves its completion. The operation is zeroed but for its kind. */
int mrc_request_create(struct mrc_endpoint *endpoint, enum mrc_verb verb, size_t extra_size,
                       struct mrc_outlet outlet, struct mrc_request **request);

/* For one that was not posted. */
void mrc_request_discard(struct mrc_request *request);

/* The caller of each of the rest holds the worker's lock. */

/* With MRC_OK the request is no longer the caller's. */
int mrc_request_post(struct mrc_request *request, struct mrc_connection *connection);

/* Tells the outlet how the request stands, and frees it if it has finished. */
void mrc_request_report(struct mrc_request *request);

/* The same for all that the engine has finished. */
void mrc_requests_report(struct mrc_worker *worker);

/* Makes one request, or all of a connection, revocable no longer. */
void mrc_request_detach(struct mrc_request *request);
void mrc_requests_detach(struct mrc_connection *connection);

static inline bool mrc_request_advance(const struct mrc_request *request) {
    return mrc_conn_advance(request->conn, &request->op);
}

#endif
