#include "os/crypto.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

/* From OpenSSL's headers. These and the functions below are the same in 1.1.1 and 3. */
enum {
    NID_X25519 = 1034,
    EVP_CTRL_AEAD_GET_TAG = 0x10,
    EVP_CTRL_AEAD_SET_TAG = 0x11,
    OPENSSL_INIT_NO_ATEXIT = 0x80000,
};

#define FUNCTIONS(F)                                                                                         \
    F(int, OPENSSL_init_crypto, uint64_t, const void *)                                                      \
    F(void, ERR_clear_error, void)                                                                           \
    F(const void *, EVP_sha256, void)                                                                        \
    F(void *, EVP_MD_CTX_new, void)                                                                          \
    F(void, EVP_MD_CTX_free, void *)                                                                         \
    F(int, EVP_DigestInit_ex, void *, const void *, void *)                                                  \
    F(int, EVP_DigestUpdate, void *, const void *, size_t)                                                   \
    F(int, EVP_DigestFinal_ex, void *, uint8_t *, unsigned *)                                                \
    F(uint8_t *, HMAC, const void *, const void *, int, const uint8_t *, size_t, uint8_t *, unsigned *)      \
    F(int, EVP_PBE_scrypt, const char *, size_t, const void *, size_t, uint64_t, uint64_t, uint64_t,         \
      uint64_t, uint8_t *, size_t)                                                                           \
    F(void *, EVP_PKEY_new_raw_private_key, int, void *, const uint8_t *, size_t)                            \
    F(void *, EVP_PKEY_new_raw_public_key, int, void *, const uint8_t *, size_t)                             \
    F(int, EVP_PKEY_get_raw_public_key, const void *, uint8_t *, size_t *)                                   \
    F(void, EVP_PKEY_free, void *)                                                                           \
    F(void *, EVP_PKEY_CTX_new, void *, void *)                                                              \
    F(void, EVP_PKEY_CTX_free, void *)                                                                       \
    F(int, EVP_PKEY_derive_init, void *)                                                                     \
    F(int, EVP_PKEY_derive_set_peer, void *, void *)                                                         \
    F(int, EVP_PKEY_derive, void *, uint8_t *, size_t *)                                                     \
    F(const void *, EVP_chacha20_poly1305, void)                                                             \
    F(void *, EVP_CIPHER_CTX_new, void)                                                                      \
    F(void, EVP_CIPHER_CTX_free, void *)                                                                     \
    F(int, EVP_CIPHER_CTX_ctrl, void *, int, int, void *)                                                    \
    F(int, EVP_CipherInit_ex, void *, const void *, void *, const uint8_t *, const uint8_t *, int)           \
    F(int, EVP_CipherUpdate, void *, uint8_t *, int *, const uint8_t *, int)                                 \
    F(int, EVP_CipherFinal_ex, void *, uint8_t *, int *)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
FUNCTIONS(DECLARE)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char failure[256];
static const void *sha256, *chacha;

/* The program may use OpenSSL on this thread too, and would take an error that we left for its own. */
static bool outcome(bool done) {
    if (!done)
        ERR_clear_error();
    return done;
}

static bool hash(const void *first, size_t first_size, const void *second, size_t second_size,
                 uint8_t *digest) {
    void *context = EVP_MD_CTX_new();
    bool done = context && EVP_DigestInit_ex(context, sha256, NULL) &&
                EVP_DigestUpdate(context, first, first_size) &&
                EVP_DigestUpdate(context, second, second_size) && EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    return outcome(done);
}

static bool hmac(const uint8_t *key, const void *message, size_t size, uint8_t *digest) {
    return outcome(HMAC(sha256, key, MRC_SECRET_SIZE, message, size, digest, NULL));
}

static bool scrypt(const void *secret, size_t size, const char *salt, uint64_t cost, uint8_t *key) {
    return outcome(EVP_PBE_scrypt(secret, size, salt, strlen(salt), cost, 8, 1, 0, key, MRC_SECRET_SIZE));
}

static bool agree(void *own, const uint8_t *peer, uint8_t *shared) {
    size_t size = MRC_SECRET_SIZE;
    void *other = EVP_PKEY_new_raw_public_key(NID_X25519, NULL, peer, size);
    void *context = other ? EVP_PKEY_CTX_new(own, NULL) : NULL;
    bool done = context && EVP_PKEY_derive_init(context) > 0 &&
                EVP_PKEY_derive_set_peer(context, other) > 0 && EVP_PKEY_derive(context, shared, &size) > 0;
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(other);
    return done;
}

static bool x25519(const uint8_t *private_key, uint8_t *public_key, const uint8_t *peer, uint8_t *shared) {
    size_t size = MRC_SECRET_SIZE;
    void *own = EVP_PKEY_new_raw_private_key(NID_X25519, NULL, private_key, size);
    bool done =
        own && EVP_PKEY_get_raw_public_key(own, public_key, &size) && (!peer || agree(own, peer, shared));
    EVP_PKEY_free(own);
    return outcome(done);
}

/* A context for each call: one kept by a thread would hold a key after its connection had wiped it. */
static bool run_chacha(bool seals, const uint8_t *key, const uint8_t *nonce, const uint8_t *ad,
                       size_t ad_size, const uint8_t *text, size_t size, uint8_t *target) {
    MRC_ASSERT(ad_size <= INT_MAX && size <= INT_MAX);
    uint8_t *tag = (uint8_t *)text + size, none[1];
    void *context = EVP_CIPHER_CTX_new();
    int count;
    bool done = context && EVP_CipherInit_ex(context, chacha, NULL, key, nonce, seals) &&
                (seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, MRC_TAG_SIZE, tag) > 0) &&
                (!ad_size || EVP_CipherUpdate(context, NULL, &count, ad, (int)ad_size)) &&
                (!size || EVP_CipherUpdate(context, target, &count, text, (int)size)) &&
                EVP_CipherFinal_ex(context, none, &count) > 0 &&
                (!seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, MRC_TAG_SIZE, tag) > 0);
    EVP_CIPHER_CTX_free(context);
    return outcome(done);
}

static bool chacha_seal(const uint8_t *key, const uint8_t *nonce, const uint8_t *ad, size_t ad_size,
                        uint8_t *text, size_t size) {
    return run_chacha(true, key, nonce, ad, ad_size, text, size, text);
}

static bool chacha_open(const uint8_t *key, const uint8_t *nonce, const uint8_t *ad, size_t ad_size,
                        const uint8_t *text, size_t size, uint8_t *target) {
    return run_chacha(false, key, nonce, ad, ad_size, text, size, target);
}

const struct mrc_crypto mrc_libcrypto = {hash, hmac, scrypt, x25519, chacha_seal, chacha_open};

/* Returns the name of one that is missing, or NULL. */
static const char *find_functions(void *library) {
#define ENTRY(result, name, ...) {#name, &(name)},
    static const struct {
        const char *name;
        void *pointer;
    } entries[] = {FUNCTIONS(ENTRY)};
    for (size_t index = 0; index < sizeof entries / sizeof *entries; index++) {
        void *function = dlsym(library, entries[index].name);
        if (!function)
            return entries[index].name;
        memcpy(entries[index].pointer, &function, sizeof function);
    }
    return NULL;
}

/* The first use of each algorithm reads OpenSSL's configuration or builds its tables, which must not happen
 * under an engine's lock. Returns the name of one that does not work, or NULL. */
static const char *try_algorithms(void *library) {
    /* Its clean-up at exit would free what an endpoint's threads may still be using. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    /* OpenSSL 3 looks an algorithm up at every use, unless it has been fetched. */
    const void *(*fetch_hash)(void *, const char *, const char *) = dlsym(library, "EVP_MD_fetch");
    const void *(*fetch_cipher)(void *, const char *, const char *) = dlsym(library, "EVP_CIPHER_fetch");
    sha256 = fetch_hash ? fetch_hash(NULL, "SHA256", NULL) : EVP_sha256();
    chacha = fetch_cipher ? fetch_cipher(NULL, "ChaCha20-Poly1305", NULL) : EVP_chacha20_poly1305();
    uint8_t key[MRC_SECRET_SIZE] = {9}, first[MRC_SECRET_SIZE], second[MRC_SECRET_SIZE];
    if (!outcome(sha256) || !hash(key, sizeof key, NULL, 0, first) || !hmac(key, key, sizeof key, first))
        return "HMAC-SHA-256";
    if (!outcome(chacha) || !chacha_seal(key, key, NULL, 0, first, 1))
        return "ChaCha20-Poly1305";
    if (!x25519(key, first, key, second))
        return "X25519";
    return scrypt(key, sizeof key, "salt", 2, first) ? NULL : "scrypt";
}

static void load(void) {
    void *library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(failure, sizeof failure, "%s", dlerror());
        library = dlopen("libcrypto.so.1.1", RTLD_NOW | RTLD_LOCAL);
    }
    if (!library)
        return;
    const char *missing = find_functions(library);
    failure[0] = '\0';
    if (missing)
        snprintf(failure, sizeof failure, "it lacks %s", missing);
    else if ((missing = try_algorithms(library)))
        snprintf(failure, sizeof failure, "it has no working %s; is OpenSSL in FIPS mode?", missing);
}

const char *mrc_crypto_load(void) {
    pthread_once(&once, load);
    return failure[0] ? failure : NULL;
}
