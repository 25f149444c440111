/* The calls on an operation that is under way, which its result names. */
#include "runtime/cq.h"
#include "runtime/request.h"

static const uint64_t OTHER_WORKERS_SLICE = MRC_MILLISECOND; /* a wait is woken only by its own worker */

struct results {
    struct mrc_result *const *all;
    size_t count;
};

static int status_of(const struct mrc_result *result) {
    return __atomic_load_n(&result->status, __ATOMIC_ACQUIRE);
}

static bool any_is_done(const struct mrc_worker *worker, const void *subject) {
    const struct results *results = subject;
    (void)worker;
    for (size_t index = 0; index < results->count; index++)
        if (status_of(results->all[index]) != MRC_PENDING)
            return true;
    return false;
}

/* Returns an operation's status, with words for the caller if that is an error. */
static int tell(int status) {
    if (status >= MRC_OK)
        return status;
    return mrc_fail(status, "the operation failed: %s; mrc_explain gives the cause", mrc_strerror(status));
}

static int check(const struct mrc_result *result) {
    if (!result)
        return mrc_fail(MRC_E_INVALID, "result is NULL");
    int status = status_of(result);
    if (result->verb < MRC_CONNECT || result->verb > MRC_AWAIT_END || status > MRC_READY ||
        (status > MRC_OK && !result->internal[0]))
        return mrc_fail(MRC_E_INVALID, "the result is not one that a verb was given");
    const struct mrc_worker *worker = result->internal[0];
    return status > MRC_OK && worker->endpoint->forked ? mrc_fail_to(MRC_E_FORKED, "wait") : MRC_OK;
}

/* The endpoint's memory then lasts, whichever handles are released meanwhile. */
static struct mrc_worker *enter(const struct mrc_result *result) {
    struct mrc_worker *worker = result->internal[0];
    worker->endpoint->references++;
    mrc_worker_enter(worker);
    return worker;
}

static void leave(struct mrc_worker *worker) {
    mrc_worker_leave(worker);
    mrc_endpoint_unreference(worker->endpoint);
}

/* Runs `act` on the request, if that has not finished. Returns its error, or else the operation's status. */
static int act_on(struct mrc_result *result,
                  int (*act)(struct mrc_worker *, struct mrc_result *, const void *), const void *argument) {
    int status = check(result);
    if (status != MRC_OK)
        return status;
    if ((status = status_of(result)) <= MRC_OK)
        return tell(status);
    struct mrc_worker *worker = enter(result);
    status = result->status > MRC_OK ? act(worker, result, argument) : MRC_OK;
    if (worker->closed)
        mrc_worker_finish_deferred(worker);
    mrc_requests_report(worker);
    status = status < MRC_OK ? status : tell(result->status);
    leave(worker);
    return status;
}

static int wait_for_one(struct mrc_worker *worker, struct mrc_result *result, const void *timeout_ns) {
    uint64_t deadline = mrc_deadline(worker->now, *(const int64_t *)timeout_ns);
    mrc_worker_advance(worker, result);
    mrc_worker_wait(worker,
                    &(struct mrc_goal){.is_reached = any_is_done, .subject = &(struct results){&result, 1}},
                    deadline);
    return MRC_OK;
}

int mrc_wait(struct mrc_result *result, int64_t timeout_ns) {
    return act_on(result, wait_for_one, &timeout_ns);
}

int mrc_wait_any(struct mrc_result *const *results, size_t count, int64_t timeout_ns) {
    MRC_REQUIRE(results);
    if (count == 0)
        return mrc_fail(MRC_E_INVALID, "there is nothing to wait for");
    for (size_t index = 0; index < count; index++)
        if (check(results[index]) != MRC_OK)
            return check(results[index]);
    struct mrc_goal goal = {.is_reached = any_is_done, .subject = &(struct results){results, count}};
    if (any_is_done(NULL, goal.subject))
        return MRC_OK;
    const struct mrc_worker *first = results[0]->internal[0];
    bool one_worker = true, reached;
    for (size_t index = 1; index < count; index++) {
        const struct mrc_worker *other = results[index]->internal[0];
        if (other->endpoint != first->endpoint)
            return mrc_fail(MRC_E_INVALID, "the operations are not all one endpoint's");
        one_worker &= other == first;
    }
    struct mrc_worker *worker = enter(results[0]);
    uint64_t deadline = mrc_deadline(worker->now, timeout_ns);
    do
        reached = mrc_worker_wait(
            worker, &goal, one_worker ? deadline : mrc_min(deadline, worker->now + OTHER_WORKERS_SLICE));
    while (!reached && !one_worker && !worker->closed && worker->now < deadline);
    leave(worker);
    return reached ? MRC_OK : MRC_PENDING;
}

/* Reports the request, and waits until a buffer that is being vacated is free. */
static int finish_change(struct mrc_worker *worker, struct mrc_result *result, int status) {
    struct mrc_request *request = result->internal[1];
    bool vacating = request->op.vacating;
    mrc_request_report(request);
    if (vacating)
        mrc_worker_advance(worker, result);
    return status < MRC_OK ? mrc_fail_to(status, "move a message out of its buffer") : MRC_OK;
}

static int cancel(struct mrc_worker *worker, struct mrc_result *result, const void *argument) {
    struct mrc_request *request = result->internal[1];
    (void)argument;
    return finish_change(worker, result, mrc_conn_cancel(request->conn, &request->op));
}

int mrc_cancel(struct mrc_result *result) {
    return act_on(result, cancel, NULL);
}

static int withdraw(struct mrc_worker *worker, struct mrc_result *result, const void *argument) {
    struct mrc_request *request = result->internal[1];
    if (!mrc_op_moves_data(&request->op))
        return cancel(worker, result, argument);
    mrc_conn_withdraw(request->conn, &request->op);
    mrc_worker_awaited(worker);
    return MRC_OK;
}

int mrc_withdraw(struct mrc_result *result) {
    return act_on(result, withdraw, NULL);
}

static int set_mode(struct mrc_worker *worker, struct mrc_result *result, const void *argument) {
    struct mrc_request *request = result->internal[1];
    enum mrc_receive_mode mode = *(const enum mrc_receive_mode *)argument;
    if (!request->op.revocable || !mrc_op_is_receive(&request->op))
        return mrc_fail(MRC_E_INVALID, "only a revocable receive has a mode");
    if (mode != MRC_RECEIVE_DETACHED)
        return finish_change(worker, result, mrc_conn_set_mode(request->conn, &request->op, mode));
    mrc_request_detach(request);
    return MRC_OK;
}

int mrc_set_receive_mode(struct mrc_result *result, enum mrc_receive_mode mode) {
    if (mode <= MRC_RECEIVE_ACTIVE || mode > MRC_RECEIVE_DETACHED)
        return mrc_fail(MRC_E_INVALID, "mode is %d; allowed: MRC_RECEIVE_PARKED, DISPLACED or DETACHED",
                        (int)mode);
    return act_on(result, set_mode, &mode);
}

static int claim(struct mrc_worker *worker, struct mrc_result *result, const void *collects) {
    /* A claim may start moving the message into its buffer, and is then made again. */
    for (int attempt = 0; attempt < 2 && result->status > MRC_OK; attempt++) {
        struct mrc_request *request = result->internal[1];
        int status = mrc_op_is_receive(&request->op) ? mrc_conn_claim(request->conn, &request->op)
                                                     : request->op.status;
        if (status == MRC_E_MEMORY && request->op.status == MRC_READY)
            return mrc_fail_to(status, "claim a message");
        if (status != MRC_PENDING && *(const bool *)collects)
            mrc_request_detach(request);
        else
            mrc_request_report(request);
        if (status != MRC_PENDING)
            break;
        mrc_worker_advance(worker, result);
    }
    return MRC_OK;
}

int mrc_claim(struct mrc_result *result) {
    return act_on(result, claim, &(bool){false});
}

int mrc_collect(struct mrc_result *result) {
    return act_on(result, claim, &(bool){true});
}

static int watch(struct mrc_worker *worker, struct mrc_result *result, const void *argument) {
    const struct mrc_outlet *outlet = argument;
    mrc_request_report(result->internal[1]);
    mrc_worker_advance(worker, result);
    mrc_worker_awaited(worker);
    if (result->status == MRC_PENDING && mrc_cq_is_idle(outlet->cq))
        mrc_worker_spin_for(
            worker, &(struct mrc_goal){.is_reached = any_is_done, .subject = &(struct results){&result, 1}});
    if (result->status != MRC_PENDING)
        return MRC_OK;
    struct mrc_request *request = result->internal[1];
    if (request->outlet.cq && request->outlet.cq != outlet->cq)
        return mrc_fail(MRC_E_INVALID, "the operation completes on another queue");
    int status = request->outlet.cq ? MRC_OK : mrc_cq_reserve(outlet->cq, worker->endpoint);
    if (status == MRC_OK) {
        request->outlet = *outlet;
        result->user = outlet->user;
    }
    return status;
}

int mrc_cq_watch(mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_HANDLE(cq, MRC_IS_CQ);
    return act_on(result, watch, &(struct mrc_outlet){cq, user, result});
}
