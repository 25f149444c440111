/* Dialling, accepting and letting go. */
#include "runtime/connection.h"

#include "runtime/request.h"
#include "runtime/secret.h"
#include "runtime/text.h"
#include "util/address.h"

#include <poll.h>
#include <stdlib.h>

static const uint64_t SHORTEST_DIAL = MRC_MILLISECOND;
static const uint64_t RESOLVE_RETRY = 250 * MRC_MILLISECOND;
static const uint64_t ACCEPT_SLICE = 50 * MRC_MILLISECOND; /* closing an endpoint does not wake a poll */

struct mrc_connection_info mrc_conn_describe(const struct mrc_conn *conn) {
    struct mrc_connection_info info;
    mrc_conn_get_info(conn, &info);
    memcpy(info.peer, mrc_format_host(&info.route.remote, info.peer_port).text, sizeof info.peer);
    return info;
}

static void adopt(struct mrc_connection *connection, struct mrc_worker *worker) {
    connection->kind = MRC_IS_CONNECTION;
    connection->worker = worker;
    mrc_list_init(&connection->revocable);
    worker->endpoint->references++;
}

static bool is_own(const struct mrc_interfaces *interfaces, const struct mrc_address *address) {
    bool own = false;
    for (const struct mrc_nic *nic = interfaces->nics; nic < interfaces->nics + MRC_MAX_NICS; nic++)
        own |= nic->device && !nic->gone && mrc_address_equal(&nic->address, address);
    return own && !mrc_address_is_loopback(address) && !mrc_address_is_link_local(address);
}

/* Drops what both hosts have, such as a container bridge's address, unless the peer is on this host. */
static void drop_own_addresses(struct mrc_dial_plan *plan, const struct mrc_interfaces *interfaces) {
    size_t kept = 0;
    for (size_t index = 0; index < plan->count; index++)
        if (!is_own(interfaces, &plan->targets[index].route.remote))
            plan->targets[kept++] = plan->targets[index];
    plan->count = kept ? kept : plan->count;
}

static int dial_out(struct mrc_endpoint *endpoint, struct mrc_connection *connection,
                    struct mrc_dial_plan *plan, uint64_t deadline, struct mrc_request *request) {
    struct mrc_worker *worker = endpoint->workers[endpoint->next_worker++ % endpoint->worker_count];
    int status = MRC_E_CLOSED;
    pthread_mutex_lock(&endpoint->lock);
    drop_own_addresses(plan, &endpoint->interfaces);
    mrc_worker_enter(worker);
    plan->timeout_ns = mrc_max(mrc_sub_sat(deadline, worker->now), SHORTEST_DIAL);
    if (!endpoint->closed && !endpoint->shutting_down)
        status = mrc_engine_connect(worker->engine, plan, &connection->conn);
    if (status == MRC_OK) {
        adopt(connection, worker);
        MRC_ASSERT(mrc_request_post(request, connection) == MRC_OK);
    }
    mrc_worker_leave(worker);
    pthread_mutex_unlock(&endpoint->lock);
    if (status == MRC_E_LIMIT)
        return mrc_fail(MRC_E_CONNECT, "cannot connect to %s: an engine thread holds at most %d connections",
                        connection->dial->written, MRC_MAX_CONNECTIONS);
    return status == MRC_OK ? status : mrc_fail_to(status, "connect");
}

static int connect_to(mrc_endpoint *endpoint, const char *address, const char *secret, int64_t timeout_ns,
                      bool retries, mrc_connection **connection, struct mrc_outlet outlet) {
    struct mrc_connection *made = calloc(1, sizeof *made + sizeof *made->dial);
    if (!made)
        return mrc_fail_to(MRC_E_MEMORY, "connect");
    made->dial = (struct mrc_dial *)(made + 1);
    made->dial->started_at = mrc_now();
    uint64_t deadline = mrc_deadline(made->dial->started_at, timeout_ns);
    struct mrc_request *request = NULL;
    struct mrc_dial_plan plan;
    int status;
    while ((status = mrc_targets_resolve(&plan, made->dial->written, address)) == MRC_E_CONNECT && retries &&
           mrc_now() + RESOLVE_RETRY < deadline && !endpoint->shutting_down)
        poll(NULL, 0, (int)(RESOLVE_RETRY / MRC_MILLISECOND));
    plan.retries = retries;
    plan.has_key = secret;
    if (status == MRC_OK && secret)
        status = *secret && endpoint->security.crypto
                     ? mrc_secret_derive(secret, strlen(secret), plan.key)
                     : mrc_fail(MRC_E_INVALID, *secret ? "the endpoint has neither a key nor encryption"
                                                       : "secret is empty");
    made->peer_instance = plan.instance;
    if (status == MRC_OK)
        status = mrc_request_create(endpoint, MRC_CONNECT, 0, outlet, &request);
    if (status == MRC_OK && (status = dial_out(endpoint, made, &plan, deadline, request)) != MRC_OK)
        mrc_request_discard(request);
    explicit_bzero(plan.key, sizeof plan.key);
    if (status == MRC_OK)
        *connection = made;
    else
        free(made);
    return status;
}

int mrc_connect(mrc_endpoint *endpoint, const char *address, int64_t timeout_ns, mrc_connection **connection,
                mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    return mrc_connect_with_secret(endpoint, address, NULL, timeout_ns, connection, cq, user, result);
}

int mrc_connect_with_secret(mrc_endpoint *endpoint, const char *address, const char *secret,
                            int64_t timeout_ns, mrc_connection **connection, mrc_cq *cq, uint64_t user,
                            struct mrc_result *result) {
    MRC_REQUIRE(connection);
    *connection = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "connect");
    MRC_REQUIRE(address);
    return connect_to(endpoint, address, secret, timeout_ns, false, connection,
                      (struct mrc_outlet){cq, user, result});
}

int mrc_connect_retrying(mrc_endpoint *endpoint, const char *address, int64_t timeout_ns,
                         mrc_connection **connection, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE(connection);
    *connection = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "connect");
    MRC_REQUIRE(address);
    return connect_to(endpoint, address, NULL, timeout_ns, true, connection,
                      (struct mrc_outlet){cq, user, result});
}

static int take_from_backlog(struct mrc_endpoint *endpoint, struct mrc_connection *connection, int *signal) {
    int status = endpoint->shutting_down ? MRC_E_CLOSED : MRC_PENDING;
    mrc_endpoint_reset_signal(endpoint, &endpoint->backlog_signal);
    MRC_EACH_WORKER(worker, endpoint) {
        worker->backlog_signalled = false;
        *signal = worker->closed ? -1 : endpoint->backlog_signal;
        if (status == MRC_PENDING && (connection->conn = mrc_engine_accept(worker->engine))) {
            adopt(connection, worker);
            status = MRC_OK;
        }
    }
    return status;
}

int mrc_accept(mrc_endpoint *endpoint, int64_t timeout_ns, mrc_connection **connection) {
    MRC_REQUIRE(connection);
    *connection = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "accept");
    if (!endpoint->settings.config.listening)
        return mrc_fail(MRC_E_INVALID,
                        "cannot accept: the endpoint has no port; open it with port=0 or a port number");
    struct mrc_connection *made = calloc(1, sizeof *made);
    if (!made)
        return mrc_fail_to(MRC_E_MEMORY, "accept");
    struct pollfd backlog = {.events = POLLIN};
    uint64_t deadline = mrc_deadline(mrc_now(), timeout_ns), left;
    int status;
    while ((status = take_from_backlog(endpoint, made, &backlog.fd)) == MRC_PENDING &&
           (left = mrc_sub_sat(deadline, mrc_now()))) {
        struct timespec slice = mrc_to_timespec(mrc_min(left, ACCEPT_SLICE));
        if (ppoll(&backlog, 1, &slice, NULL) < 0 && endpoint->interruptible)
            break;
    }
    if (status == MRC_OK)
        *connection = made;
    else
        free(made);
    return status < MRC_OK ? mrc_fail_to(status, "accept") : status;
}

int mrc_abort(mrc_connection *connection) {
    MRC_REQUIRE_CONNECTION(connection);
    struct mrc_worker *worker = connection->worker;
    mrc_worker_enter(worker);
    mrc_conn_acknowledge_close(connection->conn);
    mrc_conn_close(connection->conn, 0);
    mrc_worker_awaited(worker);
    mrc_worker_finish_deferred(worker);
    mrc_worker_leave(worker);
    return MRC_OK;
}

void mrc_connection_release(mrc_connection *connection) {
    if (!mrc_handle_is(connection, MRC_IS_CONNECTION) || connection->worker->endpoint->forked)
        return;
    struct mrc_worker *worker = connection->worker;
    struct mrc_endpoint *endpoint = worker->endpoint;
    mrc_worker_enter(worker);
    mrc_requests_detach(connection);
    mrc_conn_release(connection->conn);
    mrc_worker_leave(worker);
    connection->kind = 0;
    free(connection);
    mrc_endpoint_unreference(endpoint);
}
