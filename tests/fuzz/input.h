/* A fuzzer's input, as a source of choices. Past its end, it is zeros. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void input_start(const uint8_t *data, size_t size);
bool input_is_left(void);
uint64_t take(unsigned bytes);

/* Usually `likely` or a neighbour of it, sometimes an extreme or anything at all. */
uint64_t take_near(uint64_t likely);

#endif
