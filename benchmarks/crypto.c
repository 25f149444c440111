/* GB/s of each cipher on packets, beside copy-and-CRC, and the time that a handshake takes.
 *
 *     cc -O2 -Icsrc -Icsrc/include -o /tmp/crypto benchmarks/crypto.c csrc/os/crypto.c \
 *         $(find csrc/crypto csrc/util -name '*.c') && /tmp/crypto [LIBAEGIS]
 *
 * LIBAEGIS is a shared object that exports libaegis, such as the extension in PyPI's pyaegis. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "crypto/aead.h"
#include "crypto/aegis.h"
#include "crypto/noise.h"
#include "crypto/psk.h"
#include "os/crypto.h"
#include "util/crc32.h"

#define COLD ((size_t)512 << 20) /* far more than any cache */
#define HOT ((size_t)16 << 10)
#define BURST ((size_t)60 << 10)
#define TRIAL ((size_t)16 << 20)
#define TRIALS 5
#define CLEAR 20
#define HEAD 16

static uint8_t *memory, burst[2 * BURST];
static struct mrc_aead_key key;
static int (*libaegis_encrypt)(uint8_t *, const uint8_t *, size_t, const uint8_t *, size_t, const uint8_t *,
                               size_t, const uint8_t *, const uint8_t *);

static void seal_crc(const uint8_t *secret, const uint8_t *iv, uint64_t counter,
                     const struct mrc_plaintext *plain) {
    (void)secret, (void)iv, (void)counter;
    uint32_t crc = mrc_crc32(0, plain->packet, CLEAR + HEAD);
    mrc_crc32_copy(crc, plain->packet + CLEAR + HEAD, plain->body, plain->body_size);
}

static void seal_chacha(const uint8_t *secret, const uint8_t *iv, uint64_t counter,
                        const struct mrc_plaintext *plain) {
    (void)secret, (void)iv;
    mrc_aead_seal(&key, counter, plain);
}

/* It takes a plaintext in one part, so the head counts as clear. */
static void seal_libaegis(const uint8_t *secret, const uint8_t *iv, uint64_t counter,
                          const struct mrc_plaintext *plain) {
    (void)counter;
    uint8_t *text = plain->packet + CLEAR + HEAD;
    libaegis_encrypt(text, text + plain->body_size, MRC_TAG_SIZE, plain->body, plain->body_size,
                     plain->packet, CLEAR + HEAD, iv, secret);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The best of some trials, reading on and on through the first `span` bytes of memory. With no span it opens
 * packets in place, which takes as long whether or not their tags are right. */
static double rate(const struct aegis_variant *variant, size_t size, size_t span) {
    static size_t resume;
    double best = 0;
    size_t from = span == COLD ? resume : 0, to = 0, total = size < 1024 ? TRIAL / 16 : TRIAL;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = seconds();
        for (size_t done = 0; done < total;
             done += size, from += size, to += CLEAR + HEAD + size + MRC_TAG_SIZE) {
            from = from + size > span ? 0 : from;
            to = to > BURST ? 0 : to;
            if (span)
                variant->seal(key.key, key.iv, done,
                              &(struct mrc_plaintext){burst + to, CLEAR, HEAD, memory + from, size, 0});
            else
                variant->open(key.key, key.iv, done, burst + to, CLEAR, HEAD + size, burst + to + CLEAR);
        }
        double result = (double)total / (seconds() - start) / 1e9;
        best = result > best ? result : best;
    }
    resume = span == COLD ? from : resume;
    return best;
}

static void report(const struct aegis_variant *variant) {
    printf("%-9s%10.0f%10.1f", variant->name, 64 / rate(variant, 64, HOT), rate(variant, 4096, HOT));
    for (const size_t *size = (const size_t[]){1024, 1408, 4096, 8192, 0}; *size; size++)
        printf("%10.1f", rate(variant, *size, COLD));
    if (variant->open)
        printf("%10.0f%10.1f%10.1f", 64 / rate(variant, 64, 0), rate(variant, 1408, 0),
               rate(variant, 4096, 0));
    puts("");
}

static void report_handshake(void) {
    enum {
        ROUNDS = 300
    };
    uint8_t psk[MRC_SECRET_SIZE], payload[200] = {0}, message[sizeof payload + MRC_NOISE_OVERHEAD];
    double start = seconds(), spent[4] = {0};
    MRC_ASSERT(mrc_psk_derive(&mrc_libcrypto, "passphrase", 10, psk));
    printf("\nA passphrase's PSK: %.0f ms\n", (seconds() - start) * 1e3);
    for (int round = 0; round < ROUNDS; round++) {
        struct mrc_noise initiator, responder;
        struct mrc_noise_keys keys;
        double marks[5] = {seconds()};
        MRC_ASSERT(mrc_noise_start(&initiator, &mrc_libcrypto, psk, NULL, 0) &&
                   mrc_noise_write_first(&initiator, key.key, payload, sizeof payload, message));
        marks[1] = seconds();
        MRC_ASSERT(mrc_noise_start(&responder, &mrc_libcrypto, psk, NULL, 0) &&
                   mrc_noise_read_first(&responder, message, sizeof message, payload));
        marks[2] = seconds();
        MRC_ASSERT(mrc_noise_write_second(&responder, key.iv, payload, sizeof payload, message, &keys));
        marks[3] = seconds();
        MRC_ASSERT(mrc_noise_read_second(&initiator, message, sizeof message, payload, &keys));
        marks[4] = seconds();
        for (int step = 0; step < 4; step++)
            spent[step] += (marks[step + 1] - marks[step]) * 1e6 / ROUNDS;
    }
    printf("Handshake, in microseconds: write first %.0f, read it %.0f, write second %.0f, read it %.0f\n",
           spent[0], spent[1], spent[2], spent[3]);
}

int main(int count, char **words) {
    memory = malloc(COLD);
    if (!memory || mrc_crypto_load())
        return 1;
    memset(memory, 0x5A, COLD);
    mrc_aead_derive(&key, &mrc_libcrypto, MRC_CHACHA20_POLY1305, memory);
    puts(
        "GB/s      64 B, ns  hot 4096 cold 1024 cold 1408 cold 4096 cold 8192  open, ns open 1408 open 4096");
    report(&(struct aegis_variant){.name = "copy+crc", .seal = seal_crc});
    report(&(struct aegis_variant){.name = "chacha", .seal = seal_chacha});
    if (count > 1) {
        void *library = dlopen(words[1], RTLD_LAZY);
        int (*initialize)(void) = library ? dlsym(library, "aegis_init") : NULL;
        if (!initialize || initialize() ||
            !(libaegis_encrypt = dlsym(library, "aegis128x2_encrypt_detached"))) {
            fprintf(stderr, "cannot use libaegis: %s\n", dlerror());
            return 1;
        }
        report(&(struct aegis_variant){.name = "libaegis", .seal = seal_libaegis});
    }
    for (const struct aegis_variant *const *variant = mrc_aegis_variants; *variant; variant++)
        if ((*variant)->runs())
            report(*variant);
    report_handshake();
    free(memory);
    return 0;
}
