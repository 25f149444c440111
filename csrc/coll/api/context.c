#include "coll/api/context.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCH = 64,
    TURN_BUDGET = 1 << 20, /* bytes copied or reduced between looks at the network */
    CALL_BUDGET = 1 << 16  /* and by a call that is not a wait */
};

static const uint64_t GRACE = 200 * MRC_MICROSECOND; /* for a caller that has posted to come and wait */
static const uint64_t NAP = MRC_MILLISECOND;
static const uint64_t NAPPING_TIME = 5 * MRC_MILLISECOND; /* after a post; it saves the next a system call */
static const uint64_t IDLE_SLICE = 100 * MRC_MILLISECOND;
static const uint64_t SHORTEST_DIAL = 3 * MRC_SECOND;

struct mrc_words *mrc_group_words(void) {
    static _Thread_local struct mrc_words words;
    return &words;
}

const char *mrc_group_last_error(void) {
    return mrc_group_words()->text;
}

static uint64_t read_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * MRC_SECOND + (uint64_t)time.tv_nsec;
}

static void sleep_on(mrc_group_context *context, pthread_cond_t *condition, uint64_t until) {
    struct timespec time = {(time_t)(until / MRC_SECOND), (long)(until % MRC_SECOND)};
    pthread_cond_timedwait(condition, &context->lock, &time);
    context->hub.now = read_clock();
}

static void run(mrc_group_context *context, size_t budget) {
    mrc_hub_run(&context->hub, read_clock(), budget);
    if (context->changes_told != context->hub.changes)
        pthread_cond_broadcast(&context->changed);
    context->changes_told = context->hub.changes;
}

static void turn(mrc_group_context *context, uint64_t until) {
    struct mrc_hub *hub = &context->hub;
    struct mrc_result results[BATCH];
    uint64_t timeout = mrc_min(mrc_sub_sat(mrc_min(until, mrc_hub_deadline(hub)), hub->now), IDLE_SLICE);
    context->polling = true;
    context->unattended_since = 0;
    pthread_mutex_unlock(&context->lock);
    int count = mrc_cq_poll(context->cq, results, BATCH, sizeof *results, (int64_t)timeout);
    pthread_mutex_lock(&context->lock);
    context->polling = false;
    for (int index = 0; index < count; index++)
        mrc_transport_deliver(&results[index]);
    context->backlogged = count == BATCH;
    run(context, TURN_BUDGET);
}

static bool has_work(const mrc_group_context *context) {
    return context->backlogged || mrc_hub_is_busy(&context->hub);
}

static void interrupt_poll(mrc_group_context *context) {
    if (context->polling)
        mrc_cq_signal(context->cq);
    context->polling = false;
}

bool mrc_context_wait(mrc_group_context *context, bool (*is_reached)(void *), void *subject,
                      int64_t timeout_ns) {
    struct mrc_hub *hub = &context->hub;
    uint64_t deadline = timeout_ns < 0 ? MRC_NEVER : hub->now + (uint64_t)timeout_ns;
    if (mrc_hub_deadline(hub) <= hub->now) {
        run(context, CALL_BUDGET);
        interrupt_poll(context);
    }
    context->waiters++;
    for (bool first = true; !is_reached(subject) && (first || hub->now < deadline); first = false) {
        if (context->driven) {
            sleep_on(context, &context->changed, mrc_min(deadline, hub->now + IDLE_SLICE));
            continue;
        }
        context->driven = true;
        turn(context, deadline);
        context->driven = false;
    }
    if (--context->waiters && !context->driven)
        pthread_cond_broadcast(&context->changed);
    return is_reached(subject);
}

int mrc_context_enter(mrc_group_context *context) {
    if (context->pid != getpid())
        return mrc_say(mrc_group_words(), MRC_E_FORKED,
                       "a group cannot be used after fork; make a new one in the child");
    pthread_mutex_lock(&context->lock);
    context->hub.now = read_clock();
    return MRC_OK;
}

void mrc_context_leave(mrc_group_context *context, bool urgent) {
    struct mrc_hub *hub = &context->hub;
    if (mrc_hub_deadline(hub) <= hub->now) {
        run(context, CALL_BUDGET);
        interrupt_poll(context);
    }
    bool wakes = !context->driven && !context->waiters && has_work(context);
    if (wakes) {
        context->posted_at = hub->now;
        context->unattended_since = urgent                      ? 1
                                    : context->unattended_since ? context->unattended_since
                                                                : hub->now;
        wakes = urgent || !context->napping;
    }
    pthread_mutex_unlock(&context->lock);
    if (wakes)
        pthread_cond_signal(&context->work);
}

/* While idle it does not sleep in the completion queue, where it would be the one to drive the engine for a
 * program that waits for messages of its own. */
static void *stand_in(void *argument) {
    mrc_group_context *context = argument;
    struct mrc_hub *hub = &context->hub;
    pthread_mutex_lock(&context->lock);
    for (uint64_t look_at = 0; !context->stopping;) {
        bool attended = context->driven || context->waiters, busy = has_work(context);
        if (!attended && (busy ? hub->now >= context->unattended_since + GRACE : hub->now >= look_at)) {
            context->driven = true;
            turn(context, busy ? MRC_NEVER : 0);
            context->driven = false;
            look_at = hub->now + IDLE_SLICE;
            if (context->waiters)
                pthread_cond_broadcast(&context->changed);
            continue;
        }
        look_at = attended ? hub->now + IDLE_SLICE : look_at;
        context->napping = hub->now < context->posted_at + NAPPING_TIME;
        sleep_on(context, &context->work,
                 busy && !attended  ? context->unattended_since + GRACE
                 : context->napping ? hub->now + NAP
                                    : look_at);
    }
    pthread_mutex_unlock(&context->lock);
    return NULL;
}

static void *accept_all(void *argument) {
    mrc_group_context *context = argument;
    struct pollfd watched[] = {{.fd = context->stop, .events = POLLIN},
                               {.fd = context->backlog, .events = POLLIN}};
    mrc_connection *connection;
    for (int status; (status = mrc_accept(context->endpoint, 0, &connection)) != MRC_E_CLOSED;) {
        if (status == MRC_OK) {
            mrc_context_enter(context);
            mrc_hub_accept(&context->hub, connection);
            mrc_context_leave(context, true);
            continue;
        }
        poll(watched, status == MRC_PENDING ? 2 : 1,
             status == MRC_PENDING ? -1 : (int)(IDLE_SLICE / MRC_MILLISECOND));
        if (watched[0].revents)
            break;
    }
    return NULL;
}

/* Signals are for the program's threads. Returns an errno. */
static int start_thread(pthread_t *thread, const char *name, void *(*body)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

static void stop_stand_in(mrc_group_context *context) {
    pthread_mutex_lock(&context->lock);
    context->stopping = true;
    interrupt_poll(context);
    pthread_cond_signal(&context->work);
    pthread_mutex_unlock(&context->lock);
    pthread_join(context->stand_in, NULL);
}

static int start(mrc_group_context *context, int backlog) {
    /* A copy, since the endpoint closes its own whenever it likes. */
    if ((context->backlog = fcntl(backlog, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (context->stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return errno;
    int error = start_thread(&context->stand_in, "mrc-group", stand_in, context);
    if (!error && (error = start_thread(&context->acceptor, "mrc-acceptor", accept_all, context)))
        stop_stand_in(context);
    return error;
}

static void close_handles(mrc_group_context *context) {
    if (context->backlog >= 0)
        close(context->backlog);
    if (context->stop >= 0)
        close(context->stop);
    mrc_cq_release(context->cq);
    context->cq = NULL;
}

void mrc_context_unreference(mrc_group_context *context) {
    if (--context->references)
        return;
    MRC_ASSERT(context->hub.conn_count == 0);
    pthread_mutex_destroy(&context->lock);
    pthread_cond_destroy(&context->changed);
    pthread_cond_destroy(&context->work);
    free(context);
}

int mrc_group_context_create(mrc_endpoint *endpoint, mrc_group_context **context) {
    MRC_GROUP_REQUIRE(context);
    *context = NULL;
    struct mrc_endpoint_info info;
    mrc_connection *early = NULL;
    mrc_cq *cq = NULL;
    int backlog = -1, status = mrc_endpoint_get_info(endpoint, &info, sizeof info);
    /* Accepting is what tells whether it listens. */
    if (status < MRC_OK || (status = backlog = mrc_endpoint_accept_fd(endpoint)) < MRC_OK ||
        (status = mrc_cq_create(endpoint, &cq)) < MRC_OK ||
        (status = mrc_accept(endpoint, 0, &early)) < MRC_OK) {
        mrc_say(mrc_group_words(), status, "%s", mrc_last_error());
        mrc_cq_release(cq);
        return status;
    }
    mrc_group_context *made = calloc(1, sizeof *made);
    if (!made) {
        mrc_connection_release(early);
        mrc_cq_release(cq);
        return mrc_say(mrc_group_words(), MRC_E_MEMORY, "cannot create a context: out of memory");
    }
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&made->changed, &monotonic);
    pthread_cond_init(&made->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&made->lock, NULL);
    made->endpoint = endpoint;
    made->cq = cq;
    made->pid = getpid();
    made->dial_timeout_ns = (int64_t)mrc_clamp(info.peer_timeout_ns, SHORTEST_DIAL, INT64_MAX);
    made->stop = -1;
    made->references = 1;
    mrc_hub_init(&made->hub, &mrc_transport_driver, made, read_clock());
    int error = start(made, backlog);
    if (error) {
        mrc_connection_release(early);
        close_handles(made);
        mrc_context_unreference(made);
        errno = error;
        return mrc_say(mrc_group_words(), MRC_E_SYSTEM, "cannot create a context: %s", strerror(error));
    }
    mrc_context_enter(made);
    if (early)
        mrc_hub_accept(&made->hub, early);
    mrc_context_leave(made, true);
    *context = made;
    return MRC_OK;
}

static bool is_quiet(void *subject) {
    const mrc_group_context *context = subject;
    return mrc_list_empty(&context->hub.comms) && context->hub.op_count == 0;
}

void mrc_group_context_release(mrc_group_context *context) {
    if (!context || context->pid != getpid())
        return;
    eventfd_write(context->stop, 1);
    pthread_join(context->acceptor, NULL);
    mrc_context_enter(context);
    MRC_EACH(link, &context->hub.comms) {
        mrc_comm_drain(MRC_CONTAINER(link, struct mrc_comm, member), 0);
        mrc_comm_leave(MRC_CONTAINER(link, struct mrc_comm, member));
    }
    mrc_hub_clear(&context->hub);
    mrc_context_wait(context, is_quiet, context, MRC_FOREVER);
    pthread_mutex_unlock(&context->lock);
    stop_stand_in(context);
    close_handles(context);
    mrc_context_unreference(context);
}

static bool has_guest(void *subject) {
    return !mrc_list_empty(&((mrc_group_context *)subject)->hub.guests);
}

int mrc_group_context_accept(mrc_group_context *context, int64_t timeout_ns, mrc_connection **connection,
                             void *greeting, size_t *size) {
    MRC_GROUP_REQUIRE(context);
    MRC_GROUP_REQUIRE(connection);
    MRC_GROUP_REQUIRE(greeting);
    MRC_GROUP_REQUIRE(size);
    if (mrc_context_enter(context) != MRC_OK)
        return MRC_E_FORKED;
    mrc_context_wait(context, has_guest, context, timeout_ns);
    *connection = mrc_hub_take_guest(&context->hub, greeting, size);
    mrc_context_leave(context, true);
    return *connection ? MRC_OK : MRC_PENDING;
}
