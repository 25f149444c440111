/* Who runs a worker's turns. A caller that waits runs them itself, so a small message needs no hand-off
 * between threads. On leaving it keeps a short lease, in case it comes straight back; after that, the
 * worker's own thread stands in. */
#ifndef MRC_RUNTIME_WORKER_H
#define MRC_RUNTIME_WORKER_H

#include "engine/engine.h"
#include "os/shm.h"
#include "os/system.h"
#include "os/udp.h"
#include "runtime/endpoint.h"
#include "runtime/lane.h"

/* What a caller waits for. */
struct mrc_goal {
    bool (*is_reached)(const struct mrc_worker *worker, const void *subject);
    const void *subject;
    struct mrc_list link;
    bool never_sleeps;
    pthread_cond_t changed;
};

/* One engine, its lock and its thread. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): its fields are grouped by what guards them
struct mrc_worker {
    _Alignas(64) uint8_t staging[MRC_DATAGRAM_CAPACITY]; /* for what is sealed under the lock */
    struct mrc_endpoint *endpoint;
    struct mrc_engine *engine;
    unsigned index;
    int socket;
    int others; /* an epoll set of the sockets that seldom receive */
    int kick;   /* wakes whoever is driving */
    int timer;  /* wakes the worker's thread */
    struct mrc_shm shm;
    pthread_t thread;
    bool has_thread;

    /* Datagrams that reached another worker's socket. The endpoint's `forwarding` lock guards the list. */
    struct mrc_list forwarded;
    atomic_uint forwarded_count;

    /* For its own thread. */
    struct mrc_worker *_Atomic helps;
    struct mrc_lane *spare_lane;
    uint64_t helped_at;

    atomic_uint contenders;
    pthread_mutex_t lock;      /* guards the engine and all below; never held while sleeping */
    struct mrc_list followers; /* callers that wait while another drives */
    uint64_t now;
    bool closed;
    bool caller_drives;
    bool thread_listens; /* it is awake, or would wake for a datagram */
    const struct mrc_goal *driving_for;
    uint64_t caller_sleeps_until; /* 0 unless the driving caller is asleep */
    uint64_t lease_until;         /* the thread stays away until then */
    uint64_t timer_at, spin_barred_until;
    uint64_t received_at, heard_at, flushed_at, bulk_at, polled_at, timers_ran_at;
    uint64_t others_polled_at, others_heard_at;
    uint64_t bulk_received_at, held_bytes;
    uint64_t drops, truncated;
    uint32_t kernel_drops; /* the socket's own count, as last seen */
    unsigned stepped_out;  /* turns that are under way without the lock */
    unsigned busy_turns;
    unsigned held_posts, spin_credit, spinless_waits;
    bool unmerged;  /* the latest turn got part of a long message, a packet or so at a time */
    bool posting;   /* the latest call was a post of data */
    bool owes_acks; /* with late_acks; the next turn or send pays, or the thread when the lease ends */
    bool backlog_signalled;
    struct mrc_udp_sender sender;
    struct mrc_lane *lane;
    struct mrc_lane *visitors[MRC_MAX_THREADS]; /* by the index of the helper */
};

/* Takes the lock and reads the clock. */
void mrc_worker_enter(struct mrc_worker *worker);

/* Wakes whoever the call's effects concern, and gives up the lock. */
void mrc_worker_leave(struct mrc_worker *worker);

/* Between those two: wakes those whose waits are over. */
void mrc_worker_publish(struct mrc_worker *worker);

/* Between those two: gives up the lock for part of a turn, and takes it again. The worker may have closed by
 * then, but keeps its descriptors. */
void mrc_worker_step_out(struct mrc_worker *worker);
void mrc_worker_step_in(struct mrc_worker *worker);

/* Between those two: sends what a post has queued, or holds it briefly to share a burst with the next. */
void mrc_worker_posted(struct mrc_worker *worker, bool sends, uint64_t size);

/* Between those two: the caller has stopped posting, so what was held back leaves now. */
void mrc_worker_awaited(struct mrc_worker *worker);

/* Between those two: spins briefly for the answer to what was just sent, which costs less than a trip through
 * an event loop. It keeps the loop from its other work for half a millisecond at most. */
void mrc_worker_spin_for(struct mrc_worker *worker, struct mrc_goal *goal);

/* Between those two: each does the copying that one receive, or any, waits for, and lets other callers in. */
void mrc_worker_advance(struct mrc_worker *worker, const struct mrc_result *result);
void mrc_worker_finish_deferred(struct mrc_worker *worker);

/* Between those two: runs one turn, on behalf of an event loop. */
void mrc_worker_poll(struct mrc_worker *worker);

/* Between those two: returns whether the goal is reached by the deadline, or by the time the worker stops. */
bool mrc_worker_wait(struct mrc_worker *worker, struct mrc_goal *goal, uint64_t deadline);

/* Adds one to the endpoint, even if this then fails. This and the next return 0 or an errno. */
int mrc_worker_create(struct mrc_endpoint *endpoint);
int mrc_worker_start(struct mrc_worker *worker, int cpu);

/* Halts the engine, and returns once nothing uses the worker's descriptors. Takes the lock itself. */
void mrc_worker_stop(struct mrc_worker *worker);

/* Once every worker has stopped. Takes the lock itself. */
void mrc_worker_free_lanes(struct mrc_worker *worker);

void mrc_worker_destroy(struct mrc_worker *worker);

static inline uint64_t mrc_worker_tick(struct mrc_worker *worker) {
    mrc_engine_set_time(worker->engine, worker->now = mrc_now());
    return worker->now;
}

static inline uint64_t mrc_deadline(uint64_t now, int64_t timeout_ns) {
    return now + (timeout_ns < 0 ? MRC_NEVER / 4 : mrc_min((uint64_t)timeout_ns, MRC_NEVER / 4));
}

static inline struct mrc_worker *mrc_worker_enter_nth(struct mrc_endpoint *endpoint, unsigned index) {
    if (index >= endpoint->worker_count)
        return NULL;
    mrc_worker_enter(endpoint->workers[index]);
    return endpoint->workers[index];
}

/* Runs its body once for each worker, under that worker's lock. The body must not leave the loop. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `worker`
#define MRC_EACH_WORKER(worker, endpoint)                                                                    \
    for (struct mrc_worker *worker = mrc_worker_enter_nth(endpoint, 0); (worker);                            \
         mrc_worker_leave(worker), (worker) = mrc_worker_enter_nth(endpoint, (worker)->index + 1))
// NOLINTEND(bugprone-macro-parentheses)

#endif
