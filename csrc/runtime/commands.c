#include "runtime/commands.h"

#include "runtime/endpoint.h"
#include "runtime/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    VERSION = 1,
    DEFAULT_PATHS = 16
};

static bool is(struct mrc_word value, const char *literal) {
    return value.size == strlen(literal) && memcmp(value.text, literal, value.size) == 0;
}

static int needs(const char *name, const char *type) {
    return mrc_fail(MRC_E_INVALID, "the request needs '%s' as %s", name, type);
}

static bool is_integer(struct mrc_word value) {
    size_t sign = value.size && value.text[0] == '-';
    return value.size > sign && strspn(value.text + sign, "0123456789") == value.size - sign;
}

/* Leaves `count` as it is if the member is absent. */
static int read_count(struct mrc_word request, const char *name, uint64_t most, uint64_t *count) {
    struct mrc_word value = mrc_json_find(request, name);
    if (value.size && !is_integer(value))
        return needs(name, "int");
    if (value.size && !(mrc_parse_count(value, count) && *count <= most))
        return mrc_fail(MRC_E_INVALID, "'%s' is %.*s; allowed: 0 to %" PRIu64, name, (int)value.size,
                        value.text, most);
    return MRC_OK;
}

static int read_flag(struct mrc_word request, const char *name, bool *flag) {
    struct mrc_word value = mrc_json_find(request, name);
    *flag = is(value, "true");
    return *flag || is(value, "false") ? MRC_OK : needs(name, "bool");
}

static int stats(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_word request) {
    uint64_t first = 0, paths = DEFAULT_PATHS, connections = UINT32_MAX;
    if (read_count(request, "first", UINT32_MAX, &first) ||
        read_count(request, "paths", MRC_MAX_LISTED_PATHS, &paths) ||
        read_count(request, "connections", UINT32_MAX, &connections))
        return MRC_E_INVALID;
    return mrc_snapshot_write(json, endpoint,
                              (struct mrc_listing){connections, paths, &(uint32_t){(uint32_t)first}, 1});
}

static int events(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_word request) {
    uint64_t after = 0;
    if (read_count(request, "after", UINT64_MAX, &after) != MRC_OK)
        return MRC_E_INVALID;
    mrc_events_write(json, endpoint, after);
    return MRC_OK;
}

static int deny(struct mrc_endpoint *endpoint, struct mrc_word request) {
    struct mrc_word ev = mrc_json_find(request, "ev");
    bool denied;
    if (!is_integer(ev))
        return needs("ev", "int");
    return read_flag(request, "denied", &denied)
               ? MRC_E_INVALID
               : mrc_endpoint_deny(endpoint, strtoll(ev.text, NULL, 10), denied);
}

static int drain(struct mrc_endpoint *endpoint, struct mrc_word request) {
    char interface[MRC_MAX_REQUEST];
    bool drained;
    if (!mrc_json_read_string(mrc_json_find(request, "interface"), interface, sizeof interface))
        return needs("interface", "str");
    return read_flag(request, "drained", &drained) ? MRC_E_INVALID
                                                   : mrc_endpoint_drain(endpoint, interface, drained);
}

static int obey(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_word request) {
    char command[MRC_MAX_REQUEST];
    if (!mrc_json_is_object(request))
        return mrc_fail(MRC_E_INVALID, "a request is one JSON object on one line");
    struct mrc_word version = mrc_json_find(request, "version");
    if (version.size && !is_integer(version))
        return needs("version", "int");
    if (version.size && strtoll(version.text, NULL, 10) != VERSION)
        return mrc_fail(MRC_E_INVALID, "the request has version %.*s; allowed: %d", (int)version.size,
                        version.text, VERSION);
    if (!mrc_json_read_string(mrc_json_find(request, "command"), command, sizeof command))
        return needs("command", "str");
    if (strcmp(command, "stats") == 0)
        return stats(json, endpoint, request);
    if (strcmp(command, "events") == 0)
        return events(json, endpoint, request);
    if (strcmp(command, "deny") == 0)
        return deny(endpoint, request);
    if (strcmp(command, "drain") == 0)
        return drain(endpoint, request);
    return mrc_fail(MRC_E_INVALID, "unknown command %s; allowed: stats, events, deny, drain",
                    mrc_quote(command).text);
}

static void begin_line(struct mrc_json *json) {
    mrc_json_begin(json);
    mrc_json_open(json, NULL, '{');
    mrc_json_count(json, "version", VERSION);
}

static char *end_line(struct mrc_json *json) {
    mrc_json_close(json, '}');
    mrc_json_close(json, '\n');
    return mrc_json_end(json);
}

char *mrc_command_refusal(const char *reason) {
    struct mrc_json json;
    begin_line(&json);
    mrc_json_string(&json, "error", reason);
    return end_line(&json);
}

char *mrc_command_answer(struct mrc_endpoint *endpoint, struct mrc_word line) {
    struct mrc_json json;
    begin_line(&json);
    int status = obey(&json, endpoint, line);
    char *answer = end_line(&json);
    if (status == MRC_OK)
        return answer;
    free(answer);
    return mrc_command_refusal(mrc_last_error());
}
