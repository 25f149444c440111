#include "input.h"

static const uint8_t *next, *end;

void input_start(const uint8_t *data, size_t size) {
    next = data;
    end = data + size;
}

bool input_is_left(void) {
    return next < end;
}

uint64_t take(unsigned bytes) {
    uint64_t value = 0;
    for (unsigned index = 0; index < bytes && next < end; index++)
        value |= (uint64_t)*next++ << 8 * index;
    return value;
}

uint64_t take_near(uint64_t likely) {
    uint64_t choice = take(1);
    if (choice < 192)
        return likely;
    if (choice < 224)
        return likely + choice - 208;
    if (choice < 232)
        return likely + (uint64_t)(int16_t)take(2);
    if (choice < 244)
        return (UINT64_C(1) << take(1) % 64) + choice % 4 - 2;
    return choice < 250 ? -take(2) : take(8);
}
