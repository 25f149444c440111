#include "runtime/selection.h"

#include "runtime/error.h"

#include <ctype.h>

enum {
    LISTED_NAMES = 1024
};

static int no_such_name(const struct mrc_links *links, const char *name) {
    char known[LISTED_NAMES] = "";
    for (int addressed = 1; addressed >= 0; addressed--)
        MRC_EACH_DEVICE(device, links)
            if (device->addressed == addressed && strlen(known) < sizeof known - 2 * sizeof device->name)
                mrc_append(known, sizeof known, "%s%s", known[0] ? ", " : "", mrc_escape(device->name).text);
    return mrc_fail(MRC_E_INVALID, "there is no interface %s; this host has %s", mrc_quote(name).text, known);
}

int mrc_fail_no_interface(const char *name) {
    struct mrc_links links;
    mrc_links_read(&links);
    int status = no_such_name(&links, name);
    mrc_links_free(&links);
    return status;
}

static bool take(struct mrc_word *word, char sign) {
    bool found = word->size && word->text[0] == sign;
    *word = mrc_word_trim((struct mrc_word){word->text + found, word->size - found});
    return found;
}

static bool has_name(const struct mrc_links *links, const char *name) {
    MRC_EACH_DEVICE(device, links)
        if (strcmp(device->name, name) == 0)
            return true;
    return false;
}

static int read_subnet(struct mrc_selector *entry, struct mrc_word word, const char *slash) {
    uint64_t bits;
    size_t before = (size_t)(slash - word.text);
    if (!mrc_parse_ip((struct mrc_word){word.text, before}, &entry->address) ||
        !mrc_parse_count((struct mrc_word){slash + 1, word.size - before - 1}, &bits) ||
        bits > (mrc_address_is_v4(&entry->address) ? 32U : 128U))
        return mrc_fail(MRC_E_INVALID, "%s is not a subnet such as 10.1.0.0/16 or fd00:1::/64",
                        mrc_quote(entry->text).text);
    entry->kind = MRC_BY_SUBNET;
    entry->prefix = (uint8_t)(bits + (mrc_address_is_v4(&entry->address) ? 96 : 0));
    return MRC_OK;
}

/* "eth1" may or may not be meant to take eth10. */
static int check_prefix(const struct mrc_selector *entry, const struct mrc_links *links, bool is_name) {
    size_t size = strlen(entry->text);
    bool ends_in_digit = isdigit((unsigned char)entry->text[size - 1]);
    MRC_EACH_DEVICE(device, links)
        if (device->addressed && strncmp(device->name, entry->text, size) == 0 && device->name[size] &&
            (is_name || (ends_in_digit && isdigit((unsigned char)device->name[size]))))
            return mrc_fail(MRC_E_INVALID,
                            "%s may or may not mean %s too; write =%s for that name alone, or %s*",
                            mrc_quote(entry->text).text, mrc_escape(device->name).text,
                            mrc_escape(entry->text).text, mrc_escape(entry->text).text);
    return MRC_OK;
}

static int read_entry(struct mrc_selector *entry, struct mrc_word word, const struct mrc_links *links,
                      bool exact, bool as_variable) {
    const char *slash = memchr(word.text, '/', word.size);
    if (!word.size || !mrc_word_copy(word, entry->text, sizeof entry->text))
        return no_such_name(links, mrc_quote_bytes(word.text, word.size).text);
    bool is_name = has_name(links, entry->text);
    entry->prefix = 128;
    if (slash)
        return read_subnet(entry, word, slash);
    if (!is_name && mrc_parse_ip(word, &entry->address))
        entry->kind = MRC_BY_ADDRESS;
    else if (!is_name && strpbrk(entry->text, "*?["))
        entry->kind = MRC_BY_GLOB;
    else
        entry->kind = exact || is_name ? MRC_BY_NAME : MRC_BY_PREFIX;
    bool may_be_prefix = entry->kind == MRC_BY_PREFIX || (is_name && !exact && as_variable);
    return may_be_prefix ? check_prefix(entry, links, is_name) : MRC_OK;
}

/* A name may lack an address for now, as when its link is down. */
static int check_matches(struct mrc_selector *entry, const struct mrc_links *links) {
    MRC_EACH_DEVICE(device, links)
        entry->matched |= mrc_selector_matches_name(entry, device->name);
    MRC_EACH_ADDRESS(held, links)
        entry->matched |= mrc_selector_matches_address(entry, &held->address) ||
                          (entry->kind == MRC_BY_ADDRESS && mrc_address_is_loopback(&held->address) &&
                           mrc_address_same_scope(&held->address, &entry->address));
    if (entry->matched || entry->excludes)
        return MRC_OK;
    if (entry->kind < MRC_BY_ADDRESS)
        return no_such_name(links, entry->text);
    return mrc_fail(MRC_E_INVALID, "no interface of this host has %s %s",
                    entry->kind == MRC_BY_ADDRESS ? "the address" : "an address in", entry->text);
}

/* A ^ or = before the first entry holds for all of them, as in NCCL. Before a later one, it holds for that.
 */
static int read_list(struct mrc_selection *selection, struct mrc_word list, const struct mrc_links *links,
                     bool as_variable) {
    bool all_excluded = false, all_exact = false, after_exclusion = false;
    for (struct mrc_word word; mrc_word_next(&list, &word);) {
        if (!word.size)
            continue;
        if (selection->count == MRC_MAX_SELECTORS)
            return mrc_fail(MRC_E_INVALID, "interfaces lists too many names or addresses; allowed: 1 to %d",
                            MRC_MAX_SELECTORS);
        struct mrc_selector *entry = &selection->entries[selection->count];
        bool excludes = take(&word, '^'), exact = take(&word, '='), is_first = selection->count++ == 0;
        excludes |= exact && take(&word, '^');
        if (after_exclusion && !excludes)
            return mrc_fail(
                MRC_E_INVALID,
                "%s may be meant to be used or to be left out; list what to use first, and put a ^ "
                "before each of the rest",
                mrc_quote_bytes(word.text, word.size).text);
        all_excluded |= is_first && excludes;
        all_exact |= is_first && exact;
        after_exclusion |= !is_first && excludes;
        *entry = (struct mrc_selector){.excludes = excludes || all_excluded};
        if (read_entry(entry, word, links, exact || all_exact, as_variable) != MRC_OK ||
            check_matches(entry, links) != MRC_OK)
            return MRC_E_INVALID;
    }
    if (selection->count == 0)
        return mrc_fail(MRC_E_INVALID, "interfaces lists 0 names or addresses; allowed: 1 to %d",
                        MRC_MAX_SELECTORS);
    return MRC_OK;
}

int mrc_selection_parse(struct mrc_selection *selection, struct mrc_word list, bool as_variable) {
    struct mrc_links links;
    selection->count = 0;
    int error = mrc_links_read(&links);
    int status = error ? mrc_fail_errno(error, "list the network interfaces")
                       : read_list(selection, list, &links, as_variable);
    mrc_links_free(&links);
    return status;
}

bool mrc_selector_is_suspect(const struct mrc_selector *entry) {
    static const char *const customary[] = {"docker", "virbr", "veth", "br-", "cni", "cali", "flannel", "lo"};
    for (size_t index = 0; index < sizeof customary / sizeof *customary; index++)
        if (strncmp(entry->text, customary[index], strlen(customary[index])) == 0)
            return false;
    return entry->excludes && !entry->matched;
}
