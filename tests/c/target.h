/* Memory that a transfer lands in, and that knows what may happen to each of its bytes. */
#ifndef TARGET_H
#define TARGET_H

#include "util/base.h"

enum {
    GUARD_SIZE = 24, /* on each side */
    DATA_BIT = 0x80  /* set in every byte that is transferred, and in no other */
};

struct target {
    uint8_t *memory, *expected; /* guards included */
    bool *taken;                /* per sampled byte: it has landed, and we have overwritten it since */
    size_t size;
    bool settled;
};

void *allocate(size_t size);

void target_init(struct target *target, size_t size_within_guards);
void target_expect(struct target *target, size_t offset, const uint8_t *data, size_t size);

/* As if nothing had landed yet. */
void target_reset(struct target *target);
void target_free(struct target *target);

static inline uint8_t *target_data(const struct target *target) {
    return target->memory + GUARD_SIZE;
}

/* Whether every expected byte has landed. A settled target counts as whole. */
bool target_is_whole(const struct target *target);

/* Each of these gives NULL, or says what is wrong. */

/* Overwrites a sample of the bytes that have landed, as an eager application would. */
const char *target_sample(struct target *target);

/* Checks that nothing but the expected bytes has landed, and all of them if `whole`. Then overwrites
 * everything; a second call checks that it has stayed so. */
const char *target_seal(struct target *target, bool whole);

#endif
