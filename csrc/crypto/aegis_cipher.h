/* AEGIS-128X2 (draft-irtf-cfrg-aegis-aead), written once for every instruction set.
 *
 * The file that includes this first defines AEGIS_TARGET, AEGIS_INLINE, `block` (16 bytes), `lanes` (a block
 * for each of the cipher's two lanes), and these on lanes: join, fold, load, store, xor2, and2, aes_round and
 * settle. It gets aegis_seal() and aegis_open(). */
#include "crypto/aegis.h"

#include <string.h>

#define HALF ((size_t)32)
#define RATE ((size_t)64) /* bytes for each update */

/* How far ahead of the body it is requested. This reaches past the end on purpose: the next packet's payload
 * lies there, and the CPU's own prefetcher stops at each page boundary. */
#define PREFETCH_BYTES 2048

struct state {
    lanes v0, v1, v2, v3, v4, v5, v6, v7;
};

/* The specification XORs the message into a round's key. XORing the old block into the round's result is
 * equal, and takes that block's dependence on itself off the AES unit. */
AEGIS_INLINE void update(struct state *s, lanes m0, lanes m1) {
    lanes last = s->v7;
    s->v7 = aes_round(s->v6, s->v7);
    s->v6 = aes_round(s->v5, s->v6);
    s->v5 = aes_round(s->v4, s->v5);
    s->v4 = xor2(aes_round(s->v3, m1), s->v4);
    s->v3 = aes_round(s->v2, s->v3);
    s->v2 = aes_round(s->v1, s->v2);
    s->v1 = aes_round(s->v0, s->v1);
    s->v0 = xor2(aes_round(last, m0), s->v0);
}

AEGIS_INLINE lanes stream0(const struct state *s) {
    return xor2(xor2(s->v6, s->v1), and2(s->v2, s->v3));
}

AEGIS_INLINE lanes stream1(const struct state *s) {
    return xor2(xor2(s->v2, s->v5), and2(s->v6, s->v7));
}

AEGIS_INLINE block load_block(const uint8_t *at) {
    block value;
    memcpy(&value, at, sizeof value);
    return value;
}

AEGIS_INLINE lanes both(block value) {
    return join(value, value);
}

AEGIS_INLINE struct state initialize(const uint8_t *key_bytes, const uint8_t *iv, uint64_t counter) {
    /* The Fibonacci numbers modulo 256. */
    static const uint8_t constants[32] = {0x00, 0x01, 0x01, 0x02, 0x03, 0x05, 0x08, 0x0d, 0x15, 0x22, 0x37,
                                          0x59, 0x90, 0xe9, 0x79, 0x62, 0xdb, 0x3d, 0x18, 0x55, 0x6d, 0xc2,
                                          0x2f, 0xf1, 0x20, 0x11, 0x31, 0x42, 0x73, 0xb5, 0x28, 0xdd};
    lanes c0 = both(load_block(constants)), c1 = both(load_block(constants + 16));
    lanes key = both(load_block(key_bytes));
    lanes nonce = both(load_block(iv) ^ (block){0, __builtin_bswap64(counter)});
    lanes context =
        join((block){0x0100, 0}, (block){0x0101, 0}); /* the lane's number, then the last lane's */
    struct state s = {xor2(key, nonce), c1,           c0, c1, xor2(key, nonce), xor2(key, c0),
                      xor2(key, c1),    xor2(key, c0)};
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        s.v3 = xor2(s.v3, context);
        s.v7 = xor2(s.v7, context);
        update(&s, nonce, key);
    }
    return s;
}

AEGIS_INLINE block finalize(struct state *s, size_t clear_size, size_t size) {
    lanes sizes = xor2(s->v2, both((block){(uint64_t)clear_size * 8, (uint64_t)size * 8}));
#pragma GCC unroll 7
    for (int round = 0; round < 7; round++)
        update(s, sizes, sizes);
    return fold(xor2(xor2(xor2(s->v0, s->v1), xor2(s->v2, s->v3)), xor2(xor2(s->v4, s->v5), s->v6)));
}

AEGIS_INLINE void copy_ends(uint8_t *target, const uint8_t *source, size_t size, size_t width) {
    memcpy(target, source, width);
    memcpy(target + size - width, source + size - width, width);
}

/* Up to RATE bytes, without a call: one would spill every vector register. */
AEGIS_INLINE void copy_short(uint8_t *target, const uint8_t *source, size_t size) {
    if (size >= 32)
        copy_ends(target, source, size, 32);
    else if (size >= 16)
        copy_ends(target, source, size, 16);
    else if (size >= 8)
        copy_ends(target, source, size, 8);
    else if (size >= 4)
        copy_ends(target, source, size, 4);
    else
        for (size_t at = 0; at < size; at++)
            target[at] = ((const volatile uint8_t *)source)[at];
}

/* Puts fewer than RATE bytes in a buffer, and zeros after them. A vector load waits until such small stores
 * have reached the cache, so callers do this before they initialize the cipher. */
AEGIS_INLINE void pad(uint8_t *padded, const uint8_t *source, size_t size) {
    store(padded, both((block){0}));
    store(padded + HALF, both((block){0}));
    copy_short(padded, source, size);
}

AEGIS_INLINE void absorb(struct state *s, const uint8_t *clear, size_t size, const uint8_t *padded_end) {
    for (size_t at = 0; at < size; at += RATE) {
        const uint8_t *source = size - at < RATE ? padded_end : clear + at;
        update(s, load(source), load(source + HALF));
    }
}

/* settle() stops the compiler from loading the source once for the ciphertext and again for the state. */
AEGIS_INLINE void encrypt(struct state *s, uint8_t *target, const uint8_t *source) {
    lanes m0 = settle(load(source)), m1 = settle(load(source + HALF));
    store(target, xor2(m0, stream0(s)));
    store(target + HALF, xor2(m1, stream1(s)));
    update(s, m0, m1);
}

AEGIS_TARGET static void aegis_seal(const uint8_t *key, const uint8_t *iv, uint64_t counter,
                                    const struct mrc_plaintext *plain) {
    const uint8_t *clear = plain->packet, *body = plain->body;
    size_t clear_size = plain->clear_size, head_size = plain->head_size, body_size = plain->body_size;
    size_t size = head_size + body_size + plain->padding;
    uint8_t *text = plain->packet + clear_size;
    _Alignas(RATE) uint8_t clear_end[RATE], end[2 * RATE]; /* padding can start another update */
    pad(clear_end, clear + clear_size / RATE * RATE, clear_size % RATE);

    /* The body's first bytes fill up the head's last update, so that the rest is read where it lies. */
    size_t moved = -head_size % RATE < body_size ? -head_size % RATE : body_size;
    copy_short(text + head_size, body, moved);
    size_t in_place = (head_size + moved) / RATE * RATE, whole = (head_size + body_size) / RATE * RATE;
    pad(end, moved < body_size ? body + (whole - head_size) : text + whole, (head_size + body_size) % RATE);
    store(end + RATE, both((block){0}));
    store(end + RATE + HALF, both((block){0}));

    struct state s = initialize(key, iv, counter);
    absorb(&s, clear, clear_size, clear_end);
    for (size_t at = 0; at < in_place; at += RATE)
        encrypt(&s, text + at, text + at);
#pragma GCC unroll 4
    for (size_t at = in_place; at < whole; at += RATE) {
        __builtin_prefetch(body + (at - head_size) + PREFETCH_BYTES);
        encrypt(&s, text + at, body + (at - head_size));
    }
    for (size_t at = whole; at < size; at += RATE) {
        encrypt(&s, end + (at - whole), end + (at - whole));
        copy_short(text + at, end + (at - whole), size - at < RATE ? size - at : RATE);
    }
    block tag = finalize(&s, clear_size, size);
    memcpy(text + size, &tag, sizeof tag);
}

AEGIS_TARGET static bool aegis_open(const uint8_t *key, const uint8_t *iv, uint64_t counter,
                                    const uint8_t *packet, size_t clear_size, size_t size, uint8_t *target) {
    static const uint64_t ones_then_zeros[2 * RATE / 8] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
                                                           UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    const uint8_t *text = packet + clear_size;
    size_t whole = size / RATE * RATE;
    _Alignas(RATE) uint8_t clear_end[RATE], end[RATE];
    pad(clear_end, packet + clear_size / RATE * RATE, clear_size % RATE);
    pad(end, text + whole, size % RATE);

    struct state s = initialize(key, iv, counter);
    absorb(&s, packet, clear_size, clear_end);
#pragma GCC unroll 4
    for (size_t at = 0; at < whole; at += RATE) {
        lanes m0 = xor2(load(text + at), stream0(&s)), m1 = xor2(load(text + at + HALF), stream1(&s));
        store(target + at, m0);
        store(target + at + HALF, m1);
        update(&s, m0, m1);
    }
    if (whole < size) {
        const uint8_t *mask = (const uint8_t *)ones_then_zeros + RATE - size % RATE;
        lanes m0 = and2(xor2(load(end), stream0(&s)), load(mask));
        lanes m1 = and2(xor2(load(end + HALF), stream1(&s)), load(mask + HALF));
        store(end, m0);
        store(end + HALF, m1);
        update(&s, m0, m1);
        copy_short(target + whole, end, size % RATE);
    }
    block difference = finalize(&s, clear_size, size) ^ load_block(text + size);
    uint64_t any = difference[0] | difference[1];
    __asm__("" : "+r"(any)); /* so that the halves are not tested one by one */
    return any == 0;
}
