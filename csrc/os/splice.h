/* Sends a burst without the kernel's copy, by lending it the pages that the burst was sealed into. */
#ifndef MRC_OS_SPLICE_H
#define MRC_OS_SPLICE_H

#include "os/udp.h"

enum {
    MRC_STAGING_SLOTS = 128
};

struct mrc_splicer {
    uint8_t *slots; /* of MRC_DATAGRAM_CAPACITY bytes each; NULL until it is opened */
    int pipe[2];
    bool refused; /* by this kernel or sandbox, for good */
};

void mrc_splicer_init(struct mrc_splicer *splicer);

/* False if it cannot be used now. */
bool mrc_splicer_open(struct mrc_splicer *splicer);

/* The kernel keeps the pages that it still has. It can be opened again. */
void mrc_splicer_close(struct mrc_splicer *splicer);

/* Gives a slot new pages, and leaves the old ones to the kernel. */
void mrc_splicer_renew(struct mrc_splicer *splicer, unsigned slot);

/* Nobody else may use the socket meanwhile. If this is false, send the burst the usual way, to learn why. */
bool mrc_splicer_send(struct mrc_splicer *splicer, const struct mrc_udp_sender *sender, int socket,
                      const struct mrc_transmit *transmit);

static inline uint8_t *mrc_splicer_slot(const struct mrc_splicer *splicer, unsigned slot) {
    MRC_ASSERT(splicer->slots && slot < MRC_STAGING_SLOTS);
    return splicer->slots + (size_t)slot * MRC_DATAGRAM_CAPACITY;
}

#endif
