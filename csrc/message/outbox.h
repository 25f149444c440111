/* Turns queued operations into the sender's messages, as credit and the peer's mailbox allow. Packets
 * land in any order, so a message is held back while earlier work on the same remote bytes is under way. */
#ifndef MRC_OUTBOX_H
#define MRC_OUTBOX_H

#include "message/channel.h"

/* Queues a write, read or send behind the application's other work. */
void mrc_outbox_post(struct mrc_channel *channel, struct mrc_op *op);

/* Queues a copy of a record ahead of the application's work. */
void mrc_outbox_control(struct mrc_channel *channel, const struct mrc_record *record);

/* The peer has posted a receive for a message that we offered. */
void mrc_outbox_cleared(struct mrc_channel *channel, const struct mrc_record *record);

/* Finishes what the peer has confirmed. */
void mrc_outbox_retire(struct mrc_channel *channel);

/* Gives the sender enough for its next few bursts. */
void mrc_outbox_fill(struct mrc_channel *channel);

/* Whether nothing is under way, other than offers that wait for a receive. */
bool mrc_outbox_is_idle(const struct mrc_channel *channel);

void mrc_outbox_end(struct mrc_channel *channel);

#endif
