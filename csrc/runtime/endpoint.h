/* An endpoint over sockets. Its locks are taken in the order: `closing`, the event log's, `lock`, a worker's,
 * and then a completion queue's or `forwarding`. */
#ifndef MRC_RUNTIME_ENDPOINT_H
#define MRC_RUNTIME_ENDPOINT_H

#include "engine/engine.h"
#include "os/interfaces.h"
#include "os/route.h"
#include "os/sockets.h"
#include "runtime/admin.h"
#include "runtime/aliases.h"
#include "runtime/events.h"
#include "runtime/handles.h"
#include "util/list.h"
#include <pthread.h>
#include <stdatomic.h>

struct mrc_worker;

struct mrc_endpoint {
    enum mrc_handle_kind kind;
    struct mrc_list member; /* among the endpoints of this process */
    struct mrc_settings settings;
    struct mrc_sockets sockets;
    struct mrc_router router;
    struct mrc_security security;
    uint8_t key[MRC_SECRET_SIZE];
    int backlog_signal, log_signal;
    int watcher; /* of the links, or -1 */
    atomic_uint references, next_worker;
    atomic_int watched_queues; /* with work pending, and a descriptor on which a loop may sleep */
    atomic_bool shutting_down;
    atomic_bool ev_busy[MRC_MAX_EVS]; /* a thread is sending on that socket */
    unsigned cpu_count;
    bool forked, has_spare_cpu, interruptible, late_acks, splices;

    pthread_mutex_t lock; /* guards this group */
    struct mrc_interfaces interfaces;
    struct mrc_aliases aliases;
    bool denied[MRC_MAX_EVS];
    uint32_t drained[MRC_MAX_NICS]; /* the device in each slot that is */
    bool closed;

    pthread_mutex_t closing; /* makes a second close wait for the first */
    pthread_mutex_t forwarding;
    struct mrc_event_log events;
    struct mrc_admin admin;
    unsigned worker_count;
    struct mrc_worker *workers[MRC_MAX_THREADS];
};

/* Reads the host's links, and gives the workers what has changed. 0 or an errno. It can take milliseconds, so
 * once the endpoint is open only the service thread calls it. */
int mrc_endpoint_scan_links(struct mrc_endpoint *endpoint);

struct mrc_interfaces mrc_endpoint_interfaces(struct mrc_endpoint *endpoint);

/* Resets one of its two signals, unless that has been closed. */
void mrc_endpoint_reset_signal(struct mrc_endpoint *endpoint, const int *signal);

/* Each handle of the endpoint, its connections and its queues is a reference, and so is a wait. */
void mrc_endpoint_unreference(struct mrc_endpoint *endpoint);

/* Returns from a call that was not given an endpoint of this process. */
#define MRC_REQUIRE_ENDPOINT(endpoint, action)                                                               \
    do {                                                                                                     \
        MRC_REQUIRE_HANDLE(endpoint, MRC_IS_ENDPOINT);                                                       \
        if ((endpoint)->forked)                                                                              \
            return mrc_fail_to(MRC_E_FORKED, action);                                                        \
    } while (0)

#endif
