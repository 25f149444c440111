/* Where the peer's records land. Its segments are allocated on first use. */
#ifndef MRC_OPS_MAILBOX_H
#define MRC_OPS_MAILBOX_H

#include "ops/channel.h"

/* NULL if the bounds forbid it, or the channel has failed. */
uint8_t *mrc_mailbox_at(struct mrc_channel *channel, uint64_t va, uint64_t size);

/* Acts on the record, or the batch of them, that a WriteIMM has completed. */
void mrc_mailbox_deliver(struct mrc_channel *channel, const struct mrc_immediate *immediate);

void mrc_mailbox_free(struct mrc_channel *channel);

#endif
