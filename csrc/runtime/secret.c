#include "runtime/secret.h"

#include "crypto/psk.h"
#include "os/crypto.h"
#include "os/system.h"
#include "runtime/error.h"
#include "runtime/text.h"

#include <fnmatch.h>
#include <pthread.h>

int mrc_secret_need_crypto(void) {
    const char *missing = mrc_crypto_load();
    return missing ? mrc_fail(MRC_E_CRYPTO,
                              "cannot use OpenSSL's libcrypto (%s); it comes in the package libssl3 (Debian, "
                              "Ubuntu) or openssl-libs (Fedora, RHEL)",
                              missing)
                   : MRC_OK;
}

/* The lock is only ever tried, so that a fork while it is held costs the child time and nothing else. */
static pthread_mutex_t latest_lock = PTHREAD_MUTEX_INITIALIZER;
static struct derivation { uint8_t digest[MRC_SECRET_SIZE], psk[MRC_SECRET_SIZE]; } latest;

static bool recall(struct derivation *wanted) {
    if (pthread_mutex_trylock(&latest_lock))
        return false;
    bool same = memcmp(wanted->digest, latest.digest, sizeof latest.digest) == 0;
    if (same)
        *wanted = latest;
    pthread_mutex_unlock(&latest_lock);
    return same;
}

static void remember(const struct derivation *made) {
    if (pthread_mutex_trylock(&latest_lock))
        return;
    latest = *made;
    pthread_mutex_unlock(&latest_lock);
}

int mrc_secret_derive(const void *secret, size_t size, uint8_t *psk) {
    int status = mrc_secret_need_crypto();
    if (status != MRC_OK || mrc_psk_parse(secret, size, psk))
        return status;
    /* As a passphrase it would work, and match nobody. */
    if (size >= strlen(MRC_PSK_PREFIX) && memcmp(secret, MRC_PSK_PREFIX, strlen(MRC_PSK_PREFIX)) == 0)
        return mrc_fail(MRC_E_INVALID,
                        "the secret is a damaged key: a key is " MRC_PSK_PREFIX " and 64 hexadecimal digits");
    struct derivation made;
    if (mrc_libcrypto.hash(secret, size, NULL, 0, made.digest) &&
        (recall(&made) || mrc_psk_derive(&mrc_libcrypto, secret, size, made.psk))) {
        remember(&made);
        memcpy(psk, made.psk, sizeof made.psk);
    } else {
        status = mrc_fail_to(MRC_E_MEMORY, "derive a key from the secret");
    }
    mrc_wipe(&made, sizeof made);
    return status;
}

/* Wipes `psk`. */
static void spell(uint8_t *psk, struct mrc_secret_text *secret) {
    struct mrc_psk_text key;
    mrc_psk_format(psk, &key);
    memcpy(secret->text, key.text, sizeof key.text);
    mrc_wipe(&key, sizeof key);
    mrc_wipe(psk, MRC_SECRET_SIZE);
}

int mrc_secret_generate(struct mrc_secret_text *secret) {
    uint8_t psk[MRC_SECRET_SIZE];
    if (!mrc_fill_random(psk, sizeof psk))
        return mrc_fail_errno(errno, "draw a random key");
    spell(psk, secret);
    return MRC_OK;
}

/* Also of the byte order mark, the no-break space and the zero-width space, which nobody can see. */
static struct mrc_word trim(struct mrc_word word) {
    static const char *const invisible[] = {"\xEF\xBB\xBF", "\xC2\xA0", "\xE2\x80\x8B"};
    for (size_t before = SIZE_MAX; word.size < before;) {
        before = word.size;
        word = mrc_word_trim(word);
        for (size_t index = 0; index < sizeof invisible / sizeof *invisible; index++) {
            size_t size = strlen(invisible[index]);
            if (word.size >= size && memcmp(word.text, invisible[index], size) == 0)
                word = (struct mrc_word){word.text + size, word.size - size};
            if (word.size >= size && memcmp(word.text + word.size - size, invisible[index], size) == 0)
                word.size -= size;
        }
    }
    return word;
}

const char *mrc_secret_parse(const void *bytes, size_t size, struct mrc_secret_text *secret) {
    uint8_t psk[MRC_SECRET_SIZE];
    if (mrc_psk_parse(bytes, size, psk)) {
        spell(psk, secret);
        return NULL;
    }
    mrc_wipe(psk, sizeof psk);
    struct mrc_word word = trim((struct mrc_word){bytes, size});
    if (!word.size)
        return "is empty";
    for (size_t at = 0; at < word.size; at++) {
        if (word.text[at] == '\n' || word.text[at] == '\r')
            return "has several lines that are not one key";
        if ((uint8_t)word.text[at] < ' ' || word.text[at] == 0x7F)
            return "is not plain text in UTF-8";
    }
    if (!mrc_word_copy(word, secret->text, sizeof secret->text))
        return "is over 1023 bytes long";
    /* As passphrases these would work, and match nobody. */
    if (strcasestr(secret->text, MRC_PSK_PREFIX))
        return "is damaged: a key is " MRC_PSK_PREFIX " and 64 hexadecimal digits, with nothing else";
#define GROUP "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
    if (fnmatch(GROUP "-" GROUP "-" GROUP "-" GROUP, secret->text, 0) == 0)
        return "is a key's fingerprint, not the key, which 'mrc key export' prints";
    return NULL;
}

int mrc_secret_give(const char *text, char *buffer, size_t size) {
    size_t needed = strlen(text) + 1;
    if (size < needed)
        return mrc_fail(MRC_E_TOO_SMALL, "the buffer has %zu bytes, and needs %zu", size, needed);
    memcpy(buffer, text, needed);
    return MRC_OK;
}

int mrc_key_generate(char *text, size_t size) {
    MRC_REQUIRE(text);
    struct mrc_secret_text secret = {""};
    int status = mrc_secret_generate(&secret);
    if (status == MRC_OK)
        status = mrc_secret_give(secret.text, text, size);
    mrc_wipe(&secret, sizeof secret);
    return status;
}

int mrc_key_fingerprint(const void *secret, size_t secret_size, char *text, size_t size) {
    MRC_REQUIRE(secret);
    MRC_REQUIRE(text);
    if (!secret_size)
        return mrc_fail(MRC_E_INVALID, "the secret is empty");
    uint8_t psk[MRC_SECRET_SIZE];
    struct mrc_fingerprint print;
    int status = mrc_secret_derive(secret, secret_size, psk);
    if (status == MRC_OK)
        status = mrc_psk_fingerprint(&mrc_libcrypto, psk, &print)
                     ? mrc_secret_give(print.text, text, size)
                     : mrc_fail_to(MRC_E_MEMORY, "take the key's fingerprint");
    mrc_wipe(psk, sizeof psk);
    return status;
}
