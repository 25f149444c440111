/* The engines' keys, and a libcrypto that runs out of memory when allocations do. */
#include "os/crypto.h"
#include "rig.h"

static const uint8_t keys[2][MRC_SECRET_SIZE] = {{1}, {2}};
static uint64_t sent[4096]; /* hashes of sender and counter; a newer one may take an older one's place */

static bool hash(const void *first, size_t first_size, const void *second, size_t second_size,
                 uint8_t *digest) {
    return !allocation_fails(0) && mrc_libcrypto.hash(first, first_size, second, second_size, digest);
}

static bool hmac(const uint8_t *key, const void *message, size_t size, uint8_t *digest) {
    return !allocation_fails(0) && mrc_libcrypto.hmac(key, message, size, digest);
}

static bool chacha_seal(const uint8_t *key, const uint8_t *nonce, const uint8_t *ad, size_t ad_size,
                        uint8_t *text, size_t size) {
    return !allocation_fails(0) && mrc_libcrypto.chacha_seal(key, nonce, ad, ad_size, text, size);
}

struct mrc_security security_of(unsigned key, bool closed, bool encrypts, bool aegis) {
    static struct mrc_crypto fallible;
    CHECK(!mrc_crypto_load());
    fallible = mrc_libcrypto;
    fallible.hash = hash;
    fallible.hmac = hmac;
    fallible.chacha_seal = chacha_seal;
    if (!key && !encrypts)
        return (struct mrc_security){0};
    return (struct mrc_security){.crypto = &fallible,
                                 .key = key ? keys[key - 1] : NULL,
                                 .closed = key && closed,
                                 .encrypts = encrypts,
                                 .has_aegis = aegis && mrc_aegis_available()};
}

/* The real peer's if there is one, so that forgeries use up none of its counters. */
struct mrc_session *peer_session(const struct side *side, const struct mrc_conn *connection) {
    static struct mrc_session forged;
    struct mrc_conn *other = victim(&rig.sides[!host_of(side)]);
    if (!connection || !mrc_session_is_started(&connection->session))
        return NULL;
    if (other && other->peer_tag == connection->tag && mrc_session_is_started(&other->session))
        return &other->session;
    forged.next_counter = connection->session.window.end * 64;
    forged.send_epoch = mrc_min(forged.next_counter >> MRC_EPOCH_BITS, connection->session.receive_epoch + 1);
    forged.send = connection->session.receive[forged.send_epoch % MRC_KEPT_EPOCHS];
    return &forged;
}

void near_next_epoch(struct side *side) {
    struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    struct mrc_session *session = &connection->session;
    session->next_counter =
        mrc_max(session->next_counter, ((session->send_epoch + 1) << MRC_EPOCH_BITS) - take(1) % 8);
}

void check_counters(const struct side *side, const struct mrc_burst *burst) {
    const struct mrc_transmit *transmit = &burst->transmit;
    for (size_t offset = 0; burst->connection && offset < transmit->size; offset += transmit->stride) {
        const uint8_t *packet = transmit->data + offset;
        size_t size = mrc_min(transmit->stride, transmit->size - offset);
        bool sealed = packet[0] == MRC_SETUP_MARKER
                          ? packet[8] & 1
                          : mrc_get16(packet + MRC_PARTITION_OFFSET) == MRC_PARTITION_SEALED;
        /* Without a tag, it is one that could not be sealed. */
        if (!sealed || !mrc_get64(packet + size - MRC_SEAL_SIZE))
            continue;
        uint64_t mark = mrc_mix(mrc_mix(2 * burst->connection + host_of(side)) +
                                mrc_get64(packet + size - MRC_COUNTER_SIZE));
        CHECK(sent[mark % COUNT(sent)] != mark);
        sent[mark % COUNT(sent)] = mark;
    }
}

void forget_counters(void) {
    memset(sent, 0, sizeof sent);
}
