/* What people type and paste, and what launchers pass on: options, variables, quantities, addresses, keys,
 * tokens, NCCL's handles and the control socket's requests. The resolver and the endpoint are doubles. */
#include "check.h"
#include "input.h"
#include "plugins/nccl/plugin.h"
#include "runtime/address.h"
#include "runtime/commands.h"
#include "runtime/error.h"
#include "runtime/events.h"
#include "runtime/options.h"
#include "runtime/secret.h"
#include "runtime/selection.h"
#include "runtime/snapshot.h"
#include "runtime/units.h"
#include "wire/token.h"

#include <netdb.h>

enum {
    LONGEST = 5000
};

#define HEX "0123456789abcdef"
#define VALUES "0|1|1|7|63|512|65536|18446744073709551616|.|.5|e9|e-400|e999|nan|inf|-|,| |on|No|warn|eth0|"
#define UNITS "K|Mi|G|t|b|B|/s|bps|bit|E|ns|\xC2\xB5s|ms|s|m|min|h"

/* One of the words that bars part. */
static struct mrc_word take_word(const char *words) {
    size_t count = 1;
    for (const char *at = words; *at; at++)
        count += *at == '|';
    for (uint64_t left = take(1) % count; left; left--)
        words = strchr(words, '|') + 1;
    return (struct mrc_word){words, strcspn(words, "|")};
}

/* Words, stray bytes and long runs, in an allocation with no byte to spare. */
static char *take_text(const char *before, const char *words, const char *after) {
    static char text[2 * LONGEST];
    char *end = stpcpy(text, before);
    for (uint64_t left = take(1) % 8; left; left--) {
        uint64_t choice = take(1);
        char stray = choice / 16 == 14 ? (char)mrc_max(take(1), 1) : 0;
        struct mrc_word word = stray ? (struct mrc_word){&stray, 1} : take_word(words);
        for (uint64_t times = choice >= 244 ? 1 << (choice - 243) : 1; times && end < text + LONGEST; times--)
            end = mempcpy(end, word.text, word.size);
    }
    strcpy(end, after);
    return strdup(text);
}

static char *take_name(const char *names) {
    struct mrc_word word = take_word(names);
    return strndup(word.text, word.size);
}

static void check_printable(const char *text) {
    CHECK(*text);
    for (; *text; text++)
        CHECK((uint8_t)*text >= ' ' && *text != 0x7F);
}

static bool succeeds(int status) {
    if (status < MRC_OK)
        check_printable(mrc_last_error());
    return status >= MRC_OK;
}

/* ---- Doubles. The list of interfaces has a fuzzer of its own. ---- */

int mrc_selection_parse(struct mrc_selection *selection, struct mrc_word list, bool lenient) {
    (void)selection, (void)list, (void)lenient;
    return MRC_OK;
}

int mrc_fail_no_interface(const char *name) {
    return mrc_fail(MRC_E_INVALID, "no %s", mrc_quote(name).text);
}

unsigned mrc_sockets_affordable(void) {
    return (unsigned)take(2);
}

unsigned __wrap_if_nametoindex(const char *name) {
    return strcmp(name, "eth0") == 0;
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found) {
    static struct sockaddr_in6 addresses[40];
    static struct addrinfo answers[COUNT(addresses)];
    (void)host, (void)service, (void)hints;
    *found = NULL;
    for (uint64_t left = take(1) % COUNT(answers); left; *found = &answers[left--]) {
        addresses[left] = (struct sockaddr_in6){AF_INET6, .sin6_addr.s6_addr = {(uint8_t)take(1), 0x80, 1}};
        answers[left] =
            (struct addrinfo){.ai_family = AF_INET6, .ai_addr = (void *)&addresses[left], .ai_next = *found};
    }
    return *found ? 0 : EAI_NONAME;
}

void __wrap_freeaddrinfo(struct addrinfo *found) {
    (void)found;
}

int mrc_snapshot_write(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_listing listing) {
    (void)json, (void)endpoint;
    CHECK(listing.paths <= MRC_MAX_LISTED_PATHS);
    return MRC_OK;
}

void mrc_events_write(struct mrc_json *json, struct mrc_endpoint *endpoint, uint64_t after) {
    (void)endpoint;
    mrc_json_count(json, "after", after);
}

int mrc_endpoint_deny(mrc_endpoint *endpoint, int64_t ev, bool denied) {
    (void)endpoint, (void)ev, (void)denied;
    return MRC_OK;
}

int mrc_endpoint_drain(mrc_endpoint *endpoint, const char *interface, bool drained) {
    (void)endpoint, (void)drained;
    return mrc_fail_no_interface(interface);
}

static void ignore(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
    (void)level, (void)flags, (void)file, (void)line, (void)format;
}

struct process process = {.log = ignore};

/* ---- The parsers ---- */

static void set_options(void) {
    static struct mrc_choices choices;
    mrc_options *options, *copy;
    CHECK(mrc_options_create(&options) == MRC_OK);
    for (uint64_t left = 1 + take(1) % 3; left; left--) {
        char *key =
            take_name("port|planes|paths|burst|secret|public|encrypt|peer_timeout|profile|threads|cpus|"
                      "receive_buffer|log_level|denied|granularity_ns|link_rate|gamma|dscp.data|\n");
        char *value = take_text("", VALUES UNITS, "");
        memcpy(&choices, &options->choices, sizeof choices);
        if (succeeds(mrc_options_set(options, key, value)))
            CHECK(strcmp(mrc_options_get(options, key), value) == 0);
        else
            CHECK(memcmp(&choices, &options->choices, sizeof choices) == 0);
        free(key);
        free(value);
    }
    CHECK(mrc_options_copy(options, &copy) == MRC_OK);
    const struct mrc_config *config = &choices.settings.config;
    if (succeeds(mrc_options_resolve(copy, &choices)))
        CHECK(config->paths && config->paths <= config->ev_count && config->ev_count <= MRC_MAX_EVS &&
              config->peer_timeout_ns >= 9 * MRC_MILLISECOND && config->burst <= MRC_MAX_BURST);
    mrc_options_release(options);
    mrc_options_release(copy);
}

static void read_variable(void) {
    static struct mrc_settings settings;
    mrc_options *options;
    char *name = take_name("MRC_PORT=|MASTER_PORT=|MRC_SECRET=|MRC_PUBLIC=|MRC_ENCRYPT=|MRC_PEER_TIMEOUT=|"
                           "MRC_PROFILE=|MRC_LOG_LEVEL=|MRC_SHARED_MEMORY=");
    char *assignment = take_text(name, VALUES UNITS, "");
    putenv(assignment);
    CHECK(mrc_options_create(&options) == MRC_OK);
    succeeds(mrc_options_read_environment(options, NULL));
    succeeds(mrc_options_read_environment(options, "port"));
    mrc_reserve_ports(&settings);
    mrc_options_release(options);
    unsetenv(strtok(name, "="));
    free(assignment);
    free(name);
}

static void read_quantity(void) {
    double value;
    char *text = take_text("", VALUES UNITS, "");
    const char *problem = mrc_parse_quantity(mrc_word_of(text), (enum mrc_quantity)(take(1) % 4), &value);
    CHECK(problem || value >= 0);
    free(text);
}

static void resolve(const char *address) {
    struct mrc_dial_plan plan;
    char *written = malloc(MRC_ADDRESS_SIZE);
    if (succeeds(mrc_targets_resolve(&plan, written, address))) {
        CHECK(mrc_check_address(address) >= MRC_OK && plan.count && plan.count <= COUNT(plan.targets));
        check_printable(written);
    }
    free(written);
}

static void read_address(void) {
    char *address = take_text("",
                              "node|10.0.0.1|0.0.0.0|224.0.0.1|010|0x7f|.|::|fd00::1|fe80::1|[|]|%|%eth0|"
                              ":|:0|:4971|:65536|,|, |#|#" HEX "|[fe80::1%2]:1",
                              "");
    resolve(address);
    free(address);
}

/* What a file or a paste is read as must read the same again, as `mrc key export` prints it. */
static void read_key(void) {
    static struct mrc_secret_text first, second;
    char *text =
        take_text(take(1) & 1 ? "mrc1-" HEX HEX HEX : "",
                  HEX "|" HEX "|mrc1-|MRC1-|12ab|-12ab|\r|\n| |\xEF\xBB\xBF|\xC2\xA0|\xE2\x80\x8B|\"", "");
    size_t size = strlen(text);
    char *bytes = memcpy(malloc(size), text, size);
    if (!mrc_secret_parse(bytes, size, &first)) {
        check_printable(first.text);
        CHECK(!mrc_secret_parse(first.text, strlen(first.text), &second) && !strcmp(first.text, second.text));
    }
    free(bytes);
    free(text);
}

static void read_token(void) {
    uint8_t good[MRC_TOKEN_SIZE], again[MRC_TOKEN_SIZE];
    struct mrc_remote remote = {take(8), take(8), (uint32_t)take(4), (uint8_t)take(1)};
    mrc_token_encode(&remote, good);
    size_t size = take_near(sizeof good) % (2 * sizeof good);
    uint8_t *token = memcpy(calloc(1, size), good, mrc_min(size, sizeof good));
    if (size)
        token[take(1) % size] ^= (uint8_t)take_near(0);
    bool intact = size == sizeof good && memcmp(token, good, size) == 0;
    CHECK((mrc_token_decode(&remote, token, size) == MRC_TOKEN_GOOD) == intact);
    mrc_token_encode(&remote, again);
    CHECK(memcmp(good, again, sizeof good) == 0);
    free(token);
}

static void read_handle(void) {
    uint8_t *handle = malloc(NCCL_HANDLE_SIZE);
    struct destination *destination = malloc(sizeof *destination);
    process.shares_key = take(1) & 1;
    process.job.interface_count = take(1) % MRC_MAX_NICS;
    for (size_t index = 0; index < process.job.interface_count; index++) {
        uint8_t mapped = (uint8_t)(take(1) < 192 ? 0xFF : 1);
        process.job.interfaces[index].address =
            (struct mrc_address){{[10] = mapped, 0xFF, 200, 200, 200, 200}};
    }
    process.job.info.port = (uint16_t)take(2);
    handle_write(handle, 1);
    for (uint64_t left = take(1) % 8; left; left--)
        handle[take(1) % NCCL_HANDLE_SIZE] = (uint8_t)take_near(16);
    if (handle_read(handle, destination) == NCCL_SUCCESS) {
        CHECK(mrc_check_address(destination->address) != MRC_PENDING); /* no name is ever looked up */
        resolve(destination->address);
    }
    free(destination);
    free(handle);
}

static void read_request(void) {
    char *start =
        take_name("|{|{\"command\":\"stats\",\"paths\":|{\"command\":\"stats\",\"first\":|{\"version\":|"
                  "{\"command\":\"events\",\"after\":|{\"command\":\"deny\",\"denied\":true,\"ev\":|"
                  "{\"command\":\"drain\",\"drained\":false,\"interface\":\"|{\"command\":\"");
    char *line = take_text(start,
                           "1|-|99999999999|e|.|true|null|\"|\\|\\u|\\n|\\u0000|\\u00e9|\\u20ac|\\ud83d|"
                           "\\ude00|\\udc80|\xE2\x82|\xAC|[|]|{|}|{\"a\":|,|:| |,\"ev\":",
                           *start && strchr(start, 0)[-1] == '"' ? "\"}" : "}");
    size_t size = strlen(line) - (take(1) >= 240);
    line[size] = '\n'; /* as it lies in a client's buffer */
    char *answer = mrc_command_answer(NULL, (struct mrc_word){line, size});
    char *end = strchr(answer, '\n');
    CHECK(end && !end[1] && mrc_json_is_object((struct mrc_word){answer, (size_t)(end - answer)}));
    *end = 0;
    check_printable(answer);
    free(answer);
    free(line);
    free(start);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const parsers[])(void) = {set_options, read_variable, read_quantity, read_address,
                                            read_key,    read_token,    read_handle,   read_request};
    input_start(data, size);
    parsers[take(1) % COUNT(parsers)]();
    return 0;
}
