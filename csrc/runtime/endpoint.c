/* Opening, closing and forking an endpoint. */
#include "runtime/endpoint.h"

#include "os/crypto.h"
#include "runtime/explain.h"
#include "runtime/key_file.h"
#include "runtime/options.h"
#include "runtime/selection.h"
#include "runtime/text.h"
#include "runtime/turn.h"
#include "util/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    OTHER_DESCRIPTORS = 12 /* besides one for each EV */
};

/* The kernel charges up to twice a packet's size, and gives memory back a quarter of the buffer at a time. */
static const double USABLE_SHARE = 0.4;
static const int64_t ABORT_GRACE = 50 * MRC_MILLISECOND; /* for telling the peers */

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t endpoints_lock = PTHREAD_MUTEX_INITIALIZER;
static struct mrc_list endpoints = {&endpoints, &endpoints};

static void close_descriptors(struct mrc_endpoint *endpoint) {
    mrc_sockets_close(&endpoint->sockets);
    mrc_router_close(&endpoint->router);
    mrc_admin_close(&endpoint->admin);
    int *descriptors[] = {&endpoint->backlog_signal, &endpoint->log_signal, &endpoint->watcher};
    for (size_t index = 0; index < sizeof descriptors / sizeof *descriptors; index++)
        mrc_close_descriptor(descriptors[index]);
    for (unsigned index = 0; index < endpoint->worker_count; index++) {
        mrc_close_descriptor(&endpoint->workers[index]->kick);
        mrc_close_descriptor(&endpoint->workers[index]->timer);
        mrc_close_descriptor(&endpoint->workers[index]->shm.socket);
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
    for (struct mrc_list *link; (link = mrc_list_pop(&endpoints));) {
        struct mrc_endpoint *endpoint = MRC_CONTAINER(link, struct mrc_endpoint, member);
        endpoint->forked = true;
        close_descriptors(endpoint);
    }
    unlock_endpoints();
}

static void report(int status) {
    if (status != MRC_OK)
        fprintf(stderr, "mrc: %s\n", mrc_last_error());
}

/* Finishing the work is not safe: its buffers may have been on the stack of `main`. */
static void abort_endpoints(void) {
    for (;;) {
        struct mrc_endpoint *open = NULL;
        lock_endpoints();
        MRC_EACH(link, &endpoints) {
            struct mrc_endpoint *endpoint = MRC_CONTAINER(link, struct mrc_endpoint, member);
            open = open || endpoint->backlog_signal < 0 ? open : endpoint;
        }
        if (open)
            open->references++;
        unlock_endpoints();
        if (!open)
            return;
        report(mrc_endpoint_abort(open));
        mrc_endpoint_unreference(open);
    }
}

static void install_handlers(void) {
    pthread_atfork(lock_endpoints, unlock_endpoints, abandon_endpoints);
    atexit(abort_endpoints);
}

/* 0 or an errno. */
static int open_descriptors(struct mrc_endpoint *endpoint) {
    struct mrc_settings *settings = &endpoint->settings;
    settings->failed = "read the system's random source";
    if (!mrc_fill_random(&settings->config.instance, sizeof settings->config.instance))
        return errno;
    settings->config.instance |= 1; /* a dialler asks for 0 to mean any */
    int error = mrc_sockets_open(&endpoint->sockets, settings);
    if (error)
        return error;
    settings->config.receive_buffer = (uint32_t)(endpoint->sockets.receive_buffer * USABLE_SHARE);
    settings->failed = "create the endpoint's descriptors";
    if ((endpoint->backlog_signal = mrc_signal_create()) < 0 ||
        (endpoint->log_signal = mrc_signal_create()) < 0)
        return errno;
    endpoint->watcher = mrc_links_watch();
    if ((error = mrc_router_open(&endpoint->router, endpoint->sockets.family)) ||
        (error = mrc_admin_open(&endpoint->admin, settings->config.port)))
        return error;
    settings->failed = "create an engine";
    while (!error && endpoint->worker_count < settings->config.shard_count)
        error = mrc_worker_create(endpoint);
    if (error)
        return error;
    settings->failed = "list the network interfaces";
    return mrc_endpoint_scan_links(endpoint);
}

static int fail_to_open(const struct mrc_settings *settings, int error) {
    int status = mrc_fail_errno(error, settings->failed);
    struct rlimit limit;
    if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        return mrc_fail(status,
                        "%s; an endpoint needs about %d descriptors and the limit (ulimit -n) is %llu, so "
                        "raise it or lower `paths`",
                        mrc_last_error(), settings->config.ev_count + OTHER_DESCRIPTORS,
                        (unsigned long long)limit.rlim_cur);
    if (strstr(settings->failed, "port"))
        return mrc_fail(status, "%s (port %u)", mrc_last_error(), settings->config.port);
    return status;
}

/* A name may lack an address for now, as when its link is down, but something has to be usable. */
static int check_interfaces(struct mrc_endpoint *endpoint) {
    const struct mrc_selection *selection = &endpoint->settings.selection;
    char entries[MRC_ADDRESS_SIZE] = "";
    for (size_t index = 0; index < selection->count; index++) {
        const struct mrc_selector *entry = &selection->entries[index];
        mrc_append(entries, sizeof entries, "%s%s%s", index ? "," : "",
                   entry->excludes && !(index && selection->entries[0].excludes) ? "^" : "", entry->text);
        if (mrc_selector_is_suspect(entry)) {
            mrc_worker_enter(endpoint->workers[0]);
            mrc_engine_log(
                endpoint->workers[0]->engine,
                (struct mrc_log_entry){.kind = MRC_EVENT_NOTHING_EXCLUDED, .detail = (uint16_t)index});
            mrc_worker_leave(endpoint->workers[0]);
        }
    }
    if (!selection->count || (endpoint->interfaces.nics[0].device && !endpoint->interfaces.nics[0].gone))
        return MRC_OK;
    return mrc_fail(MRC_E_INVALID, "none of the interfaces that %s selects has an IP address",
                    mrc_quote(entries).text);
}

static int start(struct mrc_endpoint *endpoint, const struct mrc_choices *choices) {
    /* A fork waits for this, so that no child inherits a descriptor that it cannot find. */
    lock_endpoints();
    mrc_link_before(&endpoints, &endpoint->member);
    int error = open_descriptors(endpoint);
    unlock_endpoints();
    int status = error ? fail_to_open(&endpoint->settings, error) : check_interfaces(endpoint);
    for (int ev = 0; status == MRC_OK && ev < MRC_MAX_EVS; ev++)
        if (choices->denied[ev])
            status = mrc_endpoint_deny(endpoint, ev, true);
    for (unsigned index = 0; status == MRC_OK && index < endpoint->worker_count; index++)
        if ((error = mrc_worker_start(endpoint->workers[index], choices->cpus[index])))
            status = mrc_fail_errno(error, "start an engine thread");
    if (status == MRC_OK && (error = mrc_admin_start(endpoint, choices->log_level)))
        status = mrc_fail_errno(error, "start the endpoint's service thread");
    return status;
}

/* A public endpoint needs no key, but uses one that it has for closed peers. */
static int secure(struct mrc_endpoint *endpoint, const mrc_options *options) {
    const struct mrc_choices *choices = &options->choices;
    struct mrc_secret_text saved;
    bool has_key = options->secret || !choices->is_public || mrc_key_file_exists();
    int status = has_key || choices->encrypts ? mrc_secret_need_crypto() : MRC_OK;
    if (status == MRC_OK && options->secret)
        status = mrc_secret_derive(options->secret, options->secret_size, endpoint->key);
    else if (status == MRC_OK && has_key && (status = mrc_key_file_load(&saved)) == MRC_OK)
        status = mrc_secret_derive(saved.text, strlen(saved.text), endpoint->key);
    mrc_wipe(&saved, sizeof saved);
    if (status != MRC_OK && choices->is_public && !options->secret) {
        has_key = false;
        status = choices->encrypts ? mrc_secret_need_crypto() : MRC_OK;
    }
    endpoint->security = (struct mrc_security){.crypto = has_key || choices->encrypts ? &mrc_libcrypto : NULL,
                                               .key = has_key ? endpoint->key : NULL,
                                               .closed = !choices->is_public,
                                               .encrypts = choices->encrypts,
                                               .has_aegis = choices->allows_aegis && mrc_aegis_available()};
    return status;
}

static struct mrc_endpoint *allocate(const struct mrc_choices *choices) {
    struct mrc_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return NULL;
    endpoint->kind = MRC_IS_ENDPOINT;
    endpoint->settings = choices->settings;
    endpoint->interruptible = choices->interruptible;
    endpoint->late_acks = choices->late_acks;
    endpoint->splices = choices->splices;
    endpoint->cpu_count = (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
    endpoint->has_spare_cpu = endpoint->cpu_count > 1;
    endpoint->backlog_signal = endpoint->log_signal = endpoint->watcher = -1;
    endpoint->references = 1;
    mrc_sockets_init(&endpoint->sockets);
    mrc_admin_init(&endpoint->admin);
    mrc_router_init(&endpoint->router);
    pthread_mutex_init(&endpoint->lock, NULL);
    pthread_mutex_init(&endpoint->closing, NULL);
    pthread_mutex_init(&endpoint->forwarding, NULL);
    pthread_mutex_init(&endpoint->events.lock, NULL);
    return endpoint;
}

static void stop(struct mrc_endpoint *endpoint) {
    pthread_mutex_lock(&endpoint->closing);
    pthread_mutex_lock(&endpoint->lock);
    bool was_closed = endpoint->closed;
    endpoint->closed = true;
    pthread_mutex_unlock(&endpoint->lock);
    if (!was_closed) {
        mrc_admin_stop(&endpoint->admin);
        for (unsigned index = 0; index < endpoint->worker_count; index++)
            mrc_worker_stop(endpoint->workers[index]);
        for (unsigned index = 0; index < endpoint->worker_count; index++)
            mrc_worker_free_lanes(endpoint->workers[index]);
        lock_endpoints();
        close_descriptors(endpoint);
        unlock_endpoints();
    }
    pthread_mutex_unlock(&endpoint->closing);
}

static int open_with(const mrc_options *options, mrc_endpoint **endpoint) {
    struct mrc_choices choices;
    int status = mrc_options_resolve(options, &choices);
    if (status != MRC_OK)
        return status;
    struct mrc_endpoint *opened = allocate(&choices);
    if (!opened)
        return mrc_fail_to(MRC_E_MEMORY, "allocate the endpoint");
    status = secure(opened, options);
    pthread_once(&handlers_once, install_handlers);
    if (status == MRC_OK && (status = start(opened, &choices)) == MRC_OK) {
        *endpoint = opened;
        return MRC_OK;
    }
    int error = errno;
    stop(opened);
    mrc_endpoint_unreference(opened);
    errno = error;
    return status;
}

int mrc_endpoint_open(const mrc_options *options, mrc_endpoint **endpoint) {
    MRC_REQUIRE(endpoint);
    *endpoint = NULL;
    if (options)
        MRC_REQUIRE_HANDLE(options, MRC_IS_OPTIONS);
    mrc_options *complete = NULL;
    int status = mrc_options_copy(options, &complete);
    if (status == MRC_OK && complete->choices.reads_environment)
        status = mrc_options_read_environment(complete, NULL);
    if (status == MRC_OK)
        status = open_with(complete, endpoint);
    int error = errno;
    mrc_options_release(complete);
    errno = error;
    return status;
}

static bool is_quiet(const struct mrc_worker *worker, const void *subject) {
    (void)subject;
    return mrc_engine_count(worker->engine) == 0;
}

static bool close_connections(struct mrc_endpoint *endpoint, uint64_t linger_ns, int64_t timeout_ns) {
    uint64_t deadline = mrc_deadline(mrc_now(), timeout_ns);
    bool again = atomic_exchange(&endpoint->shutting_down, true), quiet = true;
    MRC_EACH_WORKER(worker, endpoint) {
        if (!again || !linger_ns)
            mrc_engine_close_all(worker->engine, linger_ns);
        mrc_worker_awaited(worker);
    }
    MRC_EACH_WORKER(worker, endpoint)
        quiet = quiet && mrc_worker_wait(worker, &(struct mrc_goal){.is_reached = is_quiet}, deadline);
    return quiet;
}

int mrc_endpoint_shutdown(mrc_endpoint *endpoint, int64_t timeout_ns) {
    MRC_REQUIRE_ENDPOINT(endpoint, "close");
    return close_connections(endpoint, endpoint->settings.config.peer_timeout_ns, timeout_ns) ? MRC_OK
                                                                                              : MRC_PENDING;
}

static int finish_closing(struct mrc_endpoint *endpoint) {
    struct mrc_losses losses = {0};
    stop(endpoint);
    MRC_EACH_WORKER(worker, endpoint)
        mrc_engine_take_losses(worker->engine, &losses);
    return mrc_explain_losses(endpoint, &losses);
}

int mrc_endpoint_close(mrc_endpoint *endpoint) {
    MRC_REQUIRE_ENDPOINT(endpoint, "close");
    while (mrc_endpoint_shutdown(endpoint, MRC_FOREVER) == MRC_PENDING)
        continue;
    return finish_closing(endpoint);
}

int mrc_endpoint_abort(mrc_endpoint *endpoint) {
    MRC_REQUIRE_ENDPOINT(endpoint, "close");
    close_connections(endpoint, 0, ABORT_GRACE);
    return finish_closing(endpoint);
}

void mrc_endpoint_reset_signal(struct mrc_endpoint *endpoint, const int *signal) {
    struct mrc_worker *worker = mrc_worker_enter_nth(endpoint, 0);
    if (!worker->closed)
        mrc_signal_reset(*signal);
    mrc_worker_leave(worker);
}

void mrc_endpoint_unreference(struct mrc_endpoint *endpoint) {
    if (--endpoint->references)
        return;
    MRC_ASSERT(endpoint->closed);
    lock_endpoints();
    mrc_unlink(&endpoint->member);
    unlock_endpoints();
    for (unsigned index = 0; index < endpoint->worker_count; index++)
        mrc_worker_destroy(endpoint->workers[index]);
    pthread_mutex_destroy(&endpoint->lock);
    pthread_mutex_destroy(&endpoint->closing);
    pthread_mutex_destroy(&endpoint->forwarding);
    pthread_mutex_destroy(&endpoint->events.lock);
    mrc_aliases_free(&endpoint->aliases);
    pthread_mutex_destroy(&endpoint->router.lock);
    mrc_wipe(endpoint->key, sizeof endpoint->key);
    free(endpoint);
}

void mrc_endpoint_release(mrc_endpoint *endpoint) {
    if (!mrc_handle_is(endpoint, MRC_IS_ENDPOINT) || endpoint->forked)
        return;
    report(mrc_endpoint_close(endpoint));
    endpoint->kind = 0;
    mrc_endpoint_unreference(endpoint);
}
