/* What a connection has handed to its carrier. Records get their place in the peer's mailbox here, and those
 * that are sent together share one WriteIMM, since only so many of these can be under way. */
#ifndef MRC_OPS_OUTBOX_H
#define MRC_OPS_OUTBOX_H

#include "ops/channel.h"

/* Sends any records that are being gathered, and says whether this many more WriteIMMs may then go. One of
 * them may be a record. */
bool mrc_outbox_has_room(struct mrc_channel *channel, uint32_t immediates);

/* False if the channel has failed. */
bool mrc_outbox_push(struct mrc_channel *channel, const struct mrc_message *message);

/* False if there is no room. `op` may be NULL. Otherwise it finishes when the record is confirmed, and unless
 * it is a read, leaves its queue now. The body of a send's record is the send's memory. */
bool mrc_outbox_push_record(struct mrc_channel *channel, const struct mrc_record *record, struct mrc_op *op);

/* No records stay gathered from one call of the layer to the next. */
void mrc_outbox_flush(struct mrc_channel *channel);

/* As the carrier's. */
struct mrc_message *mrc_outbox_pop(struct mrc_channel *channel, enum mrc_pop which);

/* Gives a message a body of its own, or fails the channel. */
void mrc_outbox_copy_body(struct mrc_channel *channel, struct mrc_message *message);

/* Does that to all that refer to an operation's memory. With `forget`, they no longer finish it either. */
void mrc_outbox_detach(struct mrc_channel *channel, const struct mrc_op *op, bool forget);

#endif
