/* From a user's secret to the handshake's pre-shared key.
 *
 * Whoever captures a first message, or sees a fingerprint, can test guesses at the secret offline. A
 * generated key cannot be guessed, and is used at once. Any other secret may be a passphrase, so it goes
 * through scrypt, which takes 16 MiB and tens of milliseconds for each guess. The salt is fixed, since the
 * two ends share nothing else: that slows guessing, and does not make a weak passphrase safe. */
#ifndef MRC_CRYPTO_PSK_H
#define MRC_CRYPTO_PSK_H

#include "crypto/primitives.h"

/* A generated key is this and 64 hexadecimal digits. */
#define MRC_PSK_PREFIX "mrc1-"

struct mrc_psk_text {
    char text[sizeof MRC_PSK_PREFIX + (size_t)2 * MRC_SECRET_SIZE];
};

struct mrc_fingerprint {
    char text[sizeof "0123-4567-89ab-cdef"];
};

/* Spells MRC_SECRET_SIZE random bytes as a generated key. */
void mrc_psk_format(const uint8_t *psk, struct mrc_psk_text *key);

/* False unless the secret is a generated key. It ignores what editors, mail and shells add: case, spaces,
 * line ends, quotes, a byte order mark, and the zeros of UTF-16. */
bool mrc_psk_parse(const void *secret, size_t size, uint8_t *psk);

/* `psk` gets MRC_SECRET_SIZE bytes. This can be slow, so hold no lock. False if out of memory. */
bool mrc_psk_derive(const struct mrc_crypto *crypto, const void *secret, size_t size, uint8_t *psk);

/* For people to compare keys by. False if out of memory. */
bool mrc_psk_fingerprint(const struct mrc_crypto *crypto, const uint8_t *psk, struct mrc_fingerprint *print);

#endif
