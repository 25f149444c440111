#include "util/table.h"

#include <stdlib.h>

static uint32_t home(const struct mrc_table *table, uint64_t key) {
    return (uint32_t)mrc_mix(key ^ table->salt) & (table->capacity - 1);
}

/* The slot that holds `key`, or the free one where it would go. */
static uint32_t locate(const struct mrc_table *table, uint64_t key) {
    uint32_t slot = home(table, key);
    while (table->entries[slot].value && table->entries[slot].key != key)
        slot = (slot + 1) & (table->capacity - 1);
    return slot;
}

static bool grow(struct mrc_table *table) {
    struct mrc_table grown = *table;
    grown.capacity = table->capacity ? table->capacity * 2 : 8;
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (uint32_t slot = 0; slot < table->capacity; slot++)
        if (table->entries[slot].value)
            grown.entries[locate(&grown, table->entries[slot].key)] = table->entries[slot];
    free(table->entries);
    *table = grown;
    return true;
}

void *mrc_table_find(const struct mrc_table *table, uint64_t key) {
    return table->count ? table->entries[locate(table, key)].value : NULL;
}

bool mrc_table_insert(struct mrc_table *table, uint64_t key, void *value) {
    if (table->count >= table->capacity / 2 && !grow(table))
        return false;
    table->entries[locate(table, key)] = (struct mrc_table_entry){key, value};
    table->count++;
    return true;
}

void *mrc_table_remove(struct mrc_table *table, uint64_t key) {
    if (!table->count)
        return NULL;
    uint32_t mask = table->capacity - 1, hole = locate(table, key);
    void *value = table->entries[hole].value;
    if (!value)
        return NULL;
    /* Pull back each later entry that the hole would cut off from its home. */
    for (uint32_t slot = (hole + 1) & mask; table->entries[slot].value; slot = (slot + 1) & mask) {
        if (((slot - home(table, table->entries[slot].key)) & mask) >= ((slot - hole) & mask)) {
            table->entries[hole] = table->entries[slot];
            hole = slot;
        }
    }
    table->entries[hole].value = NULL;
    table->count--;
    return value;
}

void *mrc_table_next(const struct mrc_table *table, uint32_t *cursor) {
    while (*cursor < table->capacity) {
        void *value = table->entries[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void mrc_table_free(struct mrc_table *table) {
    free(table->entries);
    *table = (struct mrc_table){.salt = table->salt};
}
