/* Matches tagged messages with receives. A message that has arrived, or been offered, is a letter. */
#ifndef MRC_INBOX_H
#define MRC_INBOX_H

#include "message/channel.h"

/* An EAGER or OFFER record. */
void mrc_inbox_arrive(struct mrc_channel *channel, const struct mrc_record *record);
void mrc_inbox_landed(struct mrc_channel *channel, struct mrc_landing *landing);

void mrc_inbox_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_inbox_cancel(struct mrc_channel *channel, struct mrc_op *op);

/* Lets go of the receives, which the caller then fails. Whole letters stay until mrc_inbox_free. */
void mrc_inbox_end(struct mrc_channel *channel);
void mrc_inbox_free(struct mrc_channel *channel);

#endif
