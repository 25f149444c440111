#include "os/route.h"

#include "os/netlink.h"
#include "os/system.h"
#include "os/udp.h"
#include "util/address.h"

enum {
    ANY_PORT = 9
};

static const uint64_t CACHE_LIFETIME = 200 * MRC_MILLISECOND;

void mrc_router_init(struct mrc_router *router) {
    pthread_mutex_init(&router->lock, NULL);
    router->netlink = router->udp = -1;
}

int mrc_router_open(struct mrc_router *router, int family) {
    router->family = family;
    if ((router->udp = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0)
        return errno;
    setsockopt(router->udp, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    router->netlink = mrc_netlink_open();
    return router->netlink < 0 && (errno == EMFILE || errno == ENFILE) ? errno : 0;
}

void mrc_router_close(struct mrc_router *router) {
    mrc_close_descriptor(&router->netlink);
    mrc_close_descriptor(&router->udp);
}

struct answer {
    struct mrc_address source;
    uint32_t device;
    bool local;
};

static bool visit(void *owner, struct nlmsghdr *message) {
    struct answer *answer = owner;
    const struct rtmsg *route = NLMSG_DATA(message);
    answer->local = route->rtm_type == RTN_LOCAL;
    answer->device = mrc_netlink_number(mrc_netlink_attribute(message, sizeof *route, RTA_OIF));
    mrc_netlink_address(mrc_netlink_attribute(message, sizeof *route, RTA_PREFSRC), &answer->source);
    return true;
}

/* `local` may be NULL or zero, and `device` 0. */
static int ask(const struct mrc_router *router, const struct mrc_address *local,
               const struct mrc_address *remote, uint32_t device, struct answer *answer) {
    bool v4 = mrc_address_is_v4(remote);
    size_t size = v4 ? 4 : 16, start = 16 - size;
    struct mrc_netlink_request request = {
        .header = {.nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg)), .nlmsg_type = RTM_GETROUTE},
        .route = {.rtm_family = v4 ? AF_INET : AF_INET6, .rtm_dst_len = (unsigned char)(8 * size)}};
    mrc_netlink_add(&request, RTA_DST, remote->bytes + start, size);
    mrc_netlink_add(&request, RTA_IP_PROTO, &(uint8_t){IPPROTO_UDP}, 1);
    if (local && !mrc_address_is_zero(local)) {
        request.route.rtm_src_len = request.route.rtm_dst_len;
        mrc_netlink_add(&request, RTA_SRC, local->bytes + start, size);
    }
    if (device) {
        /* Without this, IPv4 takes any address to be a neighbour of a device that is named. */
        request.route.rtm_flags = v4 ? RTM_F_FIB_MATCH : 0;
        mrc_netlink_add(&request, RTA_OIF, &device, sizeof device);
    }
    *answer = (struct answer){0};
    return mrc_netlink_ask(router->netlink, &request, visit, answer);
}

/* IPv6 takes a named device as a mere preference, unless no source address is named with it. */
static int resolve_pinned(const struct mrc_router *router, struct mrc_route *route) {
    struct answer answer;
    int error = ask(router, &route->local, &route->remote, route->device, &answer);
    if (!error && mrc_address_is_zero(&route->local))
        route->local = answer.source;
    if (mrc_address_is_v4(&route->remote) || (!error && (answer.device == route->device || answer.local)))
        return error;
    if (ask(router, NULL, &route->remote, route->device, &answer) != 0 || answer.device != route->device ||
        !mrc_address_equal(&answer.source, &route->local))
        return error ? error : ENETUNREACH;
    route->pinning = MRC_PINNED_ALONE;
    return 0;
}

static int resolve_by_netlink(const struct mrc_router *router, struct mrc_route *route) {
    struct answer answer = {0};
    int error = mrc_address_is_link_local(&route->remote)
                    ? ENETUNREACH
                    : ask(router, &route->local, &route->remote, 0, &answer);
    if (route->device && !answer.local && error != EOPNOTSUPP)
        return resolve_pinned(router, route);
    if (error)
        return error;
    if (mrc_address_is_zero(&route->local))
        route->local = answer.source;
    route->device = answer.local ? 0 : answer.device;
    route->pinning = answer.local ? MRC_WITHIN_HOST : MRC_UNPINNED;
    return 0;
}

/* Whatever names both a source and a device is left for the probes to judge. */
static int resolve_by_connecting(const struct mrc_router *router, struct mrc_route *route) {
    union mrc_socket_address address;
    socklen_t size;
    if (!mrc_address_is_zero(&route->local))
        return 0;
    mrc_socket_address_set(&address, &size, router->family, &route->remote, ANY_PORT);
    if (mrc_address_is_link_local(&route->remote))
        address.v6.sin6_scope_id = route->device;
    int error = connect(router->udp, &address.any, size) ? errno : 0;
    size = sizeof address;
    if (!error && getsockname(router->udp, &address.any, &size) == 0)
        mrc_socket_address_get(&address.any, &route->local, NULL);
    /* A connected socket would keep its source address for the next question. */
    if (connect(router->udp, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) && !error)
        error = errno;
    return error;
}

static int resolve(struct mrc_router *router, struct mrc_route *route) {
    if (router->family == AF_INET && !mrc_address_is_v4(&route->remote))
        return EAFNOSUPPORT;
    int error = EOPNOTSUPP;
    if (router->netlink >= 0 && !mrc_address_is_loopback(&route->remote))
        error = resolve_by_netlink(router, route);
    if (error == EOPNOTSUPP)
        error = resolve_by_connecting(router, route);
    return !error && mrc_address_is_zero(&route->local) ? EADDRNOTAVAIL : error;
}

int mrc_router_resolve(struct mrc_router *router, struct mrc_route *route) {
    uint64_t hash = route->device, now = mrc_now();
    for (size_t offset = 0; offset < sizeof route->local; offset += 8)
        hash = mrc_mix(mrc_mix(hash + mrc_get64(route->local.bytes + offset)) +
                       mrc_get64(route->remote.bytes + offset));
    pthread_mutex_lock(&router->lock);
    struct mrc_cached_route *cached = &router->cache[hash % MRC_CACHED_ROUTES];
    if (now >= cached->expires_at || cached->question.device != route->device ||
        !mrc_route_same_ends(&cached->question, route)) {
        cached->question = cached->answer = *route;
        cached->error = resolve(router, &cached->answer);
        /* Where the kernel is slow to answer, asking again must not take all of the engine's time. */
        uint64_t lifetime = cached->error ? CACHE_LIFETIME / 4 : CACHE_LIFETIME;
        cached->expires_at = now + mrc_clamp((mrc_now() - now) * 2 * MRC_CACHED_ROUTES, lifetime, MRC_SECOND);
    }
    int error = cached->error;
    *route = cached->answer;
    pthread_mutex_unlock(&router->lock);
    return error;
}

void mrc_router_forget(struct mrc_router *router) {
    pthread_mutex_lock(&router->lock);
    memset(router->cache, 0, sizeof router->cache);
    pthread_mutex_unlock(&router->lock);
}
