/* The primitives that this layer borrows. os/crypto.h fills the table from libcrypto. */
#ifndef MRC_CRYPTO_PRIMITIVES_H
#define MRC_CRYPTO_PRIMITIVES_H

#include "util/base.h"

enum {
    MRC_SECRET_SIZE = 32, /* also of a digest, a ChaCha20 key and an X25519 key */
    MRC_TAG_SIZE = 16,
    MRC_CHACHA_NONCE_SIZE = 12,
};

/* Any thread may call these at any time. Each is false if it runs out of memory. */
struct mrc_crypto {
    /* SHA-256 of two parts, one after the other. `digest` may be either. */
    bool (*hash)(const void *first, size_t first_size, const void *second, size_t second_size,
                 uint8_t *digest);

    /* HMAC-SHA-256 with a key of MRC_SECRET_SIZE bytes. */
    bool (*hmac)(const uint8_t *key, const void *message, size_t size, uint8_t *digest);

    /* scrypt with r = 8 and p = 1, giving MRC_SECRET_SIZE bytes. */
    bool (*scrypt)(const void *secret, size_t size, const char *salt, uint64_t cost, uint8_t *key);

    /* Gives the public key of `private_key`, and with a `peer` the shared secret too. Also false for a peer's
     * key of small order. */
    bool (*x25519)(const uint8_t *private_key, uint8_t *public_key, const uint8_t *peer, uint8_t *shared);

    /* ChaCha20-Poly1305 in place. The tag follows the `size` bytes of text. */
    bool (*chacha_seal)(const uint8_t *key, const uint8_t *nonce, const uint8_t *ad, size_t ad_size,
                        uint8_t *text, size_t size);

    /* Its inverse, into `target`, which may be `text`. Also false for a wrong tag. */
    bool (*chacha_open)(const uint8_t *key, const uint8_t *nonce, const uint8_t *ad, size_t ad_size,
                        const uint8_t *text, size_t size, uint8_t *target);
};

/* Zeroes memory even if nothing reads it again. */
static inline void mrc_wipe(void *memory, size_t size) {
    memset(memory, 0, size);
    __asm__ volatile("" : : "r"(memory) : "memory");
}

/* One block of HKDF-Expand, with `label` as its info. */
static inline bool mrc_expand(const struct mrc_crypto *crypto, const uint8_t *secret, const char *label,
                              uint8_t *derived) {
    char message[32];
    size_t size = strlen(label);
    MRC_ASSERT(size < sizeof message);
    memcpy(message, label, size + 1);
    message[size] = 1;
    return crypto->hmac(secret, message, size + 1, derived);
}

#endif
