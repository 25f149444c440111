/* Asks the routing table which way a packet would go. */
#ifndef MRC_OS_ROUTE_H
#define MRC_OS_ROUTE_H

#include "util/base.h"

#include <pthread.h>

enum {
    MRC_CACHED_ROUTES = 256
};

struct mrc_cached_route {
    struct mrc_route question, answer;
    uint64_t expires_at;
    int error;
};

/* Its lock is the last that anyone takes. */
struct mrc_router {
    pthread_mutex_t lock;
    int netlink; /* -1 where that is forbidden, or cannot look a route up */
    int udp;     /* never sends: connecting it tells at least the source address */
    int family;
    struct mrc_cached_route cache[MRC_CACHED_ROUTES];
};

void mrc_router_init(struct mrc_router *router);

/* 0 or an errno; close it either way. */
int mrc_router_open(struct mrc_router *router, int family);
void mrc_router_close(struct mrc_router *router);

/* As the engine's hook `route`. An answer may be a fifth of a second old, or a second if it was slow. */
int mrc_router_resolve(struct mrc_router *router, struct mrc_route *route);

void mrc_router_forget(struct mrc_router *router);

#endif
