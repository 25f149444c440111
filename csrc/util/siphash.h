/* SipHash-2-4, for address cookies. */
#ifndef MRC_UTIL_SIPHASH_H
#define MRC_UTIL_SIPHASH_H

#include "util/base.h"

/* Hashes whole 64-bit words, as if each were 8 little-endian bytes. */
uint64_t mrc_siphash(const uint64_t key[2], const uint64_t *words, size_t count);

#endif
