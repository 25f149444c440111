/* The implementations of AEGIS-128X2 with a 128-bit tag. Only crypto/aead.c and tests call them. */
#ifndef MRC_CRYPTO_AEGIS_H
#define MRC_CRYPTO_AEGIS_H

#include "crypto/plaintext.h"

#include <stdbool.h>

/* `key` and `iv` have 16 bytes. The nonce is `iv` with the big-endian counter XORed into its end. */
struct aegis_variant {
    const char *name;
    bool (*runs)(void); /* on this CPU */
    void (*seal)(const uint8_t *key, const uint8_t *iv, uint64_t counter, const struct mrc_plaintext *plain);
    /* The packet has `clear_size` bytes, then `size` of ciphertext, then the tag. */
    bool (*open)(const uint8_t *key, const uint8_t *iv, uint64_t counter, const uint8_t *packet,
                 size_t clear_size, size_t size, uint8_t *target);
};

/* Those built for this architecture, slowest first, then NULL. */
extern const struct aegis_variant *const mrc_aegis_variants[];
extern const struct aegis_variant mrc_aegis_aesni, mrc_aegis_vaes, mrc_aegis_arm64;

/* The one in use. Its name is NULL if this CPU runs none. */
const struct aegis_variant *mrc_aegis_chosen(void);

#endif
