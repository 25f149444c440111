#include "runtime/worker.h"

#include "os/system.h"
#include "runtime/helpers.h"
#include "runtime/request.h"
#include "runtime/turn.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/timerfd.h>

enum {
    SMALL_POST = MRC_TRANSMIT_CAPACITY / 2,
    MAX_HELD_POSTS = MRC_MAX_BURST,
    BURSTS_PER_POST = 4,
    COALESCING_BUFFER = 400 * 1024, /* holds what coalescing lets gather */
    SPIN_CREDIT = 4,
    SPIN_RETRY = 32, /* waits between tries of spinning, once it has stopped paying */
    LOCK_SPINS = 200,
    YIELDS_TO_CONTENDER = 64
};

static const uint64_t LEASE = MRC_MILLISECOND;
static const uint64_t BUSY_LEASE = 100 * MRC_MICROSECOND;
static const uint64_t SPIN = 60 * MRC_MICROSECOND;
static const uint64_t TIME_SLICE = 600 * MRC_MICROSECOND;
static const uint64_t SPIN_BAR = 50 * MRC_MILLISECOND;
static const uint64_t LOOP_BUDGET = 500 * MRC_MICROSECOND;
static const uint64_t COALESCING_TIME = 100 * MRC_MICROSECOND;
static const uint64_t PACKING_TIME = 100 * MRC_MICROSECOND;

static bool is_reached(const struct mrc_worker *worker, const struct mrc_goal *goal) {
    return goal->is_reached(worker, goal->subject) || worker->closed;
}

static void lock(struct mrc_worker *worker) {
    if (pthread_mutex_trylock(&worker->lock) == 0)
        return;
    worker->contenders++;
    pthread_mutex_lock(&worker->lock);
    worker->contenders--;
}

static void unlock(struct mrc_worker *worker) {
    mrc_requests_report(worker); /* nobody else may meet an operation whose connection has gone */
    void *garbage = mrc_engine_take_garbage(worker->engine);
    pthread_mutex_unlock(&worker->lock);
    mrc_garbage_free(garbage);
}

void mrc_worker_enter(struct mrc_worker *worker) {
    lock(worker);
    mrc_worker_tick(worker);
}

void mrc_worker_step_out(struct mrc_worker *worker) {
    worker->stepped_out++;
    unlock(worker);
}

/* Others hold the lock for microseconds, which is less than going to sleep for it takes. */
void mrc_worker_step_in(struct mrc_worker *worker) {
    unsigned spins = 0;
    while (spins < LOCK_SPINS && pthread_mutex_trylock(&worker->lock) != 0)
        spins += worker->endpoint->has_spare_cpu ? 1 : LOCK_SPINS;
    if (spins >= LOCK_SPINS)
        lock(worker);
    worker->stepped_out--;
    mrc_worker_tick(worker);
}

/* A mutex is not fair: a thread that runs turn after turn would keep every other caller out. */
static void let_others_in(struct mrc_worker *worker) {
    if (!worker->contenders)
        return;
    unlock(worker);
    for (unsigned yields = 0; worker->contenders && yields < YIELDS_TO_CONTENDER; yields++)
        sched_yield();
    pthread_mutex_lock(&worker->lock);
}

static void publish(struct mrc_worker *worker) {
    mrc_requests_report(worker);
    MRC_EACH(link, &worker->followers) {
        struct mrc_goal *goal = MRC_CONTAINER(link, struct mrc_goal, link);
        if (is_reached(worker, goal))
            pthread_cond_signal(&goal->changed);
    }
    if (worker->closed)
        return;
    if (!worker->backlog_signalled && mrc_engine_has_backlog(worker->engine)) {
        worker->backlog_signalled = true;
        mrc_signal_set(worker->endpoint->backlog_signal);
    }
    if (mrc_engine_take_queueing(worker->engine)) {
        worker->endpoint->admin.fair_queues.wanted = true;
        mrc_admin_wake(&worker->endpoint->admin);
    }
    if (mrc_engine_take_new_events(worker->engine))
        mrc_signal_set(worker->endpoint->log_signal);
}

/* A timer that is too early is put back only when it is about to fire for nothing, so a run of calls costs
 * one system call per lease and no wake-ups. */
static void wake_thread_by(struct mrc_worker *worker, uint64_t time) {
    uint64_t now = worker->now;
    bool needless = worker->timer_at > now && worker->timer_at < now + BUSY_LEASE && time > now + LEASE / 2;
    if (time >= worker->timer_at && !needless)
        return;
    worker->timer_at = time;
    timerfd_settime(worker->timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = mrc_to_timespec(time)},
                    NULL);
}

static void wake_caller(struct mrc_worker *worker) {
    if (worker->caller_sleeps_until && (mrc_engine_deadline(worker->engine) < worker->caller_sleeps_until ||
                                        is_reached(worker, worker->driving_for))) {
        worker->caller_sleeps_until = 0;
        mrc_signal_set(worker->kick);
    }
}

void mrc_worker_publish(struct mrc_worker *worker) {
    publish(worker);
    if (!worker->closed && worker->caller_drives)
        wake_caller(worker);
}

void mrc_worker_leave(struct mrc_worker *worker) {
    publish(worker);
    if (worker->endpoint->watched_queues && !worker->caller_drives && !mrc_engine_rest(worker->engine))
        worker->lease_until = 0; /* no doorbell will wake the loop, so the thread takes over at once */
    if (!worker->closed && worker->caller_drives)
        wake_caller(worker);
    else if (!worker->closed)
        wake_thread_by(worker, mrc_max(worker->lease_until,
                                       worker->thread_listens ? mrc_engine_deadline(worker->engine) : 1));
    unlock(worker);
}

static void take_lease(struct mrc_worker *worker, bool work_remains) {
    uint64_t now = worker->now;
    worker->lease_until = now + (work_remains || now - worker->bulk_at < LEASE ? BUSY_LEASE : LEASE);
}

void mrc_worker_posted(struct mrc_worker *worker, bool sends, uint64_t size) {
    if (worker->closed || (worker->owes_acks && !sends))
        return;
    uint64_t now = worker->now;
    bool small = sends && size <= SMALL_POST;
    if (small && worker->posting && now - worker->flushed_at < PACKING_TIME &&
        ++worker->held_posts < MAX_HELD_POSTS &&
        (worker->held_bytes += size) + size <= MRC_TRANSMIT_CAPACITY) {
        take_lease(worker, true);
        return;
    }
    /* While calls keep the lease alive, nobody else reads the socket. */
    bool reads =
        !worker->caller_drives && now < worker->lease_until && now - worker->received_at > BUSY_LEASE;
    reads |= worker->held_posts > 0;
    bool work_remains = mrc_turn_transmit(worker, BURSTS_PER_POST);
    if (reads && !worker->closed)
        work_remains = mrc_turn(worker);
    if (!sends && !work_remains)
        return;
    worker->posting = small;
    worker->flushed_at = worker->now;
    take_lease(worker, work_remains);
}

void mrc_worker_advance(struct mrc_worker *worker, const struct mrc_result *result) {
    while (result->status > MRC_OK && mrc_request_advance(result->internal[1])) {
        let_others_in(worker);
        mrc_requests_report(worker);
    }
}

void mrc_worker_finish_deferred(struct mrc_worker *worker) {
    while (mrc_engine_run_deferred(worker->engine))
        let_others_in(worker);
}

void mrc_worker_awaited(struct mrc_worker *worker) {
    worker->posting = false;
    if (worker->closed)
        return;
    mrc_turn_transmit(worker, worker->held_posts ? BURSTS_PER_POST : 1);
    publish(worker);
}

void mrc_worker_poll(struct mrc_worker *worker) {
    if (worker->closed)
        return;
    worker->posting = false;
    worker->polled_at = worker->now;
    uint64_t heard_at = worker->heard_at;
    bool may_owe = worker->endpoint->late_acks && !worker->owes_acks && !worker->caller_drives;
    bool work_remains = may_owe ? mrc_turn_before_reply(worker) : mrc_turn(worker);
    if (worker->heard_at != heard_at)
        take_lease(worker, work_remains);
}

/* Waking a sleeper costs more than a short round trip, but spinning in vain takes the core from the peer or
 * the application. So it spins only while that has lately paid. `until` is 0 when it is not spinning. */
static bool spin(struct mrc_worker *worker, uint64_t *until) {
    uint64_t now = worker->now;
    if (*until && worker->heard_at + SPIN > *until) {
        worker->spin_credit = SPIN_CREDIT;
        *until = 0;
    }
    if (!*until) {
        if (!worker->endpoint->has_spare_cpu || now < worker->spin_barred_until ||
            (!worker->spin_credit && ++worker->spinless_waits % SPIN_RETRY))
            return false;
        *until = now + SPIN;
        worker->spin_credit -= worker->spin_credit > 0;
    } else if (now >= *until) {
        *until = 0;
        return false;
    }
    unlock(worker);
    sched_yield();
    mrc_worker_enter(worker);
    /* A busy thread on this core takes a whole time slice at each yield, whereas a sleeper would preempt it.
     */
    if (worker->now - now > TIME_SLICE) {
        worker->spin_barred_until = worker->now + SPIN_BAR;
        *until = 0;
    }
    return true;
}

/* Lets a trickle of packets gather, as a NIC's interrupt moderation would. Waking for each costs several
 * times what placing it does. */
static bool coalesce(struct mrc_worker *worker) {
    if (!worker->unmerged || worker->endpoint->sockets.receive_buffer < COALESCING_BUFFER)
        return false;
    struct timespec duration = mrc_to_timespec(COALESCING_TIME);
    unlock(worker);
    nanosleep(&duration, NULL);
    mrc_worker_enter(worker);
    return true;
}

/* False if a signal ended the sleep. */
static bool sleep_as_caller(struct mrc_worker *worker, uint64_t until) {
    struct pollfd watched[] = {{.fd = worker->socket, .events = POLLIN},
                               {.fd = worker->kick, .events = POLLIN},
                               {.fd = worker->others, .events = POLLIN},
                               {.fd = worker->shm.socket, .events = POLLIN}};
    mrc_engine_rest(worker->engine);
    worker->caller_sleeps_until = until = mrc_min(until, mrc_engine_deadline(worker->engine));
    struct timespec timeout = mrc_to_timespec(mrc_sub_sat(until, worker->now));
    unlock(worker);
    int ready = ppoll(watched, 4, &timeout, NULL);
    lock(worker);
    worker->caller_sleeps_until = 0;
    worker->others_polled_at = watched[2].revents ? 0 : mrc_worker_tick(worker);
    if (ready > 0 && watched[0].revents & POLLERR)
        mrc_turn_read_errors(worker, worker->socket);
    if (ready > 0 && watched[1].revents)
        mrc_signal_reset(worker->kick);
    return ready >= 0;
}

/* Passes the time until the next turn. False if the caller should stop driving. */
static bool idle(struct mrc_worker *worker, const struct mrc_goal *goal, uint64_t *spin_until,
                 uint64_t deadline) {
    if (goal->never_sleeps)
        return spin(worker, spin_until);
    return coalesce(worker) || spin(worker, spin_until) || sleep_as_caller(worker, deadline);
}

static void drive(struct mrc_worker *worker, const struct mrc_goal *goal, uint64_t deadline) {
    uint64_t spin_until = 0;
    bool work_remains = false;
    MRC_ASSERT(!worker->caller_drives);
    worker->caller_drives = true;
    worker->driving_for = goal;
    while (!worker->closed) {
        work_remains = mrc_turn(worker);
        publish(worker);
        mrc_helpers_recruit(worker, work_remains);
        if (is_reached(worker, goal) || worker->now >= deadline)
            break;
        if (work_remains)
            let_others_in(worker);
        else if (!idle(worker, goal, &spin_until, deadline))
            break;
    }
    if (spin_until && worker->heard_at + SPIN > spin_until)
        worker->spin_credit = SPIN_CREDIT;
    worker->caller_drives = false;
    take_lease(worker, work_remains);
}

void mrc_worker_spin_for(struct mrc_worker *worker, struct mrc_goal *goal) {
    uint64_t now = worker->now;
    goal->never_sleeps = true;
    bool expects_answer = now - worker->flushed_at < SPIN && now - worker->bulk_at > LEASE;
    if (expects_answer && !worker->caller_drives && now - worker->polled_at < LOOP_BUDGET)
        drive(worker, goal, now + SPIN);
}

static void follow(struct mrc_worker *worker, struct mrc_goal *goal, uint64_t deadline) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&goal->changed, &attributes);
    mrc_link_before(&worker->followers, &goal->link);
    struct timespec until = mrc_to_timespec(deadline);
    while (worker->caller_drives && !is_reached(worker, goal) &&
           pthread_cond_timedwait(&goal->changed, &worker->lock, &until) == 0)
        continue;
    mrc_unlink(&goal->link);
    pthread_cond_destroy(&goal->changed);
    pthread_condattr_destroy(&attributes);
}

bool mrc_worker_wait(struct mrc_worker *worker, struct mrc_goal *goal, uint64_t deadline) {
    mrc_worker_awaited(worker);
    do {
        if (worker->caller_drives && !worker->closed) {
            wake_caller(worker);
            follow(worker, goal, deadline);
            mrc_worker_tick(worker);
        }
        if (!worker->caller_drives && !is_reached(worker, goal))
            drive(worker, goal, deadline);
    } while (!worker->endpoint->interruptible && !is_reached(worker, goal) && worker->now < deadline);
    if (!worker->caller_drives && !mrc_list_empty(&worker->followers))
        pthread_cond_signal(&MRC_CONTAINER(worker->followers.next, struct mrc_goal, link)->changed);
    return goal->is_reached(worker, goal->subject);
}

/* With the lease out, the thread sleeps through traffic; only the timer wakes it. */
static void sleep_as_thread(struct mrc_worker *worker, bool listens, bool dozes) {
    struct pollfd watched[] = {{.fd = worker->timer, .events = POLLIN},
                               {.fd = worker->others, .events = POLLIN},
                               {.fd = worker->socket, .events = POLLIN},
                               {.fd = worker->kick, .events = POLLIN},
                               {.fd = worker->shm.socket, .events = POLLIN}};
    worker->thread_listens = listens;
    unlock(worker);
    poll(watched, listens ? 5 : 1, dozes ? -1 : 0);
    mrc_worker_enter(worker);
    worker->thread_listens = true;
    if (watched[0].revents) {
        mrc_signal_reset(worker->timer);
        worker->timer_at = MRC_NEVER;
    }
    if (worker->closed || worker->caller_drives)
        return;
    if (listens)
        worker->others_polled_at = watched[1].revents ? 0 : worker->now;
    if (watched[2].revents & POLLERR)
        mrc_turn_read_errors(worker, worker->socket);
    if (watched[3].revents)
        mrc_signal_reset(worker->kick);
}

static void help(struct mrc_worker *worker) {
    unlock(worker);
    mrc_helpers_help(worker);
    mrc_worker_enter(worker);
}

static void *run_thread(void *argument) {
    struct mrc_worker *worker = argument;
    uint64_t spin_until = 0, slept_at = 0;
    mrc_worker_enter(worker);
    while (!worker->closed) {
        bool leased = worker->caller_drives || worker->now < worker->lease_until;
        bool busy = false;
        if (!leased) {
            busy = mrc_turn(worker);
            mrc_worker_publish(worker);
            mrc_helpers_recruit(worker, busy);
            if (busy)
                let_others_in(worker);
            else if ((busy = worker->helps))
                help(worker);
            else if (worker->heard_at > slept_at)
                busy = coalesce(worker) || spin(worker, &spin_until);
            /* Even under constant load, it looks up now and then for errors. */
            if (busy && worker->now - slept_at < LEASE)
                continue;
        }
        busy = busy || (!leased && !mrc_engine_rest(worker->engine));
        if (!busy && !worker->caller_drives)
            wake_thread_by(worker, leased ? worker->lease_until : mrc_engine_deadline(worker->engine));
        if (worker->spare_lane && worker->now - worker->helped_at > MRC_SECOND)
            mrc_lane_rest(worker->spare_lane);
        slept_at = worker->now;
        if (!worker->closed)
            sleep_as_thread(worker, !leased, !busy);
    }
    unlock(worker);
    return NULL;
}

static void draw_random(void *owner, void *buffer, size_t size) {
    (void)owner;
    MRC_ASSERT(mrc_fill_random(buffer, size));
}

static int find_route(void *owner, struct mrc_route *route) {
    return mrc_router_resolve(&((struct mrc_worker *)owner)->endpoint->router, route);
}

static uint32_t fence(void *owner) {
    const struct mrc_worker *worker = owner;
    uint32_t failed = worker->lane ? mrc_lane_fence(worker->lane) : 0;
    for (unsigned index = 0; !failed && index < worker->endpoint->worker_count; index++)
        failed = worker->visitors[index] ? mrc_lane_fence(worker->visitors[index]) : 0;
    return failed;
}

int mrc_worker_create(struct mrc_endpoint *endpoint) {
    struct mrc_worker *worker = aligned_alloc(_Alignof(struct mrc_worker), sizeof *worker);
    if (!worker)
        return ENOMEM;
    memset(worker, 0, sizeof *worker);
    struct mrc_config *config = &endpoint->settings.config;
    config->shard = (uint8_t)endpoint->worker_count;
    struct mrc_engine_hooks hooks = {worker,        draw_random, find_route,
                                     mrc_lane_copy, fence,       endpoint->security};
    if (!(worker->lane = mrc_lane_create()) || !(worker->engine = mrc_engine_create(config, &hooks))) {
        mrc_lane_destroy(worker->lane);
        free(worker);
        return ENOMEM;
    }
    worker->endpoint = endpoint;
    worker->index = endpoint->worker_count++;
    endpoint->workers[worker->index] = worker;
    worker->socket = endpoint->sockets.listeners[worker->index];
    worker->others = endpoint->sockets.others[worker->index];
    worker->sender = (struct mrc_udp_sender){
        .family = endpoint->sockets.family, .segments = endpoint->sockets.segments, .labels = true};
    worker->timer_at = MRC_NEVER;
    worker->thread_listens = true;
    pthread_mutex_init(&worker->lock, NULL);
    mrc_list_init(&worker->forwarded);
    mrc_list_init(&worker->followers);
    worker->timer = worker->shm.socket = -1;
    mrc_engine_share_memory(worker->engine,
                            endpoint->settings.shared_memory ? mrc_shm_open(&worker->shm) : NULL);
    if ((worker->kick = mrc_signal_create()) < 0 ||
        (worker->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return errno;
    return 0;
}

void mrc_worker_free_lanes(struct mrc_worker *worker) {
    lock(worker);
    mrc_lane_destroy(worker->lane);
    mrc_lane_destroy(worker->spare_lane);
    worker->lane = worker->spare_lane = NULL;
    pthread_mutex_unlock(&worker->lock);
}

void mrc_worker_destroy(struct mrc_worker *worker) {
    MRC_ASSERT(worker->closed && !worker->has_thread && !mrc_engine_take_finished(worker->engine));
    mrc_turn_drop_forwarded(worker);
    mrc_engine_destroy(worker->engine);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

int mrc_worker_start(struct mrc_worker *worker, int cpu) {
    int error = mrc_thread_start(&worker->thread, "mrc-engine", run_thread, worker);
    if (error)
        return error;
    worker->has_thread = true;
    if (cpu < 0)
        return 0;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)cpu, &cpus);
    return pthread_setaffinity_np(worker->thread, sizeof cpus, &cpus);
}

void mrc_worker_stop(struct mrc_worker *worker) {
    mrc_worker_enter(worker);
    worker->closed = true;
    mrc_engine_halt(worker->engine);
    publish(worker);
    mrc_worker_finish_deferred(worker);
    publish(worker);
    worker->timer_at = MRC_NEVER;
    wake_thread_by(worker, 1);
    while (worker->caller_drives || worker->stepped_out) {
        mrc_signal_set(worker->kick);
        unlock(worker);
        sched_yield();
        lock(worker);
    }
    unlock(worker);
    if (worker->has_thread)
        pthread_join(worker->thread, NULL);
    worker->has_thread = false;
}
