#include "message/channel.h"

#include "message/inbox.h"
#include "message/lookup.h"
#include "message/notification.h"
#include "message/outbox.h"
#include "message/read.h"

#include <stdlib.h>

void mrc_channel_init(struct mrc_channel *channel, struct mrc_sender *sender, struct mrc_paths *paths,
                      struct mrc_regions *regions, struct mrc_completions *completions,
                      struct mrc_deferred *deferred, uint64_t salt) {
    channel->deferred = deferred;
    channel->sender = sender;
    channel->paths = paths;
    channel->regions = regions;
    channel->completions = completions;
    channel->inbox.by_tag.salt = salt;
    mrc_list_init(&channel->pending);
    mrc_list_init(&channel->lookups);
    mrc_list_init(&channel->missed_lookups);
    mrc_list_init(&channel->outbox.control);
    mrc_list_init(&channel->outbox.ordered);
    mrc_list_init(&channel->outbox.bulk);
    mrc_list_init(&channel->inbox.fixed);
    mrc_list_init(&channel->notifications.waiting);
}

static bool is_internal(const struct mrc_op *op) {
    return op->kind == MRC_OP_RECORD || op->kind == MRC_OP_SERVE;
}

static bool moves_data(const struct mrc_op *op) {
    return op->kind <= MRC_OP_SEND || op->kind == MRC_OP_SERVE;
}

void mrc_channel_adopt(struct mrc_channel *channel, struct mrc_op *op) {
    __atomic_store_n(&op->status, MRC_PENDING, __ATOMIC_RELAXED);
    /* A peer that keeps asking for reads must not put a close off for ever. */
    op->holds_close = moves_data(op) && !channel->closing;
    channel->close_holders += op->holds_close;
    op->posted_at = channel->paths->context->now;
    mrc_link_before(&channel->pending, &op->pending);
    channel->pending_count += !is_internal(op);
    channel->sending_count += moves_data(op);
}

void mrc_channel_finish(struct mrc_channel *channel, struct mrc_op *op, int status) {
    channel->close_holders -= op->holds_close;
    channel->sending_count -= moves_data(op);
    if (is_internal(op)) {
        channel->outbox.record_count -= op->kind == MRC_OP_RECORD;
        mrc_unlink(&op->queue);
        mrc_unlink(&op->pending);
        free(op);
        return;
    }
    if (op->kind == MRC_OP_READ)
        mrc_read_close_landing(channel, op);
    if (status == MRC_OK && moves_data(op)) {
        channel->paths->totals.operations++;
        mrc_histogram_add(&channel->paths->totals.completion_histogram,
                          channel->paths->context->now - op->posted_at);
    }
    channel->abandoned += status == MRC_E_ENDED && moves_data(op);
    channel->pending_count--;
    free(op->blocks);
    op->blocks = NULL;
    mrc_completions_finish(channel->completions, op, status);
}

void mrc_channel_end(struct mrc_channel *channel) {
    if (channel->ended)
        return;
    channel->ended = true;
    mrc_outbox_end(channel);
    uint32_t broken = mrc_inbox_end(channel);
    /* Otherwise it is their sender that gave them up, and knows. */
    channel->abandoned += channel->closing ? broken : 0;
    MRC_EACH(link, &channel->pending) {
        struct mrc_op *op = MRC_CONTAINER(link, struct mrc_op, pending);
        if (!mrc_op_is_receive(op))
            mrc_channel_finish(channel, op, MRC_E_ENDED);
    }
    mrc_table_free(&channel->landings);
    mrc_channel_trim(channel);
}

void mrc_channel_free(struct mrc_channel *channel) {
    mrc_channel_end(channel);
    mrc_inbox_free(channel);
    MRC_EACH(link, &channel->pending)
        mrc_channel_finish(channel, MRC_CONTAINER(link, struct mrc_op, pending), MRC_E_ENDED);
    mrc_ring_free(&channel->notifications.unread);
}

bool mrc_channel_has_work(const struct mrc_channel *channel) {
    return channel->close_holders || channel->landings.count;
}

uint64_t mrc_channel_progress_at(const struct mrc_channel *channel) {
    return mrc_max(channel->progress_at, channel->outbox.closing_messages ? channel->sender->progress_at : 0);
}

bool mrc_channel_has_unread(const struct mrc_channel *channel) {
    return channel->inbox.by_tag.count || channel->notifications.first != channel->notifications.end;
}

void mrc_channel_trim(struct mrc_channel *channel) {
    if (mrc_hazards_empty(&channel->outbox.writes))
        mrc_hazards_free(&channel->outbox.writes);
    if (mrc_hazards_empty(&channel->outbox.reads))
        mrc_hazards_free(&channel->outbox.reads);
    free(channel->mailbox);
    channel->mailbox = NULL;
    if (channel->notifications.first == channel->notifications.end)
        mrc_ring_free(&channel->notifications.unread);
}

int mrc_op_refuse(struct mrc_op *op, int status) {
    free(op->blocks);
    op->blocks = NULL;
    return op->status = status;
}

int mrc_channel_post(struct mrc_channel *channel, struct mrc_op *op) {
    bool receives = mrc_op_is_receive(op);
    if ((channel->closing && moves_data(op)) ||
        (channel->ended && !receives && op->kind != MRC_OP_NOTIFICATION)) {
        channel->abandoned += moves_data(op);
        return mrc_op_refuse(op, MRC_E_ENDED);
    }
    if (channel->pending_count >= MRC_MAX_PENDING)
        return mrc_op_refuse(op, MRC_E_LIMIT);
    if (!mrc_completions_reserve(channel->completions, op))
        return mrc_op_refuse(op, MRC_E_MEMORY);
    mrc_channel_adopt(channel, op);
    if (receives)
        mrc_inbox_post(channel, op);
    else if (op->kind == MRC_OP_NOTIFICATION)
        mrc_notifications_post(channel, op);
    else if (op->kind == MRC_OP_LOOKUP)
        mrc_lookup_post(channel, op);
    else if (op->kind == MRC_OP_READ)
        mrc_read_post(channel, op);
    else
        mrc_outbox_post(channel, op);
    return MRC_OK;
}

int mrc_channel_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (mrc_op_is_receive(op))
        return mrc_inbox_cancel(channel, op);
    if (op->kind == MRC_OP_NOTIFICATION && op->status == MRC_OK)
        return mrc_notifications_put_back(channel, op);
    if (!moves_data(op) && op->status == MRC_PENDING)
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    return MRC_OK;
}

bool mrc_channel_open_landing(struct mrc_channel *channel, struct mrc_landing *landing) {
    do
        landing->key = ++channel->last_id % MRC_FIRST_REGION_KEY;
    while (landing->key <= MRC_MAILBOX_KEY || mrc_table_find(&channel->landings, landing->key));
    return mrc_table_insert(&channel->landings, landing->key, landing);
}

void mrc_channel_send_credit(struct mrc_channel *channel) {
    struct mrc_inbox *inbox = &channel->inbox;
    struct mrc_notifications *notifications = &channel->notifications;
    if (inbox->eager_read - inbox->eager_credited < MRC_MAX_UNREAD_BYTES / 4 &&
        notifications->read - notifications->credited < MRC_MAX_NOTIFICATIONS / 4)
        return;
    inbox->eager_credited = inbox->eager_read;
    notifications->credited = notifications->read;
    mrc_outbox_control(channel, &(struct mrc_record){.type = MRC_RECORD_CREDIT,
                                                     .subject = notifications->read,
                                                     .size = inbox->eager_read});
}

bool mrc_channel_target(struct mrc_channel *channel, const struct mrc_write_fields *write, uint8_t **target) {
    uint8_t *data;
    uint64_t size;
    if (write->key >= MRC_FIRST_REGION_KEY) {
        const struct mrc_region *region = mrc_regions_find(channel->regions, write->key, MRC_ACCESS_WRITE);
        if (!region)
            return false;
        data = region->data;
        size = region->size;
    } else if (write->key == MRC_MAILBOX_KEY) {
        if (!channel->mailbox && !(channel->mailbox = calloc(1, MRC_MAILBOX_SIZE))) {
            mrc_channel_fail(channel, MRC_END_MEMORY);
            return false;
        }
        data = channel->mailbox;
        size = MRC_MAILBOX_SIZE;
    } else {
        struct mrc_landing *landing = mrc_table_find(&channel->landings, write->key);
        if (!landing)
            return false;
        bool unmoved = landing->old && write->va >= landing->old_from && write->va < landing->old_to;
        data = unmoved ? landing->old : landing->data;
        size = landing->size;
        landing->extent = mrc_clamp(write->va + write->payload_size, landing->extent, size);
        channel->progress_at = channel->paths->context->now;
    }
    if (!mrc_fits(write->va, write->payload_size, size))
        return false;
    *target = write->payload_size ? data + write->va : NULL;
    return true;
}

static void handle_record(struct mrc_channel *channel, const struct mrc_record *record) {
    switch (record->type) {
    case MRC_RECORD_EAGER:
    case MRC_RECORD_OFFER:
        mrc_inbox_arrive(channel, record);
        break;
    case MRC_RECORD_CLEAR:
        mrc_outbox_cleared(channel, record);
        break;
    case MRC_RECORD_CREDIT:
        channel->outbox.notifications_credited = mrc_min(record->subject, channel->outbox.notifications_sent);
        channel->outbox.eager_credited = mrc_min(record->size, channel->outbox.eager_sent);
        break;
    case MRC_RECORD_READ:
        mrc_read_serve(channel, record);
        break;
    case MRC_RECORD_LOOKUP:
    case MRC_RECORD_FOUND:
    case MRC_RECORD_REGIONS_CHANGED:
        mrc_lookup_handle(channel, record);
        break;
    case MRC_RECORD_NOTIFY_SIZE:
        channel->notifications.next_size = record->size;
        break;
    case MRC_RECORD_RELEASED:
        channel->peer_released = true;
        break;
    default:
        break; /* from a later release, which must manage without an answer */
    }
}

void mrc_channel_deliver(struct mrc_channel *channel, const struct mrc_immediate *immediate) {
    if (immediate->key >= MRC_FIRST_REGION_KEY) {
        mrc_notifications_arrive(channel, immediate->value, immediate->size);
    } else if (immediate->key != MRC_MAILBOX_KEY) {
        struct mrc_landing *landing = mrc_table_find(&channel->landings, immediate->key);
        if (!landing || landing->ends_due == 0)
            mrc_channel_fail(channel, MRC_END_PROTOCOL);
        else if (landing->read)
            mrc_read_answered(channel, landing, immediate->value != MRC_LANDING_DONE);
        else
            mrc_inbox_landed(channel, landing);
    } else if (channel->mailbox && immediate->size >= MRC_RECORD_SIZE &&
               mrc_fits(immediate->va, immediate->size, MRC_MAILBOX_SIZE)) {
        struct mrc_record record =
            mrc_record_decode(immediate->value, channel->mailbox + immediate->va, immediate->size);
        handle_record(channel, &record);
    } else {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    }
}
