/* A connection's keys and counters. Every packet that it seals takes the next counter, a resent one too: the
 * PSN cannot be the nonce, since a resend reads the application's memory again. The counter's high bits are
 * its epoch, and each epoch has a key of its own. */
#ifndef MRC_WIRE_SESSION_H
#define MRC_WIRE_SESSION_H

#include "crypto/aead.h"
#include "crypto/noise.h"
#include "crypto/replay.h"

enum {
    MRC_COUNTER_SIZE = 8,
    MRC_SEAL_SIZE = MRC_TAG_SIZE + MRC_COUNTER_SIZE,
    MRC_EPOCH_BITS = 24,
    MRC_KEPT_EPOCHS = 3 /* the newest that has arrived, and those before and after it */
};

enum mrc_verdict {
    MRC_DAMAGED,
    MRC_REPLAYED,
    MRC_GENUINE
};

struct mrc_session {
    struct mrc_aead_key send, receive[MRC_KEPT_EPOCHS];
    uint64_t next_counter, send_epoch, receive_epoch;
    struct mrc_replay window;
};

/* A run of counters and their key. It is a copy, so it needs neither the session nor a lock. */
struct mrc_sealer {
    struct mrc_aead_key key;
    uint64_t counter, end;
};

/* `session` is zeroed. False if out of memory. */
bool mrc_session_start(struct mrc_session *session, const struct mrc_crypto *crypto, enum mrc_cipher cipher,
                       const struct mrc_noise_keys *keys);
void mrc_session_end(struct mrc_session *session);

void mrc_session_reserve(struct mrc_session *session, size_t packets, struct mrc_sealer *sealer);

/* Adds MRC_SEAL_SIZE bytes. Out of memory, it leaves zeros after the clear bytes, which is a lost packet. */
void mrc_sealer_seal(struct mrc_sealer *sealer, const struct mrc_plaintext *plaintext);

/* In place. */
enum mrc_verdict mrc_session_open(struct mrc_session *session, uint8_t *packet, size_t clear_size,
                                  size_t size);

/* The rest of that, for a packet that has been decrypted with a copy of the key. */
enum mrc_verdict mrc_session_admit(struct mrc_session *session, const uint8_t *packet, size_t size);

static inline const struct mrc_aead_key *mrc_session_receive_key(const struct mrc_session *session) {
    return &session->receive[session->receive_epoch % MRC_KEPT_EPOCHS];
}

static inline bool mrc_session_is_started(const struct mrc_session *session) {
    return session->send.crypto;
}

#endif
