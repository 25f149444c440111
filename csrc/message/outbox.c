#include "message/outbox.h"

#include "message/read.h"

#include <stdlib.h>

enum {
    FILL_BYTES = 256 * 1024,
    /* One for each look-up and receive that either end can have pending, with some to spare. */
    MAX_RECORDS = 3 * MRC_MAX_PENDING
};

/* A control record, its body and the operation that queues it, in one allocation. */
struct queued_record {
    struct mrc_op op;
    struct mrc_record record;
    uint8_t body[];
};

void mrc_outbox_control(struct mrc_channel *channel, const struct mrc_record *record) {
    if (channel->ended)
        return;
    if (channel->outbox.record_count >= MAX_RECORDS) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct queued_record *queued = calloc(1, sizeof *queued + record->body_size);
    if (!queued) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    queued->op.kind = MRC_OP_RECORD;
    queued->record = *record;
    queued->record.body = queued->body;
    if (record->body_size)
        memcpy(queued->body, record->body, record->body_size);
    channel->outbox.record_count++;
    mrc_channel_adopt(channel, &queued->op);
    mrc_link_before(&channel->outbox.control, &queued->op.queue);
}

void mrc_outbox_cleared(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_op *op = mrc_table_remove(&channel->outbox.offers, record->id);
    if (!op || record->key <= MRC_MAILBOX_KEY || record->key >= MRC_FIRST_REGION_KEY) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    op->key = record->key;
    op->offset = 0;
    op->notify = true;
    op->value = MRC_LANDING_DONE;
    mrc_link_before(&channel->outbox.bulk, &op->queue);
}

static void release(struct mrc_channel *channel, const struct mrc_message *message) {
    channel->outbox.mailbox_used -= message->mailbox_bytes;
    if (message->owns_body)
        free((void *)message->body);
}

void mrc_outbox_retire(struct mrc_channel *channel) {
    for (struct mrc_message *message; (message = mrc_sender_pop(channel->sender, false));) {
        release(channel, message);
        if (message->finishes && message->finishes->kind == MRC_OP_READ)
            mrc_read_request_confirmed(channel, message->finishes);
        else if (message->finishes)
            mrc_channel_finish(channel, message->finishes, MRC_OK);
    }
}

void mrc_outbox_end(struct mrc_channel *channel) {
    mrc_outbox_retire(channel);
    for (struct mrc_message *message; (message = mrc_sender_pop(channel->sender, true));)
        release(channel, message);
    mrc_table_free(&channel->outbox.offers);
}

static bool push(struct mrc_channel *channel, const struct mrc_message *message) {
    if (mrc_sender_push(channel->sender, message))
        return true;
    mrc_channel_fail(channel, MRC_END_MEMORY);
    return false;
}

/* Whether this many WriteIMMs may go, with a record of `size` among them. It counts the record twice, for
 * the space that wrapping round may waste. */
static bool has_room(const struct mrc_channel *channel, uint32_t immediates, uint32_t size) {
    return channel->sender->immediates + immediates <= channel->sender->immediate_limit &&
           channel->outbox.mailbox_used + 2 * size <= MRC_MAILBOX_SIZE;
}

/* The peer consumes a record before it confirms it, so confirmation frees its place in the mailbox. */
static bool push_record(struct mrc_channel *channel, const struct mrc_record *record, bool inline_body,
                        struct mrc_op *finishes) {
    struct mrc_outbox *outbox = &channel->outbox;
    uint32_t size = MRC_RECORD_SIZE + record->body_size, wasted = 0;
    if (!has_room(channel, 1, size))
        return false;
    if (outbox->mailbox_used == 0)
        outbox->mailbox_next = 0; /* stay in the pages that the peer has touched already */
    if (size > MRC_MAILBOX_SIZE - outbox->mailbox_next) {
        wasted = MRC_MAILBOX_SIZE - outbox->mailbox_next;
        outbox->mailbox_next = 0;
    }
    struct mrc_message message = {.body = inline_body ? NULL : record->body,
                                  .va = outbox->mailbox_next,
                                  .key = MRC_MAILBOX_KEY,
                                  .size = size,
                                  .immediate = record->type,
                                  .has_immediate = true,
                                  .head_size = (uint8_t)(inline_body ? size : MRC_RECORD_SIZE),
                                  .mailbox_bytes = wasted + size,
                                  .finishes = finishes};
    mrc_record_encode(record, message.head);
    if (inline_body)
        memcpy(message.head + MRC_RECORD_SIZE, record->body, record->body_size);
    outbox->mailbox_next += size;
    outbox->mailbox_used += wasted + size;
    return push(channel, &message);
}

/* The user's notification reports the whole write, of which this last message may be only a part. */
static bool announce(struct mrc_channel *channel, uint64_t total, uint32_t last_size) {
    struct mrc_outbox *outbox = &channel->outbox;
    bool partial = total != last_size;
    if (outbox->notifications_sent - outbox->notifications_credited >= MRC_MAX_NOTIFICATIONS ||
        !has_room(channel, 1 + partial, MRC_RECORD_SIZE))
        return false;
    outbox->notifications_sent++;
    return !partial ||
           push_record(channel, &(struct mrc_record){.type = MRC_RECORD_NOTIFY_SIZE, .size = total}, false,
                       NULL);
}

/* The next message of a write, of a large send or of the answer to a read. */
static bool push_data(struct mrc_channel *channel, struct mrc_op *op) {
    uint64_t block_size = op->size, block_count = 1, source = 0, target = op->offset;
    if (op->blocks) {
        block_size = op->block_count ? op->block_size : 0;
        block_count = op->block_count;
    }
    if (op->blocks && block_count) {
        const uint8_t *pair = op->blocks + op->next_block * MRC_BLOCK_PAIR_SIZE;
        source = mrc_get64(pair);
        target = mrc_get64(pair + 8);
    }
    uint32_t size = (uint32_t)mrc_min(block_size - op->next_byte, MRC_MAX_MESSAGE);
    bool ends_block = op->next_byte + size == block_size,
         last = ends_block && op->next_block + 1 >= block_count;
    if (last && op->notify &&
        !(op->kind == MRC_OP_WRITE ? announce(channel, block_size * block_count, size)
                                   : has_room(channel, 1, 0)))
        return false;
    struct mrc_message message = {.body = size ? op->data + source + op->next_byte : NULL,
                                  .va = target + op->next_byte,
                                  .key = op->key,
                                  .size = size,
                                  .immediate = op->value,
                                  .has_immediate = last && op->notify,
                                  .source_key = op->kind == MRC_OP_SERVE ? op->id : 0,
                                  .finishes = last ? op : NULL};
    op->next_byte = ends_block ? 0 : op->next_byte + size;
    op->next_block += ends_block;
    if (last) {
        mrc_unlink(&op->queue);
        channel->serve_count -= op->kind == MRC_OP_SERVE;
    }
    return push(channel, &message);
}

/* Without credit even a small message is only offered, so an unread tag holds up no other. */
static bool push_send(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_outbox *outbox = &channel->outbox;
    struct mrc_record record = {.type = MRC_RECORD_OFFER, .subject = op->tag, .size = op->size};
    uint64_t cost = op->size + MRC_EAGER_OVERHEAD;
    if (op->size <= MRC_MAX_EAGER &&
        outbox->eager_sent - outbox->eager_credited + cost <= MRC_MAX_UNREAD_BYTES) {
        record.type = MRC_RECORD_EAGER;
        record.body = op->data;
        record.body_size = (uint32_t)op->size;
        if (!push_record(channel, &record, false, op))
            return false;
        outbox->eager_sent += cost;
    } else {
        do
            record.id = ++channel->last_id;
        while (mrc_table_find(&outbox->offers, record.id));
        if (!push_record(channel, &record, false, NULL))
            return false;
        if (!mrc_table_insert(&outbox->offers, record.id, op))
            mrc_channel_fail(channel, MRC_END_MEMORY);
    }
    mrc_unlink(&op->queue);
    return true;
}

static bool push_read(struct mrc_channel *channel, struct mrc_op *op) {
    uint8_t pair[MRC_BLOCK_PAIR_SIZE];
    struct mrc_record record = mrc_read_next_request(op, pair);
    if (channel->outbox.read_count >= MRC_MAX_READS || !push_record(channel, &record, !op->blocks, op))
        return false;
    mrc_read_requested(channel, op, &record);
    return true;
}

static bool push_control(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->outbox.control))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->outbox.control.next);
    if (!push_record(channel, &MRC_CONTAINER(op, struct queued_record, op)->record, false, op))
        return false;
    mrc_unlink(&op->queue);
    return true;
}

static bool push_ordered(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->outbox.ordered))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->outbox.ordered.next);
    if (op->kind == MRC_OP_WRITE)
        return push_data(channel, op);
    return op->kind == MRC_OP_SEND ? push_send(channel, op) : push_read(channel, op);
}

static bool push_bulk(struct mrc_channel *channel) {
    return !mrc_list_empty(&channel->outbox.bulk) &&
           push_data(channel, mrc_queued_op(channel->outbox.bulk.next));
}

void mrc_outbox_fill(struct mrc_channel *channel) {
    struct mrc_outbox *outbox = &channel->outbox;
    while (!channel->failure && push_control(channel))
        continue;
    while (!channel->failure && channel->sender->unsent_bytes < FILL_BYTES) {
        outbox->bulk_turn = !outbox->bulk_turn;
        if (!(outbox->bulk_turn ? push_bulk(channel) || push_ordered(channel)
                                : push_ordered(channel) || push_bulk(channel)))
            return;
    }
}
