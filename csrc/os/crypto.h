/* OpenSSL's libcrypto, loaded at run time so that building needs none of its files. */
#ifndef MRC_OS_CRYPTO_H
#define MRC_OS_CRYPTO_H

#include "util/base.h"

/* NULL once it is loaded, or else why it cannot be. */
const char *mrc_crypto_load(void);

/* `digest` holds 32 bytes. False if out of memory. */
bool mrc_hmac_sha256(const void *key, size_t key_size, const uint8_t *message, size_t size, uint8_t *digest);

#endif
