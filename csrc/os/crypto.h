/* OpenSSL's libcrypto, loaded at run time so that building needs none of its files. */
#ifndef MRC_OS_CRYPTO_H
#define MRC_OS_CRYPTO_H

#include "crypto/primitives.h"

/* NULL once it is loaded, or else why it cannot be. The first call reads files, so hold no lock. */
const char *mrc_crypto_load(void);

/* Usable once mrc_crypto_load() has succeeded. */
extern const struct mrc_crypto mrc_libcrypto;

#endif
