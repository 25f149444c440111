/* What crypto/aegis_cipher.h needs, on CPUs whose AES instructions take one block at a time.
 *
 * The file that includes this first defines AEGIS_INLINE, `block`, aes_block() and settle_block(). */
#include <string.h>

typedef struct {
    block low, high;
} lanes;

AEGIS_INLINE lanes join(block low, block high) {
    return (lanes){low, high};
}

AEGIS_INLINE block fold(lanes value) {
    return value.low ^ value.high;
}

AEGIS_INLINE lanes load(const uint8_t *at) {
    block low, high;
    memcpy(&low, at, sizeof low);
    memcpy(&high, at + sizeof low, sizeof high);
    return join(low, high);
}

AEGIS_INLINE void store(uint8_t *at, lanes value) {
    block low = value.low, high = value.high;
    memcpy(at, &low, sizeof low);
    memcpy(at + sizeof low, &high, sizeof high);
}

AEGIS_INLINE lanes xor2(lanes a, lanes b) {
    return join(a.low ^ b.low, a.high ^ b.high);
}

AEGIS_INLINE lanes and2(lanes a, lanes b) {
    return join(a.low & b.low, a.high & b.high);
}

AEGIS_INLINE lanes aes_round(lanes value, lanes key) {
    return join(aes_block(value.low, key.low), aes_block(value.high, key.high));
}

AEGIS_INLINE lanes settle(lanes value) {
    return join(settle_block(value.low), settle_block(value.high));
}
