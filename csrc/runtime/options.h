/* An endpoint's options, checked one by one as they are set. */
#ifndef MRC_RUNTIME_OPTIONS_H
#define MRC_RUNTIME_OPTIONS_H

#include "os/settings.h"
#include "runtime/handles.h"

enum {
    MRC_OPTION_KEYS = 32 /* at most */
};

/* All that the options come to. */
struct mrc_choices {
    struct mrc_settings settings;
    int32_t cpus[MRC_MAX_THREADS]; /* negative for any */
    bool denied[MRC_MAX_EVS];
    uint16_t listed_evs; /* in an explicit table */
    uint8_t log_level, interruptible;
};

struct mrc_options {
    enum mrc_handle_kind kind;
    struct mrc_choices choices;
    char *values[MRC_OPTION_KEYS];
    uint8_t *secret;
    size_t secret_size;
};

/* Checks the options against each other, and fills in what follows from them. `options` may be NULL. */
int mrc_options_resolve(const struct mrc_options *options, struct mrc_choices *choices);

/* The names of this host's interfaces, for a message. */
void mrc_list_interfaces(char *text, size_t size);

#endif
