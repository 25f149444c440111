/* Undoes matches of messages with receives, when one of either is taken back. */
#ifndef MRC_OPS_UNMATCH_H
#define MRC_OPS_UNMATCH_H

#include "ops/tag_queue.h"

void mrc_unmatch_reopen(struct mrc_channel *channel, struct mrc_op *op);

void mrc_unmatch_retry(struct mrc_channel *channel, struct mrc_list *failed, struct mrc_list *receives);

/* Gets a matched message out of its receive's buffer. False if out of memory, which changes nothing. */
bool mrc_unmatch_vacate(struct mrc_tag_queue *queue, struct mrc_inbound *message);

void mrc_unmatch_vacated(struct mrc_tag_queue *queue, struct mrc_inbound *message);

void mrc_unmatch_put_back(struct mrc_tag_queue *queue, struct mrc_inbound *message);

/* Undoes the match of `first`, and those after it that would have gone otherwise without it. When receives
 * move up, a tag is concerned only if one of any tag frees a message of it. When they move `down`, one of any
 * tag may take from every other. False if memory ran out before it came to `first`. */
bool mrc_unmatch_from(struct mrc_tag_queue *queue, struct mrc_inbound *first, bool down);

#endif
