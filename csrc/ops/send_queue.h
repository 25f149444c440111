/* Turns queued operations into the sender's messages, as credit and the peer's mailbox allow. Packets
 * land in any order, so a message is held back while earlier work on the same remote bytes is under way. */
#ifndef MRC_OPS_SEND_QUEUE_H
#define MRC_OPS_SEND_QUEUE_H

#include "ops/channel.h"

/* Queues a write, read or send behind the application's other work. */
void mrc_send_queue_post(struct mrc_channel *channel, struct mrc_op *op);

/* Queues a copy of a record ahead of the application's work. */
void mrc_send_queue_control(struct mrc_channel *channel, const struct mrc_record *record);

/* A CTS, TAKEN or CREDIT record. */
void mrc_send_queue_handle(struct mrc_channel *channel, const struct mrc_record *record);

/* Cancels a write, read or send, unless it has been sent whole. The outbox has let go of it. */
void mrc_send_queue_withdraw(struct mrc_channel *channel, struct mrc_op *op);

/* Finishes what the peer has confirmed. */
void mrc_send_queue_retire(struct mrc_channel *channel);

/* Gives the sender enough for its next few bursts. */
void mrc_send_queue_fill(struct mrc_channel *channel);

/* Whether nothing is under way, other than offers that wait for a receive. */
bool mrc_send_queue_is_idle(const struct mrc_channel *channel);

void mrc_send_queue_end(struct mrc_channel *channel);

#endif
