#include "ops/tag_queue.h"

#include <stdlib.h>

struct mrc_tag_queue *mrc_tag_queue_find(const struct mrc_channel *channel, uint64_t tag) {
    return mrc_table_find(&channel->tagged.by_tag, tag);
}

struct mrc_tag_queue *mrc_tag_queue_for(struct mrc_channel *channel, uint64_t tag) {
    struct mrc_tag_queue *queue = mrc_tag_queue_find(channel, tag);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (!queue || !mrc_table_insert(&channel->tagged.by_tag, tag, queue)) {
        free(queue);
        return NULL;
    }
    *queue = (struct mrc_tag_queue){.channel = channel, .tag = tag, .put_back = &queue->messages};
    mrc_list_init(&queue->messages);
    mrc_list_init(&queue->receives);
    mrc_list_init(&queue->matched);
    mrc_list_init(&queue->failed);
    mrc_list_init(&queue->offered);
    mrc_list_init(&queue->moving);
    return queue;
}

static struct mrc_op *first_of(struct mrc_list *receives) {
    return mrc_list_empty(receives) ? NULL : mrc_queued_op(receives->next);
}

static struct mrc_inbound *oldest_unmatched(struct mrc_tagged *tagged) {
    while (tagged->oldest != &tagged->arrivals && mrc_arrival_of(tagged->oldest)->receive)
        tagged->oldest = tagged->oldest->next;
    return tagged->oldest == &tagged->arrivals ? NULL : mrc_arrival_of(tagged->oldest);
}

struct mrc_tag_queue *mrc_tag_queue_of_wildcards(struct mrc_channel *channel) {
    struct mrc_tagged *tagged = &channel->tagged;
    const struct mrc_inbound *oldest = mrc_list_empty(&tagged->wildcards) ? NULL : oldest_unmatched(tagged);
    return oldest ? mrc_tag_queue_find(channel, oldest->tag) : NULL;
}

struct mrc_op *mrc_tag_queue_next_receive(struct mrc_tag_queue *queue) {
    struct mrc_op *own = first_of(&queue->receives), *any = first_of(&queue->channel->tagged.wildcards);
    if (queue->vacating)
        return NULL;
    if (mrc_list_empty(&queue->messages))
        return queue->channel->ended ? own : NULL;
    if (!any)
        return own;
    if (mrc_tag_queue_of_wildcards(queue->channel) != queue)
        return NULL;
    return own && own->serial < any->serial ? own : any->vacating ? NULL : any;
}

bool mrc_tag_queue_has_work(struct mrc_tag_queue *queue) {
    return queue && (!mrc_list_empty(&queue->moving) || mrc_tag_queue_next_receive(queue));
}

void mrc_tag_queue_fail(struct mrc_channel *channel, struct mrc_tag_queue *queue, struct mrc_op *op,
                        bool cut_short) {
    MRC_ASSERT(channel->ended && !op->partner && (queue || op->any_tag));
    struct mrc_tagged *tagged = &channel->tagged;
    bool final =
        !op->revocable || (op->any_tag ? mrc_list_empty(&tagged->arrivals)
                                       : mrc_list_empty(&queue->matched) && mrc_list_empty(&tagged->fixed));
    struct mrc_list *failed = op->any_tag ? &tagged->failed : &queue->failed;
    op->cut_short = cut_short;
    mrc_channel_finish(channel, op, final ? MRC_E_CLOSED : MRC_READY);
    if (!final)
        mrc_link_before(failed, &op->queue);
}

void mrc_tag_queue_review_wildcards(struct mrc_channel *channel) {
    struct mrc_tagged *tagged = &channel->tagged;
    struct mrc_tag_queue *queue = mrc_tag_queue_of_wildcards(channel);
    if (mrc_tag_queue_has_work(queue)) {
        mrc_unlink(&queue->deferred);
        mrc_link_before(&channel->shared->deferred, &queue->deferred);
    }
    if (queue)
        return;
    for (struct mrc_op *op; channel->ended && (op = first_of(&tagged->wildcards));)
        mrc_tag_queue_fail(channel, NULL, op, false);
    for (struct mrc_list *link; (link = mrc_list_pop(&tagged->blocked));)
        mrc_link_before(&channel->shared->deferred, link);
}

void mrc_tag_queue_leave(struct mrc_tag_queue *queue) {
    struct mrc_channel *channel = queue->channel;
    bool has_messages = !mrc_list_empty(&queue->messages), has_receives = !mrc_list_empty(&queue->receives);
    mrc_unlink(&queue->deferred);
    if (mrc_tag_queue_has_work(queue))
        mrc_link_before(&channel->shared->deferred, &queue->deferred);
    else if (has_messages && has_receives)
        mrc_link_before(&channel->tagged.blocked, &queue->deferred);
    else if (!has_messages && !has_receives && mrc_list_empty(&queue->matched) &&
             mrc_list_empty(&queue->failed))
        free(mrc_table_remove(&channel->tagged.by_tag, queue->tag));
    mrc_tag_queue_review_wildcards(channel);
}
