/* How long a cache line takes to go to another CPU and back, for placement.py to load. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
    BATCHES = 20,
    TRIPS = 200
};

static struct { _Alignas(128) atomic_uint value; } turn;
static double fastest;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void await(unsigned value) {
    while (atomic_load_explicit(&turn.value, memory_order_acquire) != value) {
    }
}

static void *answer(void *unused) {
    for (unsigned trip = 0; trip < BATCHES * TRIPS; trip++) {
        await(2 * trip + 1);
        atomic_store_explicit(&turn.value, 2 * trip + 2, memory_order_release);
    }
    return unused;
}

/* Takes the best batch, since an interruption only ever adds time. */
static void *ask(void *unused) {
    for (unsigned trip = 0; trip < BATCHES * TRIPS;) {
        double start = now();
        for (unsigned end = trip + TRIPS; trip < end; trip++) {
            atomic_store_explicit(&turn.value, 2 * trip + 1, memory_order_release);
            await(2 * trip + 2);
        }
        double seconds = (now() - start) / TRIPS;
        fastest = seconds < fastest ? seconds : fastest;
    }
    return unused;
}

static int start_on(int cpu, pthread_t *thread, void *(*function)(void *)) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    int error = pthread_create(thread, &attributes, function, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* Seconds, or 0 if a thread cannot start. */
double round_trip(int first_cpu, int second_cpu) {
    pthread_t answering, asking;
    atomic_store(&turn.value, 0);
    fastest = 1;
    if (start_on(first_cpu, &answering, answer))
        return 0;
    int error = start_on(second_cpu, &asking, ask);
    if (error)
        ask(NULL); /* lets the other thread finish */
    else
        pthread_join(asking, NULL);
    pthread_join(answering, NULL);
    return error ? 0 : fastest;
}
