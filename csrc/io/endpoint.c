/* Opening, closing and forking an endpoint, and following its links. */
#include "io/endpoint.h"

#include "io/driver.h"
#include "io/system.h"
#include "io/turn.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

enum {
    DEFAULT_SOCKET_BUFFER = 4 << 20,
    NEWS_BATCH = 32
};

/* The kernel charges up to twice a packet's size, and gives memory back a quarter of the buffer at a time. */
static const double USABLE_SHARE = 0.4;

static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t endpoints_lock = PTHREAD_MUTEX_INITIALIZER;
static struct mrc_link endpoints = {&endpoints, &endpoints};

static void close_descriptors(struct mrc_endpoint *endpoint) {
    mrc_ports_close(&endpoint->ports);
    int *descriptors[] = {&endpoint->signals.backlog, &endpoint->signals.finished,
                          &endpoint->signals.attention, &endpoint->news, &endpoint->watcher};
    for (size_t index = 0; index < sizeof descriptors / sizeof *descriptors; index++)
        mrc_close_descriptor(descriptors[index]);
    for (unsigned index = 0; index < endpoint->shard_count; index++) {
        mrc_close_descriptor(&endpoint->shards[index]->kick);
        mrc_close_descriptor(&endpoint->shards[index]->timer);
    }
}

static void lock_endpoints(void) {
    pthread_mutex_lock(&endpoints_lock);
}

static void unlock_endpoints(void) {
    pthread_mutex_unlock(&endpoints_lock);
}

/* The child has no engine threads, and its locks may be held by threads that it lacks. It sends nothing, and
 * lets go of the ports so that they close when the parent does. */
static void abandon_endpoints(void) {
    for (struct mrc_link *link; (link = mrc_list_pop(&endpoints));) {
        struct mrc_endpoint *endpoint = MRC_CONTAINER(link, struct mrc_endpoint, member);
        endpoint->forked = true;
        close_descriptors(endpoint);
    }
    unlock_endpoints();
}

static void install_fork_handlers(void) {
    pthread_atfork(lock_endpoints, unlock_endpoints, abandon_endpoints);
}

void mrc_options_defaults(struct mrc_options *options) {
    *options = (struct mrc_options){.socket_buffer = DEFAULT_SOCKET_BUFFER, .offloads = true};
    mrc_config_defaults(&options->config);
    memset(options->cpus, -1, sizeof options->cpus);
}

static void draw_random(void *owner, void *buffer, size_t size) {
    (void)owner;
    MRC_ASSERT(mrc_fill_random(buffer, size));
}

static bool same_nic(const struct mrc_nic *a, const struct mrc_nic *b) {
    return a->device == b->device && a->mtu == b->mtu && a->prefix == b->prefix && a->up == b->up;
}

static void apply_nics(struct mrc_shard *shard, const struct mrc_interfaces *interfaces) {
    mrc_engine_set_tunnels(shard->engine, &interfaces->tunnels);
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        if (!same_nic(&interfaces->nics[slot], &mrc_engine_context(shard->engine)->nics[slot]))
            mrc_engine_set_nic(shard->engine, slot, &interfaces->nics[slot]);
}

static void rescan(struct mrc_endpoint *endpoint) {
    mrc_interfaces_drain(endpoint->watcher);
    /* This thread alone changes the table, so it needs the lock only to store the result. */
    struct mrc_interfaces interfaces = endpoint->interfaces;
    if (mrc_interfaces_scan(&interfaces, &endpoint->options, endpoint->ports.router) != 0)
        return;
    pthread_mutex_lock(&endpoint->lock);
    endpoint->interfaces = interfaces;
    pthread_mutex_unlock(&endpoint->lock);
    for (unsigned index = 0; index < endpoint->shard_count; index++) {
        mrc_driver_enter(endpoint->shards[index]);
        apply_nics(endpoint->shards[index], &interfaces);
        mrc_driver_leave(endpoint->shards[index]);
    }
}

void mrc_endpoint_read_news(struct mrc_endpoint *endpoint) {
    struct epoll_event events[NEWS_BATCH];
    int count = epoll_wait(endpoint->news, events, NEWS_BATCH, 0);
    for (int index = 0; index < count; index++) {
        if (events[index].data.fd == endpoint->watcher) {
            rescan(endpoint);
            continue;
        }
        mrc_driver_enter(endpoint->shards[0]);
        mrc_turn_read_errors(endpoint->shards[0], events[index].data.fd);
        mrc_driver_leave(endpoint->shards[0]);
    }
}

static int watch(int set, int descriptor, uint32_t events) {
    struct epoll_event event = {.events = events, .data.fd = descriptor};
    return epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event) ? errno : 0;
}

static int open_news(struct mrc_endpoint *endpoint) {
    struct mrc_signals *signals = &endpoint->signals;
    if ((signals->backlog = mrc_signal_create()) < 0 || (signals->finished = mrc_signal_create()) < 0 ||
        (signals->attention = mrc_signal_create()) < 0 || (endpoint->news = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return errno;
    /* Without netlink, as in some sandboxes, a link that goes down is still found by its silence. */
    endpoint->watcher = mrc_interfaces_watch();
    int error = endpoint->watcher < 0 ? 0 : watch(endpoint->news, endpoint->watcher, EPOLLIN);
    for (unsigned ev = 0; !error && ev < endpoint->options.config.ev_count; ev++)
        error = watch(endpoint->news, endpoint->ports.sprayers[ev], EPOLLERR);
    return error;
}

static int add_shard(struct mrc_endpoint *endpoint) {
    struct mrc_shard *shard = aligned_alloc(_Alignof(struct mrc_shard), sizeof *shard);
    if (!shard)
        return ENOMEM;
    memset(shard, 0, sizeof *shard);
    struct mrc_config *config = &endpoint->options.config;
    config->shard = (uint8_t)endpoint->shard_count;
    if (!mrc_udp_receiver_init(&shard->receiver) ||
        !(shard->engine = mrc_engine_create(config, draw_random, shard))) {
        mrc_udp_receiver_free(&shard->receiver);
        free(shard);
        return ENOMEM;
    }
    shard->endpoint = endpoint;
    shard->index = endpoint->shard_count++;
    endpoint->shards[shard->index] = shard;
    shard->socket = endpoint->ports.listeners[shard->index];
    shard->sender = (struct mrc_udp_sender){
        .family = endpoint->ports.family, .segments = endpoint->ports.segments, .labels = true};
    shard->timer_at = MRC_NEVER;
    shard->thread_listens = true;
    pthread_mutex_init(&shard->lock, NULL);
    mrc_list_init(&shard->forwarded);
    mrc_list_init(&shard->followers);
    apply_nics(shard, &endpoint->interfaces);
    shard->timer = -1;
    if ((shard->kick = mrc_signal_create()) < 0 ||
        (shard->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return errno;
    return 0;
}

static int assemble(struct mrc_endpoint *endpoint) {
    struct mrc_options *options = &endpoint->options;
    options->failed = "read the system's random source";
    if (!mrc_fill_random(&options->config.instance, sizeof options->config.instance))
        return errno;
    options->config.instance |= 1; /* a dialler asks for 0 to mean any */
    int error = mrc_ports_open(&endpoint->ports, options);
    if (error)
        return error;
    options->config.receive_buffer = (uint32_t)(endpoint->ports.receive_buffer * USABLE_SHARE);
    options->failed = "create the endpoint's descriptors";
    if ((error = open_news(endpoint)))
        return error;
    options->failed = "list the network interfaces";
    if ((error = mrc_interfaces_scan(&endpoint->interfaces, options, endpoint->ports.router)))
        return error;
    options->failed = "create an engine";
    while (!error && endpoint->shard_count < options->config.shard_count)
        error = add_shard(endpoint);
    endpoint->has_spare_cpu = sysconf(_SC_NPROCESSORS_ONLN) > 1;
    for (unsigned index = 0; !error && index < endpoint->shard_count; index++) {
        options->failed = "start an engine thread";
        error = mrc_driver_start(endpoint->shards[index], options->cpus[index]);
    }
    return error;
}

int mrc_endpoint_open(struct mrc_options *options, struct mrc_endpoint **result,
                      struct mrc_signals *signals) {
    struct mrc_endpoint *endpoint = calloc(1, sizeof *endpoint);
    options->failed = "allocate the endpoint";
    if (!endpoint)
        return ENOMEM;
    endpoint->options = *options;
    endpoint->signals = (struct mrc_signals){-1, -1, -1, -1};
    endpoint->news = endpoint->watcher = -1;
    endpoint->references = 1;
    mrc_ports_init(&endpoint->ports);
    pthread_mutex_init(&endpoint->lock, NULL);
    pthread_mutex_init(&endpoint->closing, NULL);
    pthread_mutex_init(&endpoint->forwarding, NULL);
    pthread_once(&fork_handlers_once, install_fork_handlers);
    /* A fork waits for this, so that no child inherits a descriptor that it cannot find. */
    lock_endpoints();
    mrc_link_before(&endpoints, &endpoint->member);
    int error = assemble(endpoint);
    unlock_endpoints();
    if (error) {
        options->failed = endpoint->options.failed;
        mrc_endpoint_release(endpoint);
        return error;
    }
    *options = endpoint->options;
    *signals = endpoint->signals;
    signals->socket = endpoint->shard_count == 1 ? endpoint->shards[0]->socket : -1;
    *result = endpoint;
    return 0;
}

void mrc_endpoint_close(struct mrc_endpoint *endpoint) {
    if (endpoint->forked)
        return;
    pthread_mutex_lock(&endpoint->closing);
    pthread_mutex_lock(&endpoint->lock);
    bool was_closed = endpoint->closed;
    endpoint->closed = true;
    pthread_mutex_unlock(&endpoint->lock);
    if (!was_closed) {
        for (unsigned index = 0; index < endpoint->shard_count; index++)
            mrc_driver_stop(endpoint->shards[index]);
        for (unsigned index = 0; index < endpoint->shard_count; index++)
            mrc_udp_receiver_free(&endpoint->shards[index]->receiver);
        lock_endpoints();
        close_descriptors(endpoint);
        unlock_endpoints();
    }
    pthread_mutex_unlock(&endpoint->closing);
}

void mrc_endpoint_unreference(struct mrc_endpoint *endpoint) {
    if (--endpoint->references)
        return;
    lock_endpoints();
    mrc_unlink(&endpoint->member);
    unlock_endpoints();
    for (unsigned index = 0; index < endpoint->shard_count; index++) {
        struct mrc_shard *shard = endpoint->shards[index];
        mrc_turn_drop_forwarded(shard);
        mrc_engine_destroy(shard->engine);
        pthread_mutex_destroy(&shard->lock);
        free(shard);
    }
    pthread_mutex_destroy(&endpoint->lock);
    pthread_mutex_destroy(&endpoint->closing);
    pthread_mutex_destroy(&endpoint->forwarding);
    mrc_aliases_free(&endpoint->aliases);
    free(endpoint);
}

void mrc_endpoint_release(struct mrc_endpoint *endpoint) {
    if (endpoint->forked)
        return;
    mrc_endpoint_close(endpoint);
    mrc_endpoint_unreference(endpoint);
}
