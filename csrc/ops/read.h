/* Reads: a record that names the blocks, answered by writes into the reader's rendezvous. */
#ifndef MRC_OPS_READ_H
#define MRC_OPS_READ_H

#include "ops/channel.h"

void mrc_read_post(struct mrc_channel *channel, struct mrc_op *op);

/* The record for the next piece of a read. A single range uses `pair` as its body. */
struct mrc_record mrc_read_next_request(const struct mrc_op *op, uint8_t *pair);
void mrc_read_requested(struct mrc_channel *channel, struct mrc_op *op, const struct mrc_record *record);
void mrc_read_request_confirmed(struct mrc_channel *channel, struct mrc_op *op);
void mrc_read_answered(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous, bool refused);
void mrc_read_close_rendezvous(struct mrc_channel *channel, struct mrc_op *op);

/* Has what still comes for a read discarded. */
void mrc_read_withdraw(struct mrc_channel *channel, struct mrc_op *op);
void mrc_read_end(struct mrc_channel *channel);

void mrc_read_serve(struct mrc_channel *channel, const struct mrc_record *record);

/* The reader with this rendezvous has given up: answers not yet queued become refusals. */
void mrc_read_stop_serving(struct mrc_channel *channel, uint32_t key);

/* Stops reading a region: answers not yet queued become refusals, and those under way take a copy. */
void mrc_read_forget_region(struct mrc_channel *channel, uint32_t key);

#endif
