/* Matches tagged messages with receives: the kth receive of a tag gets its kth message. Cancelling a receive
 * therefore undoes the matches after it, except those that have been claimed. A receive of any tag
 * is due the oldest message that no earlier receive is. */
#ifndef MRC_OPS_TAGGED_H
#define MRC_OPS_TAGGED_H

#include "ops/channel.h"

/* An EAGER or RTS record. */
void mrc_tagged_arrive(struct mrc_channel *channel, const struct mrc_record *record);

/* What becomes of an offered message: a small one comes in a record, and a large one is placed. */
void mrc_tagged_payload(struct mrc_channel *channel, const struct mrc_record *record);
void mrc_tagged_withdrawn(struct mrc_channel *channel, uint32_t id);
void mrc_tagged_placed(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous);

/* These are as the calls on receives in engine.h. */
void mrc_tagged_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_tagged_cancel(struct mrc_channel *channel, struct mrc_op *op);
int mrc_tagged_set_mode(struct mrc_channel *channel, struct mrc_op *op, enum mrc_receive_mode mode);
int mrc_tagged_claim(struct mrc_channel *channel, struct mrc_op *op);
void mrc_tagged_collect(struct mrc_channel *channel, struct mrc_op *op);
bool mrc_tagged_advance(struct mrc_channel *channel, const struct mrc_op *op);

/* Does one step of the deferred work, of which there must be some. Returns whose it was. */
struct mrc_channel *mrc_tagged_run_deferred(struct mrc_channels *shared);

/* Fails the receives that no whole message is left for. Returns how many of them had part of one. */
uint32_t mrc_tagged_end(struct mrc_channel *channel);
void mrc_tagged_free(struct mrc_channel *channel);

#endif
