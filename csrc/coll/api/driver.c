/* A hub's operations as calls of the transport. */
#include "coll/api/context.h"

static uint64_t user_of(struct mrc_hub_op *op) {
    return (uintptr_t)op;
}

static void check(struct mrc_hub_op *op, int status) {
    if (status < MRC_OK)
        mrc_hub_finish(op, status, 0, mrc_last_error());
}

static void dial(void *owner, struct mrc_hub_op *op, const char *address) {
    mrc_group_context *context = owner;
    mrc_connection *connection;
    int status = mrc_connect(context->endpoint, address, context->dial_timeout_ns, &connection, context->cq,
                             user_of(op), NULL);
    op->conn->handle = status < MRC_OK ? NULL : connection;
    check(op, status);
}

static void send_message(void *owner, struct mrc_hub_op *op, const void *data, size_t size, uint64_t tag) {
    check(op,
          mrc_send(op->conn->handle, data, size, tag, ((mrc_group_context *)owner)->cq, user_of(op), NULL));
}

static void receive(void *owner, struct mrc_hub_op *op, void *data, size_t size, uint64_t tag) {
    mrc_cq *cq = ((mrc_group_context *)owner)->cq;
    check(op, op->sink ? mrc_recv_with_sink(op->conn->handle, data, size, tag, op->sink, cq, user_of(op))
                       : mrc_recv(op->conn->handle, data, size, tag, 0, cq, user_of(op), NULL));
}

static void close_connection(void *owner, struct mrc_hub_op *op) {
    check(op, mrc_close(op->conn->handle, ((mrc_group_context *)owner)->cq, user_of(op), NULL));
}

static void abort_connection(void *owner, void *handle) {
    (void)owner;
    mrc_abort(handle);
}

static void release(void *owner, void *handle) {
    (void)owner;
    mrc_connection_release(handle);
}

static uint64_t bytes_moved(void *owner, void *handle) {
    struct mrc_connection_stats stats = {0};
    (void)owner;
    mrc_connection_get_stats(handle, &stats, sizeof stats, NULL, NULL);
    return stats.bytes_acknowledged + stats.bytes_received;
}

const struct mrc_hub_driver mrc_transport_driver = {
    dial, send_message, receive, close_connection, abort_connection, release, bytes_moved};

/* The endpoint is there, and has another key or version. */
static bool is_final_refusal(const struct mrc_result *result) {
    return result->verb == MRC_CONNECT && result->reason >= MRC_END_WRONG_SECRET &&
           result->reason != MRC_END_FULL && result->reason != MRC_END_NOT_LISTENING &&
           result->reason != MRC_END_WRONG_ENDPOINT;
}

void mrc_transport_deliver(const struct mrc_result *result) {
    struct mrc_hub_op *op = (void *)(uintptr_t)result->user; // NOLINT(performance-no-int-to-ptr)
    const char *words = NULL;
    if (!op)
        return;
    int status = result->status < MRC_OK ? mrc_explain(op->conn->handle, result, &words) : MRC_OK;
    mrc_hub_finish(op, is_final_refusal(result) ? MRC_E_ACCESS : status, result->size, words);
}
