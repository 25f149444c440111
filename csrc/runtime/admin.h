/* An endpoint's service thread, which does what no transfer depends on. It follows the links, and serves the
 * control socket of `mrc top` and `mrc ctl`: a Unix socket in the abstract namespace, which leaves no file
 * behind and is seen only from the endpoint's own network namespace. */
#ifndef MRC_RUNTIME_ADMIN_H
#define MRC_RUNTIME_ADMIN_H

#include "runtime/fair_queues.h"
#include <pthread.h>
#include <stdatomic.h>

enum {
    MRC_MAX_CLIENTS = 16,
    MRC_MAX_REQUEST = 4096
};

struct mrc_admin_client {
    int socket; /* -1 in a free slot */
    uint64_t active_at;
    char *answer;
    size_t answer_size, sent, received;
    char request[MRC_MAX_REQUEST];
};

struct mrc_admin {
    int listener, wake;
    pthread_t thread;
    bool has_thread, scan_failed;
    atomic_bool stopping;
    uint8_t log_level; /* 0 if the application takes the log's lines itself */
    uint64_t accept_after;
    uint64_t scan_after; /* the links are left alone until then */
    struct mrc_fair_queues fair_queues;
    struct mrc_admin_client clients[MRC_MAX_CLIENTS];
};

void mrc_admin_init(struct mrc_admin *admin);

/* These two return 0 or an errno. */
int mrc_admin_open(struct mrc_admin *admin, uint16_t port);
int mrc_admin_start(struct mrc_endpoint *endpoint, uint8_t log_level);

void mrc_admin_wake(const struct mrc_admin *admin);
void mrc_admin_stop(struct mrc_admin *admin);

/* Only closes descriptors, so a forked child may call it. */
void mrc_admin_close(struct mrc_admin *admin);

#endif
