/* Clocks, randomness, threads and event descriptors. */
#ifndef MRC_OS_SYSTEM_H
#define MRC_OS_SYSTEM_H

#include "util/base.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static inline uint64_t mrc_from_timespec(struct timespec time) {
    return (uint64_t)time.tv_sec * MRC_SECOND + (uint64_t)time.tv_nsec;
}

static inline struct timespec mrc_to_timespec(uint64_t time) {
    return (struct timespec){.tv_sec = (time_t)(time / MRC_SECOND), .tv_nsec = (long)(time % MRC_SECOND)};
}

static inline uint64_t mrc_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return mrc_from_timespec(time);
}

static inline uint64_t mrc_now(void) {
    return mrc_clock(CLOCK_MONOTONIC);
}

/* Opening an endpoint checks that the system has a random source, so it cannot fail later. */
static inline bool mrc_fill_random(void *buffer, size_t size) {
    for (size_t filled = 0; filled < size;) {
        ssize_t got = getrandom((uint8_t *)buffer + filled, size - filled, 0);
        if (got < 0 && errno != EINTR)
            return false;
        filled += got > 0 ? (size_t)got : 0;
    }
    return true;
}

static inline int mrc_signal_create(void) {
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static inline void mrc_signal_set(int descriptor) {
    eventfd_write(descriptor, 1);
}

static inline void mrc_signal_reset(int descriptor) {
    eventfd_t count;
    eventfd_read(descriptor, &count);
}

/* 0 or an errno. */
static inline int mrc_epoll_add(int set, int descriptor, uint32_t events) {
    struct epoll_event event = {.events = events, .data.fd = descriptor};
    return epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event) ? errno : 0;
}

/* 0 or an errno. Signals must reach the application's threads, whose waits they interrupt; but a fault that
 * is blocked cannot be caught. */
static inline int mrc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                   void *argument) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}

static inline void mrc_close_descriptor(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

#endif
