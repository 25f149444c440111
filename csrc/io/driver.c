#include "io/driver.h"

#include "io/system.h"
#include "io/turn.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/timerfd.h>

enum {
    SMALL_POST = MRC_TRANSMIT_CAPACITY / 2,
    MAX_HELD_POSTS = MRC_MAX_BURST,
    BURSTS_PER_POST = 4,
    NAP_BUFFER = 400 * 1024, /* holds what a nap lets gather */
    SPIN_CREDIT = 4,
    SPIN_RETRY = 32, /* waits between tries of spinning, once it has stopped paying */
    YIELDS_TO_CONTENDER = 64
};

static const uint64_t LEASE = MRC_MILLISECOND;
static const uint64_t BUSY_LEASE = 100 * MRC_MICROSECOND;
static const uint64_t SPIN = 60 * MRC_MICROSECOND;
static const uint64_t TIME_SLICE = 600 * MRC_MICROSECOND;
static const uint64_t SPIN_BAR = 50 * MRC_MILLISECOND;
static const uint64_t LOOP_PATIENCE = 500 * MRC_MICROSECOND;
static const uint64_t NAP = 100 * MRC_MICROSECOND;
static const uint64_t PACKING_TIME = 100 * MRC_MICROSECOND;

struct mrc_goal {
    struct mrc_link link;
    struct mrc_op *const *ops;
    size_t count;
    bool never_sleeps;
    pthread_cond_t changed;
};

static bool is_reached(const struct mrc_shard *shard, const struct mrc_goal *goal) {
    for (size_t index = 0; index < goal->count; index++)
        if (__atomic_load_n(&goal->ops[index]->status, __ATOMIC_ACQUIRE) != MRC_PENDING)
            return true;
    uint32_t id;
    return shard->closed || (goal->count == 0 && mrc_engine_list(shard->engine, &id, 1) == 0);
}

static void lock(struct mrc_shard *shard) {
    if (pthread_mutex_trylock(&shard->lock) == 0)
        return;
    shard->contenders++;
    pthread_mutex_lock(&shard->lock);
    shard->contenders--;
}

static void unlock(struct mrc_shard *shard) {
    void *garbage = mrc_engine_take_garbage(shard->engine);
    pthread_mutex_unlock(&shard->lock);
    mrc_garbage_free(garbage);
}

void mrc_driver_enter(struct mrc_shard *shard) {
    lock(shard);
    mrc_engine_set_time(shard->engine, mrc_now());
}

/* A mutex is not fair: a thread that runs turn after turn would keep every other caller out. */
static void let_others_in(struct mrc_shard *shard) {
    if (!shard->contenders)
        return;
    unlock(shard);
    for (unsigned yields = 0; shard->contenders && yields < YIELDS_TO_CONTENDER; yields++)
        sched_yield();
    pthread_mutex_lock(&shard->lock);
}

static void publish(struct mrc_shard *shard) {
    const struct mrc_signals *signals = &shard->endpoint->signals;
    struct mrc_context *context = mrc_engine_context(shard->engine);
    MRC_EACH(link, &shard->followers) {
        struct mrc_goal *goal = MRC_CONTAINER(link, struct mrc_goal, link);
        if (is_reached(shard, goal))
            pthread_cond_signal(&goal->changed);
    }
    if (shard->closed)
        return;
    if (!shard->backlog_signalled && mrc_engine_has_backlog(shard->engine)) {
        shard->backlog_signalled = true;
        mrc_signal_set(signals->backlog);
    }
    if (!shard->finished_signalled && mrc_engine_has_finished(shard->engine)) {
        shard->finished_signalled = true;
        mrc_signal_set(signals->finished);
    }
    if (context->wants_attention) {
        context->wants_attention = false;
        mrc_signal_set(signals->attention);
    }
}

/* A timer that is too early is put back only when it is about to fire for nothing, so a run of calls costs
 * one system call per lease and no wake-ups. */
static void wake_thread_by(struct mrc_shard *shard, uint64_t time) {
    uint64_t now = mrc_shard_time(shard);
    bool needless = shard->timer_at > now && shard->timer_at < now + BUSY_LEASE && time > now + LEASE / 2;
    if (time >= shard->timer_at && !needless)
        return;
    shard->timer_at = time;
    timerfd_settime(shard->timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = mrc_to_timespec(time)},
                    NULL);
}

static void wake_caller(struct mrc_shard *shard) {
    if (shard->caller_sleeps_until && (mrc_engine_deadline(shard->engine) < shard->caller_sleeps_until ||
                                       is_reached(shard, shard->driving_for))) {
        shard->caller_sleeps_until = 0;
        mrc_signal_set(shard->kick);
    }
}

void mrc_driver_leave(struct mrc_shard *shard) {
    publish(shard);
    if (!shard->closed && shard->caller_drives)
        wake_caller(shard);
    else if (!shard->closed)
        wake_thread_by(shard, mrc_max(shard->lease_until,
                                      shard->thread_listens ? mrc_engine_deadline(shard->engine) : 1));
    unlock(shard);
}

static void take_lease(struct mrc_shard *shard, bool work_remains) {
    uint64_t now = mrc_shard_time(shard);
    shard->lease_until = now + (work_remains || now - shard->bulk_at < LEASE ? BUSY_LEASE : LEASE);
}

void mrc_driver_posted(struct mrc_shard *shard, bool sends, uint64_t size) {
    if (shard->closed)
        return;
    uint64_t now = mrc_shard_time(shard);
    bool small = sends && size <= SMALL_POST;
    if (small && shard->posting && now - shard->flushed_at < PACKING_TIME &&
        ++shard->held_posts < MAX_HELD_POSTS && (shard->held_bytes += size) + size <= MRC_TRANSMIT_CAPACITY) {
        take_lease(shard, true);
        return;
    }
    /* While calls keep the lease alive, nobody else reads the socket. */
    bool reads = !shard->caller_drives && now < shard->lease_until && now - shard->received_at > BUSY_LEASE;
    reads |= shard->held_posts > 0;
    bool work_remains = mrc_turn_transmit(shard, BURSTS_PER_POST);
    if (reads)
        work_remains = mrc_turn(shard);
    if (!sends && !work_remains)
        return;
    shard->posting = small;
    shard->flushed_at = mrc_shard_time(shard);
    take_lease(shard, work_remains);
}

void mrc_driver_advance(struct mrc_shard *shard, struct mrc_connection *connection, const struct mrc_op *op) {
    while (mrc_connection_advance(connection, op))
        let_others_in(shard);
}

void mrc_driver_finish_deferred(struct mrc_shard *shard) {
    while (mrc_engine_run_deferred(shard->engine))
        let_others_in(shard);
}

void mrc_driver_awaited(struct mrc_shard *shard) {
    shard->posting = false;
    if (shard->closed)
        return;
    mrc_turn_transmit(shard, shard->held_posts ? BURSTS_PER_POST : 1);
}

void mrc_driver_poll(struct mrc_shard *shard) {
    if (shard->closed)
        return;
    shard->posting = false;
    shard->polled_at = mrc_shard_time(shard);
    uint64_t heard_at = shard->heard_at;
    bool work_remains = mrc_turn(shard);
    if (shard->heard_at != heard_at)
        take_lease(shard, work_remains);
}

/* Waking a sleeper costs more than a short round trip, but spinning in vain takes the core from the peer or
 * the application. So it spins only while that has lately paid. `until` is 0 when it is not spinning. */
static bool spin(struct mrc_shard *shard, uint64_t *until) {
    uint64_t now = mrc_shard_time(shard);
    if (*until && shard->heard_at + SPIN > *until) {
        shard->spin_credit = SPIN_CREDIT;
        *until = 0;
    }
    if (!*until) {
        if (!shard->endpoint->has_spare_cpu || now < shard->spin_barred_until ||
            (!shard->spin_credit && ++shard->spinless_waits % SPIN_RETRY))
            return false;
        *until = now + SPIN;
        shard->spin_credit -= shard->spin_credit > 0;
    } else if (now >= *until) {
        *until = 0;
        return false;
    }
    unlock(shard);
    sched_yield();
    mrc_driver_enter(shard);
    /* A busy thread on this core takes a whole time slice at each yield, whereas a sleeper would preempt it.
     */
    if (mrc_shard_time(shard) - now > TIME_SLICE) {
        shard->spin_barred_until = mrc_shard_time(shard) + SPIN_BAR;
        *until = 0;
    }
    return true;
}

/* Lets a trickle of packets gather, as a NIC's interrupt moderation would. Waking for each costs several
 * times what placing it does. */
static bool nap(struct mrc_shard *shard) {
    if (!shard->trickles || shard->endpoint->ports.receive_buffer < NAP_BUFFER)
        return false;
    struct timespec duration = mrc_to_timespec(NAP);
    unlock(shard);
    nanosleep(&duration, NULL);
    mrc_driver_enter(shard);
    return true;
}

/* False if a signal ended the sleep. */
static bool sleep_as_caller(struct mrc_shard *shard, uint64_t until) {
    struct pollfd watched[] = {{.fd = shard->socket, .events = POLLIN},
                               {.fd = shard->kick, .events = POLLIN}};
    shard->caller_sleeps_until = until = mrc_min(until, mrc_engine_deadline(shard->engine));
    struct timespec timeout = mrc_to_timespec(mrc_excess(until, mrc_shard_time(shard)));
    unlock(shard);
    int ready = ppoll(watched, 2, &timeout, NULL);
    lock(shard);
    shard->caller_sleeps_until = 0;
    if (ready > 0 && watched[0].revents & POLLERR)
        mrc_turn_read_errors(shard, shard->socket);
    if (ready > 0 && watched[1].revents)
        mrc_signal_reset(shard->kick);
    return ready >= 0;
}

/* Passes the time until the next turn. False if the caller should stop driving. */
static bool idle(struct mrc_shard *shard, const struct mrc_goal *goal, uint64_t *spin_until,
                 uint64_t deadline) {
    if (goal->never_sleeps)
        return spin(shard, spin_until);
    return nap(shard) || spin(shard, spin_until) || sleep_as_caller(shard, deadline);
}

static void drive(struct mrc_shard *shard, const struct mrc_goal *goal, uint64_t deadline) {
    uint64_t spin_until = 0;
    bool work_remains = false;
    shard->caller_drives = true;
    shard->driving_for = goal;
    while (!shard->closed) {
        work_remains = mrc_turn(shard);
        publish(shard);
        if (is_reached(shard, goal) || mrc_shard_time(shard) >= deadline)
            break;
        if (work_remains)
            let_others_in(shard);
        else if (!idle(shard, goal, &spin_until, deadline))
            break;
    }
    if (spin_until && shard->heard_at + SPIN > spin_until)
        shard->spin_credit = SPIN_CREDIT;
    shard->caller_drives = false;
    take_lease(shard, work_remains);
}

void mrc_driver_spin_for(struct mrc_shard *shard, struct mrc_op *op) {
    uint64_t now = mrc_shard_time(shard);
    bool expects_answer = now - shard->flushed_at < SPIN && now - shard->bulk_at > LEASE;
    if (expects_answer && !shard->caller_drives && now - shard->polled_at < LOOP_PATIENCE)
        drive(shard, &(struct mrc_goal){.ops = &op, .count = 1, .never_sleeps = true}, now + SPIN);
}

static void follow(struct mrc_shard *shard, struct mrc_goal *goal, uint64_t deadline) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&goal->changed, &attributes);
    mrc_link_before(&shard->followers, &goal->link);
    struct timespec until = mrc_to_timespec(deadline);
    while (shard->caller_drives && !is_reached(shard, goal) &&
           pthread_cond_timedwait(&goal->changed, &shard->lock, &until) == 0)
        continue;
    mrc_unlink(&goal->link);
    pthread_cond_destroy(&goal->changed);
    pthread_condattr_destroy(&attributes);
}

bool mrc_driver_wait(struct mrc_shard *shard, struct mrc_op *const *ops, size_t count, uint64_t timeout_ns) {
    struct mrc_goal goal = {.ops = ops, .count = count};
    uint64_t deadline = mrc_shard_time(shard) + mrc_min(timeout_ns, MRC_NEVER / 2);
    mrc_driver_awaited(shard);
    if (shard->caller_drives && !shard->closed) {
        wake_caller(shard);
        follow(shard, &goal, deadline);
    }
    if (!shard->caller_drives && !is_reached(shard, &goal))
        drive(shard, &goal, deadline);
    if (!shard->caller_drives && !mrc_list_empty(&shard->followers))
        pthread_cond_signal(&MRC_CONTAINER(shard->followers.next, struct mrc_goal, link)->changed);
    return is_reached(shard, &goal);
}

/* With the lease out, the thread sleeps through traffic; only the timer and the endpoint's news wake it. */
static void sleep_as_thread(struct mrc_shard *shard, bool listens, bool dozes) {
    struct mrc_endpoint *endpoint = shard->endpoint;
    struct pollfd watched[] = {{.fd = shard->timer, .events = POLLIN},
                               {.fd = shard->index == 0 ? endpoint->news : -1, .events = POLLIN},
                               {.fd = shard->socket, .events = POLLIN},
                               {.fd = shard->kick, .events = POLLIN}};
    shard->thread_listens = listens;
    unlock(shard);
    poll(watched, listens ? 4 : 2, dozes ? -1 : 0);
    if (watched[1].revents)
        mrc_endpoint_read_news(endpoint);
    mrc_driver_enter(shard);
    shard->thread_listens = true;
    if (watched[0].revents) {
        mrc_signal_reset(shard->timer);
        shard->timer_at = MRC_NEVER;
    }
    if (shard->closed || shard->caller_drives)
        return;
    if (watched[2].revents & POLLERR)
        mrc_turn_read_errors(shard, shard->socket);
    if (watched[3].revents)
        mrc_signal_reset(shard->kick);
}

static void *run_thread(void *argument) {
    struct mrc_shard *shard = argument;
    uint64_t spin_until = 0, slept_at = 0;
    mrc_driver_enter(shard);
    while (!shard->closed) {
        bool leased = shard->caller_drives || mrc_shard_time(shard) < shard->lease_until;
        bool busy = false;
        if (!leased) {
            busy = mrc_turn(shard);
            publish(shard);
            if (busy)
                let_others_in(shard);
            else if (shard->heard_at > slept_at)
                busy = nap(shard) || spin(shard, &spin_until);
            /* Even under constant load, it looks up now and then for news of links. */
            if (busy && mrc_shard_time(shard) - slept_at < LEASE)
                continue;
        }
        if (!busy && !shard->caller_drives)
            wake_thread_by(shard, leased ? shard->lease_until : mrc_engine_deadline(shard->engine));
        slept_at = mrc_shard_time(shard);
        if (!shard->closed)
            sleep_as_thread(shard, !leased, !busy);
    }
    unlock(shard);
    return NULL;
}

int mrc_driver_start(struct mrc_shard *shard, int cpu) {
    /* Signals must reach the application's threads, whose waits they interrupt. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&shard->thread, NULL, run_thread, shard);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error)
        return error;
    shard->has_thread = true;
    pthread_setname_np(shard->thread, "mrc-engine");
    if (cpu < 0)
        return 0;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)cpu, &cpus);
    return pthread_setaffinity_np(shard->thread, sizeof cpus, &cpus);
}

void mrc_driver_stop(struct mrc_shard *shard) {
    mrc_driver_enter(shard);
    shard->closed = true;
    mrc_engine_halt(shard->engine);
    mrc_driver_finish_deferred(shard);
    publish(shard);
    shard->timer_at = MRC_NEVER;
    wake_thread_by(shard, 1);
    while (shard->caller_drives) {
        mrc_signal_set(shard->kick);
        unlock(shard);
        sched_yield();
        lock(shard);
    }
    unlock(shard);
    if (shard->has_thread)
        pthread_join(shard->thread, NULL);
    shard->has_thread = false;
}
