/* GB/s of each CRC variant, beside zlib's crc32() and memcpy() followed by it.
 *
 *     cc -O2 -Icsrc -Icsrc/include benchmarks/crc32.c csrc/util/crc32*.c -lz -o /tmp/crc32 && /tmp/crc32
 *
 * Each call continues the previous one's CRC, as a packet's parts do, so short sizes show latency. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zlib.h>

#include "util/crc32_variant.h"

#define COLD ((size_t)512 << 20) /* far more than any cache */
#define HOT ((size_t)16 << 10)
#define BURST ((size_t)60 << 10)
#define TRIAL ((size_t)32 << 20)
#define TRIALS 5
#define HEADER 36 /* between payloads in a burst, which leaves them unaligned */

static uint8_t *memory, burst[2 * BURST];

static uint32_t zlib_sum(uint32_t crc, const void *data, size_t size) {
    return (uint32_t)crc32_z(crc, data, size);
}

static uint32_t zlib_copy(uint32_t crc, void *target, const void *source, size_t size) {
    return zlib_sum(crc, memcpy(target, source, size), size);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The best of some trials, reading on and on through the first `span` bytes of memory. */
static double rate(const struct crc32_variant *variant, size_t size, size_t span, bool copy) {
    static size_t resume;
    double best = 0;
    size_t from = span == COLD ? resume : 0, to = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        uint32_t crc = 0;
        double start = seconds();
        for (size_t done = 0; done < TRIAL; done += size, from += size, to += size + HEADER) {
            from = from + size > span ? 0 : from;
            to = to > BURST ? 0 : to;
            crc = copy ? variant->copy(crc, burst + to, memory + from, size)
                       : variant->sum(crc, memory + from, size);
        }
        double result = TRIAL / (seconds() - start) / 1e9;
        best = result > best ? result : best;
    }
    resume = span == COLD ? from : resume;
    return best;
}

static void report(const struct crc32_variant *variant) {
    printf("%-9s", variant->name);
    for (const size_t *size = (const size_t[]){32, 68, 1056, 4128, 0}; *size; size++)
        printf("%10.1f", rate(variant, *size, HOT, false));
    printf("%10.1f", rate(variant, 4096, HOT, true));
    printf("%10.1f", rate(variant, 1024, COLD, true));
    printf("%10.1f\n", rate(variant, 4096, COLD, true));
}

int main(void) {
    memory = malloc(COLD);
    if (!memory)
        return 1;
    memset(memory, 0x5A, COLD);
    puts("GB/s         sum 32    sum 68  sum 1056  sum 4128 copy 4096 cold 1024 cold 4096");
    report(&(struct crc32_variant){"zlib", NULL, zlib_sum, zlib_copy});
    for (const struct crc32_variant *const *variant = mrc_crc32_variants; *variant; variant++)
        if ((*variant)->prepare())
            report(*variant);
    free(memory);
    return 0;
}
