/* The MRC_* variables. */
#include "runtime/options.h"
#include "runtime/selection.h"

#include <stdlib.h>

enum {
    RANKS_PER_HOST = 128
};

/* MRC_PUBLIC comes after MRC_SECRET, because it yields to a secret: one left over must not open a job. */
static const struct variable {
    const char *key, *name;
} variables[] = {
    {"port", "MRC_PORT"},       {"interfaces", "MRC_INTERFACES"}, {"secret", "MRC_SECRET"},
    {"public", "MRC_PUBLIC"},   {"encrypt", "MRC_ENCRYPT"},       {"peer_timeout", "MRC_PEER_TIMEOUT"},
    {"profile", "MRC_PROFILE"}, {"log_level", "MRC_LOG_LEVEL"},   {"shared_memory", "MRC_SHARED_MEMORY"}};

static struct mrc_port_range ports_from(const char *name, uint16_t count) {
    const char *text = getenv(name);
    uint64_t port;
    if (!text || !mrc_parse_count(mrc_word_trim(mrc_word_of(text)), &port) || !port || port > UINT16_MAX)
        return (struct mrc_port_range){0};
    return (struct mrc_port_range){(uint16_t)port, count};
}

void mrc_reserve_ports(struct mrc_settings *settings) {
    uint16_t own = settings->config.port;
    settings->reserved[0] = ports_from("MRC_PORT", RANKS_PER_HOST);
    settings->reserved[1] = ports_from("MASTER_PORT", 1);
    settings->reserved[2] =
        (struct mrc_port_range){(uint16_t)(own - RANKS_PER_HOST / 2), own ? RANKS_PER_HOST : 0};
}

static int set_from(mrc_options *options, const struct variable *variable, const char *value) {
    struct mrc_selection selection;
    bool is_list = strcmp(variable->key, "interfaces") == 0;
    int status = is_list ? mrc_selection_parse(&selection, mrc_word_of(value), true) : MRC_OK;
    if (status == MRC_OK)
        status = mrc_options_set(options, variable->key, value);
    if (status != MRC_E_INVALID)
        return status;
    if (strcmp(variable->key, "secret") == 0)
        return mrc_fail(status, "MRC_SECRET is empty; unset it to use this user's key file, or set "
                                "MRC_PUBLIC=1 to admit anyone");
    const char *allowed = strstr(mrc_last_error(), "; allowed: ");
    return mrc_fail(status, "%s is %s%s%s", variable->name, mrc_quote(value).text, allowed ? "" : ": ",
                    allowed ? allowed : mrc_last_error());
}

/* An empty variable counts as unset, but for the secret: there it is more likely a script's mistake. */
static int read_variable(mrc_options *options, const struct variable *variable) {
    const char *text = getenv(variable->name);
    bool is_secret = strcmp(variable->key, "secret") == 0;
    if (!text || mrc_options_get(options, variable->key) ||
        (options->secret && (is_secret || strcmp(variable->key, "public") == 0)))
        return MRC_OK;
    struct mrc_word word = is_secret ? mrc_word_of(text) : mrc_word_trim(mrc_word_of(text));
    if (!word.size && !is_secret)
        return MRC_OK;
    char *value = strndup(word.text, word.size);
    if (!value)
        return mrc_fail_to(MRC_E_MEMORY, "read the environment");
    int status = set_from(options, variable, value);
    explicit_bzero(value, word.size);
    free(value);
    return status;
}

int mrc_options_read_environment(mrc_options *options, const char *key) {
    MRC_REQUIRE_HANDLE(options, MRC_IS_OPTIONS);
    int status = MRC_OK;
    for (size_t index = 0; status == MRC_OK && index < sizeof variables / sizeof *variables; index++) {
        if (key && strcmp(key, variables[index].key) == 0)
            return read_variable(options, &variables[index]);
        /* A variable must not make an endpoint listen that was meant only to dial. */
        if (!key && strcmp(variables[index].key, "port") != 0)
            status = read_variable(options, &variables[index]);
    }
    return key ? mrc_fail(MRC_E_INVALID, "no variable sets the option %s", mrc_quote(key).text) : status;
}
