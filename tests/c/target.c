#include "target.h"

#include <stdlib.h>

enum {
    BLANK = 0x11,
    TAKEN = 0x22,
    SETTLED = 0x33,
    SAMPLE_STRIDE = 509
};

void *allocate(size_t size) {
    void *memory = calloc(mrc_max(size, 1), 1);
    if (!memory)
        abort();
    return memory;
}

static size_t sample_count(const struct target *target) {
    return (target->size - GUARD_SIZE + SAMPLE_STRIDE - 1) / SAMPLE_STRIDE;
}

static size_t sample_offset(size_t sample) {
    return GUARD_SIZE + sample * SAMPLE_STRIDE;
}

void target_init(struct target *target, size_t size_within_guards) {
    target->size = GUARD_SIZE + size_within_guards + GUARD_SIZE;
    target->memory = allocate(target->size);
    target->expected = memset(allocate(target->size), BLANK, target->size);
    target->taken = allocate(sample_count(target));
    target_reset(target);
}

void target_expect(struct target *target, size_t offset, const uint8_t *data, size_t size) {
    memcpy(target->expected + GUARD_SIZE + offset, data, size);
}

void target_reset(struct target *target) {
    memset(target->memory, BLANK, target->size);
    memset(target->taken, 0, sample_count(target));
    target->settled = false;
}

void target_free(struct target *target) {
    free(target->memory);
    free(target->expected);
    free(target->taken);
}

bool target_is_whole(const struct target *target) {
    for (size_t at = 0; at < target->size; at++)
        if (target->memory[at] == BLANK && target->expected[at] != BLANK)
            return false;
    return true;
}

const char *target_sample(struct target *target) {
    for (size_t sample = 0, count = target->settled ? 0 : sample_count(target); sample < count; sample++) {
        uint8_t *byte = target->memory + sample_offset(sample);
        if (!(*byte & DATA_BIT))
            continue;
        if (target->taken[sample])
            return "a byte landed twice";
        if (*byte != target->expected[sample_offset(sample)])
            return "a wrong byte landed";
        target->taken[sample] = true;
        *byte = TAKEN;
    }
    return NULL;
}

static const char *compare(const struct target *target, bool whole) {
    if (memcmp(target->memory, target->expected, target->size) == 0)
        return NULL;
    for (size_t at = 0; at < target->size; at++) {
        if (target->memory[at] == target->expected[at])
            continue;
        if (target->expected[at] == BLANK)
            return "a guard byte was overwritten";
        if (target->memory[at] != BLANK)
            return "a wrong byte landed";
        if (whole)
            return "a byte has not landed";
    }
    return NULL;
}

const char *target_seal(struct target *target, bool whole) {
    uint8_t *memory = target->memory;
    if (target->settled) {
        bool untouched = memory[0] == SETTLED && memcmp(memory, memory + 1, target->size - 1) == 0;
        return untouched ? NULL : "memory changed after the application had taken it back";
    }
    for (size_t sample = 0; sample < sample_count(target); sample++) {
        if (!target->taken[sample])
            continue;
        if (memory[sample_offset(sample)] != TAKEN)
            return "a byte landed twice";
        memory[sample_offset(sample)] = target->expected[sample_offset(sample)];
    }
    const char *fault = compare(target, whole);
    memset(memory, SETTLED, target->size);
    target->settled = true;
    return fault;
}
