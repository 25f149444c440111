#include "os/crypto.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char failure[256];
static const void *sha256;
static uint8_t *(*hmac)(const void *hash, const void *key, int key_size, const uint8_t *data, size_t size,
                        uint8_t *digest, unsigned *digest_size);

static void load(void) {
    void *library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(failure, sizeof failure, "%s", dlerror());
        library = dlopen("libcrypto.so.1.1", RTLD_NOW | RTLD_LOCAL);
    }
    if (!library)
        return;
    const void *(*get_sha256)(void) = dlsym(library, "EVP_sha256");
    hmac = dlsym(library, "HMAC");
    sha256 = get_sha256 && hmac ? get_sha256() : NULL;
    /* The first use reads OpenSSL's configuration, which must not happen under an engine's lock. */
    uint8_t zeros[32] = {0}, digest[32];
    if (sha256 && !mrc_hmac_sha256(zeros, sizeof zeros, zeros, sizeof zeros, digest))
        sha256 = NULL;
    snprintf(failure, sizeof failure, "it has no working HMAC-SHA-256");
}

const char *mrc_crypto_load(void) {
    pthread_once(&once, load);
    return sha256 ? NULL : failure;
}

bool mrc_hmac_sha256(const void *key, size_t key_size, const uint8_t *message, size_t size, uint8_t *digest) {
    MRC_ASSERT(sha256 && key_size <= INT32_MAX);
    return hmac(sha256, key, (int)key_size, message, size, digest, NULL);
}
