/* One tag's messages and receives, and when it has work to do. */
#ifndef MRC_OPS_TAG_QUEUE_H
#define MRC_OPS_TAG_QUEUE_H

#include "ops/inbound.h"

/* It exists while any of its lists has something on it. */
struct mrc_tag_queue {
    struct mrc_list messages, receives; /* unmatched, in order */
    struct mrc_list matched;            /* messages whose match can still be undone, in order */
    struct mrc_list failed;             /* receives that fail unless a message is given back, in order */
    struct mrc_list offered;            /* those of `messages` that are still with their sender */
    struct mrc_list moving;
    struct mrc_list deferred; /* or blocked */
    struct mrc_channel *channel;
    struct mrc_list *put_back; /* among `messages`: where the next one to go back probably belongs */
    uint64_t tag;
    uint64_t handed;   /* as the channel's */
    uint32_t vacating; /* receives whose buffers are not free yet; nothing is matched meanwhile */
};

struct mrc_tag_queue *mrc_tag_queue_find(const struct mrc_channel *channel, uint64_t tag);

struct mrc_tag_queue *mrc_tag_queue_for(struct mrc_channel *channel, uint64_t tag);

/* The queue in which a waiting receive of any tag would be matched, or NULL. */
struct mrc_tag_queue *mrc_tag_queue_of_wildcards(struct mrc_channel *channel);

/* The receive that can now be matched or failed, or NULL. While receives of any tag wait, the whole channel's
 * messages are matched in order. */
struct mrc_op *mrc_tag_queue_next_receive(struct mrc_tag_queue *queue);

bool mrc_tag_queue_has_work(struct mrc_tag_queue *queue);

/* For the connection's end. That is not final while an earlier receive can still give its message back. A
 * receive of any tag needs no `queue`. */
void mrc_tag_queue_fail(struct mrc_channel *channel, struct mrc_tag_queue *queue, struct mrc_op *op,
                        bool cut_short);

/* Sees to what a change in one tag means for the others. */
void mrc_tag_queue_review_wildcards(struct mrc_channel *channel);

/* Defers what is left to do, or frees an empty queue. */
void mrc_tag_queue_leave(struct mrc_tag_queue *queue);

static inline struct mrc_inbound *mrc_arrival_of(struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_inbound, arrival);
}

#endif
