/* Seals and opens packets, with a counter as the nonce. */
#ifndef MRC_CRYPTO_AEAD_H
#define MRC_CRYPTO_AEAD_H

#include "crypto/plaintext.h"
#include "crypto/primitives.h"

enum mrc_cipher {
    MRC_CHACHA20_POLY1305 = 1,
    MRC_AEGIS_128X2 = 2, /* only where mrc_aegis_available() */
};

/* For one direction. A plain value that never changes, so threads may share or copy it without a lock.
 * mrc_wipe() ends its life. */
struct mrc_aead_key {
    uint8_t key[MRC_SECRET_SIZE], iv[MRC_SECRET_SIZE]; /* a cipher takes as much of each as it needs */
    uint8_t next_secret[MRC_SECRET_SIZE];
    const struct mrc_crypto *crypto;
    enum mrc_cipher cipher;
};

/* Whether this CPU has AES instructions. */
bool mrc_aegis_available(void);

/* False if out of memory, with `key` unchanged. */
bool mrc_aead_derive(struct mrc_aead_key *key, const struct mrc_crypto *crypto, enum mrc_cipher cipher,
                     const uint8_t *secret);

/* The key that follows `key`, and tells nothing of it. They may be one, which overwrites the old. */
bool mrc_aead_update(struct mrc_aead_key *next, const struct mrc_aead_key *key);

/* Returns the size of the whole packet, tag included, or 0 if out of memory, when it must not be sent.
 * A counter must never be used twice with one key, not even to resend. */
size_t mrc_aead_seal(const struct mrc_aead_key *key, uint64_t counter, const struct mrc_plaintext *plaintext);

/* Puts the `size - clear_size - MRC_TAG_SIZE` bytes of plaintext at `target`, which is `packet + clear_size`
 * or outside the packet. False if the packet is too short, which writes nothing, or not authentic, which
 * zeroes those bytes. They are written before the tag is known, so `target` must not be a user's memory. */
bool mrc_aead_open(const struct mrc_aead_key *key, uint64_t counter, const uint8_t *packet, size_t clear_size,
                   size_t size, uint8_t *target);

#endif
