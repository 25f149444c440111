/* A peer's address, from what a user wrote to the numbers to dial. */
#ifndef MRC_RUNTIME_ADDRESS_H
#define MRC_RUNTIME_ADDRESS_H

#include "util/base.h"

enum {
    MRC_MAX_TARGETS = 64 /* more than are ever dialled, since some may have no route */
};

struct mrc_targets {
    struct mrc_address addresses[MRC_MAX_TARGETS];
    uint16_t ports[MRC_MAX_TARGETS];
    size_t count;
    uint64_t instance;              /* 0 if any will do */
    char written[MRC_ADDRESS_SIZE]; /* the hosts and ports, for messages */
};

/* Blocks while it resolves names. MRC_OK, MRC_E_INVALID or MRC_E_CONNECT. */
int mrc_targets_resolve(struct mrc_targets *targets, const char *address);

#endif
