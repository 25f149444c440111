#include "runtime/options.h"

#include "engine/engine.h"
#include "os/sockets.h"
#include "os/system.h"
#include "runtime/selection.h"
#include "runtime/text.h"
#include "runtime/units.h"
#include "util/address.h"

#include <inttypes.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>

enum {
    DEFAULT_SOCKET_BUFFER = 4 << 20,
    STATELESS_LABELS = 0x80000, /* Linux keeps the upper half of the flow labels for itself */
    FEWEST_PATHS = 8,           /* by default, however short of ports the host is */
    MAX_SECRET = 1 << 30
};

struct key {
    const char *name;
    int (*set)(struct mrc_choices *choices, const struct key *key, struct mrc_word value);
    size_t offset, size;
    double low, high;
};

static struct mrc_quoted quote(struct mrc_word word) {
    return mrc_quote_bytes(word.text, word.size);
}

/* A number needs no quotes. */
static struct mrc_quoted show(struct mrc_word word) {
    struct mrc_quoted shown;
    double real;
    return mrc_parse_real(word, &real) && mrc_word_copy(word, shown.text, sizeof shown.text) ? shown
                                                                                             : quote(word);
}

static int read_count(const char *name, struct mrc_word value, uint64_t low, uint64_t high, uint64_t *count) {
    if (mrc_parse_count(value, count) && *count >= low && *count <= high)
        return MRC_OK;
    return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: %" PRIu64 " to %" PRIu64, name, show(value).text, low,
                    high);
}

static int set_count(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    uint64_t count;
    int status = read_count(key->name, value, (uint64_t)key->low, (uint64_t)key->high, &count);
    void *field = (uint8_t *)choices + key->offset;
    if (key->size == sizeof(uint8_t))
        *(uint8_t *)field = (uint8_t)count;
    else if (key->size == sizeof(uint16_t))
        *(uint16_t *)field = (uint16_t)count;
    else if (key->size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)count;
    else
        *(uint64_t *)field = count;
    return status;
}

static int set_quantity(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    enum mrc_quantity quantity = strstr(key->name, "_ns")     ? MRC_NANOSECONDS
                                 : strstr(key->name, "_rate") ? MRC_BITS_PER_SECOND
                                                              : MRC_BYTES;
    char digits[32] = "";
    double amount;
    const char *problem = mrc_parse_quantity(value, quantity, &amount);
    if (problem || amount < key->low || amount > key->high)
        return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: %.0f to %.0f%s%s", key->name, show(value).text,
                        key->low, key->high, problem ? ", and " : "", problem ? problem : "");
    mrc_append(digits, sizeof digits, "%.0f", amount);
    return set_count(choices, key, mrc_word_of(digits));
}

static int set_share(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    double *share = (double *)((uint8_t *)choices + key->offset);
    if (mrc_parse_real(value, share) && *share > 0 && *share <= 1)
        return MRC_OK;
    return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: above 0, and at most 1", key->name, show(value).text);
}

static int set_peer_timeout(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    double seconds;
    const char *problem = mrc_parse_quantity(value, MRC_SECONDS, &seconds);
    if (problem || !(seconds >= 0.01) || __builtin_isinf(seconds))
        return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: seconds, a finite time of at least 0.01 s%s%s",
                        key->name, show(value).text, problem ? ", and " : "", problem ? problem : "");
    choices->settings.config.peer_timeout_ns = (uint64_t)((seconds < 1e9 ? seconds : 1e9) * 1e9);
    return MRC_OK;
}

static int set_interfaces(struct mrc_choices *choices, const struct key *key, struct mrc_word list) {
    (void)key;
    choices->settings.config.restricted = true;
    return mrc_selection_parse(&choices->settings.selection, list, false);
}

/* Unlike `interfaces`, these are exact names, and need not be there yet. */
static int set_planes(struct mrc_choices *choices, const struct key *key, struct mrc_word list) {
    struct mrc_selection *selection = &choices->settings.selection;
    choices->settings.config.restricted = true;
    selection->count = 0;
    for (struct mrc_word word; mrc_word_next(&list, &word);) {
        struct mrc_selector *entry = &selection->entries[selection->count++];
        *entry = (struct mrc_selector){.kind = MRC_BY_NAME};
        if (!word.size || selection->count > MRC_MAX_PLANES ||
            !mrc_word_copy(word, entry->text, MRC_INTERFACE_SIZE))
            return mrc_fail(MRC_E_INVALID, "%s has %s; allowed: 1 to %d names of interfaces", key->name,
                            quote(word).text, MRC_MAX_PLANES);
    }
    return MRC_OK;
}

static bool is_word(struct mrc_word word, const char *text) {
    return strlen(text) == word.size && strncasecmp(text, word.text, word.size) == 0;
}

static int set_switch(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t index = 0; index < sizeof words / sizeof *words; index++)
        if (is_word(value, words[index])) {
            *(bool *)((uint8_t *)choices + key->offset) = index % 2;
            return MRC_OK;
        }
    return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: 1 or 0, true or false, yes or no, on or off",
                    key->name, show(value).text);
}

/* A number, or two with a dash between them. */
static int read_range(const char *name, struct mrc_word word, uint64_t high, uint64_t *first,
                      uint64_t *last) {
    const char *dash = word.size ? memchr(word.text + 1, '-', word.size - 1) : NULL;
    struct mrc_word start = {word.text, dash ? (size_t)(dash - word.text) : word.size};
    struct mrc_word end = dash ? (struct mrc_word){dash + 1, word.size - start.size - 1} : start;
    return read_count(name, start, 0, high, first) != MRC_OK ? MRC_E_INVALID
                                                             : read_count(name, end, *first, high, last);
}

/* The threads take them in turn. */
static int set_cpus(struct mrc_choices *choices, const struct key *key, struct mrc_word list) {
    uint64_t cpus = mrc_clamp((uint64_t)sysconf(_SC_NPROCESSORS_CONF), 1, CPU_SETSIZE), cpu, last;
    unsigned count = 0;
    if (!list.size)
        return mrc_fail(MRC_E_INVALID, "%s is empty; leave it out to let the threads run anywhere",
                        key->name);
    for (struct mrc_word word; mrc_word_next(&list, &word);) {
        if (read_range("a CPU", word, cpus - 1, &cpu, &last) != MRC_OK)
            return MRC_E_INVALID;
        for (; cpu <= last && count < MRC_MAX_THREADS; cpu++)
            choices->cpus[count++] = (int32_t)cpu;
    }
    for (unsigned index = count; count && index < MRC_MAX_THREADS; index++)
        choices->cpus[index] = choices->cpus[index - count];
    return MRC_OK;
}

static int set_denied(struct mrc_choices *choices, const struct key *key, struct mrc_word list) {
    uint64_t ev, last;
    memset(choices->denied, 0, sizeof choices->denied);
    for (struct mrc_word word; mrc_word_next(&list, &word);) {
        if (word.size && read_range(key->name, word, MRC_MAX_EVS - 1, &ev, &last) != MRC_OK)
            return MRC_E_INVALID;
        for (; word.size && ev <= last; ev++)
            choices->denied[ev] = true;
    }
    return MRC_OK;
}

static int set_log_level(struct mrc_choices *choices, const struct key *key, struct mrc_word value) {
    static const struct {
        const char *name;
        uint8_t level;
    } levels[] = {{"DEBUG", 10}, {"INFO", 20},     {"WARNING", 30}, {"WARN", 30},
                  {"ERROR", 40}, {"CRITICAL", 50}, {"OFF", 0}};
    for (size_t index = 0; index < sizeof levels / sizeof *levels; index++)
        if (is_word(value, levels[index].name)) {
            choices->log_level = levels[index].level;
            return MRC_OK;
        }
    return mrc_fail(MRC_E_INVALID, "%s is %s; allowed: DEBUG, INFO, WARNING, ERROR, CRITICAL, OFF", key->name,
                    quote(value).text);
}

#define FIELD(member) offsetof(struct mrc_choices, member), sizeof(((struct mrc_choices *)0)->member)
#define CONFIG(member) FIELD(settings.config.member)

static const struct key keys[] = {
    {"port", set_count, CONFIG(port), 0, UINT16_MAX},
    {.name = "interfaces", .set = set_interfaces},
    {.name = "planes", .set = set_planes},
    {"paths", set_count, CONFIG(paths), 1, MRC_MAX_PATHS},
    {"burst", set_count, CONFIG(burst), 1, 1024},
    {.name = "secret"},
    {"public", set_switch, FIELD(is_public), 0, 1},
    {"encrypt", set_switch, FIELD(encrypts), 0, 1},
    {"aegis", set_switch, FIELD(allows_aegis), 0, 1},
    {"splice", set_switch, FIELD(splices), 0, 1},
    {"environment", set_switch, FIELD(reads_environment), 0, 1},
    {.name = "peer_timeout", .set = set_peer_timeout},
    {.name = "profile"},
    {"threads", set_count, CONFIG(shard_count), 1, MRC_MAX_THREADS},
    {.name = "cpus", .set = set_cpus},
    {"receive_buffer", set_quantity, FIELD(settings.socket_buffer), 4096, 1 << 30},
    {"shared_memory", set_switch, FIELD(settings.shared_memory), 0, 1},
    {.name = "log_level", .set = set_log_level},
    {"late_acks", set_count, FIELD(late_acks), 0, 1},
    {"interruptible", set_count, FIELD(interruptible), 0, 1},
    {.name = "denied", .set = set_denied},
    {"granularity_ns", set_quantity, CONFIG(granularity_ns), 1e3, 1e9},
    {"target_delay_ns", set_quantity, CONFIG(congestion.target_delay_ns), 1e3, 1e9},
    {"initial_window", set_quantity, CONFIG(congestion.initial_window), 4096, 1 << 30},
    {"max_window", set_quantity, CONFIG(congestion.max_window), 4096, 1 << 30},
    {"link_rate", set_quantity, CONFIG(congestion.link_rate), 1e6, 1e13},
    {"gamma", set_share, CONFIG(congestion.gamma), 0, 1},
    {"max_md_jump", set_share, CONFIG(congestion.max_md_jump), 0, 1},
    {"dscp.data", set_count, CONFIG(dscp.data), 0, 63},
    {"dscp.retransmit", set_count, CONFIG(dscp.retransmit), 0, 63},
    {"dscp.control", set_count, CONFIG(dscp.control), 0, 63},
    {"dscp.trimmed", set_count, CONFIG(dscp.trimmed), 0, 63},
    {"dscp.trimmed_last_hop", set_count, CONFIG(dscp.trimmed_last_hop), 0, 63}};

enum {
    KEY_COUNT = sizeof keys / sizeof *keys
};
_Static_assert((int)KEY_COUNT <= (int)MRC_OPTION_KEYS, "each key needs room for its value");

static size_t find_key(const char *name) {
    size_t index = 0;
    while (index < KEY_COUNT && strcmp(keys[index].name, name) != 0)
        index++;
    return index;
}

static void choose_defaults(struct mrc_choices *choices) {
    *choices = (struct mrc_choices){.settings.socket_buffer = DEFAULT_SOCKET_BUFFER,
                                    .settings.shared_memory = 1,
                                    .encrypts = true,
                                    .allows_aegis = true,
                                    .splices = true,
                                    .reads_environment = true};
    mrc_config_defaults(&choices->settings.config);
    memset(choices->cpus, -1, sizeof choices->cpus);
}

int mrc_options_create(mrc_options **options) {
    MRC_REQUIRE(options);
    if (!(*options = calloc(1, sizeof **options)))
        return mrc_fail_to(MRC_E_MEMORY, "create options");
    (*options)->kind = MRC_IS_OPTIONS;
    choose_defaults(&(*options)->choices);
    return MRC_OK;
}

static void forget_secret(mrc_options *options) {
    char **text = &options->values[find_key("secret")];
    if (*text)
        explicit_bzero(*text, strlen(*text));
    if (options->secret)
        explicit_bzero(options->secret, options->secret_size);
    free(*text);
    free(options->secret);
    *text = NULL;
}

void mrc_options_release(mrc_options *options) {
    if (!mrc_handle_is(options, MRC_IS_OPTIONS))
        return;
    forget_secret(options);
    for (size_t index = 0; index < KEY_COUNT; index++)
        free(options->values[index]);
    free(options);
}

int mrc_options_set_secret(mrc_options *options, const void *secret, size_t size) {
    MRC_REQUIRE_HANDLE(options, MRC_IS_OPTIONS);
    if (size == 0 || size > MAX_SECRET)
        return mrc_fail(
            MRC_E_INVALID,
            size
                ? "secret is over 1 GiB long"
                : "secret is empty; leave it out to use this user's key file, or set public to admit anyone");
    MRC_REQUIRE(secret);
    uint8_t *copy = malloc(size);
    if (!copy)
        return mrc_fail_to(MRC_E_MEMORY, "keep the secret");
    memcpy(copy, secret, size);
    forget_secret(options);
    options->secret = copy;
    options->secret_size = size;
    return MRC_OK;
}

int mrc_options_set(mrc_options *options, const char *key, const char *value) {
    MRC_REQUIRE_HANDLE(options, MRC_IS_OPTIONS);
    MRC_REQUIRE(key);
    MRC_REQUIRE(value);
    size_t index = find_key(key);
    if (index == KEY_COUNT) {
        char known[1024] = "";
        for (index = 0; index < KEY_COUNT; index++)
            mrc_append(known, sizeof known, "%s%s", index ? ", " : "", keys[index].name);
        return mrc_fail(MRC_E_INVALID, "there is no option %s; allowed: %s", mrc_quote(key).text, known);
    }
    struct mrc_choices choices = options->choices;
    char *copy = strdup(value);
    int status = copy ? MRC_OK : mrc_fail_to(MRC_E_MEMORY, "keep an option");
    if (copy && keys[index].set)
        status = keys[index].set(&choices, &keys[index], mrc_word_trim(mrc_word_of(copy)));
    else if (copy && strcmp(key, "secret") == 0)
        status = mrc_options_set_secret(options, copy, strlen(copy));
    if (status != MRC_OK) {
        free(copy);
        return status;
    }
    options->choices = choices;
    free(options->values[index]);
    options->values[index] = copy;
    return MRC_OK;
}

const char *mrc_options_get(const mrc_options *options, const char *key) {
    size_t index = mrc_handle_is(options, MRC_IS_OPTIONS) && key ? find_key(key) : KEY_COUNT;
    return index < KEY_COUNT ? options->values[index] : NULL;
}

int mrc_options_add_ev(mrc_options *options, uint16_t source_port, uint32_t flow_label,
                       const char *interface) {
    MRC_REQUIRE_HANDLE(options, MRC_IS_OPTIONS);
    struct mrc_choices *choices = &options->choices;
    struct mrc_ev ev = {.source_port = source_port, .flow_label = flow_label};
    if (choices->listed_evs == MRC_MAX_EVS)
        return mrc_fail(MRC_E_LIMIT, "a table holds at most %d EVs", MRC_MAX_EVS);
    if (flow_label >= 2 * STATELESS_LABELS)
        return mrc_fail(MRC_E_INVALID, "a flow label is %u; allowed: 0 to %d", flow_label,
                        2 * STATELESS_LABELS - 1);
    if (interface && !(ev.device = if_nametoindex(interface)))
        return mrc_fail_no_interface(interface);
    choices->settings.config.evs[choices->listed_evs++] = ev;
    return MRC_OK;
}

/* Without a table the kernel picks the ports, and a quarter as many again are spares. */
static int complete_evs(struct mrc_choices *choices, bool has_paths) {
    struct mrc_config *config = &choices->settings.config;
    uint32_t drawn[MRC_MAX_EVS] = {0};
    if (choices->listed_evs)
        config->paths = choices->listed_evs;
    else if (!has_paths) /* in eights, which planes share evenly */
        config->paths =
            (uint16_t)mrc_clamp(mrc_sockets_affordable() / 10 * UINT64_C(8), FEWEST_PATHS, config->paths);
    config->ev_count =
        choices->listed_evs ? choices->listed_evs : (uint16_t)(config->paths + config->paths / 4);
    if (!mrc_fill_random(drawn, config->ev_count * sizeof *drawn))
        return mrc_fail_errno(errno, "read the system's random source");
    for (unsigned ev = 0; !choices->listed_evs && ev < config->ev_count; ev++)
        config->evs[ev].flow_label = 1 + drawn[ev] % (STATELESS_LABELS - 1);
    return MRC_OK;
}

int mrc_options_copy(const struct mrc_options *options, struct mrc_options **copy) {
    int status = mrc_options_create(copy);
    if (!*copy || !options)
        return status;
    (*copy)->choices = options->choices;
    if (options->secret)
        status = mrc_options_set_secret(*copy, options->secret, options->secret_size);
    for (size_t index = 0; status == MRC_OK && index < KEY_COUNT; index++)
        if (options->values[index] && !((*copy)->values[index] = strdup(options->values[index])))
            status = mrc_fail_to(MRC_E_MEMORY, "copy the options");
    return status;
}

int mrc_options_resolve(const struct mrc_options *options, struct mrc_choices *choices) {
    *choices = options->choices;
    mrc_reserve_ports(&choices->settings);
    if (mrc_options_get(options, "profile") && *mrc_options_get(options, "profile"))
        return mrc_fail(MRC_E_INVALID,
                        "the profile %s is a controller file, which only the Python package reads; set its "
                        "keys with mrc_options_set, and unset MRC_PROFILE",
                        mrc_quote(mrc_options_get(options, "profile")).text);
    struct mrc_config *config = &choices->settings.config;
    struct mrc_dscp *dscp = &config->dscp;
    config->listening = mrc_options_get(options, "port");
    config->burst = (uint16_t)mrc_min(config->burst, MRC_MAX_BURST);
    choices->settings.exact_udp = !choices->encrypts && config->burst == 1;
    if (!mrc_options_get(options, "dscp.retransmit"))
        dscp->retransmit = dscp->data;
    uint64_t clashes =
        (UINT64_C(1) << dscp->trimmed | UINT64_C(1) << dscp->trimmed_last_hop) &
        (UINT64_C(1) << dscp->data | UINT64_C(1) << dscp->retransmit | UINT64_C(1) << dscp->control);
    if (clashes)
        return mrc_fail(MRC_E_INVALID,
                        "DSCP %d would mark both whole and trimmed packets; set dscp.trimmed and "
                        "dscp.trimmed_last_hop to classes of their own",
                        __builtin_ctzll(clashes));
    return complete_evs(choices, mrc_options_get(options, "paths"));
}
