#include "sim/agenda.h"

#include <stdlib.h>

enum {
    FAN_OUT = 4 /* half as deep as a binary heap, which matters once it outgrows the cache */
};

/* As one wide number, which compiles to no branch: the outcome is unpredictable. */
static unsigned __int128 rank(const struct mrc_agenda_entry *entry) {
    return (unsigned __int128)entry->time << 64 | entry->serial;
}

static bool earlier(const struct mrc_agenda_entry *a, const struct mrc_agenda_entry *b) {
    return rank(a) < rank(b);
}

bool mrc_agenda_add(struct mrc_agenda *agenda, uint64_t time, uint8_t kind, void *subject) {
    if (agenda->count == agenda->capacity) {
        size_t capacity = mrc_max(2 * agenda->capacity, 64);
        struct mrc_agenda_entry *entries = realloc(agenda->entries, capacity * sizeof *entries);
        if (!entries)
            return false;
        agenda->entries = entries;
        agenda->capacity = capacity;
    }
    struct mrc_agenda_entry entry = {time, agenda->serial++, kind, subject};
    size_t hole = agenda->count++;
    for (; hole && earlier(&entry, &agenda->entries[(hole - 1) / FAN_OUT]); hole = (hole - 1) / FAN_OUT)
        agenda->entries[hole] = agenda->entries[(hole - 1) / FAN_OUT];
    agenda->entries[hole] = entry;
    return true;
}

struct mrc_agenda_entry mrc_agenda_take(struct mrc_agenda *agenda) {
    struct mrc_agenda_entry *entries = agenda->entries, first = entries[0], last = entries[--agenda->count];
    size_t hole = 0;
    for (size_t child = 1; child < agenda->count; child = hole * FAN_OUT + 1) {
        size_t best = child, end = mrc_min(child + FAN_OUT, agenda->count);
        while (++child < end)
            best += (child - best) & -(size_t)earlier(&entries[child], &entries[best]);
        if (!earlier(&entries[best], &last))
            break;
        entries[hole] = entries[best];
        hole = best;
    }
    entries[hole] = last;
    return first;
}

void mrc_agenda_free(struct mrc_agenda *agenda) {
    free(agenda->entries);
    *agenda = (struct mrc_agenda){0};
}
