/* The MRC_* variables. */
#include "runtime/options.h"
#include "runtime/text.h"

#include <net/if.h>
#include <stdlib.h>

static const struct variable {
    const char *key, *name;
} variables[] = {{"port", "MRC_PORT"},       {"interfaces", "MRC_INTERFACES"},
                 {"secret", "MRC_SECRET"},   {"peer_timeout", "MRC_PEER_TIMEOUT"},
                 {"profile", "MRC_PROFILE"}, {"log_level", "MRC_LOG_LEVEL"}};

static bool take_prefix(struct mrc_word *word, char prefix) {
    bool found = word->size && word->text[0] == prefix;
    word->text += found;
    word->size -= found;
    return found;
}

static bool matches(struct mrc_word list, const char *name, bool exact) {
    for (struct mrc_word word; mrc_word_next(&list, &word);)
        if (word.size && strncmp(name, word.text, word.size) == 0 && !(exact && name[word.size]))
            return true;
    return false;
}

/* NCCL's syntax: a list of prefixes, after ^ to exclude them or = for whole names. Addresses pass. */
static int set_interfaces(mrc_options *options, const char *pattern) {
    struct mrc_word list = mrc_word_of(pattern);
    bool excludes = take_prefix(&list, '^'), exact = take_prefix(&list, '=');
    char chosen[MRC_ADDRESS_SIZE] = "";
    struct if_nameindex *all = if_nameindex();
    for (const struct if_nameindex *each = all; each && each->if_name; each++)
        if (matches(list, each->if_name, exact) != excludes)
            mrc_append(chosen, sizeof chosen, "%s%s", chosen[0] ? "," : "", each->if_name);
    if (all)
        if_freenameindex(all);
    for (struct mrc_word word; !excludes && mrc_word_next(&list, &word);)
        if (mrc_parse_ip(word, &(struct mrc_address){0}))
            mrc_append(chosen, sizeof chosen, "%s%.*s", chosen[0] ? "," : "", (int)word.size, word.text);
    if (chosen[0])
        return mrc_options_set(options, "interfaces", chosen);
    mrc_list_interfaces(chosen, sizeof chosen);
    return mrc_fail(MRC_E_INVALID, "MRC_INTERFACES is %s, which selects none of %s", mrc_quote(pattern).text,
                    chosen);
}

static int read_variable(mrc_options *options, const struct variable *variable) {
    const char *text = getenv(variable->name);
    bool is_secret = strcmp(variable->key, "secret") == 0;
    if (!text || mrc_options_get(options, variable->key) || (is_secret && options->secret))
        return MRC_OK;
    struct mrc_word word = is_secret ? mrc_word_of(text) : mrc_word_trim(mrc_word_of(text));
    if (!word.size)
        return MRC_OK;
    char *value = strndup(word.text, word.size);
    if (!value)
        return mrc_fail_to(MRC_E_MEMORY, "read the environment");
    int status;
    if (strcmp(variable->key, "interfaces") == 0) {
        status = set_interfaces(options, value);
    } else if ((status = mrc_options_set(options, variable->key, value)) == MRC_E_INVALID && !is_secret) {
        const char *allowed = strstr(mrc_last_error(), "; allowed: ");
        mrc_fail(status, "%s is %s%s", variable->name, mrc_quote(value).text, allowed ? allowed : "");
    }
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
