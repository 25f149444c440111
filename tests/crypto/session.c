/* wire/session.c: counters, epochs and what is left in memory. */
#include "os/crypto.h"
#include "wire/burst.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                                     \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum {
    CLEAR = 12,
    TEXT = 20,
    SIZE = CLEAR + TEXT + MRC_SEAL_SIZE,
    BATCH = 400,
    EPOCHS = 8
};

static const uint64_t EPOCH = UINT64_C(1) << MRC_EPOCH_BITS;

struct packet {
    uint8_t bytes[SIZE];
};

static struct mrc_crypto crypto;
static struct mrc_session sender, receiver;
static bool starved;
static uint64_t random_state;

static bool hmac(const uint8_t *key, const void *message, size_t size, uint8_t *digest) {
    return !starved && mrc_libcrypto.hmac(key, message, size, digest);
}

static bool is_zero(const void *memory, size_t size) {
    const uint8_t *bytes = memory;
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void start(enum mrc_cipher cipher) {
    mrc_session_end(&sender);
    mrc_session_end(&receiver);
    sender = receiver = (struct mrc_session){0};
    CHECK(mrc_session_start(&sender, &crypto, cipher, &(struct mrc_noise_keys){.send = {1}, .receive = {2}}));
    CHECK(
        mrc_session_start(&receiver, &crypto, cipher, &(struct mrc_noise_keys){.send = {2}, .receive = {1}}));
}

static struct packet seal(struct mrc_sealer *sealer) {
    struct packet packet;
    memset(packet.bytes, 'x', SIZE);
    mrc_sealer_seal(sealer,
                    &(struct mrc_plaintext){.packet = packet.bytes, .clear_size = CLEAR, .head_size = TEXT});
    return packet;
}

static struct packet seal_next(void) {
    struct mrc_sealer sealer;
    mrc_session_reserve(&sender, 1, &sealer);
    return seal(&sealer);
}

static uint64_t counter_of(const struct packet *packet) {
    return mrc_get64(packet->bytes + SIZE - MRC_COUNTER_SIZE);
}

static enum mrc_verdict deliver(struct mrc_session *session, struct packet packet) {
    enum mrc_verdict verdict = mrc_session_open(session, packet.bytes, CLEAR, SIZE);
    CHECK(verdict != MRC_GENUINE || memcmp(packet.bytes, packet.bytes + 1, CLEAR + TEXT - 1) == 0);
    return verdict;
}

/* Bursts of any length straddle each boundary, and their packets arrive in any order. */
static void rekeys_under_reordering(void) {
    static struct packet batch[BATCH + MRC_MAX_BURST];
    struct mrc_aead_key used[EPOCHS + 1] = {sender.send};
    struct packet stale = seal_next();
    for (uint64_t epoch = 1, last = 0; epoch <= EPOCHS; epoch++) {
        size_t count = 0;
        sender.next_counter = epoch * EPOCH - BATCH / 2;
        while (count < BATCH) {
            struct mrc_sealer sealer;
            size_t burst = 1 + mrc_random_next(&random_state) % MRC_MAX_BURST;
            mrc_session_reserve(&sender, burst, &sealer);
            CHECK(sealer.counter / EPOCH == (sealer.end - 1) / EPOCH);
            for (; burst; burst--, last = counter_of(&batch[count++])) {
                batch[count] = seal(&sealer);
                CHECK(counter_of(&batch[count]) > last);
            }
        }
        CHECK(last / EPOCH == epoch);
        used[epoch] = sender.send;
        for (uint64_t earlier = 0; earlier < epoch; earlier++)
            CHECK(memcmp(used[earlier].key, sender.send.key, MRC_SECRET_SIZE) != 0);
        for (size_t left = count; left; left--) {
            struct packet *drawn = &batch[mrc_random_next(&random_state) % left], packet = *drawn;
            *drawn = batch[left - 1];
            CHECK(deliver(&sender, packet) == MRC_DAMAGED);
            CHECK(deliver(&receiver, packet) == MRC_GENUINE);
            CHECK(deliver(&receiver, packet) == MRC_REPLAYED);
        }
        CHECK(receiver.receive_epoch == epoch && deliver(&receiver, stale) != MRC_GENUINE);
        CHECK(epoch < 2 || !memmem(&receiver, sizeof receiver, used[epoch - 2].key, MRC_SECRET_SIZE));
    }
}

static void a_forged_counter_moves_nothing(void) {
    struct packet genuine = seal_next(), forged = genuine;
    struct mrc_session before = receiver;
    const uint64_t counters[] = {1, 1000000, EPOCH, 2 * EPOCH, 3 * EPOCH, UINT64_MAX};
    for (size_t index = 0; index < sizeof counters / sizeof *counters; index++) {
        mrc_put64(forged.bytes + SIZE - MRC_COUNTER_SIZE, counters[index]);
        CHECK(deliver(&receiver, forged) == MRC_DAMAGED && memcmp(&before, &receiver, sizeof before) == 0);
    }
    CHECK(deliver(&receiver, genuine) == MRC_GENUINE);
}

static void a_sealer_stops_at_its_last_counter(void) {
    struct mrc_sealer sealer;
    mrc_session_reserve(&sender, 1, &sealer);
    seal(&sealer);
    struct packet extra = seal(&sealer);
    CHECK(is_zero(extra.bytes + CLEAR, SIZE - CLEAR));
}

static void rekeying_without_memory_only_loses_packets(void) {
    sender.next_counter = EPOCH;
    starved = true;
    struct packet lost = seal_next();
    CHECK(is_zero(lost.bytes + CLEAR, SIZE - CLEAR));
    starved = false;
    struct packet packet = seal_next();
    starved = true;
    CHECK(deliver(&receiver, packet) == MRC_DAMAGED);
    starved = false;
    CHECK(counter_of(&packet) == EPOCH && deliver(&receiver, packet) == MRC_GENUINE);
}

static void no_key_outlives_its_session(void) {
    static struct mrc_burst burst;
    static uint8_t buffer[MRC_TRANSMIT_CAPACITY];
    struct mrc_aead_key key = sender.send;
    burst = (struct mrc_burst){.protection = &mrc_encryption};
    mrc_burst_add(&burst, &(struct mrc_packet){.opcode = MRC_ACK});
    mrc_session_reserve(&sender, 1, &burst.sealer);
    mrc_burst_seal(&burst, buffer);
    CHECK(mrc_session_open(&receiver, buffer, MRC_BTH_SIZE, burst.transmit.size) == MRC_GENUINE);
    CHECK(!memmem(&burst, sizeof burst, key.key, MRC_SECRET_SIZE));
    struct packet late = seal_next();
    mrc_session_end(&receiver);
    CHECK(is_zero(&receiver.send, sizeof receiver.send) &&
          is_zero(receiver.receive, sizeof receiver.receive));
    CHECK(deliver(&receiver, late) == MRC_DAMAGED);
}

int main(void) {
    void (*const tests[])(void) = {rekeys_under_reordering, a_forged_counter_moves_nothing,
                                   a_sealer_stops_at_its_last_counter,
                                   rekeying_without_memory_only_loses_packets, no_key_outlives_its_session};
    CHECK(!mrc_crypto_load());
    crypto = mrc_libcrypto;
    crypto.hmac = hmac;
    for (int aegis = 0; aegis <= mrc_aegis_available(); aegis++)
        for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
            start(aegis ? MRC_AEGIS_128X2 : MRC_CHACHA20_POLY1305);
            tests[index]();
        }
    puts("ok");
    return 0;
}
