/* Matches tagged messages with receives: the kth receive of a tag gets its kth message. Cancelling a receive
 * therefore undoes the matches after it, except those that have been claimed. */
#ifndef MRC_INBOX_H
#define MRC_INBOX_H

#include "message/channel.h"

/* An EAGER or OFFER record. */
void mrc_inbox_arrive(struct mrc_channel *channel, const struct mrc_record *record);
void mrc_inbox_landed(struct mrc_channel *channel, struct mrc_landing *landing);

/* These are as the calls on receives in engine.h. */
void mrc_inbox_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_inbox_cancel(struct mrc_channel *channel, struct mrc_op *op);
int mrc_inbox_set_mode(struct mrc_channel *channel, struct mrc_op *op, enum mrc_receive_mode mode);
int mrc_inbox_claim(struct mrc_channel *channel, struct mrc_op *op);
void mrc_inbox_collect(struct mrc_channel *channel, struct mrc_op *op);
bool mrc_inbox_advance(struct mrc_channel *channel, const struct mrc_op *op);

/* Does one step of the deferred work, of which there must be some. Returns whose it was. */
struct mrc_channel *mrc_inbox_run_deferred(struct mrc_deferred *deferred);

/* Fails the receives that no whole message is left for. Returns how many of them had part of one. */
uint32_t mrc_inbox_end(struct mrc_channel *channel);
void mrc_inbox_free(struct mrc_channel *channel);

#endif
