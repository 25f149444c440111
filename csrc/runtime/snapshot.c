#include "runtime/snapshot.h"

#include "runtime/connection.h"

#include <stdlib.h>

#define COUNT(json, record, field) mrc_json_count(json, #field, (record)->field)

static const char *const plane_states[] = {"up", "silent", "link_down", "drained"};
static const char *const path_states[] = {"good", "skip", "assumed_bad", "denied"};

/* One look at an endpoint. A connection is copied under its lock, and written out after. */
struct reading {
    struct mrc_json *json;
    struct mrc_endpoint *endpoint;
    struct mrc_interfaces interfaces;
    struct mrc_table seen;
    size_t listed;
    struct mrc_totals totals;
    struct mrc_plane_stats planes[MRC_MAX_PLANES];
    struct mrc_path_stats paths[MRC_MAX_EVS];
    uint32_t ids[MRC_MAX_CONNECTIONS];
};

static void write_histogram(struct mrc_json *json, const char *name, const struct mrc_histogram *histogram) {
    mrc_json_open(json, name, '{');
    mrc_json_open(json, "counts", '[');
    for (unsigned bucket = 0; bucket < MRC_HISTOGRAM_BUCKETS; bucket++)
        mrc_json_count(json, NULL, histogram->counts[bucket]);
    mrc_json_close(json, ']');
    mrc_json_seconds(json, "sum", histogram->sum_ns);
    mrc_json_close(json, '}');
}

static void write_counters(struct mrc_json *json, const struct mrc_connection_stats *stats) {
    COUNT(json, stats, bytes_sent);
    COUNT(json, stats, bytes_acknowledged);
    COUNT(json, stats, bytes_received);
    COUNT(json, stats, packets_sent);
    COUNT(json, stats, packets_resent);
    COUNT(json, stats, packets_lost);
    COUNT(json, stats, packets_received);
    COUNT(json, stats, duplicates);
    COUNT(json, stats, spurious_losses);
    COUNT(json, stats, corrupt_packets);
    COUNT(json, stats, foreign_packets);
    COUNT(json, stats, trimmed_packets);
    COUNT(json, stats, probes_sent);
    COUNT(json, stats, operations);
    COUNT(json, stats, pending);
    write_histogram(json, "rtt_histogram", &stats->rtt_histogram);
    write_histogram(json, "completion_histogram", &stats->completion_histogram);
}

static void write_plane_counters(const struct reading *reading, const struct mrc_plane_stats *plane) {
    struct mrc_json *json = reading->json;
    char interface[MRC_INTERFACE_SIZE];
    mrc_interfaces_name(&reading->interfaces, plane->route.device, interface);
    mrc_json_string(json, "interface", interface);
    mrc_json_string(json, "local", mrc_format_ip(&plane->route.local).text);
    COUNT(json, plane, bytes_sent);
    COUNT(json, plane, bytes_acknowledged);
    COUNT(json, plane, bytes_received);
    COUNT(json, plane, packets_sent);
    COUNT(json, plane, packets_resent);
    COUNT(json, plane, packets_lost);
    COUNT(json, plane, packets_marked);
    COUNT(json, plane, packets_trimmed);
    COUNT(json, plane, packets_received);
    COUNT(json, plane, in_flight);
    write_histogram(json, "rtt_histogram", &plane->rtt_histogram);
}

static void write_plane(const struct reading *reading, const struct mrc_plane_stats *plane) {
    struct mrc_json *json = reading->json;
    mrc_json_open(json, NULL, '{');
    write_plane_counters(reading, plane);
    mrc_json_string(json, "remote", mrc_format_ip(&plane->route.remote).text);
    mrc_json_string(json, "state", plane_states[plane->state]);
    COUNT(json, plane, payload);
    COUNT(json, plane, max_payload);
    COUNT(json, plane, window);
    mrc_json_seconds(json, "rtt", plane->rtt_ns);
    mrc_json_seconds(json, "base_rtt", plane->base_rtt_ns);
    mrc_json_close(json, '}');
}

static void write_path(struct mrc_json *json, unsigned index, const struct mrc_path_stats *path) {
    mrc_json_open(json, NULL, '{');
    mrc_json_count(json, "index", index);
    if (path->plane < MRC_MAX_PLANES)
        COUNT(json, path, plane);
    else
        mrc_json_literal(json, "plane", "null");
    mrc_json_string(json, "state", path_states[path->state]);
    mrc_json_literal(json, "spare", path->spare ? "true" : "false");
    COUNT(json, path, source_port);
    COUNT(json, path, flow_label);
    COUNT(json, path, sent);
    COUNT(json, path, acknowledged);
    COUNT(json, path, lost);
    COUNT(json, path, marked);
    mrc_json_seconds(json, "rtt", path->rtt_ns);
    write_histogram(json, "rtt_histogram", &path->rtt_histogram);
    mrc_json_close(json, '}');
}

/* False if out of memory. */
static bool write_connection(struct reading *reading, uint32_t id, struct mrc_listing listing) {
    struct mrc_json *json = reading->json;
    struct mrc_connection_info info = {0};
    struct mrc_connection_stats stats;
    if (reading->listed == listing.connections || mrc_table_find(&reading->seen, id))
        return true;
    bool with_paths = reading->listed < listing.paths;
    struct mrc_worker *worker =
        mrc_worker_enter_nth(reading->endpoint, mrc_shard_of(id, reading->endpoint->worker_count));
    const struct mrc_conn *conn = mrc_engine_find(worker->engine, id);
    if (conn) {
        info = mrc_conn_describe(conn);
        mrc_conn_get_stats(conn, &stats, reading->planes, with_paths ? reading->paths : NULL);
    }
    mrc_worker_leave(worker);
    if (!info.established)
        return true;
    mrc_json_open(json, NULL, '{');
    mrc_json_count(json, "id", id);
    mrc_json_string(json, "peer", info.peer);
    write_counters(json, &stats);
    COUNT(json, &stats, payload);
    mrc_json_literal(json, "shared_memory", stats.shared_memory ? "true" : "false");
    mrc_json_open(json, "planes", '[');
    for (unsigned index = 0; index < stats.plane_count; index++)
        write_plane(reading, &reading->planes[index]);
    mrc_json_close(json, ']');
    mrc_json_open(json, "paths", '[');
    for (unsigned index = 0; with_paths && index < stats.path_count; index++)
        if (reading->paths[index].sent || !reading->paths[index].spare)
            write_path(json, index, &reading->paths[index]);
    mrc_json_close(json, ']');
    mrc_json_close(json, '}');
    reading->listed++;
    return mrc_table_insert(&reading->seen, id, reading);
}

static bool write_connections(struct reading *reading, struct mrc_listing listing) {
    bool whole = true;
    mrc_json_open(reading->json, "connections", '[');
    for (size_t index = 0; index < listing.first_count; index++)
        whole &= write_connection(reading, listing.first[index], listing);
    for (unsigned number = 0; number < reading->endpoint->worker_count; number++) {
        struct mrc_worker *worker = mrc_worker_enter_nth(reading->endpoint, number);
        size_t count = mrc_engine_list(worker->engine, reading->ids, MRC_MAX_CONNECTIONS);
        mrc_worker_leave(worker);
        for (size_t index = 0; index < count; index++)
            whole &= write_connection(reading, reading->ids[index], listing);
    }
    mrc_json_close(reading->json, ']');
    return whole;
}

static void write_totals(struct reading *reading) {
    struct mrc_json *json = reading->json;
    struct mrc_totals *totals = &reading->totals;
    MRC_EACH_WORKER(worker, reading->endpoint)
        mrc_engine_add_totals(worker->engine, totals);
    mrc_json_open(json, "totals", '{');
    COUNT(json, totals, open);
    COUNT(json, totals, opened);
    write_counters(json, &totals->sum);
    mrc_json_open(json, "planes", '[');
    for (const struct mrc_plane_totals *plane = totals->planes; plane < totals->planes + totals->plane_count;
         plane++) {
        mrc_json_open(json, NULL, '{');
        write_plane_counters(reading, &plane->sum);
        mrc_json_open(json, "states", '{');
        for (size_t state = 0; state < sizeof plane_states / sizeof *plane_states; state++)
            mrc_json_count(json, plane_states[state], plane->states[state]);
        mrc_json_close(json, '}');
        mrc_json_close(json, '}');
    }
    mrc_json_close(json, ']');
    mrc_json_close(json, '}');
}

static void write_endpoint(struct mrc_json *json, struct mrc_endpoint *endpoint) {
    struct mrc_endpoint_stats stats;
    mrc_endpoint_get_stats(endpoint, &stats, sizeof stats);
    mrc_json_open(json, "endpoint", '{');
    COUNT(json, &stats, connections);
    COUNT(json, &stats, regions);
    COUNT(json, &stats, malformed_packets);
    COUNT(json, &stats, unknown_packets);
    COUNT(json, &stats, refused_connections);
    COUNT(json, &stats, socket_drops);
    COUNT(json, &stats, truncated_reads);
    COUNT(json, &stats, send_errors);
    COUNT(json, &stats, unsegmented_sends);
    COUNT(json, &stats, receive_buffer);
    COUNT(json, &stats, send_buffer);
    mrc_json_close(json, '}');
}

static int by_name(const void *a, const void *b) {
    return strcmp(a, b);
}

static void write_overrides(struct mrc_json *json, struct mrc_endpoint *endpoint) {
    const struct mrc_interfaces *interfaces = &endpoint->interfaces;
    char names[MRC_MAX_NICS][MRC_INTERFACE_SIZE];
    size_t count = 0;
    pthread_mutex_lock(&endpoint->lock);
    mrc_json_open(json, "denied", '[');
    for (unsigned ev = 0; ev < MRC_MAX_EVS; ev++)
        if (endpoint->denied[ev])
            mrc_json_count(json, NULL, ev);
    mrc_json_close(json, ']');
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        if (mrc_interfaces_first_slot(interfaces, endpoint->drained[slot]) == slot)
            memcpy(names[count++], interfaces->names[slot], MRC_INTERFACE_SIZE);
    pthread_mutex_unlock(&endpoint->lock);
    qsort(names, count, sizeof *names, by_name);
    mrc_json_open(json, "drained", '[');
    for (size_t index = 0; index < count; index++)
        mrc_json_string(json, NULL, names[index]);
    mrc_json_close(json, ']');
}

int mrc_snapshot_write(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_listing listing) {
    struct reading *reading = calloc(1, sizeof *reading);
    if (!reading)
        return mrc_fail_to(MRC_E_MEMORY, "read statistics");
    reading->json = json;
    reading->endpoint = endpoint;
    reading->interfaces = mrc_endpoint_interfaces(endpoint);
    mrc_json_seconds(json, "time", mrc_clock(CLOCK_REALTIME));
    mrc_json_seconds(json, "monotonic", mrc_now());
    mrc_json_count(json, "pid", (uint64_t)getpid());
    mrc_json_count(json, "port", endpoint->settings.config.port);
    write_endpoint(json, endpoint);
    write_overrides(json, endpoint);
    bool whole = write_connections(reading, listing);
    write_totals(reading);
    mrc_table_free(&reading->seen);
    free(reading);
    return whole ? MRC_OK : mrc_fail_to(MRC_E_MEMORY, "read statistics");
}

int mrc_endpoint_snapshot(mrc_endpoint *endpoint, size_t connections, size_t paths, const uint32_t *first,
                          size_t first_count, char **json) {
    MRC_REQUIRE(json);
    *json = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "read statistics");
    if (first_count)
        MRC_REQUIRE(first);
    if (paths > MRC_MAX_LISTED_PATHS)
        return mrc_fail(MRC_E_INVALID, "paths is %zu; allowed: 0 to %d", paths, MRC_MAX_LISTED_PATHS);
    struct mrc_json writer;
    mrc_json_begin(&writer);
    mrc_json_open(&writer, NULL, '{');
    int status =
        mrc_snapshot_write(&writer, endpoint, (struct mrc_listing){connections, paths, first, first_count});
    mrc_json_close(&writer, '}');
    char *text = mrc_json_end(&writer);
    if (status == MRC_OK && (*json = text))
        return MRC_OK;
    free(text);
    return mrc_fail_to(MRC_E_MEMORY, "read statistics");
}
