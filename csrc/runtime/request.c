#include "runtime/request.h"

#include "runtime/cq.h"
#include "runtime/explain.h"

#include <stdlib.h>

int mrc_request_create(struct mrc_endpoint *endpoint, enum mrc_verb verb, size_t extra_size,
                       struct mrc_outlet outlet, struct mrc_request **request) {
    static const enum mrc_op_kind kinds[] = {
        [MRC_CONNECT] = MRC_OP_OPENED,    [MRC_WRITE] = MRC_OP_WRITE,
        [MRC_READ] = MRC_OP_READ,         [MRC_SEND] = MRC_OP_SEND,
        [MRC_RECV] = MRC_OP_RECEIVE_INTO, [MRC_NOTIFICATION] = MRC_OP_NOTIFICATION,
        [MRC_LOOKUP] = MRC_OP_LOOKUP,     [MRC_CLOSE] = MRC_OP_CLOSED,
        [MRC_AWAIT_END] = MRC_OP_ENDED};
    struct mrc_request *made = malloc(sizeof *made + extra_size);
    if (!made)
        return mrc_fail_to(MRC_E_MEMORY, "post work");
    int status = outlet.cq ? mrc_cq_reserve(outlet.cq, endpoint) : MRC_OK;
    if (status != MRC_OK) {
        free(made);
        return status;
    }
    *made =
        (struct mrc_request){.op = {.kind = (uint8_t)kinds[verb], .user = 1}, .outlet = outlet, .verb = verb};
    *request = made;
    return MRC_OK;
}

static void destroy(struct mrc_request *request) {
    free((void *)request->op.pieces);
    free(request);
}

void mrc_request_discard(struct mrc_request *request) {
    if (request->outlet.cq)
        mrc_cq_complete(request->outlet.cq, NULL, false);
    free(request->op.blocks);
    destroy(request);
}

int mrc_request_post(struct mrc_request *request, struct mrc_connection *connection) {
    struct mrc_worker *worker = connection->worker;
    struct mrc_op *op = &request->op;
    bool sends = mrc_op_moves_data(op);
    uint64_t size = op->blocks ? op->block_size * op->block_count : op->size;
    int status = mrc_conn_post(request->conn = connection->conn, op);
    if (status != MRC_OK && status != MRC_E_CLOSED)
        return status;
    struct mrc_result *result = request->outlet.result;
    if (result) {
        memset(&result->verb, 0, sizeof *result - offsetof(struct mrc_result, verb));
        result->verb = (uint8_t)request->verb;
        result->user = request->outlet.user;
        result->tag = op->tag;
        result->internal[0] = worker;
        result->internal[1] = request;
        __atomic_store_n(&result->status, MRC_PENDING, __ATOMIC_RELAXED);
    }
    if (op->revocable)
        mrc_link_before(&connection->revocable, &request->revocable);
    if (status == MRC_E_CLOSED)
        mrc_request_report(request);
    if (sends && size > MRC_MAX_EAGER)
        worker->bulk_at = worker->now; /* which, in shared memory, no burst would show */
    mrc_worker_posted(worker, sends, size);
    if (worker->closed)
        mrc_worker_finish_deferred(worker);
    return MRC_OK;
}

static struct mrc_result outcome_of(const struct mrc_request *request) {
    const struct mrc_op *op = &request->op;
    struct mrc_result outcome = {.status = op->status,
                                 .verb = (uint8_t)request->verb,
                                 .user = request->outlet.user,
                                 .size = op->status == MRC_READY ? op->length : op->size,
                                 .tag = op->tag};
    if (op->kind == MRC_OP_RECEIVE) {
        outcome.data = op->data;
        outcome.value = MRC_ALLOCATE;
    }
    if (op->kind == MRC_OP_NOTIFICATION) {
        outcome.value = op->value;
        outcome.data = request->allocates ? op->notice : NULL;
        outcome.notice_size = request->allocates ? op->notice_size : 0;
        outcome.status = op->status == MRC_OK && op->revocable ? MRC_READY : op->status;
    }
    if (op->status == MRC_E_CLOSED) {
        bool orderly = op->close_reason == MRC_END_CLOSED;
        outcome.reason = orderly && op->cut_short ? MRC_END_ABORTED : op->close_reason;
        outcome.by_peer = op->closed_by_peer;
        outcome.status = request->verb == MRC_CONNECT
                             ? MRC_E_CONNECT
                             : mrc_close_status(op->close_reason, op->closed_by_peer);
    }
    return outcome;
}

void mrc_request_report(struct mrc_request *request) {
    struct mrc_result outcome = outcome_of(request), *result = request->outlet.result;
    const struct mrc_op *op = &request->op;
    mrc_cq *cq = outcome.status == MRC_PENDING ? NULL : request->outlet.cq;
    MRC_ASSERT(outcome.status <= MRC_OK || result);
    if (request->found && outcome.status == MRC_OK) {
        *request->found = (struct mrc_remote){
            .instance = op->instance, .size = op->size, .key = op->key, .access = op->value};
    }
    if (outcome.status != MRC_PENDING)
        mrc_unlink(&request->op.pending);
    if (cq)
        request->outlet.cq = NULL;
    if (result) {
        result->size = outcome.size;
        result->data = outcome.data;
        result->value = outcome.value;
        result->tag = outcome.tag;
        result->notice_size = outcome.notice_size;
        result->reason = outcome.reason;
        result->by_peer = outcome.by_peer;
        result->internal[1] = outcome.status <= MRC_OK ? NULL : request;
        __atomic_store_n(&result->status, outcome.status, __ATOMIC_RELEASE);
    }
    if (cq)
        mrc_cq_complete(cq, &outcome, !result);
    if (outcome.status <= MRC_OK) {
        if (op->kind == MRC_OP_NOTIFICATION && !request->allocates)
            free(op->notice);
        mrc_unlink(&request->revocable);
        destroy(request);
    }
}

void mrc_requests_report(struct mrc_worker *worker) {
    for (struct mrc_op *op; (op = mrc_engine_take_finished(worker->engine));)
        mrc_request_report(MRC_CONTAINER(op, struct mrc_request, op));
}

void mrc_request_detach(struct mrc_request *request) {
    mrc_unlink(&request->revocable);
    if (mrc_op_is_receive(&request->op))
        mrc_conn_set_mode(request->conn, &request->op, MRC_RECEIVE_DETACHED);
    request->op.revocable = false;
    mrc_request_report(request);
}

void mrc_requests_detach(struct mrc_connection *connection) {
    for (struct mrc_list *link; (link = mrc_list_pop(&connection->revocable));)
        mrc_request_detach(MRC_CONTAINER(link, struct mrc_request, revocable));
}
