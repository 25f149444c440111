/* The receive window: how much of the peer's messages may lie here unread. It allows as much again for those
 * that are fetched ahead of their receives, and sizes the mailbox. Like TCP's, it grows with what the
 * application reads in a round trip, so a long path is filled and a slow reader costs no more memory. */
#ifndef MRC_OPS_WINDOW_H
#define MRC_OPS_WINDOW_H

#include "ops/channel.h"

/* A message's cost is its size and MRC_EAGER_OVERHEAD. False if the peer had no credit for it. */
bool mrc_window_admit(struct mrc_channel *channel, uint64_t cost);
void mrc_window_release(struct mrc_channel *channel, uint64_t cost);

/* The application has posted a receive for a message of this size. */
void mrc_window_tune(struct mrc_channel *channel, uint64_t size);

/* Whether there is enough room for a batch of requests. */
bool mrc_window_wants_ahead(const struct mrc_channel *channel);

/* Returns the cost, for mrc_window_release_ahead; or 0 if the message should wait for its receive. */
uint64_t mrc_window_admit_ahead(struct mrc_channel *channel, uint64_t size);
void mrc_window_release_ahead(struct mrc_channel *channel, uint64_t cost);

/* Tells the peer what the application has read, once that is worth a record. */
void mrc_window_send_credit(struct mrc_channel *channel);

#endif
