/* Checks and decrypts a datagram's packets ahead of the engine, which is most of the work of receiving. An
 * opener is a copy of what that takes, so it needs no lock. */
#ifndef MRC_WIRE_OPENER_H
#define MRC_WIRE_OPENER_H

#include "wire/protection.h"

struct mrc_opener {
    const struct mrc_protection *protection; /* NULL if there is nothing to do ahead */
    struct mrc_aead_key key;
    uint64_t epoch, tag;
    uint32_t connection;
    uint16_t port;
};

/* Sets the datagram's `opened`, and returns whether that is all of its packets. */
bool mrc_opener_run(const struct mrc_opener *opener, struct mrc_datagram *datagram);

#endif
