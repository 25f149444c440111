#include "wire/session.h"

#include "util/bytes.h"

static uint64_t epoch_of(uint64_t counter) {
    return counter >> MRC_EPOCH_BITS;
}

static struct mrc_aead_key *key_for(struct mrc_session *session, uint64_t epoch) {
    return &session->receive[epoch % MRC_KEPT_EPOCHS];
}

bool mrc_session_start(struct mrc_session *session, const struct mrc_crypto *crypto, enum mrc_cipher cipher,
                       const struct mrc_noise_keys *keys) {
    return mrc_aead_derive(key_for(session, 0), crypto, cipher, keys->receive) &&
           mrc_aead_update(key_for(session, 1), key_for(session, 0)) &&
           mrc_aead_derive(&session->send, crypto, cipher, keys->send);
}

void mrc_session_end(struct mrc_session *session) {
    mrc_replay_free(&session->window);
    mrc_wipe(&session->send, sizeof session->send);
    mrc_wipe(session->receive, sizeof session->receive);
}

void mrc_session_reserve(struct mrc_session *session, size_t packets, struct mrc_sealer *sealer) {
    MRC_ASSERT(mrc_session_is_started(session) && packets > 0);
    uint64_t epoch = epoch_of(session->next_counter + packets - 1);
    if (epoch != session->send_epoch) {
        MRC_ASSERT(epoch == session->send_epoch + 1);
        if (!mrc_aead_update(&session->send, &session->send)) {
            *sealer = (struct mrc_sealer){0};
            return;
        }
        session->send_epoch = epoch;
        session->next_counter = epoch << MRC_EPOCH_BITS;
    }
    sealer->key = session->send;
    sealer->counter = session->next_counter;
    sealer->end = session->next_counter += packets;
}

void mrc_sealer_seal(struct mrc_sealer *sealer, const struct mrc_plaintext *plaintext) {
    size_t size = sealer->counter < sealer->end ? mrc_aead_seal(&sealer->key, sealer->counter, plaintext) : 0;
    if (size)
        mrc_put64(plaintext->packet + size, sealer->counter++);
    else
        memset(plaintext->packet + plaintext->clear_size, 0,
               plaintext->head_size + plaintext->body_size + plaintext->padding + MRC_SEAL_SIZE);
}

enum mrc_verdict mrc_session_open(struct mrc_session *session, uint8_t *packet, size_t clear_size,
                                  size_t size) {
    if (size < clear_size + MRC_SEAL_SIZE || !mrc_session_is_started(session))
        return MRC_DAMAGED;
    size -= MRC_COUNTER_SIZE;
    uint64_t counter = mrc_get64(packet + size), epoch = epoch_of(counter);
    if (epoch > session->receive_epoch + 1 || epoch + 1 < session->receive_epoch ||
        !mrc_aead_open(key_for(session, epoch), counter, packet, clear_size, size, packet + clear_size))
        return MRC_DAMAGED;
    if (epoch > session->receive_epoch) {
        if (!mrc_aead_update(key_for(session, epoch + 1), key_for(session, epoch)))
            return MRC_DAMAGED;
        session->receive_epoch = epoch;
    }
    return mrc_session_admit(session, packet, size + MRC_COUNTER_SIZE);
}

enum mrc_verdict mrc_session_admit(struct mrc_session *session, const uint8_t *packet, size_t size) {
    uint64_t counter = mrc_get64(packet + size - MRC_COUNTER_SIZE);
    return mrc_replay_commit(&session->window, counter) ? MRC_GENUINE : MRC_REPLAYED;
}
