/* Secrets as users give them: as text, and as the handshake's pre-shared key. */
#ifndef MRC_RUNTIME_SECRET_H
#define MRC_RUNTIME_SECRET_H

#include "util/base.h"

/* A generated key, or a passphrase of one line. It works as MRC_SECRET too. Wipe it after use. */
struct mrc_secret_text {
    char text[1024];
};

/* MRC_E_CRYPTO, with what to install, unless libcrypto is loaded. */
int mrc_secret_need_crypto(void);

/* Loads libcrypto, and gives MRC_SECRET_SIZE bytes. A passphrase takes tens of milliseconds, unless it is the
 * one that this process used last. */
int mrc_secret_derive(const void *secret, size_t size, uint8_t *psk);

int mrc_secret_generate(struct mrc_secret_text *secret);

/* Takes a secret from what somebody saved or pasted. Returns NULL, or else what is wrong, as in "is empty".
 */
const char *mrc_secret_parse(const void *bytes, size_t size, struct mrc_secret_text *secret);

/* Copies a string to the buffer of a public call. */
int mrc_secret_give(const char *text, char *buffer, size_t size);

#endif
