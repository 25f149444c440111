#include "ops/channel.h"

#include "ops/lookup.h"
#include "ops/notification.h"
#include "ops/read.h"
#include "ops/send_queue.h"
#include "ops/tagged.h"

#include <stdlib.h>

void mrc_channel_init(struct mrc_channel *channel, struct mrc_channels *shared, struct mrc_carrier *carrier,
                      struct mrc_connection_stats *stats, uint64_t salt) {
    channel->shared = shared;
    channel->carrier = carrier;
    channel->stats = stats;
    channel->tagged.by_tag.salt = salt;
    mrc_list_init(&channel->pending);
    mrc_list_init(&channel->lookups);
    mrc_list_init(&channel->missed_lookups);
    mrc_list_init(&channel->send_queue.control);
    mrc_list_init(&channel->send_queue.ordered);
    mrc_list_init(&channel->send_queue.bulk);
    mrc_list_init(&channel->tagged.fixed);
    mrc_list_init(&channel->notifications.waiting);
}

static bool is_internal(const struct mrc_op *op) {
    return op->kind == MRC_OP_RECORD || op->kind == MRC_OP_SERVE;
}

void mrc_channel_adopt(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(!mrc_linked(&op->queue) || mrc_op_is_receive(op));
    op->status = MRC_PENDING;
    mrc_unlink(&op->pending);
    /* A peer that keeps asking for reads must not put a close off for ever. */
    op->holds_close = mrc_op_moves_data(op) && !channel->closing;
    channel->close_holders += op->holds_close;
    op->posted_at = *channel->shared->now;
    mrc_link_before(&channel->pending, &op->pending);
    channel->pending_count += !is_internal(op);
    channel->sending_count += mrc_op_moves_data(op);
}

static void note_close(const struct mrc_channel *channel, struct mrc_op *op) {
    op->close_reason = (uint8_t)channel->close_reason;
    op->closed_by_peer = channel->closed_by_peer;
}

void mrc_channel_finish(struct mrc_channel *channel, struct mrc_op *op, int status) {
    MRC_ASSERT(op->status == MRC_PENDING && channel->sending_count >= mrc_op_moves_data(op));
    MRC_ASSERT(channel->close_holders >= op->holds_close && (is_internal(op) || channel->pending_count > 0));
    channel->close_holders -= op->holds_close;
    channel->sending_count -= mrc_op_moves_data(op);
    if (is_internal(op)) {
        channel->send_queue.record_count -= op->kind == MRC_OP_RECORD;
        mrc_unlink(&op->queue);
        mrc_unlink(&op->pending);
        free(op);
        return;
    }
    if (op->kind == MRC_OP_READ)
        mrc_read_close_rendezvous(channel, op);
    if (status == MRC_OK && mrc_op_moves_data(op)) {
        channel->stats->operations++;
        mrc_histogram_add(&channel->stats->completion_histogram, *channel->shared->now - op->posted_at);
    }
    channel->abandoned += status == MRC_E_CLOSED && mrc_op_moves_data(op);
    channel->pending_count--;
    free(op->blocks);
    op->blocks = NULL;
    note_close(channel, op);
    mrc_op_finish(op, status, &channel->shared->finished);
}

void mrc_channel_end(struct mrc_channel *channel, enum mrc_close_reason reason, bool by_peer) {
    if (channel->ended)
        return;
    channel->ended = true;
    channel->close_reason = reason;
    channel->closed_by_peer = by_peer;
    mrc_send_queue_end(channel);
    uint32_t broken = mrc_tagged_end(channel);
    /* Otherwise it is their sender that gave them up, and knows. */
    channel->abandoned += channel->closing ? broken : 0;
    MRC_EACH(link, &channel->pending) {
        struct mrc_op *op = MRC_CONTAINER(link, struct mrc_op, pending);
        if (!mrc_op_is_receive(op))
            mrc_channel_finish(channel, op, MRC_E_CLOSED);
    }
    MRC_ASSERT(channel->sending_count == 0 && channel->close_holders == 0);
    mrc_table_free(&channel->rendezvous);
    mrc_channel_trim(channel);
}

void mrc_channel_free(struct mrc_channel *channel) {
    MRC_ASSERT(channel->ended);
    mrc_tagged_free(channel);
    MRC_EACH(link, &channel->pending)
        mrc_channel_finish(channel, MRC_CONTAINER(link, struct mrc_op, pending), MRC_E_CLOSED);
    mrc_ring_free(&channel->notifications.unread);
}

bool mrc_channel_has_work(const struct mrc_channel *channel) {
    return channel->close_holders || channel->rendezvous.count;
}

uint64_t mrc_channel_progress_at(const struct mrc_channel *channel) {
    return mrc_max(channel->progress_at, channel->send_queue.closing_messages
                                             ? channel->carrier->ops->progress_at(channel->carrier)
                                             : 0);
}

bool mrc_channel_has_unread(const struct mrc_channel *channel) {
    return channel->tagged.by_tag.count || channel->notifications.first != channel->notifications.end;
}

void mrc_channel_trim(struct mrc_channel *channel) {
    if (mrc_hazards_empty(&channel->send_queue.writes))
        mrc_hazards_free(&channel->send_queue.writes);
    if (mrc_hazards_empty(&channel->send_queue.reads))
        mrc_hazards_free(&channel->send_queue.reads);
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
    if ((channel->closing && mrc_op_moves_data(op)) ||
        (channel->ended && !receives && op->kind != MRC_OP_NOTIFICATION)) {
        channel->abandoned += mrc_op_moves_data(op);
        note_close(channel, op);
        return mrc_op_refuse(op, MRC_E_CLOSED);
    }
    if (channel->pending_count >= MRC_MAX_PENDING)
        return mrc_op_refuse(op, MRC_E_LIMIT);
    mrc_channel_adopt(channel, op);
    if (receives)
        mrc_tagged_post(channel, op);
    else if (op->kind == MRC_OP_NOTIFICATION)
        mrc_notifications_post(channel, op);
    else if (op->kind == MRC_OP_LOOKUP)
        mrc_lookup_post(channel, op);
    else if (op->kind == MRC_OP_READ)
        mrc_read_post(channel, op);
    else
        mrc_send_queue_post(channel, op);
    return MRC_OK;
}

int mrc_channel_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (mrc_op_is_receive(op))
        return mrc_tagged_cancel(channel, op);
    if (op->kind == MRC_OP_NOTIFICATION && op->status == MRC_OK)
        return mrc_notifications_put_back(channel, op);
    if (!mrc_op_moves_data(op) && op->status == MRC_PENDING)
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    return MRC_OK;
}

bool mrc_channel_open_rendezvous(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous) {
    MRC_ASSERT(!channel->ended && channel->rendezvous.count < MRC_FIRST_REGION_KEY / 2);
    do
        rendezvous->key = ++channel->last_id % MRC_FIRST_REGION_KEY;
    while (rendezvous->key <= MRC_MAILBOX_KEY || mrc_table_find(&channel->rendezvous, rendezvous->key));
    return mrc_table_insert(&channel->rendezvous, rendezvous->key, rendezvous);
}

void mrc_channel_send_credit(struct mrc_channel *channel) {
    MRC_ASSERT(channel->tagged.eager_read <= channel->tagged.eager_received);
    struct mrc_tagged *tagged = &channel->tagged;
    struct mrc_notifications *notifications = &channel->notifications;
    if (tagged->eager_read - tagged->eager_credited < MRC_MAX_UNREAD_BYTES / 4 &&
        notifications->read - notifications->credited < MRC_MAX_NOTIFICATIONS / 4)
        return;
    tagged->eager_credited = tagged->eager_read;
    notifications->credited = notifications->read;
    mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_CREDIT,
                                                         .subject = notifications->read,
                                                         .size = tagged->eager_read});
}

bool mrc_channel_place(struct mrc_channel *channel, uint32_t key, uint64_t va, const uint8_t *bytes,
                       size_t count) {
    MRC_ASSERT(!channel->ended);
    uint8_t *data;
    uint64_t size;
    if (key >= MRC_FIRST_REGION_KEY) {
        const struct mrc_region *region = mrc_regions_find(&channel->shared->regions, key, MRC_ACCESS_WRITE);
        if (!region)
            return false;
        data = region->data;
        size = region->size;
    } else if (key == MRC_MAILBOX_KEY) {
        if (!channel->mailbox && !(channel->mailbox = calloc(1, MRC_MAILBOX_SIZE))) {
            mrc_channel_fail(channel, MRC_END_MEMORY);
            return false;
        }
        data = channel->mailbox;
        size = MRC_MAILBOX_SIZE;
    } else {
        struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, key);
        if (!rendezvous)
            return false;
        bool unmoved = rendezvous->old && va >= rendezvous->old_from && va < rendezvous->old_to;
        data = unmoved ? rendezvous->old : rendezvous->data;
        size = rendezvous->size;
        rendezvous->extent = mrc_clamp(va + count, rendezvous->extent, size);
        channel->progress_at = *channel->shared->now;
    }
    if (!mrc_fits(va, count, size))
        return false;
    if (count && !channel->shared->copy(data + va, bytes, count)) {
        mrc_channel_fail(channel, MRC_END_FAULT);
        return false;
    }
    return true;
}

static void handle_record(struct mrc_channel *channel, const struct mrc_record *record) {
    switch (record->type) {
    case MRC_RECORD_EAGER:
    case MRC_RECORD_RTS:
        mrc_tagged_arrive(channel, record);
        break;
    case MRC_RECORD_CTS:
        mrc_send_queue_handle_cts(channel, record);
        break;
    case MRC_RECORD_CREDIT:
        channel->send_queue.notifications_credited =
            mrc_min(record->subject, channel->send_queue.notifications_sent);
        channel->send_queue.eager_credited = mrc_min(record->size, channel->send_queue.eager_sent);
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
    MRC_ASSERT(!channel->ended && !channel->failure);
    if (immediate->key >= MRC_FIRST_REGION_KEY) {
        mrc_notifications_arrive(channel, immediate->value, immediate->size);
    } else if (immediate->key != MRC_MAILBOX_KEY) {
        struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, immediate->key);
        if (!rendezvous || rendezvous->ends_due == 0)
            mrc_channel_fail(channel, MRC_END_PROTOCOL);
        else if (rendezvous->read)
            mrc_read_answered(channel, rendezvous, immediate->value != MRC_RENDEZVOUS_DONE);
        else
            mrc_tagged_placed(channel, rendezvous);
    } else if (channel->mailbox && immediate->size >= MRC_RECORD_SIZE &&
               mrc_fits(immediate->va, immediate->size, MRC_MAILBOX_SIZE)) {
        struct mrc_record record =
            mrc_record_decode(immediate->value, channel->mailbox + immediate->va, immediate->size);
        handle_record(channel, &record);
    } else {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    }
}
