/* Checks every CRC variant that this CPU runs, and prints their names and then the chosen one's.
 *
 * Standard input holds what zlib says, so that a cross build needs no zlib of its own: a size, that many
 * bytes, and the CRC of each prefix from the empty one up. Numbers are 32-bit, in the host's order. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/crc32.h"
#include "util/crc32_variant.h"

enum {
    MAX_SIZE = 1 << 17,
    EVERY_SIZE_TO = 4300,
    EVERY_ALIGNMENT_TO = 300,
    ALIGNMENTS = 64,
    GUARD = 0xA5,
    RACED_SIZE = 1100,
};

static uint8_t data[MAX_SIZE];
static uint32_t data_size, prefix_crc[MAX_SIZE + 1];

static void expect(bool holds, const struct crc32_variant *variant, const char *what, size_t size) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s at size %zu\n", variant->name, what, size);
    exit(1);
}

/* Ends exactly `size` bytes after `offset`, so that ASan sees any access past the end. */
static uint8_t *allocate(size_t offset, size_t size) {
    void *memory;
    if (posix_memalign(&memory, ALIGNMENTS, offset + size))
        abort();
    return memset(memory, GUARD, offset + size);
}

/* Continues from the CRC of data[:offset], which gives each alignment another starting value. */
static void check(const struct crc32_variant *variant, size_t offset, size_t size) {
    size_t target_offset = (offset * 5 + size / 3) % ALIGNMENTS;
    uint8_t *source = allocate(offset, size), *target = allocate(target_offset, size + 1);
    memcpy(source + offset, data + offset, size);
    uint32_t before = prefix_crc[offset], after = prefix_crc[offset + size];
    expect(variant->sum(before, source + offset, size) == after, variant, "wrong sum", size);
    uint32_t copied = variant->copy(before, target + target_offset, source + offset, size);
    expect(copied == after, variant, "wrong sum of a copy", size);
    expect(memcmp(target + target_offset, data + offset, size) == 0, variant, "wrong copy", size);
    expect(target[target_offset + size] == GUARD, variant, "wrote after the target", size);
    for (size_t i = 0; i < target_offset; i++)
        expect(target[i] == GUARD, variant, "wrote before the target", size);
    free(source);
    free(target);
}

static void check_sizes(const struct crc32_variant *variant) {
    expect(variant->sum(7, NULL, 0) == 7 && variant->copy(7, NULL, NULL, 0) == 7, variant, "wrong sum", 0);
    for (size_t size = 0; size <= EVERY_SIZE_TO; size++) {
        size_t step = size <= EVERY_ALIGNMENT_TO || size % 1024 == 0 || size % 1024 == 32 ? 1 : 21;
        for (size_t offset = size % step; offset < ALIGNMENTS; offset += step)
            check(variant, offset, size);
    }
    check(variant, 1, data_size - 1);
}

static uint8_t raced[RACED_SIZE];
static atomic_bool racing;

/* Keeps changing the bytes before the end, where overlapping reads would be. */
static void *scribble(void *unused) {
    for (unsigned turn = 0; atomic_load_explicit(&racing, memory_order_relaxed); turn++)
        ((volatile uint8_t *)raced)[RACED_SIZE - 1 - turn % 31] = (uint8_t)turn;
    return unused;
}

static void check_changing_source(const struct crc32_variant *variant) {
    pthread_t thread;
    atomic_store(&racing, true);
    if (pthread_create(&thread, NULL, scribble, NULL))
        abort();
    uint8_t target[RACED_SIZE], seen = 0;
    for (unsigned turn = 0, changes = 0; turn < 5000 || changes < 3; turn++) {
        size_t size = turn % RACED_SIZE + 1;
        uint32_t crc = variant->copy(0, target, raced + RACED_SIZE - size, size);
        expect(crc == variant->sum(0, target, size), variant, "sum differs from the copy", size);
        changes += target[size - 1] != seen;
        seen = target[size - 1];
    }
    atomic_store(&racing, false);
    pthread_join(thread, NULL);
}

int main(void) {
    if (fread(&data_size, sizeof data_size, 1, stdin) != 1 || data_size > MAX_SIZE ||
        data_size < EVERY_SIZE_TO + ALIGNMENTS || fread(data, data_size, 1, stdin) != 1 ||
        fread(prefix_crc, sizeof *prefix_crc * (data_size + 1), 1, stdin) != 1) {
        fputs("bad reference on standard input\n", stderr);
        return 2;
    }
    check(&(struct crc32_variant){"public", NULL, mrc_crc32, mrc_crc32_copy}, 3, data_size - 3);
    for (const struct crc32_variant *const *variant = mrc_crc32_variants; *variant; variant++) {
        if (!(*variant)->prepare())
            continue;
        check_sizes(*variant);
        check_changing_source(*variant);
        printf("%s ", (*variant)->name);
    }
    puts(mrc_crc32_chosen()->name);
    return 0;
}
