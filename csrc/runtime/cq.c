#include "runtime/cq.h"

#include "runtime/sized.h"
#include "runtime/worker.h"
#include "util/ring.h"

#include <poll.h>
#include <stdlib.h>

static const uint64_t POLL_SLICE = 50 * MRC_MILLISECOND; /* closing an endpoint does not wake a poll */

struct entry {
    struct mrc_result outcome;
    bool owns_data;
};

struct mrc_cq {
    enum mrc_handle_kind kind;
    struct mrc_endpoint *endpoint;
    pthread_mutex_t lock; /* guards the rest */
    struct mrc_ring entries;
    uint64_t first, end, reserved;
    int signal;
    int readable;    /* an epoll set of the signal and the endpoint's socket, made on first use; or -1 */
    unsigned takers; /* they are about to look, so the signal would be a waste of two system calls */
    bool signalled, released;
    bool watched; /* it counts among the endpoint's `watched_queues` */
};

static struct entry *at(const mrc_cq *cq, uint64_t number) {
    return mrc_ring_at(&cq->entries, sizeof(struct entry), number);
}

static void update_watched(mrc_cq *cq) {
    bool watched = cq->readable >= 0 && cq->reserved;
    if (watched != cq->watched)
        cq->endpoint->watched_queues += watched ? 1 : -1;
    cq->watched = watched;
}

static void update_signal(mrc_cq *cq) {
    update_watched(cq);
    bool listened_to = cq->readable >= 0 || cq->endpoint->worker_count > 1;
    bool wanted = cq->first != cq->end && listened_to && (!cq->takers || cq->signalled);
    if (wanted && !cq->signalled)
        mrc_signal_set(cq->signal);
    else if (!wanted && cq->signalled)
        mrc_signal_reset(cq->signal);
    cq->signalled = wanted;
}

int mrc_cq_create(mrc_endpoint *endpoint, mrc_cq **cq) {
    MRC_REQUIRE(cq);
    *cq = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "create a completion queue");
    mrc_cq *made = malloc(sizeof *made);
    if (!made)
        return mrc_fail_to(MRC_E_MEMORY, "create a completion queue");
    *made = (mrc_cq){.kind = MRC_IS_CQ, .endpoint = endpoint, .readable = -1, .signal = mrc_signal_create()};
    if (made->signal < 0) {
        int error = errno;
        free(made);
        return mrc_fail_errno(error, "create a completion queue");
    }
    pthread_mutex_init(&made->lock, NULL);
    endpoint->references++;
    *cq = made;
    return MRC_OK;
}

/* A released queue drops its completions, and goes with the last. */
static void unlock(mrc_cq *cq) {
    for (; cq->released && cq->first != cq->end; cq->first++)
        if (at(cq, cq->first)->owns_data)
            free(at(cq, cq->first)->outcome.data);
    bool gone = cq->released && !cq->reserved;
    if (!cq->released)
        update_signal(cq);
    pthread_mutex_unlock(&cq->lock);
    if (gone) {
        pthread_mutex_destroy(&cq->lock);
        mrc_ring_free(&cq->entries);
        free(cq);
    }
}

void mrc_cq_release(mrc_cq *cq) {
    if (!mrc_handle_is(cq, MRC_IS_CQ) || cq->endpoint->forked)
        return;
    struct mrc_endpoint *endpoint = cq->endpoint;
    pthread_mutex_lock(&cq->lock);
    cq->kind = 0;
    cq->released = true;
    mrc_close_descriptor(&cq->signal);
    mrc_close_descriptor(&cq->readable);
    update_watched(cq);
    unlock(cq);
    mrc_endpoint_unreference(endpoint);
}

int mrc_cq_reserve(mrc_cq *cq, const struct mrc_endpoint *endpoint) {
    if (!mrc_handle_is(cq, MRC_IS_CQ) || cq->endpoint != endpoint)
        return mrc_fail(MRC_E_INVALID, "cq is not a completion queue of this endpoint");
    pthread_mutex_lock(&cq->lock);
    uint64_t span = cq->end - cq->first + cq->reserved + 1;
    int status = span > MRC_MAX_COMPLETIONS                                            ? MRC_E_LIMIT
                 : mrc_ring_reserve(&cq->entries, sizeof(struct entry), cq->end, span) ? MRC_OK
                                                                                       : MRC_E_MEMORY;
    cq->reserved += status == MRC_OK;
    update_watched(cq);
    pthread_mutex_unlock(&cq->lock);
    if (status == MRC_E_LIMIT)
        return mrc_fail(status, "the completion queue is full with %d operations; poll it",
                        MRC_MAX_COMPLETIONS);
    return status == MRC_OK ? status : mrc_fail_to(status, "post work");
}

void mrc_cq_complete(mrc_cq *cq, const struct mrc_result *outcome, bool owns_data) {
    pthread_mutex_lock(&cq->lock);
    MRC_ASSERT(cq->reserved > 0 && cq->end - cq->first < cq->entries.capacity);
    cq->reserved--;
    if (outcome)
        *at(cq, cq->end++) = (struct entry){*outcome, owns_data};
    unlock(cq);
}

int mrc_cq_signal(mrc_cq *cq) {
    MRC_REQUIRE_HANDLE(cq, MRC_IS_CQ);
    if (cq->endpoint->forked)
        return mrc_fail_to(MRC_E_FORKED, "signal");
    struct mrc_worker *worker = mrc_worker_enter_nth(cq->endpoint, 0);
    int status = mrc_cq_reserve(cq, cq->endpoint);
    if (status == MRC_OK)
        mrc_cq_complete(cq, &(struct mrc_result){0}, false);
    mrc_worker_leave(worker);
    return status;
}

bool mrc_cq_is_idle(mrc_cq *cq) {
    pthread_mutex_lock(&cq->lock);
    bool idle = cq->reserved == 0 && cq->first == cq->end;
    pthread_mutex_unlock(&cq->lock);
    return idle;
}

/* A loop that reads the socket itself needs no hand-off between threads. It is not given the socket directly,
 * since libuv stops watching one for good at its first ICMP error. */
static int create_readable(mrc_cq *cq, const struct mrc_worker *worker) {
    int readable = epoll_create1(EPOLL_CLOEXEC);
    int error = readable < 0 ? errno : mrc_epoll_add(readable, cq->signal, EPOLLIN);
    if (!error && cq->endpoint->worker_count == 1 && !worker->closed &&
        !(error = mrc_epoll_add(readable, worker->socket, EPOLLIN)))
        error = mrc_epoll_add(readable, worker->others, EPOLLIN);
    if (!error && cq->endpoint->worker_count == 1 && !worker->closed && worker->shm.socket >= 0)
        error = mrc_epoll_add(readable, worker->shm.socket, EPOLLIN);
    if (error)
        mrc_close_descriptor(&readable);
    cq->readable = readable;
    return error;
}

int mrc_cq_fd(mrc_cq *cq) {
    MRC_REQUIRE_HANDLE(cq, MRC_IS_CQ);
    if (cq->endpoint->forked)
        return mrc_fail_to(MRC_E_FORKED, "wait");
    struct mrc_worker *worker = mrc_worker_enter_nth(cq->endpoint, 0);
    pthread_mutex_lock(&cq->lock);
    int error = cq->readable < 0 ? create_readable(cq, worker) : 0, readable = cq->readable;
    update_signal(cq);
    pthread_mutex_unlock(&cq->lock);
    mrc_worker_leave(worker);
    return error ? mrc_fail_errno(error, "create a descriptor to poll") : readable;
}

static bool has_completion(const struct mrc_worker *worker, const void *subject) {
    mrc_cq *cq = (mrc_cq *)subject;
    (void)worker;
    pthread_mutex_lock(&cq->lock);
    bool any = cq->first != cq->end;
    pthread_mutex_unlock(&cq->lock);
    return any;
}

static void drive(mrc_cq *cq, int64_t timeout_ns) {
    pthread_mutex_lock(&cq->lock);
    cq->takers++;
    pthread_mutex_unlock(&cq->lock);
    struct mrc_worker *worker = mrc_worker_enter_nth(cq->endpoint, 0);
    if (timeout_ns == 0)
        mrc_worker_poll(worker);
    else
        mrc_worker_wait(worker, &(struct mrc_goal){.is_reached = has_completion, .subject = cq},
                        mrc_deadline(worker->now, timeout_ns));
    mrc_worker_leave(worker);
}

/* Several workers are left to their own threads. */
static void await_signal(mrc_cq *cq, int64_t timeout_ns) {
    uint64_t deadline = mrc_deadline(mrc_now(), timeout_ns);
    for (;;) {
        bool closed = true;
        MRC_EACH_WORKER(worker, cq->endpoint) {
            mrc_worker_awaited(worker);
            closed &= worker->closed;
        }
        uint64_t left = mrc_sub_sat(deadline, mrc_now());
        struct timespec slice = mrc_to_timespec(mrc_min(left, POLL_SLICE));
        if (closed || !left || has_completion(NULL, cq) ||
            (ppoll(&(struct pollfd){.fd = cq->signal, .events = POLLIN}, 1, &slice, NULL) < 0 &&
             cq->endpoint->interruptible))
            return;
    }
}

int mrc_cq_poll(mrc_cq *cq, struct mrc_result *results, size_t capacity, size_t result_size,
                int64_t timeout_ns) {
    MRC_REQUIRE_HANDLE(cq, MRC_IS_CQ);
    MRC_REQUIRE(results);
    if (capacity == 0 || result_size < offsetof(struct mrc_result, internal))
        return mrc_fail(MRC_E_INVALID, "there is no room for a result: capacity is %zu and result_size %zu",
                        capacity, result_size);
    if (cq->endpoint->forked)
        return mrc_fail_to(MRC_E_FORKED, "wait");
    bool drives = cq->endpoint->worker_count == 1;
    if (drives)
        drive(cq, timeout_ns);
    else
        await_signal(cq, timeout_ns);
    pthread_mutex_lock(&cq->lock);
    size_t count = mrc_min(capacity, cq->end - cq->first);
    for (size_t index = 0; index < count; index++)
        mrc_copy_sized((uint8_t *)results + index * result_size, result_size, &at(cq, cq->first++)->outcome,
                       sizeof *results);
    cq->takers -= drives;
    update_signal(cq);
    pthread_mutex_unlock(&cq->lock);
    if (count || timeout_ns >= 0)
        return (int)count;
    bool closed = true;
    MRC_EACH_WORKER(worker, cq->endpoint)
        closed &= worker->closed;
    return closed && !has_completion(NULL, cq) ? mrc_fail_to(MRC_E_CLOSED, "wait") : 0;
}
