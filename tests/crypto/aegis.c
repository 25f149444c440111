/* Checks every AEGIS variant that this CPU runs, and prints their names and then the chosen one's.
 *
 * Standard input holds the cases: each a struct header, the clear bytes, the plaintext with its padding, and
 * the ciphertext with its tag. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "crypto/aead.h"
#include "crypto/aegis.h"

enum {
    MAX_SIZE = 1 << 17,
    RACED_SIZE = 300
};

static struct header {
    uint64_t counter, clear_size, head_size, body_size, padding;
    uint8_t key[16], iv[16];
} given;
static uint8_t plain[MAX_SIZE], sealed[MAX_SIZE]; /* each after the clear bytes */

static void expect(bool holds, const struct aegis_variant *variant, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s with sizes %d, %d, %d and %d\n", variant->name, what, (int)given.clear_size,
            (int)given.head_size, (int)given.body_size, (int)given.padding);
    exit(1);
}

/* Exactly so large, so that ASan sees any access outside. */
static uint8_t *copy_of(const uint8_t *bytes, size_t count, size_t size) {
    return memcpy(memset(malloc(size), 0xA5, size), bytes, count);
}

static bool opens(const struct aegis_variant *variant, uint64_t counter, const uint8_t *packet, size_t size,
                  uint8_t *target) {
    return variant->open(given.key, given.iv, counter, packet, given.clear_size, size, target);
}

static void check(const struct aegis_variant *variant, size_t size) {
    size_t clear = given.clear_size, before_body = clear + given.head_size,
           total = clear + size + MRC_TAG_SIZE;
    uint8_t *packet = copy_of(plain, before_body, total), *target = copy_of(plain, 0, size);
    uint8_t *body = copy_of(plain + before_body, given.body_size, given.body_size);
    variant->seal(given.key, given.iv, given.counter,
                  &(struct mrc_plaintext){packet, clear, given.head_size, given.body_size ? body : NULL,
                                          given.body_size, given.padding});
    expect(memcmp(packet, sealed, total) == 0, variant, "wrong packet");
    expect(!opens(variant, given.counter ^ 1, packet, size, target), variant, "opened with another counter");
    size_t places[] = {0, given.counter % total, (total + clear + size - 1) % total, total - 9, total - 1};
    for (size_t index = 0; index < sizeof places / sizeof *places; index++) {
        packet[places[index]] ^= 1 << given.counter % 8;
        expect(!opens(variant, given.counter, packet, size, target), variant, "opened when altered");
        packet[places[index]] ^= 1 << given.counter % 8;
    }
    expect(opens(variant, given.counter, packet, size, target), variant, "does not open");
    expect(memcmp(target, plain + clear, size) == 0, variant, "wrong plaintext");
    expect(opens(variant, given.counter, packet, size, packet + clear), variant, "does not open in place");
    expect(memcmp(packet, plain, clear + size) == 0, variant, "wrong plaintext in place");
    free(packet), free(target), free(body);
}

static uint8_t raced[RACED_SIZE];
static atomic_bool racing;

static void *scribble(void *unused) {
    for (unsigned turn = 0; atomic_load_explicit(&racing, memory_order_relaxed); turn++)
        ((volatile uint8_t *)raced)[turn * 7 % RACED_SIZE] = (uint8_t)(turn >> 3);
    return unused;
}

static void check_changing_body(const struct aegis_variant *variant) {
    pthread_t thread;
    atomic_store(&racing, true);
    if (pthread_create(&thread, NULL, scribble, NULL))
        abort();
    uint8_t packet[RACED_SIZE + 64] = {0}, seen = 0;
    given.clear_size = 0;
    for (unsigned turn = 0, changes = 0; turn < 5000 || changes < 3; turn++) {
        size_t head = turn % 17, size = turn % RACED_SIZE + 1;
        variant->seal(given.key, given.iv, turn, &(struct mrc_plaintext){packet, 0, head, raced, size, 0});
        expect(opens(variant, turn, packet, head + size, packet), variant, "a changing body broke the tag");
        changes += packet[head] != seen;
        seen = packet[head];
    }
    atomic_store(&racing, false);
    pthread_join(thread, NULL);
}

int main(void) {
    unsigned cases = 0;
    for (; fread(&given, sizeof given, 1, stdin) == 1; cases++) {
        size_t clear = given.clear_size, size = given.head_size + given.body_size + given.padding;
        if (clear + size + MRC_TAG_SIZE > MAX_SIZE || fread(plain, 1, clear + size, stdin) != clear + size ||
            fread(sealed + clear, size + MRC_TAG_SIZE, 1, stdin) != 1)
            return 2;
        memcpy(sealed, plain, clear);
        for (const struct aegis_variant *const *variant = mrc_aegis_variants; *variant; variant++)
            if ((*variant)->runs())
                check(*variant, size);
    }
    printf("%u ", cases);
    for (const struct aegis_variant *const *variant = mrc_aegis_variants; *variant; variant++)
        if ((*variant)->runs()) {
            check_changing_body(*variant);
            printf("%s ", (*variant)->name);
        }
    puts(mrc_aegis_available() ? mrc_aegis_chosen()->name : "none");
    return 0;
}
