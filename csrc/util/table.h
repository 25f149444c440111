/* A hash table from 64-bit keys to pointers. Its owner bounds the number of entries. */
#ifndef MRC_UTIL_TABLE_H
#define MRC_UTIL_TABLE_H

#include "util/base.h"

struct mrc_table_entry {
    uint64_t key;
    void *value; /* NULL in a free slot */
};

/* Zeroed, it is empty. */
struct mrc_table {
    struct mrc_table_entry *entries;
    uint32_t capacity, count;
    uint64_t salt; /* set it where a peer chooses the keys, so that it cannot make them collide */
};

void *mrc_table_find(const struct mrc_table *table, uint64_t key);

/* The key must be absent. False if out of memory. */
bool mrc_table_insert(struct mrc_table *table, uint64_t key, void *value);

/* Returns the value that was there, or NULL. */
void *mrc_table_remove(struct mrc_table *table, uint64_t key);

/* Visits the values, from a cursor of 0 until it returns NULL. The table must not change meanwhile. */
void *mrc_table_next(const struct mrc_table *table, uint32_t *cursor);

void mrc_table_free(struct mrc_table *table);

#endif
