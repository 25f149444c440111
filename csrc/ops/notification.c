#include "ops/notification.h"

#include "ops/window.h"

#include <stdlib.h>

struct notification {
    uint64_t size, serial;
    uint8_t *notice;
    uint32_t value;
    uint16_t notice_size;
    uint16_t weight; /* 0 if it has been read before */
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
        op->notice = notification->notice;
        op->notice_size = notification->notice_size;
        queue->read += notification->weight;
        mrc_channel_finish(channel, op, MRC_OK);
    }
    mrc_window_send_credit(channel);
}

void mrc_notifications_expect(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_notifications *queue = &channel->notifications;
    if (queue->next_notice || record->body_size > MRC_MAX_NOTICE) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    } else if (record->body_size && !(queue->next_notice = malloc(record->body_size))) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
    } else {
        queue->next_size = record->size;
        queue->next_notice_size = record->body_size;
        if (record->body_size)
            memcpy(queue->next_notice, record->body, record->body_size);
    }
}

void mrc_notifications_arrive(struct mrc_channel *channel, uint32_t value, uint64_t message_size) {
    struct mrc_notifications *queue = &channel->notifications;
    uint16_t weight = (uint16_t)(1 + queue->next_notice_size / MRC_NOTICE_UNIT);
    if (queue->received - queue->credited + weight > MRC_MAX_NOTIFICATIONS) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    } else if (!reserve(queue)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
    } else {
        *at(queue, queue->end) =
            (struct notification){.size = queue->next_size ? queue->next_size : message_size,
                                  .serial = queue->end,
                                  .notice = queue->next_notice,
                                  .value = value,
                                  .notice_size = (uint16_t)queue->next_notice_size,
                                  .weight = weight};
        queue->end++;
        queue->received += weight;
        queue->next_size = queue->next_notice_size = 0;
        queue->next_notice = NULL;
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
    *at(queue, place) = (struct notification){.size = op->size,
                                              .serial = op->serial,
                                              .notice = op->notice,
                                              .value = op->value,
                                              .notice_size = (uint16_t)op->notice_size};
    op->notice = NULL;
    op->notice_size = 0;
    op->status = MRC_E_CANCELLED;
    hand_out(channel);
    return MRC_OK;
}

void mrc_notifications_free(struct mrc_channel *channel) {
    struct mrc_notifications *queue = &channel->notifications;
    for (; queue->first != queue->end; queue->first++)
        free(at(queue, queue->first)->notice);
    free(queue->next_notice);
    mrc_ring_free(&queue->unread);
}
