#include "crypto/psk.h"

enum {
    PREFIX_SIZE = sizeof MRC_PSK_PREFIX - 1,
    SCRYPT_COST = 1 << 14
};

static char *put_hex(char *text, const uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) {
        *text++ = "0123456789abcdef"[bytes[at] >> 4];
        *text++ = "0123456789abcdef"[bytes[at] & 15];
    }
    *text = '\0';
    return text;
}

void mrc_psk_format(const uint8_t *psk, struct mrc_psk_text *key) {
    memcpy(key->text, MRC_PSK_PREFIX, sizeof MRC_PSK_PREFIX);
    put_hex(key->text + PREFIX_SIZE, psk, MRC_SECRET_SIZE);
}

/* Takes the character at `position` of a generated key. */
static bool take(uint8_t *psk, size_t position, int letter) {
    if (position < PREFIX_SIZE)
        return letter == MRC_PSK_PREFIX[position];
    size_t index = (position - PREFIX_SIZE) / 2;
    bool decimal = letter >= '0' && letter <= '9';
    if (index >= MRC_SECRET_SIZE || !(decimal || (letter >= 'a' && letter <= 'f')))
        return false;
    psk[index] = (uint8_t)(psk[index] << 4 | (decimal ? letter - '0' : letter - 'a' + 10));
    return true;
}

bool mrc_psk_parse(const void *secret, size_t size, uint8_t *psk) {
    size_t taken = 0;
    memset(psk, 0, MRC_SECRET_SIZE);
    for (size_t at = 0; at < size; at++) {
        int letter = ((const uint8_t *)secret)[at];
        if (letter <= ' ' || letter > '~' || letter == '"' || letter == '\'' || letter == '`')
            continue;
        if (!take(psk, taken++, letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter))
            return false;
    }
    return taken == sizeof(struct mrc_psk_text) - 1;
}

bool mrc_psk_derive(const struct mrc_crypto *crypto, const void *secret, size_t size, uint8_t *psk) {
    if (mrc_psk_parse(secret, size, psk))
        return true;
    /* Hashed first, because scrypt's HMAC pads a key with zeros, and would take "a" and "a\0" for one. */
    uint8_t digest[MRC_SECRET_SIZE];
    bool done = crypto->hash(secret, size, NULL, 0, digest) &&
                crypto->scrypt(digest, sizeof digest, "mrc psk", SCRYPT_COST, psk);
    mrc_wipe(digest, sizeof digest);
    return done;
}

bool mrc_psk_fingerprint(const struct mrc_crypto *crypto, const uint8_t *psk, struct mrc_fingerprint *print) {
    uint8_t digest[MRC_SECRET_SIZE];
    if (!mrc_expand(crypto, psk, "mrc fingerprint", digest))
        return false;
    char *text = put_hex(print->text, digest, 2);
    for (size_t at = 2; at < 8; at += 2) {
        *text++ = '-';
        text = put_hex(text, digest + at, 2);
    }
    return true;
}
