/* The simulator's future events, earliest first. Those of one instant keep the order they were added in. */
#ifndef MRC_SIM_AGENDA_H
#define MRC_SIM_AGENDA_H

#include "util/base.h"

struct mrc_agenda_entry {
    uint64_t time;
    uint64_t serial : 56, kind : 8;
    void *subject;
};

/* Zeroed, it is empty. It holds an entry per packet on a wire, and a few per port and host. */
struct mrc_agenda {
    struct mrc_agenda_entry *entries;
    size_t count, capacity;
    uint64_t serial;
};

/* False if out of memory. */
bool mrc_agenda_add(struct mrc_agenda *agenda, uint64_t time, uint8_t kind, void *subject);

/* The agenda must not be empty. */
struct mrc_agenda_entry mrc_agenda_take(struct mrc_agenda *agenda);

static inline uint64_t mrc_agenda_next_time(const struct mrc_agenda *agenda) {
    return agenda->count ? agenda->entries[0].time : MRC_NEVER;
}

void mrc_agenda_free(struct mrc_agenda *agenda);

#endif
