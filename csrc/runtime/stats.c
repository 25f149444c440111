/* What an endpoint and its connections tell about themselves. */
#include "runtime/connection.h"
#include "runtime/sized.h"
#include "runtime/text.h"
#include "util/address.h"

#include <inttypes.h>
#include <stdlib.h>

int mrc_endpoint_get_info(mrc_endpoint *endpoint, struct mrc_endpoint_info *info, size_t size) {
    MRC_REQUIRE_ENDPOINT(endpoint, "describe the endpoint");
    if (mrc_check_sized(info, size, "info") != MRC_OK)
        return MRC_E_INVALID;
    const struct mrc_config *config = &endpoint->settings.config;
    struct mrc_endpoint_info ours = {.instance = config->instance,
                                     .peer_timeout_ns = config->peer_timeout_ns,
                                     .port = config->port,
                                     .ev_count = config->ev_count,
                                     .threads = config->shard_count};
    mrc_copy_sized(info, size, &ours, sizeof ours);
    return MRC_OK;
}

int mrc_endpoint_get_stats(mrc_endpoint *endpoint, struct mrc_endpoint_stats *stats, size_t size) {
    MRC_REQUIRE_ENDPOINT(endpoint, "read statistics");
    if (mrc_check_sized(stats, size, "stats") != MRC_OK)
        return MRC_E_INVALID;
    struct mrc_endpoint_stats ours = {.receive_buffer = endpoint->sockets.receive_buffer,
                                      .send_buffer = endpoint->sockets.send_buffer};
    MRC_EACH_WORKER(worker, endpoint) {
        mrc_engine_add_stats(worker->engine, &ours);
        ours.socket_drops += worker->drops;
        ours.truncated_reads += worker->truncated;
        ours.send_errors += worker->sender.errors;
        ours.unsegmented_sends += worker->sender.unsegmented_sends;
    }
    mrc_copy_sized(stats, size, &ours, sizeof ours);
    return MRC_OK;
}

int mrc_endpoint_get_interfaces(mrc_endpoint *endpoint, struct mrc_array *interfaces) {
    MRC_REQUIRE_ENDPOINT(endpoint, "list the interfaces");
    MRC_REQUIRE(interfaces);
    if (mrc_check_array(interfaces, "interfaces") != MRC_OK)
        return MRC_E_INVALID;
    struct mrc_interfaces table = mrc_endpoint_interfaces(endpoint);
    struct mrc_interface ours[MRC_MAX_NICS];
    size_t count = 0;
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &table.nics[slot];
        ours[count] = (struct mrc_interface){.address = nic->address,
                                             .device = nic->device,
                                             .up = nic->up,
                                             .tunnel = mrc_tunnels_include(&table.tunnels, nic->device)};
        memcpy(ours[count].name, table.names[slot], MRC_INTERFACE_SIZE);
        count += nic->device && !nic->gone;
    }
    mrc_fill_array(interfaces, ours, sizeof *ours, count);
    return MRC_OK;
}

enum scope {
    GLOBAL,
    LINK,
    HOST
};

static enum scope scope_of(const struct mrc_address *address) {
    return mrc_address_is_loopback(address) ? HOST : mrc_address_is_link_local(address) ? LINK : GLOBAL;
}

/* Those that are up come first. */
static void list_hosts(char *text, const struct mrc_endpoint *endpoint, const struct mrc_interfaces *table,
                       enum scope scope) {
    for (int up = 1; up >= 0; up--)
        for (const struct mrc_nic *nic = table->nics; nic < table->nics + MRC_MAX_NICS; nic++)
            if (nic->device && !nic->gone && nic->up == up && mrc_address_is_usable(&nic->address) &&
                scope_of(&nic->address) == scope)
                mrc_append(text, MRC_ADDRESS_SIZE, "%s%s", text[0] ? "," : "",
                           mrc_format_host(&nic->address, endpoint->settings.config.port).text);
}

int mrc_endpoint_get_address(mrc_endpoint *endpoint, char *address, size_t size) {
    MRC_REQUIRE_ENDPOINT(endpoint, "list the interfaces");
    MRC_REQUIRE(address);
    struct mrc_interfaces table = mrc_endpoint_interfaces(endpoint);
    char text[MRC_ADDRESS_SIZE] = "";
    list_hosts(text, endpoint, &table, GLOBAL);
    if (!text[0]) {
        list_hosts(text, endpoint, &table, HOST);
        list_hosts(text, endpoint, &table, LINK);
    }
    if (!text[0])
        mrc_append(text, sizeof text, "127.0.0.1:%u", endpoint->settings.config.port);
    MRC_ASSERT(mrc_append(text, sizeof text, "#%016" PRIx64, endpoint->settings.config.instance));
    if (!mrc_word_copy(mrc_word_of(text), address, size))
        return mrc_fail(MRC_E_TOO_SMALL, "the address needs %zu bytes, not %zu", strlen(text) + 1, size);
    return MRC_OK;
}

static int open_descriptor(struct mrc_endpoint *endpoint, const int *descriptor) {
    struct mrc_worker *worker = mrc_worker_enter_nth(endpoint, 0);
    int number = worker->closed ? -1 : *descriptor;
    mrc_worker_leave(worker);
    return number < 0 ? mrc_fail_to(MRC_E_CLOSED, "wait") : number;
}

int mrc_endpoint_accept_fd(mrc_endpoint *endpoint) {
    MRC_REQUIRE_ENDPOINT(endpoint, "wait");
    return open_descriptor(endpoint, &endpoint->backlog_signal);
}

int mrc_endpoint_log_fd(mrc_endpoint *endpoint) {
    MRC_REQUIRE_ENDPOINT(endpoint, "wait");
    return open_descriptor(endpoint, &endpoint->log_signal);
}

int mrc_connection_get_info(mrc_connection *connection, struct mrc_connection_info *info, size_t size) {
    MRC_REQUIRE_CONNECTION(connection);
    if (mrc_check_sized(info, size, "info") != MRC_OK)
        return MRC_E_INVALID;
    mrc_worker_enter(connection->worker);
    struct mrc_connection_info ours = mrc_conn_describe(connection->conn);
    mrc_worker_leave(connection->worker);
    mrc_copy_sized(info, size, &ours, sizeof ours);
    return MRC_OK;
}

int mrc_connection_get_stats(mrc_connection *connection, struct mrc_connection_stats *stats, size_t size,
                             struct mrc_array *planes, struct mrc_array *paths) {
    MRC_REQUIRE_CONNECTION(connection);
    if (mrc_check_sized(stats, size, "stats") != MRC_OK || mrc_check_array(planes, "planes") != MRC_OK ||
        mrc_check_array(paths, "paths") != MRC_OK)
        return MRC_E_INVALID;
    struct mrc_endpoint *endpoint = connection->worker->endpoint;
    struct mrc_connection_stats ours;
    struct mrc_plane_stats our_planes[MRC_MAX_PLANES];
    struct mrc_path_stats *our_paths =
        paths ? calloc(endpoint->settings.config.ev_count, sizeof *our_paths) : NULL;
    if (paths && !our_paths)
        return mrc_fail_to(MRC_E_MEMORY, "read statistics");
    mrc_worker_enter(connection->worker);
    mrc_conn_get_stats(connection->conn, &ours, our_planes, our_paths);
    mrc_worker_leave(connection->worker);
    mrc_copy_sized(stats, size, &ours, sizeof ours);
    if (planes) {
        struct mrc_interfaces table = mrc_endpoint_interfaces(endpoint);
        for (unsigned index = 0; index < ours.plane_count; index++)
            mrc_interfaces_name(&table, our_planes[index].route.device, our_planes[index].interface);
        mrc_fill_array(planes, our_planes, sizeof *our_planes, ours.plane_count);
    }
    if (paths)
        mrc_fill_array(paths, our_paths, sizeof *our_paths, ours.path_count);
    free(our_paths);
    return MRC_OK;
}
