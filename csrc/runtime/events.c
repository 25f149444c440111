#include "runtime/events.h"

#include "runtime/explain.h"
#include "runtime/worker.h"

#include <stdlib.h>

enum level {
    DEBUG = 10,
    INFO = 20,
    WARNING = 30
};

static const struct {
    const char *name, *words;
    enum level level;
} kinds[MRC_EVENT_KINDS] = {{"path_skipped", "path skipped", DEBUG},
                            {"path_dead", "path dead", DEBUG},
                            {"path_lossy", "path lossy", DEBUG},
                            {"path_revived", "path revived", DEBUG},
                            {"path_denied", "path denied", DEBUG},
                            {"path_allowed", "path allowed", DEBUG},
                            {"plane_up", "plane up", INFO},
                            {"plane_silent", "plane silent", WARNING},
                            {"plane_link_down", "plane link down", WARNING},
                            {"plane_drained", "plane drained", INFO},
                            {"payload_reduced", "payload reduced", WARNING},
                            {"gso_refused", "gso refused", WARNING},
                            {"unread_dropped", "unread dropped", WARNING},
                            {"peer_refused", "peer refused", WARNING},
                            {"nothing_excluded", "nothing excluded", WARNING},
                            {"plane_missing", "plane missing", WARNING}};

static int by_time(const void *first, const void *second) {
    const struct mrc_log_entry *a = first, *b = second;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

/* The caller holds the log's lock. Without memory, the events wait in the engines. */
static void collect(struct mrc_endpoint *endpoint) {
    struct mrc_event_log *log = &endpoint->events;
    struct mrc_log_entry *fresh = malloc(sizeof *fresh * MRC_MAX_EVENTS * endpoint->worker_count);
    size_t count = 0;
    if (!fresh)
        return;
    MRC_EACH_WORKER(worker, endpoint) {
        uint64_t *cursor = &log->cursors[worker->index];
        size_t taken = mrc_engine_get_events(worker->engine, *cursor, fresh + count);
        if (taken) {
            log->serial += fresh[count].serial - *cursor;
            *cursor = fresh[count].serial + taken;
        }
        count += taken;
    }
    qsort(fresh, count, sizeof *fresh, by_time);
    struct mrc_interfaces interfaces = mrc_endpoint_interfaces(endpoint);
    uint64_t epoch =
        mrc_clock(CLOCK_REALTIME) - mrc_now(); /* once, so that a pause cannot reorder the times */
    for (size_t index = 0; index < count; index++) {
        struct mrc_kept_event *event = &log->kept[log->end++ % MRC_MAX_EVENTS];
        MRC_ASSERT(fresh[index].kind < MRC_EVENT_KINDS);
        event->entry = fresh[index];
        event->entry.serial = ++log->serial;
        event->entry.time_ns += epoch;
        mrc_interfaces_name(&interfaces, event->entry.route.device, event->interface);
        log->counts[event->entry.kind]++;
    }
    free(fresh);
}

static bool is_about_path(const struct mrc_log_entry *entry) {
    return entry->kind < MRC_EVENT_PLANE_UP;
}

static void describe(const struct mrc_endpoint *endpoint, const struct mrc_log_entry *entry, char *detail,
                     size_t size) {
    static const char *const absences[] = {
        [MRC_ABSENT_ADDRESS] = "the interface is absent, or has no address",
        [MRC_ABSENT_LINK] = "the interface is down, or has no carrier",
        [MRC_ABSENT_PARTNER] = "none of the peer's addresses answers by it; run `mrc doctor`",
        [MRC_ABSENT_ANSWER] = "the peer's address in its subnet does not answer; run `mrc doctor`"};
    detail[0] = 0;
    if (entry->kind == MRC_EVENT_PLANE_MISSING)
        mrc_append(detail, size, "%s", absences[entry->detail]);
    else if (entry->kind == MRC_EVENT_PAYLOAD_REDUCED)
        mrc_append(detail, size, "the path's MTU is below the interface's, so packets carry %u bytes",
                   entry->detail);
    else if (entry->kind == MRC_EVENT_GSO_REFUSED)
        mrc_append(detail, size, "the device refuses GSO (%s), so packets are sent singly",
                   strerror(entry->detail));
    else if (entry->kind == MRC_EVENT_UNREAD_DROPPED)
        mrc_append(
            detail, size,
            "nobody accepts connections here, so what departed peers left unread makes way for new ones");
    else if (entry->kind == MRC_EVENT_PEER_REFUSED)
        mrc_append(detail, size, "%s", mrc_refusal_words(entry->detail));
    else if (entry->kind == MRC_EVENT_NOTHING_EXCLUDED)
        mrc_append(detail, size, "`interfaces` leaves out %s, which matches nothing on this host",
                   mrc_quote(endpoint->settings.selection.entries[entry->detail].text).text);
}

static void write_event(struct mrc_json *json, const struct mrc_endpoint *endpoint,
                        const struct mrc_kept_event *event) {
    const struct mrc_log_entry *entry = &event->entry;
    char detail[384];
    describe(endpoint, entry, detail, sizeof detail);
    mrc_json_open(json, NULL, '{');
    mrc_json_count(json, "serial", entry->serial);
    mrc_json_seconds(json, "time", entry->time_ns);
    mrc_json_string(json, "kind", kinds[entry->kind].name);
    mrc_json_count(json, "connection", entry->connection);
    mrc_json_string(json, "interface", event->interface);
    mrc_json_string(json, "local", mrc_format_ip(&entry->route.local).text);
    mrc_json_string(json, "remote", mrc_format_ip(&entry->route.remote).text);
    if (is_about_path(entry))
        mrc_json_count(json, "path", entry->detail);
    else
        mrc_json_literal(json, "path", "null");
    mrc_json_string(json, "detail", detail);
    mrc_json_close(json, '}');
}

void mrc_events_write(struct mrc_json *json, struct mrc_endpoint *endpoint, uint64_t after) {
    struct mrc_event_log *log = &endpoint->events;
    pthread_mutex_lock(&log->lock);
    collect(endpoint);
    mrc_json_open(json, "events", '[');
    for (uint64_t number = mrc_sub_sat(log->end, MRC_MAX_EVENTS); number < log->end; number++)
        if (log->kept[number % MRC_MAX_EVENTS].entry.serial > after)
            write_event(json, endpoint, &log->kept[number % MRC_MAX_EVENTS]);
    mrc_json_close(json, ']');
    mrc_json_open(json, "counts", '{');
    for (unsigned kind = 0; kind < MRC_EVENT_KINDS; kind++)
        mrc_json_count(json, kinds[kind].name, log->counts[kind]);
    mrc_json_close(json, '}');
    mrc_json_count(json, "missed", log->serial - log->end);
    pthread_mutex_unlock(&log->lock);
}

int mrc_endpoint_events(mrc_endpoint *endpoint, uint64_t after, char **json) {
    MRC_REQUIRE(json);
    *json = NULL;
    MRC_REQUIRE_ENDPOINT(endpoint, "read events");
    struct mrc_json writer;
    mrc_json_begin(&writer);
    mrc_json_open(&writer, NULL, '{');
    mrc_events_write(&writer, endpoint, after);
    mrc_json_close(&writer, '}');
    return (*json = mrc_json_end(&writer)) ? MRC_OK : mrc_fail_to(MRC_E_MEMORY, "read events");
}

static int write_line(const struct mrc_endpoint *endpoint, const struct mrc_kept_event *event, char *line,
                      size_t size) {
    const struct mrc_log_entry *entry = &event->entry;
    char detail[384];
    describe(endpoint, entry, detail, sizeof detail);
    mrc_append(line, size, "%s", kinds[entry->kind].words);
    if (entry->kind != MRC_EVENT_NOTHING_EXCLUDED)
        mrc_append(line, size, ": %s to %s", mrc_escape(event->interface).text,
                   mrc_format_ip(&entry->route.remote).text);
    if (is_about_path(entry))
        mrc_append(line, size, ", EV %u", entry->detail);
    if (detail[0])
        mrc_append(line, size, ": %s", detail);
    return (int)kinds[entry->kind].level;
}

int mrc_endpoint_next_log_line(mrc_endpoint *endpoint, char *line, size_t size) {
    MRC_REQUIRE_ENDPOINT(endpoint, "read events");
    MRC_REQUIRE(line);
    if (size == 0)
        return mrc_fail(MRC_E_TOO_SMALL, "there is no room for a line");
    struct mrc_event_log *log = &endpoint->events;
    line[0] = 0;
    pthread_mutex_lock(&log->lock);
    if (log->logged == log->end) {
        mrc_endpoint_reset_signal(endpoint, &endpoint->log_signal);
        collect(endpoint);
    }
    log->logged = mrc_max(log->logged, mrc_sub_sat(log->end, MRC_MAX_EVENTS));
    int level = log->logged < log->end
                    ? write_line(endpoint, &log->kept[log->logged++ % MRC_MAX_EVENTS], line, size)
                    : 0;
    pthread_mutex_unlock(&log->lock);
    return level;
}
