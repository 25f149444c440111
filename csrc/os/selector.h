/* The devices and addresses that a user has chosen. */
#ifndef MRC_OS_SELECTOR_H
#define MRC_OS_SELECTOR_H

#include "os/links.h"
#include "util/address.h"

#include <fnmatch.h>

enum {
    MRC_MAX_SELECTORS = 64
};

enum mrc_selector_kind {
    MRC_BY_NAME,
    MRC_BY_PREFIX,
    MRC_BY_GLOB,
    MRC_BY_ADDRESS,
    MRC_BY_SUBNET
};

struct mrc_selector {
    char text[MRC_HOST_SIZE];
    struct mrc_address address;
    uint8_t prefix, kind;
    bool excludes;
    bool matched; /* something, when it was given */
};

struct mrc_selection {
    struct mrc_selector entries[MRC_MAX_SELECTORS];
    size_t count;
};

static inline bool mrc_selector_matches_name(const struct mrc_selector *entry, const char *name) {
    return entry->kind == MRC_BY_NAME     ? strcmp(entry->text, name) == 0
           : entry->kind == MRC_BY_PREFIX ? strncmp(entry->text, name, strlen(entry->text)) == 0
                                          : entry->kind == MRC_BY_GLOB && fnmatch(entry->text, name, 0) == 0;
}

static inline bool mrc_selector_matches_address(const struct mrc_selector *entry,
                                                const struct mrc_address *address) {
    return entry->kind >= MRC_BY_ADDRESS &&
           mrc_address_is_v4(address) == mrc_address_is_v4(&entry->address) &&
           mrc_nic_is_on_link(&(struct mrc_nic){.address = entry->address, .prefix = entry->prefix}, address);
}

#endif
