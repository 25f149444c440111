/* The threads that drive a hub over a real endpoint.
 *
 * A caller that waits drives it, so a small collective needs no hand-off. Otherwise one thread stands in.
 * Another only accepts. The lock is the hub's own: the engine's is held only within calls of the transport,
 * so packets move while a chunk is reduced. */
#ifndef MRC_COLL_API_CONTEXT_H
#define MRC_COLL_API_CONTEXT_H

#include "coll/comm.h"

#include <pthread.h>
#include <sys/types.h>

struct mrc_group_context {
    mrc_endpoint *endpoint;
    mrc_cq *cq;
    pid_t pid;
    int64_t dial_timeout_ns;
    int backlog, stop; /* descriptors */
    pthread_t stand_in, acceptor;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed, work;
    struct mrc_hub hub;
    _Atomic unsigned references;
    unsigned waiters;
    uint64_t changes_told;
    uint64_t posted_at, unattended_since;
    _Atomic bool driven;
    bool polling, backlogged, napping, stopping;
};

struct mrc_group {
    mrc_group_context *context;
    struct mrc_comm *comm;
    _Atomic bool reported; /* a call has returned the failure */
};

/* This thread's mrc_group_last_error. */
struct mrc_words *mrc_group_words(void);

/* Takes the lock. MRC_E_FORKED. */
int mrc_context_enter(mrc_group_context *context);

/* Does what little has become due, sees that the rest is done, and unlocks. Unless `urgent`, the caller is
 * given a moment to come back and wait. */
void mrc_context_leave(mrc_group_context *context, bool urgent);

/* With the lock. Returns whether it is reached. */
bool mrc_context_wait(mrc_group_context *context, bool (*is_reached)(void *), void *subject,
                      int64_t timeout_ns);

/* Without the lock. */
void mrc_context_unreference(mrc_group_context *context);

#define MRC_GROUP_REQUIRE(argument)                                                                          \
    do {                                                                                                     \
        if (!(argument))                                                                                     \
            return mrc_say(mrc_group_words(), MRC_E_INVALID, "%s: %s is NULL", __func__, #argument);         \
    } while (0)

/* driver.c. Its owner is the context. */
extern const struct mrc_hub_driver mrc_transport_driver;
void mrc_transport_deliver(const struct mrc_result *result);

#endif
