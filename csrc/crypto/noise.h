/* The handshake Noise_NNpsk0_25519_ChaChaPoly_SHA256:
 *
 *     -> psk, e
 *     <- e, ee
 *
 * The first message proves that its author holds the PSK, but it can be replayed, and whoever learns the PSK
 * later can read its payload. So a responder knows that the initiator is there only once a packet opens with
 * the new keys. The second payload and the keys are forward secret.
 *
 * A call that fails changes nothing, so a damaged or forged message does not end a handshake. A message is
 * written once: to repeat it, send the same bytes. */
#ifndef MRC_CRYPTO_NOISE_H
#define MRC_CRYPTO_NOISE_H

#include "crypto/primitives.h"

enum {
    MRC_NOISE_OVERHEAD = MRC_SECRET_SIZE + MRC_TAG_SIZE /* what either message adds to its payload */
};

enum mrc_noise_stage {
    MRC_NOISE_UNUSED,
    MRC_NOISE_STARTED,
    MRC_NOISE_WROTE_FIRST,
    MRC_NOISE_READ_FIRST,
};

/* A plain value. The second message wipes it; if none comes, mrc_wipe() does. */
struct mrc_noise {
    const struct mrc_crypto *crypto;
    enum mrc_noise_stage stage;
    uint8_t chaining_key[MRC_SECRET_SIZE], hash[MRC_SECRET_SIZE];
    uint8_t ephemeral[MRC_SECRET_SIZE]; /* the initiator's: private at its end, and public at the other */
};

/* The secrets are for mrc_aead_derive(). The hash is the same at both ends, and names this handshake. */
struct mrc_noise_keys {
    uint8_t send[MRC_SECRET_SIZE], receive[MRC_SECRET_SIZE], hash[MRC_SECRET_SIZE];
};

/* For either role. The prologue is whatever else both ends must agree on. False if out of memory. */
bool mrc_noise_start(struct mrc_noise *noise, const struct mrc_crypto *crypto, const uint8_t *psk,
                     const void *prologue, size_t size);

/* `random` is MRC_SECRET_SIZE bytes that are secret and used for nothing else. `message` gets `size` +
 * MRC_NOISE_OVERHEAD bytes, and may overlap `payload`. False if out of memory, and for the second message if
 * the initiator's key is of small order. */
bool mrc_noise_write_first(struct mrc_noise *noise, const uint8_t *random, const void *payload, size_t size,
                           uint8_t *message);
bool mrc_noise_write_second(struct mrc_noise *noise, const uint8_t *random, const void *payload, size_t size,
                            uint8_t *message, struct mrc_noise_keys *keys);

/* `payload`, which is outside the message, gets `size` - MRC_NOISE_OVERHEAD bytes. False if the message is
 * short or damaged, if the PSK or the prologue differs, or if out of memory; no plaintext is left then.
 * Reading the first takes no X25519. Reading the second does, even if it is forged. */
bool mrc_noise_read_first(struct mrc_noise *noise, const uint8_t *message, size_t size, uint8_t *payload);
bool mrc_noise_read_second(struct mrc_noise *noise, const uint8_t *message, size_t size, uint8_t *payload,
                           struct mrc_noise_keys *keys);

#endif
