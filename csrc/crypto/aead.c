#include "crypto/aead.h"

#include "crypto/aegis.h"
#include "util/bytes.h"

const struct aegis_variant *const mrc_aegis_variants[] = {
#if defined(__x86_64__)
    &mrc_aegis_aesni,
    &mrc_aegis_vaes,
#elif defined(__AARCH64EL__)
    &mrc_aegis_arm64,
#endif
    NULL,
};

static struct aegis_variant aegis;

/* Runs as the library loads, before any thread can call in; nothing is written afterwards. */
__attribute__((constructor)) static void choose(void) {
    for (const struct aegis_variant *const *variant = mrc_aegis_variants; *variant; variant++)
        if ((*variant)->runs())
            aegis = **variant;
}

const struct aegis_variant *mrc_aegis_chosen(void) {
    return &aegis;
}

bool mrc_aegis_available(void) {
    return aegis.name;
}

bool mrc_aead_derive(struct mrc_aead_key *key, const struct mrc_crypto *crypto, enum mrc_cipher cipher,
                     const uint8_t *secret) {
    bool is_aegis = cipher == MRC_AEGIS_128X2;
    MRC_ASSERT(is_aegis ? mrc_aegis_available() : cipher == MRC_CHACHA20_POLY1305);
    struct mrc_aead_key made = {.crypto = crypto, .cipher = cipher};
    bool done = mrc_expand(crypto, secret, is_aegis ? "mrc aegis key" : "mrc chacha key", made.key) &&
                mrc_expand(crypto, secret, "mrc iv", made.iv) &&
                mrc_expand(crypto, secret, "mrc key update", made.next_secret);
    if (done)
        *key = made;
    mrc_wipe(&made, sizeof made);
    return done;
}

bool mrc_aead_update(struct mrc_aead_key *next, const struct mrc_aead_key *key) {
    return mrc_aead_derive(next, key->crypto, key->cipher, key->next_secret);
}

/* As in TLS 1.3: the IV, with the big-endian counter XORed into its end. */
static void chacha_nonce(const struct mrc_aead_key *key, uint64_t counter, uint8_t *nonce) {
    memcpy(nonce, key->iv, 4);
    mrc_put64(nonce + 4, mrc_get64(key->iv + 4) ^ counter);
}

/* The body is copied first, so that libcrypto sees only bytes that hold still and cannot fault. */
static bool seal_chacha(const struct mrc_aead_key *key, uint64_t counter, const struct mrc_plaintext *plain) {
    uint8_t *text = plain->packet + plain->clear_size, nonce[MRC_CHACHA_NONCE_SIZE];
    if (plain->body_size)
        memcpy(text + plain->head_size, plain->body, plain->body_size);
    memset(text + plain->head_size + plain->body_size, 0,
           MRC_MAX_PADDING); /* the tag overwrites any excess */
    chacha_nonce(key, counter, nonce);
    return key->crypto->chacha_seal(key->key, nonce, plain->packet, plain->clear_size, text,
                                    plain->head_size + plain->body_size + plain->padding);
}

size_t mrc_aead_seal(const struct mrc_aead_key *key, uint64_t counter,
                     const struct mrc_plaintext *plaintext) {
    MRC_ASSERT(key->crypto && plaintext->padding <= MRC_MAX_PADDING);
    if (key->cipher == MRC_AEGIS_128X2)
        aegis.seal(key->key, key->iv, counter, plaintext);
    else if (!seal_chacha(key, counter, plaintext))
        return 0;
    return plaintext->clear_size + plaintext->head_size + plaintext->body_size + plaintext->padding +
           MRC_TAG_SIZE;
}

bool mrc_aead_open(const struct mrc_aead_key *key, uint64_t counter, const uint8_t *packet, size_t clear_size,
                   size_t size, uint8_t *target) {
    MRC_ASSERT(key->crypto);
    if (!mrc_fits(clear_size, MRC_TAG_SIZE, size))
        return false;
    size_t text_size = size - clear_size - MRC_TAG_SIZE;
    bool authentic;
    if (key->cipher == MRC_AEGIS_128X2) {
        authentic = aegis.open(key->key, key->iv, counter, packet, clear_size, text_size, target);
    } else {
        uint8_t nonce[MRC_CHACHA_NONCE_SIZE];
        chacha_nonce(key, counter, nonce);
        authentic = key->crypto->chacha_open(key->key, nonce, packet, clear_size, packet + clear_size,
                                             text_size, target);
    }
    if (!authentic && text_size)
        mrc_wipe(target, text_size);
    return authentic;
}
