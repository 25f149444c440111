#include "ops/unmatch.h"

void mrc_unmatch_reopen(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status == MRC_READY)
        mrc_channel_adopt(channel, op);
}

void mrc_unmatch_retry(struct mrc_channel *channel, struct mrc_list *failed, struct mrc_list *receives) {
    struct mrc_list *later = receives->next;
    for (struct mrc_list *link; (link = mrc_list_pop(failed));) {
        mrc_unmatch_reopen(channel, mrc_queued_op(link));
        mrc_link_before(later, link);
    }
}

bool mrc_unmatch_vacate(struct mrc_tag_queue *queue, struct mrc_inbound *message) {
    MRC_ASSERT(message->receive && message->receive->partner == message);
    message->damaged |= message->rendezvous.sink && message->rendezvous.sink->taken;
    message->rendezvous.sink = NULL;
    mrc_inbound_stop_moving_in(message);
    if (mrc_inbound_is_in_place(message)) {
        if (!mrc_inbound_move_out(message))
            return false;
        mrc_link_before(&queue->moving, &message->moving);
        message->vacated = message->receive;
        message->vacated->vacating = true;
        queue->vacating++;
    }
    mrc_unmatch_reopen(queue->channel, message->receive);
    return true;
}

void mrc_unmatch_vacated(struct mrc_tag_queue *queue, struct mrc_inbound *message) {
    struct mrc_op *op = message->vacated;
    if (!op)
        return;
    message->vacated = NULL;
    op->vacating = false;
    MRC_ASSERT(queue->vacating > 0);
    queue->vacating--;
    if (op->cancelling)
        mrc_channel_finish(queue->channel, op, MRC_E_CANCELLED);
}

void mrc_unmatch_put_back(struct mrc_tag_queue *queue, struct mrc_inbound *message) {
    MRC_ASSERT(message->tag == queue->tag && message->receive);
    struct mrc_list *head = &queue->messages, *before = queue->put_back;
    while (before != head && mrc_inbound_of(before)->serial > message->serial)
        before = before->previous;
    while (before->next != head && mrc_inbound_of(before->next)->serial < message->serial)
        before = before->next;
    mrc_unlink(&message->link);
    mrc_link_before(before->next, &message->link);
    queue->put_back = &message->link;
    struct mrc_tagged *tagged = &queue->channel->tagged;
    mrc_unlink(&message->bound);
    if (tagged->oldest == &tagged->arrivals || mrc_arrival_of(tagged->oldest)->serial > message->serial)
        tagged->oldest = &message->arrival;
    message->receive->partner = NULL;
    if (message->receive->kind == MRC_OP_RECEIVE)
        message->receive->data = NULL;
    message->receive = NULL;
    message->claimed = false;
}

/* Puts a receive that has lost its message at the front of its line. */
static void requeue(struct mrc_tag_queue *queue, struct mrc_op *op) {
    mrc_link_before(op->any_tag ? queue->channel->tagged.wildcards.next : queue->receives.next, &op->queue);
}

static bool unmatch_in_tag(struct mrc_tag_queue *queue, struct mrc_inbound *first) {
    mrc_unmatch_retry(queue->channel, &queue->failed, &queue->receives);
    for (struct mrc_inbound *message = NULL; message != first;) {
        message = mrc_list_empty(&queue->matched) ? first : mrc_inbound_of(queue->matched.previous);
        message = message->serial > first->serial ? message : first;
        if (!mrc_unmatch_vacate(queue, message))
            return false;
        requeue(queue, message->receive);
        mrc_unmatch_put_back(queue, message);
    }
    return true;
}

/* For a later message than one of `queue`, which is left to the caller. */
static bool unmatch_later(struct mrc_tag_queue *queue, struct mrc_inbound *message) {
    struct mrc_tag_queue *own = mrc_tag_queue_find(queue->channel, message->tag);
    bool unmatched = unmatch_in_tag(own, message);
    if (own != queue)
        mrc_tag_queue_leave(own);
    return unmatched;
}

/* The last message that a receive of any tag has, if that is `first` or later; or NULL. */
static struct mrc_inbound *last_bound(struct mrc_tagged *tagged, const struct mrc_inbound *first) {
    if (mrc_list_empty(&tagged->bound))
        return NULL;
    struct mrc_inbound *last = MRC_CONTAINER(tagged->bound.previous, struct mrc_inbound, bound);
    return last->serial >= first->serial ? last : NULL;
}

bool mrc_unmatch_from(struct mrc_tag_queue *queue, struct mrc_inbound *first, bool down) {
    struct mrc_tagged *tagged = &queue->channel->tagged;
    mrc_unmatch_retry(queue->channel, &tagged->failed, &tagged->wildcards);
    if (down && last_bound(tagged, first))
        for (struct mrc_list *link = tagged->arrivals.previous; link != &first->arrival;
             link = link->previous)
            if (mrc_arrival_of(link)->receive && !mrc_arrival_of(link)->claimed &&
                !unmatch_later(queue, mrc_arrival_of(link)))
                return false;
    for (struct mrc_inbound *last; (last = last_bound(tagged, first)) && last != first;)
        if (!unmatch_later(queue, last))
            return false;
    return unmatch_in_tag(queue, first);
}
