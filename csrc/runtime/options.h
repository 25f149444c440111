/* An endpoint's options, checked one by one as they are set. */
#ifndef MRC_RUNTIME_OPTIONS_H
#define MRC_RUNTIME_OPTIONS_H

#include "os/settings.h"
#include "runtime/handles.h"

enum {
    MRC_OPTION_KEYS = 48 /* at most */
};

/* All that the options come to. */
struct mrc_choices {
    struct mrc_settings settings;
    int32_t cpus[MRC_MAX_THREADS]; /* negative for any */
    bool denied[MRC_MAX_EVS];
    uint16_t listed_evs; /* in an explicit table */
    uint8_t log_level, interruptible, late_acks;
    bool is_public, encrypts, allows_aegis, splices, reads_environment;
};

struct mrc_options {
    enum mrc_handle_kind kind;
    struct mrc_choices choices;
    char *values[MRC_OPTION_KEYS];
    uint8_t *secret;
    size_t secret_size;
};

/* NULL stands for the defaults. Release the copy even if this fails. */
int mrc_options_copy(const struct mrc_options *options, struct mrc_options **copy);

/* Checks the options against each other, and fills in what follows from them. */
int mrc_options_resolve(const struct mrc_options *options, struct mrc_choices *choices);

/* Those of the job that this process is part of, by its own port and its variables. */
void mrc_reserve_ports(struct mrc_settings *settings);

#endif
