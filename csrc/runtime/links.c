/* Follows an endpoint's links, and the operator's overrides of them. */
#include "runtime/text.h"
#include "runtime/turn.h"

#include <inttypes.h>
#include <sys/epoll.h>

enum {
    EVENT_BATCH = 32
};

static bool same_nic(const struct mrc_nic *a, const struct mrc_nic *b) {
    return a->device == b->device && a->mtu == b->mtu && a->prefix == b->prefix && a->up == b->up;
}

struct mrc_interfaces mrc_endpoint_interfaces(struct mrc_endpoint *endpoint) {
    pthread_mutex_lock(&endpoint->lock);
    struct mrc_interfaces interfaces = endpoint->interfaces;
    pthread_mutex_unlock(&endpoint->lock);
    return interfaces;
}

/* One thread at a time changes the table, so it needs the lock only to store the result. */
int mrc_endpoint_scan_links(struct mrc_endpoint *endpoint) {
    struct mrc_interfaces before = endpoint->interfaces, after = before;
    int error = mrc_interfaces_scan(&after, &endpoint->settings, endpoint->sockets.router);
    if (error)
        return error;
    pthread_mutex_lock(&endpoint->lock);
    endpoint->interfaces = after;
    MRC_EACH_WORKER(worker, endpoint) {
        mrc_engine_set_tunnels(worker->engine, &after.tunnels);
        for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
            if (!same_nic(&after.nics[slot], &before.nics[slot]))
                mrc_engine_set_nic(worker->engine, slot, &after.nics[slot]);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return 0;
}

void mrc_endpoint_read_link_events(struct mrc_endpoint *endpoint) {
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(endpoint->link_events, events, EVENT_BATCH, 0);
    for (int index = 0; index < count; index++) {
        if (events[index].data.fd == endpoint->watcher) {
            mrc_interfaces_drain(endpoint->watcher);
            mrc_endpoint_scan_links(endpoint);
            continue;
        }
        mrc_worker_enter(endpoint->workers[0]);
        mrc_turn_read_errors(endpoint->workers[0], events[index].data.fd);
        mrc_worker_leave(endpoint->workers[0]);
    }
}

int mrc_endpoint_watch_links(struct mrc_endpoint *endpoint) {
    if ((endpoint->link_events = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return errno;
    /* Without netlink, as in some sandboxes, a link that goes down is still found by its silence. */
    endpoint->watcher = mrc_interfaces_watch();
    int error = endpoint->watcher < 0 ? 0 : mrc_epoll_add(endpoint->link_events, endpoint->watcher, EPOLLIN);
    for (unsigned ev = 0; !error && ev < endpoint->settings.config.ev_count; ev++)
        error = mrc_epoll_add(endpoint->link_events, endpoint->sockets.ev_sockets[ev], EPOLLERR);
    return error;
}

int mrc_endpoint_deny(mrc_endpoint *endpoint, int64_t ev, bool denied) {
    MRC_REQUIRE_ENDPOINT(endpoint, "deny an EV");
    int count = endpoint->settings.config.ev_count, others = 0;
    if (ev < 0 || ev >= count)
        return mrc_fail(MRC_E_INVALID, "there is no EV %" PRId64 "; this endpoint has 0 to %d", ev,
                        count - 1);
    pthread_mutex_lock(&endpoint->lock);
    for (int other = 0; other < count; other++)
        others += other != ev && !endpoint->denied[other];
    if (others || !denied) {
        endpoint->denied[ev] = denied;
        MRC_EACH_WORKER(worker, endpoint)
        mrc_engine_deny(worker->engine, (unsigned)ev, denied);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return others || !denied ? MRC_OK : mrc_fail(MRC_E_INVALID, "EV %" PRId64 " is the last one allowed", ev);
}

int mrc_endpoint_drain(mrc_endpoint *endpoint, const char *interface, bool drained) {
    MRC_REQUIRE_ENDPOINT(endpoint, "drain an interface");
    MRC_REQUIRE(interface);
    const struct mrc_interfaces *interfaces = &endpoint->interfaces;
    char known[MRC_MAX_NICS * (MRC_INTERFACE_SIZE + 2)] = "";
    uint32_t device = 0;
    pthread_mutex_lock(&endpoint->lock);
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        if (!interfaces->nics[slot].device)
            continue;
        if (mrc_interfaces_first_slot(interfaces, interfaces->nics[slot].device) == slot)
            mrc_append(known, sizeof known, "%s%s", known[0] ? ", " : "", interfaces->names[slot]);
        if (strcmp(interfaces->names[slot], interface) == 0) {
            device = interfaces->nics[slot].device;
            endpoint->drained[slot] = drained ? device : 0;
        }
    }
    MRC_EACH_WORKER(worker, endpoint)
    if (device)
        mrc_engine_drain(worker->engine, device, drained);
    pthread_mutex_unlock(&endpoint->lock);
    if (!device)
        return mrc_fail(MRC_E_INVALID, "there is no interface %s; this endpoint uses %s",
                        mrc_quote(interface).text, known);
    return MRC_OK;
}
