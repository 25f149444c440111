/* CRC-32 as in zlib, on the fastest instructions that this CPU has. */
#ifndef MRC_UTIL_CRC32_H
#define MRC_UTIL_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Continues `crc` (0 to start) over `size` bytes. Equal to zlib's crc32(). */
uint32_t mrc_crc32(uint32_t crc, const void *data, size_t size);

/* The same over `source`, copied to `target` in the same pass. Each source byte is read once, so the
 * result matches the copy even if another thread is changing the source. */
uint32_t mrc_crc32_copy(uint32_t crc, void *target, const void *source, size_t size);

#endif
