/* Follows an endpoint's links, and the operator's overrides of them. */
#include "runtime/text.h"
#include "runtime/turn.h"

#include <inttypes.h>

static bool same_nic(const struct mrc_nic *a, const struct mrc_nic *b) {
    return mrc_address_equal(&a->address, &b->address) && a->device == b->device && a->vrf == b->vrf &&
           a->mtu == b->mtu && a->prefix == b->prefix && a->up == b->up && a->gone == b->gone &&
           a->uplink == b->uplink && a->named == b->named;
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
    struct mrc_links links;
    int error = mrc_links_read(&links);
    if (!error && !mrc_interfaces_choose(&after, &links, &endpoint->settings.selection))
        error = ENOMEM;
    /* Only then do routes decide which devices are in the table. */
    if (links.has_hosted)
        mrc_links_watch_routes(endpoint->watcher);
    mrc_links_free(&links);
    if (error)
        return error;
    mrc_router_forget(&endpoint->router);
    if (memcmp(&before.tunnels, &after.tunnels, sizeof after.tunnels) == 0 &&
        memcmp(before.names, after.names, sizeof after.names) == 0) {
        unsigned slot = 0;
        while (slot < MRC_MAX_NICS && same_nic(&after.nics[slot], &before.nics[slot]))
            slot++;
        if (slot == MRC_MAX_NICS)
            return 0;
    }
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        if (after.nics[slot].vrf)
            mrc_sockets_join_vrf(&endpoint->sockets, &endpoint->settings, after.nics[slot].vrf);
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
