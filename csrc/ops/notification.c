#include "ops/notification.h"

struct notification {
    uint64_t size, serial;
    uint32_t value;
};

static struct notification *at(const struct mrc_notifications *queue, uint64_t number) {
    return mrc_ring_at(&queue->unread, sizeof(struct notification), number);
}

static bool reserve(struct mrc_notifications *queue) {
    return mrc_ring_reserve(&queue->unread, sizeof(struct notification), queue->end,
                            queue->end - queue->first + 1);
}

static void hand_out(struct mrc_channel *channel) {
    MRC_ASSERT(channel->notifications.first <= channel->notifications.end);
    struct mrc_notifications *queue = &channel->notifications;
    while (queue->first != queue->end && !mrc_list_empty(&queue->waiting)) {
        struct mrc_op *op = mrc_queued_op(queue->waiting.next);
        const struct notification *notification = at(queue, queue->first++);
        op->value = notification->value;
        op->size = notification->size;
        op->serial = notification->serial;
        queue->read = mrc_max(queue->read, queue->first);
        mrc_channel_finish(channel, op, MRC_OK);
    }
    mrc_channel_send_credit(channel);
}

void mrc_notifications_arrive(struct mrc_channel *channel, uint32_t value, uint64_t message_size) {
    struct mrc_notifications *queue = &channel->notifications;
    if (queue->end - queue->credited >= MRC_MAX_NOTIFICATIONS) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    } else if (!reserve(queue)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
    } else {
        *at(queue, queue->end) = (struct notification){
            .size = queue->next_size ? queue->next_size : message_size, .serial = queue->end, .value = value};
        queue->end++;
        queue->next_size = 0;
        hand_out(channel);
    }
}

void mrc_notifications_post(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_notifications *queue = &channel->notifications;
    if (channel->ended && queue->first == queue->end) {
        mrc_channel_finish(channel, op, MRC_E_CLOSED);
        return;
    }
    mrc_link_before(&queue->waiting, &op->queue);
    hand_out(channel);
}

int mrc_notifications_put_back(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(channel->notifications.first > 0 && op->serial < channel->notifications.end);
    struct mrc_notifications *queue = &channel->notifications;
    if (!reserve(queue))
        return MRC_E_MEMORY;
    uint64_t place = --queue->first;
    for (; place + 1 < queue->end && at(queue, place + 1)->serial < op->serial; place++)
        *at(queue, place) = *at(queue, place + 1);
    *at(queue, place) = (struct notification){.size = op->size, .serial = op->serial, .value = op->value};
    op->status = MRC_E_CANCELLED;
    hand_out(channel);
    return MRC_OK;
}
