/* Packet sequence numbers: 24 bits on the wire, and 64 within. */
#ifndef MRC_UTIL_PSN_H
#define MRC_UTIL_PSN_H

#include "util/base.h"

/* The 64-bit sequence number nearest to `near` that has these low 24 bits. */
static inline uint64_t mrc_psn_extend(uint64_t near, uint32_t wire) {
    uint32_t ahead = (wire - (uint32_t)near) & MRC_PSN_MASK;
    return ahead <= MRC_PSN_MASK / 2 ? near + ahead : near + ahead - MRC_PSN_MASK - 1;
}

/* Sequences start one wrap in, so that numbers behind the first one stay positive. */
static inline uint64_t mrc_psn_first(uint32_t wire) {
    return (uint64_t)MRC_PSN_MASK + 1 + (wire & MRC_PSN_MASK);
}

#endif
