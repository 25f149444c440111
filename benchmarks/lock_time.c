/* Preloaded into a process, tells what share of its CPU time was spent holding mutexes, of which the engine's
 * is by far the busiest. See benchmarks/lock_share.py. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

static _Thread_local unsigned depth;
static _Thread_local uint64_t since;
static atomic_uint_fast64_t held;
static uint64_t started;

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static int taken(int error) {
    if (!error && depth++ == 0)
        since = read_clock(CLOCK_MONOTONIC);
    return error;
}

static void given(void) {
    if (depth && --depth == 0)
        held += read_clock(CLOCK_MONOTONIC) - since;
}

#define NEXT(name)                                                                                           \
    static __typeof__(name) *next;                                                                           \
    if (!next)                                                                                               \
    next = dlsym(RTLD_NEXT, #name)

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    NEXT(pthread_mutex_lock);
    return taken(next(mutex));
}

int pthread_mutex_trylock(pthread_mutex_t *mutex) {
    NEXT(pthread_mutex_trylock);
    return taken(next(mutex));
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    NEXT(pthread_mutex_unlock);
    given();
    return next(mutex);
}

int pthread_cond_timedwait(pthread_cond_t *changed, pthread_mutex_t *mutex, const struct timespec *until) {
    NEXT(pthread_cond_timedwait);
    given();
    int error = next(changed, mutex, until);
    taken(0);
    return error;
}

void lock_time_start(void) {
    held = 0;
    started = read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

double lock_time_share(void) {
    return (double)held / (double)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - started);
}
