/* The queue of notifications that the application has yet to read. Credit keeps it within its bound. */
#ifndef MRC_OPS_NOTIFICATION_H
#define MRC_OPS_NOTIFICATION_H

#include "ops/channel.h"

/* A NOTICE record, which tells more of the next to arrive. */
void mrc_notifications_expect(struct mrc_channel *channel, const struct mrc_record *record);

void mrc_notifications_arrive(struct mrc_channel *channel, uint32_t value, uint64_t message_size);
void mrc_notifications_post(struct mrc_channel *channel, struct mrc_op *op);

/* Returns what a finished operation took to the front of the queue. MRC_OK or MRC_E_MEMORY. */
int mrc_notifications_put_back(struct mrc_channel *channel, struct mrc_op *op);

void mrc_notifications_free(struct mrc_channel *channel);

#endif
