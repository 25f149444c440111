/* The names are those of the Noise Protocol Framework, revision 34. */
#include "crypto/noise.h"

#define SIZE MRC_SECRET_SIZE

/* Each message seals its payload with a new key, so the nonce is always zero. */
static const uint8_t nonce[MRC_CHACHA_NONCE_SIZE];

/* A call works on this copy, which replaces the state only if every step succeeds. */
struct draft {
    struct mrc_noise state;
    uint8_t key[SIZE], public_key[SIZE], shared[SIZE];
    struct mrc_noise_keys keys;
};

static bool finish(struct mrc_noise *noise, struct draft *draft, bool done) {
    if (done)
        *noise = draft->state;
    mrc_wipe(draft, sizeof *draft);
    return done;
}

/* Gives its first two outputs, which may overwrite the chaining key. */
static bool hkdf(const struct mrc_noise *state, const uint8_t *input, size_t size, uint8_t *first,
                 uint8_t *second) {
    const struct mrc_crypto *crypto = state->crypto;
    uint8_t key[SIZE], chained[SIZE + 1] = {[SIZE] = 2};
    bool done = crypto->hmac(state->chaining_key, input, size, key) && crypto->hmac(key, "\1", 1, chained) &&
                crypto->hmac(key, chained, sizeof chained, second);
    memcpy(first, chained, SIZE);
    mrc_wipe(key, sizeof key);
    mrc_wipe(chained, sizeof chained);
    return done;
}

static bool mix_hash(struct draft *draft, const void *data, size_t size) {
    return draft->state.crypto->hash(draft->state.hash, SIZE, data, size, draft->state.hash);
}

static bool mix_key(struct draft *draft, const uint8_t *input) {
    return hkdf(&draft->state, input, SIZE, draft->state.chaining_key, draft->key);
}

/* The token "e", which with a PSK goes into the key too. */
static bool mix_ephemeral(struct draft *draft, const uint8_t *public_key) {
    return mix_hash(draft, public_key, SIZE) && mix_key(draft, public_key);
}

/* Writes the whole message. */
static bool encrypt_and_hash(struct draft *draft, const void *payload, size_t size, uint8_t *message) {
    if (size)
        memmove(message + SIZE, payload, size);
    memcpy(message, draft->public_key, SIZE);
    return draft->state.crypto->chacha_seal(draft->key, nonce, draft->state.hash, SIZE, message + SIZE,
                                            size) &&
           mix_hash(draft, message + SIZE, size + MRC_TAG_SIZE);
}

static bool decrypt_and_hash(struct draft *draft, const uint8_t *message, size_t size, uint8_t *payload) {
    return draft->state.crypto->chacha_open(draft->key, nonce, draft->state.hash, SIZE, message + SIZE,
                                            size - MRC_NOISE_OVERHEAD, payload) &&
           mix_hash(draft, message + SIZE, size - SIZE);
}

static bool split(struct draft *draft, struct mrc_noise_keys *keys) {
    struct mrc_noise_keys *made = &draft->keys;
    bool initiator = draft->state.stage == MRC_NOISE_WROTE_FIRST;
    if (!hkdf(&draft->state, nonce, 0, initiator ? made->send : made->receive,
              initiator ? made->receive : made->send))
        return false;
    memcpy(made->hash, draft->state.hash, SIZE);
    *keys = *made;
    mrc_wipe(&draft->state, sizeof draft->state);
    return true;
}

bool mrc_noise_start(struct mrc_noise *noise, const struct mrc_crypto *crypto, const uint8_t *psk,
                     const void *prologue, size_t size) {
    static const char name[] = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
    struct draft draft = {.state = {.crypto = crypto, .stage = MRC_NOISE_STARTED}};
    bool done = crypto->hash(name, sizeof name - 1, NULL, 0, draft.state.hash);
    memcpy(draft.state.chaining_key, draft.state.hash, SIZE);
    /* MixKeyAndHash, less its third output: "e" replaces that key before anything uses it. */
    done =
        done && mix_hash(&draft, prologue, size) && mix_key(&draft, psk) && mix_hash(&draft, draft.key, SIZE);
    return finish(noise, &draft, done);
}

bool mrc_noise_write_first(struct mrc_noise *noise, const uint8_t *random, const void *payload, size_t size,
                           uint8_t *message) {
    MRC_ASSERT(noise->stage == MRC_NOISE_STARTED);
    struct draft draft = {.state = *noise};
    draft.state.stage = MRC_NOISE_WROTE_FIRST;
    memcpy(draft.state.ephemeral, random, SIZE);
    bool done = noise->crypto->x25519(random, draft.public_key, NULL, NULL) &&
                mix_ephemeral(&draft, draft.public_key) && encrypt_and_hash(&draft, payload, size, message);
    return finish(noise, &draft, done);
}

bool mrc_noise_read_first(struct mrc_noise *noise, const uint8_t *message, size_t size, uint8_t *payload) {
    MRC_ASSERT(noise->stage == MRC_NOISE_STARTED);
    if (size < MRC_NOISE_OVERHEAD)
        return false;
    struct draft draft = {.state = *noise};
    draft.state.stage = MRC_NOISE_READ_FIRST;
    memcpy(draft.state.ephemeral, message, SIZE);
    bool done = mix_ephemeral(&draft, message) && decrypt_and_hash(&draft, message, size, payload);
    if (!done && size > MRC_NOISE_OVERHEAD)
        mrc_wipe(payload, size - MRC_NOISE_OVERHEAD);
    return finish(noise, &draft, done);
}

bool mrc_noise_write_second(struct mrc_noise *noise, const uint8_t *random, const void *payload, size_t size,
                            uint8_t *message, struct mrc_noise_keys *keys) {
    MRC_ASSERT(noise->stage == MRC_NOISE_READ_FIRST);
    struct draft draft = {.state = *noise};
    bool done = noise->crypto->x25519(random, draft.public_key, noise->ephemeral, draft.shared) &&
                mix_ephemeral(&draft, draft.public_key) && mix_key(&draft, draft.shared) &&
                encrypt_and_hash(&draft, payload, size, message) && split(&draft, keys);
    return finish(noise, &draft, done);
}

bool mrc_noise_read_second(struct mrc_noise *noise, const uint8_t *message, size_t size, uint8_t *payload,
                           struct mrc_noise_keys *keys) {
    MRC_ASSERT(noise->stage == MRC_NOISE_WROTE_FIRST);
    if (size < MRC_NOISE_OVERHEAD)
        return false;
    struct draft draft = {.state = *noise};
    bool done = noise->crypto->x25519(noise->ephemeral, draft.public_key, message, draft.shared) &&
                mix_ephemeral(&draft, message) && mix_key(&draft, draft.shared) &&
                decrypt_and_hash(&draft, message, size, payload) && split(&draft, keys);
    if (!done && size > MRC_NOISE_OVERHEAD)
        mrc_wipe(payload, size - MRC_NOISE_OVERHEAD);
    return finish(noise, &draft, done);
}
