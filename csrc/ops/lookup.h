/* Finding a peer's region by name. A miss waits for the peer to say that it has registered something. */
#ifndef MRC_OPS_LOOKUP_H
#define MRC_OPS_LOOKUP_H

#include "ops/channel.h"

void mrc_lookup_post(struct mrc_channel *channel, struct mrc_op *op);
void mrc_lookup_handle(struct mrc_channel *channel, const struct mrc_record *record);

/* A name has been registered here. */
void mrc_lookup_announce(struct mrc_channel *channel);

#endif
