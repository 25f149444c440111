/* Chooses the CRC implementation for this CPU. */
#include "util/crc32.h"

#include "util/crc32_variant.h"

const struct crc32_variant *const mrc_crc32_variants[] = {
    &mrc_crc32_portable,
#if defined(__x86_64__)
    &mrc_crc32_pclmul,
    &mrc_crc32_vpclmul,
#elif defined(__AARCH64EL__)
    &mrc_crc32_arm64,
#endif
    NULL,
};

static struct crc32_variant chosen;

/* Runs as the library loads, before any thread can call in; nothing is written afterwards. */
__attribute__((constructor)) static void choose(void) {
    for (const struct crc32_variant *const *variant = mrc_crc32_variants; *variant; variant++)
        if ((*variant)->prepare())
            chosen = **variant;
}

const struct crc32_variant *mrc_crc32_chosen(void) {
    return &chosen;
}

uint32_t mrc_crc32(uint32_t crc, const void *data, size_t size) {
    return chosen.sum(crc, data, size);
}

uint32_t mrc_crc32_copy(uint32_t crc, void *target, const void *source, size_t size) {
    return chosen.copy(crc, target, source, size);
}
