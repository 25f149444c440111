#include "ops/channel.h"

#include "ops/lookup.h"
#include "ops/mailbox.h"
#include "ops/notification.h"
#include "ops/outbox.h"
#include "ops/pieces.h"
#include "ops/read.h"
#include "ops/ring_carrier.h"
#include "ops/send_queue.h"
#include "ops/tagged.h"

#include <stdlib.h>

void mrc_channel_init(struct mrc_channel *channel, struct mrc_channels *shared, struct mrc_carrier *carrier,
                      struct mrc_connection_stats *stats, uint64_t salt) {
    channel->shared = shared;
    channel->carrier = carrier;
    channel->stats = stats;
    channel->tagged.by_tag.salt = channel->tagged.offers.salt = salt;
    channel->tagged.oldest = &channel->tagged.arrivals;
    channel->window.size = channel->window.granted = channel->send_queue.eager_granted = MRC_FIRST_WINDOW;
    channel->window.segments = channel->outbox.segment_limit = MRC_FIRST_WINDOW / MRC_MAILBOX_SEGMENT;
    struct mrc_list *lists[] = {&channel->pending,
                                &channel->lookups,
                                &channel->missed_lookups,
                                &channel->send_queue.control,
                                &channel->send_queue.ordered,
                                &channel->send_queue.bulk,
                                &channel->outbox.batched,
                                &channel->tagged.fixed,
                                &channel->tagged.arrivals,
                                &channel->tagged.offered,
                                &channel->tagged.wildcards,
                                &channel->tagged.failed,
                                &channel->tagged.bound,
                                &channel->tagged.blocked,
                                &channel->notifications.waiting};
    for (size_t index = 0; index < sizeof lists / sizeof(struct mrc_list *); index++)
        mrc_list_init(lists[index]);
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
    mrc_read_end(channel);
    if (channel->ring)
        mrc_ring_carrier_destroy(channel->ring);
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
    mrc_notifications_free(channel);
}

bool mrc_channel_has_work(const struct mrc_channel *channel) {
    return channel->close_holders || channel->rendezvous.count > channel->send_queue.discarding_count;
}

uint64_t mrc_channel_progress_at(const struct mrc_channel *channel) {
    return mrc_max(channel->progress_at, channel->outbox.closing_messages
                                             ? channel->carrier->ops->progress_at(channel->carrier)
                                             : 0);
}

bool mrc_channel_has_unread(const struct mrc_channel *channel) {
    return channel->tagged.by_tag.count || channel->notifications.first != channel->notifications.end;
}

void mrc_channel_trim(struct mrc_channel *channel) {
    if (channel->ring && (channel->ring->in_message || mrc_linked(&channel->ring->polled)))
        return;
    if (mrc_hazards_empty(&channel->send_queue.writes))
        mrc_hazards_free(&channel->send_queue.writes);
    if (mrc_hazards_empty(&channel->send_queue.reads))
        mrc_hazards_free(&channel->send_queue.reads);
    mrc_mailbox_free(channel);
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

void mrc_channel_withdraw(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(mrc_op_moves_data(op));
    if (op->status != MRC_PENDING)
        return;
    mrc_outbox_detach(channel, op, !op->sent_whole);
    if (op->kind == MRC_OP_READ)
        mrc_read_withdraw(channel, op);
    mrc_send_queue_withdraw(channel, op);
}

bool mrc_channel_open_rendezvous(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous) {
    MRC_ASSERT(!channel->ended && channel->rendezvous.count < MRC_FIRST_REGION_KEY / 2);
    do
        rendezvous->key = ++channel->last_id % MRC_FIRST_REGION_KEY;
    while (rendezvous->key <= MRC_MAILBOX_KEY || mrc_table_find(&channel->rendezvous, rendezvous->key));
    return mrc_table_insert(&channel->rendezvous, rendezvous->key, rendezvous);
}

static bool store(struct mrc_channel *channel, mrc_copier *copy, uint8_t *data,
                  const struct mrc_pieces *pieces, uint64_t offset, const uint8_t *bytes, size_t count) {
    if (mrc_scatter(copy, data, pieces, offset, bytes, count))
        return true;
    mrc_channel_fail(channel, MRC_END_FAULT);
    return false;
}

bool mrc_channel_place_by(struct mrc_channel *channel, mrc_copier *copy, uint32_t key, uint64_t va,
                          const uint8_t *bytes, size_t count) {
    MRC_ASSERT(!channel->ended);
    if (key >= MRC_FIRST_REGION_KEY) {
        const struct mrc_region *region = mrc_regions_find(&channel->shared->regions, key, MRC_ACCESS_WRITE);
        return region && mrc_fits(va, count, region->size) &&
               store(channel, copy, region->data, NULL, va, bytes, count);
    }
    if (key == MRC_DOORBELL_KEY && channel->ring && !count) {
        mrc_ring_carrier_wake(channel->ring);
        return true;
    }
    if (key == MRC_MAILBOX_KEY) {
        uint8_t *place = mrc_mailbox_at(channel, va, count);
        return place && store(channel, copy, place, NULL, 0, bytes, count);
    }
    struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, key);
    if (!rendezvous || !mrc_fits(va, count, rendezvous->size))
        return false;
    if (rendezvous->discards)
        return true;
    rendezvous->extent = mrc_max(rendezvous->extent, va + count);
    channel->progress_at = *channel->shared->now;
    if (rendezvous->old && va >= rendezvous->old_from && va < rendezvous->old_to)
        return store(channel, copy, rendezvous->old, rendezvous->old_pieces, va, bytes, count);
    return store(channel, copy, rendezvous->data, rendezvous->pieces, va, bytes, count);
}

bool mrc_channel_sink(struct mrc_channel *channel, uint32_t key, uint64_t va, const uint8_t *bytes,
                      size_t count) {
    if (key <= MRC_MAILBOX_KEY || key >= MRC_FIRST_REGION_KEY)
        return false;
    const struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, key);
    struct mrc_sink *sink = rendezvous ? rendezvous->sink : NULL;
    if (!sink || va != sink->taken || !mrc_fits(va, count, rendezvous->size) ||
        !sink->take(sink, bytes, count))
        return false;
    sink->taken += count;
    channel->progress_at = *channel->shared->now;
    return true;
}

void mrc_channel_deliver(struct mrc_channel *channel, const struct mrc_immediate *immediate) {
    MRC_ASSERT(!channel->ended && !channel->failure);
    if (immediate->key >= MRC_FIRST_REGION_KEY) {
        mrc_notifications_arrive(channel, immediate->value, immediate->size);
    } else if (immediate->key == MRC_MAILBOX_KEY) {
        mrc_mailbox_deliver(channel, immediate);
    } else {
        struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, immediate->key);
        if (!rendezvous || rendezvous->ends_due == 0)
            mrc_channel_fail(channel, MRC_END_PROTOCOL);
        else if (rendezvous->read || rendezvous->discards)
            mrc_read_answered(channel, rendezvous, immediate->value != MRC_RENDEZVOUS_DONE);
        else
            mrc_tagged_placed(channel, rendezvous);
    }
}
