#include "util/siphash.h"

static uint64_t rotate(uint64_t value, unsigned bits) {
    return value << bits | value >> (64 - bits);
}

static void run_rounds(uint64_t *v, unsigned rounds) {
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

uint64_t mrc_siphash(const uint64_t key[2], const uint64_t *words, size_t count) {
    uint64_t v[4] = {key[0] ^ UINT64_C(0x736F6D6570736575), key[1] ^ UINT64_C(0x646F72616E646F6D),
                     key[0] ^ UINT64_C(0x6C7967656E657261), key[1] ^ UINT64_C(0x7465646279746573)};
    for (size_t index = 0; index <= count; index++) {
        uint64_t word = index < count ? words[index] : (uint64_t)count * 8 << 56;
        v[3] ^= word;
        run_rounds(v, 2);
        v[0] ^= word;
    }
    v[2] ^= 0xFF;
    run_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
