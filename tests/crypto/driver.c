/* Lets Python call the layer. Each line of input is a command and its arguments in hexadecimal, with "-" for
 * an empty one. Each answer is "ok" or "no", and results in the same form. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "crypto/aead.h"
#include "crypto/noise.h"
#include "crypto/psk.h"
#include "os/crypto.h"
#include "util/bytes.h"

enum {
    MAX_ARGUMENTS = 5,
    THREADS = 4
};

/* Each is exactly so large, so that ASan sees any access outside. */
static struct argument {
    uint8_t *bytes;
    size_t size;
} given[MAX_ARGUMENTS];
static struct mrc_aead_key key;
static struct mrc_noise noise;

/* The table is libcrypto's, except that the nth HMAC from now runs out of memory, and X25519 is counted. */
static struct mrc_crypto crypto;
static unsigned failing_hmac;
static uint8_t exchanges;

static bool hmac(const uint8_t *secret, const void *message, size_t size, uint8_t *digest) {
    return !(failing_hmac && --failing_hmac == 0) && mrc_libcrypto.hmac(secret, message, size, digest);
}

static bool x25519(const uint8_t *private_key, uint8_t *public_key, const uint8_t *peer, uint8_t *shared) {
    exchanges++;
    return mrc_libcrypto.x25519(private_key, public_key, peer, shared);
}

static void put(const void *bytes, size_t size) {
    fputs(size ? " " : " -", stdout);
    for (size_t at = 0; at < size; at++)
        printf("%02x", ((const uint8_t *)bytes)[at]);
}

static void answer(bool done, const void *bytes, size_t size) {
    fputs(done ? "ok" : "no", stdout);
    put(bytes, size);
}

static uint8_t *dirty(size_t size) {
    return memset(malloc(size), 0xA5, size);
}

/* counter, clear, head, body, padding */
static void seal(void) {
    size_t size = given[1].size + given[2].size + given[3].size + given[4].size + MRC_TAG_SIZE;
    uint8_t *packet = dirty(size);
    memcpy(mempcpy(packet, given[1].bytes, given[1].size), given[2].bytes, given[2].size);
    struct mrc_plaintext plain = {packet,         given[1].size, given[2].size,
                                  given[3].bytes, given[3].size, given[4].size};
    answer(mrc_aead_seal(&key, mrc_get64(given[0].bytes), &plain) == size, packet, size);
    free(packet);
}

/* counter, the clear size, packet; elsewhere and then in place */
static void open_twice(void) {
    uint64_t counter = mrc_get64(given[0].bytes);
    size_t clear = mrc_get64(given[1].bytes), size = mrc_sub_sat(given[2].size, clear + MRC_TAG_SIZE);
    uint8_t *packet = given[2].bytes, *target = dirty(size), *text = packet + mrc_min(clear, given[2].size);
    bool done = mrc_aead_open(&key, counter, packet, clear, given[2].size, target);
    MRC_ASSERT(mrc_aead_open(&key, counter, packet, clear, given[2].size, text) == done);
    MRC_ASSERT(memcmp(text, target, size) == 0);
    answer(done, target, size);
    free(target);
}

static void *round_trips(void *body) {
    uint8_t packet[200] = {0};
    for (uint64_t turn = 0; turn < 2000; turn++) {
        uint64_t counter = turn << 48 | (uintptr_t)packet;
        size_t size =
            mrc_aead_seal(&key, counter, &(struct mrc_plaintext){packet, 8, 0, body, given[0].size, 0});
        if (!mrc_aead_open(&key, counter, packet, 8, size, packet + 8) ||
            memcmp(packet + 8, body, given[0].size))
            return NULL;
    }
    return body;
}

static void share_key(void) {
    pthread_t threads[THREADS];
    void *result;
    bool done = true;
    for (int index = 0; index < THREADS; index++)
        MRC_ASSERT(pthread_create(&threads[index], NULL, round_trips, given[0].bytes) == 0);
    for (int index = 0; index < THREADS; index++)
        done &= pthread_join(threads[index], &result) == 0 && result;
    answer(done, NULL, 0);
}

/* A write takes the randomness and the payload, and a read the message. */
static void handshake(bool writes) {
    struct mrc_noise before;
    struct mrc_noise_keys keys = {0};
    memcpy(&before, &noise, sizeof noise);
    size_t size =
        writes ? given[1].size + MRC_NOISE_OVERHEAD : mrc_sub_sat(given[0].size, MRC_NOISE_OVERHEAD);
    uint8_t *out = dirty(size), *in = given[0].bytes;
    bool first = noise.stage == MRC_NOISE_STARTED, done;
    if (writes && first)
        done = mrc_noise_write_first(&noise, in, given[1].bytes, given[1].size, out);
    else if (writes)
        done = mrc_noise_write_second(&noise, in, memcpy(out, given[1].bytes, given[1].size), given[1].size,
                                      out, &keys);
    else if (first)
        done = mrc_noise_read_first(&noise, in, given[0].size, out);
    else
        done = mrc_noise_read_second(&noise, in, given[0].size, out, &keys);
    static const struct mrc_noise wiped;
    MRC_ASSERT((done && first) || memcmp(&noise, done ? &wiped : &before, sizeof noise) == 0);
    answer(done, out, size);
    put(keys.send, sizeof keys.send), put(keys.receive, sizeof keys.receive),
        put(keys.hash, sizeof keys.hash);
    free(out);
}

static void derive_psk(void) {
    uint8_t psk[MRC_SECRET_SIZE];
    struct mrc_fingerprint print;
    struct mrc_psk_text spelt;
    answer(mrc_psk_derive(&crypto, given[0].bytes, given[0].size, psk) &&
               mrc_psk_fingerprint(&crypto, psk, &print),
           psk, sizeof psk);
    mrc_psk_format(psk, &spelt);
    put(print.text, strlen(print.text)), put(spelt.text, strlen(spelt.text));
}

static void run(const char *command) {
    if (strcmp(command, "key") == 0)
        answer(mrc_aead_derive(&key, &crypto, given[0].bytes[0], given[1].bytes), NULL, 0);
    else if (strcmp(command, "update") == 0)
        answer(mrc_aead_update(&key, &key), &key, sizeof key);
    else if (strcmp(command, "has-aegis") == 0)
        answer(mrc_aegis_available(), NULL, 0);
    else if (strcmp(command, "seal") == 0)
        seal();
    else if (strcmp(command, "open") == 0)
        open_twice();
    else if (strcmp(command, "share") == 0)
        share_key();
    else if (strcmp(command, "start") == 0)
        answer(mrc_noise_start(&noise, &crypto, given[0].bytes, given[1].bytes, given[1].size), NULL, 0);
    else if (strcmp(command, "write") == 0 || strcmp(command, "read") == 0)
        handshake(command[0] == 'w');
    else if (strcmp(command, "psk") == 0)
        derive_psk();
    else if (strcmp(command, "fail-hmac") == 0)
        answer((failing_hmac = given[0].bytes[0]), NULL, 0);
    else if (strcmp(command, "exchanges") == 0)
        answer(true, &exchanges, 1);
    else
        abort();
}

int main(void) {
    MRC_ASSERT(!mrc_crypto_load());
    crypto = mrc_libcrypto;
    crypto.hmac = hmac;
    crypto.x25519 = x25519;
    static char line[1 << 16];
    while (fgets(line, sizeof line, stdin)) {
        const char *command = strtok(line, " \n"), *word;
        size_t count = 0;
        for (; count < MAX_ARGUMENTS && (word = strtok(NULL, " \n")); count++) {
            given[count] = (struct argument){malloc(strlen(word) / 2), strlen(word) / 2};
            for (size_t at = 0; at < given[count].size; at++)
                given[count].bytes[at] =
                    (uint8_t)strtoul((char[]){word[2 * at], word[2 * at + 1], 0}, NULL, 16);
        }
        run(command);
        puts("");
        fflush(stdout);
        while (count)
            free(given[--count].bytes);
    }
    return 0;
}
