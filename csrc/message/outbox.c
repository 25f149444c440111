#include "message/outbox.h"

#include "message/read.h"

#include <stdlib.h>

enum {
    FILL_BYTES = 256 * 1024,
    LOOK_AHEAD = 128, /* operations behind one that is held back, among which writes may overtake it */
    /* One for each look-up and receive that either end can have pending, with some to spare. */
    MAX_RECORDS = 3 * MRC_MAX_PENDING
};

/* A control record, its body and the operation that queues it, in one allocation. */
struct queued_record {
    struct mrc_op op;
    struct mrc_record record;
    uint8_t body[];
};

void mrc_outbox_post(struct mrc_channel *channel, struct mrc_op *op) {
    if (!op->blocks) {
        op->span_from = op->offset;
        op->span_to = op->offset + op->size;
    }
    channel->outbox.looked_ahead = false;
    mrc_link_before(&channel->outbox.ordered, &op->queue);
}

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
    channel->outbox.looked_ahead = false;
    channel->outbox.closing_messages -= message->holds_close;
    if (message->holds_close)
        channel->progress_at = channel->paths->context->now;
    if (message->has_hazard)
        mrc_hazards_retire(&channel->outbox.writes);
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

bool mrc_outbox_is_idle(const struct mrc_channel *channel) {
    return mrc_list_empty(&channel->outbox.ordered) && mrc_list_empty(&channel->outbox.bulk) &&
           mrc_sender_is_idle(channel->sender) && !channel->landings.count;
}

void mrc_outbox_end(struct mrc_channel *channel) {
    /* A SACK shows as much as the ACK that should have come with it. */
    channel->sender->confirmed = channel->sender->unacknowledged;
    mrc_outbox_retire(channel);
    for (struct mrc_message *message; (message = mrc_sender_pop(channel->sender, true));)
        release(channel, message);
    mrc_table_free(&channel->outbox.offers);
    mrc_hazards_free(&channel->outbox.writes);
    mrc_hazards_free(&channel->outbox.reads);
}

static bool push(struct mrc_channel *channel, const struct mrc_message *message) {
    struct mrc_range range = {message->va, message->va + message->size, message->key};
    if ((message->has_hazard && !mrc_hazards_add(&channel->outbox.writes, range, true)) ||
        !mrc_sender_push(channel->sender, message)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return false;
    }
    channel->outbox.closing_messages += message->holds_close;
    return true;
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
                                  .holds_close =
                                      record->type == MRC_RECORD_OFFER || (finishes && finishes->holds_close),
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
struct chunk {
    struct mrc_range target;
    uint64_t source, total;
    bool ends_block, last;
};

/* When all the data has gone ahead, that is an empty one, which only finishes the operation in its turn. */
static struct chunk next_chunk(const struct mrc_op *op) {
    uint64_t block_size = op->blocks ? op->block_size : op->size;
    uint64_t block_count = op->blocks ? op->block_count : 1;
    struct chunk chunk = {.target.key = op->key, .total = block_size * block_count, .last = true};
    if (op->next_block >= block_count)
        return chunk;
    const uint8_t *pair = op->blocks ? op->blocks + op->next_block * MRC_BLOCK_PAIR_SIZE : NULL;
    uint64_t size = mrc_min(block_size - op->next_byte, MRC_MAX_MESSAGE);
    chunk.source = (pair ? mrc_get64(pair) : 0) + op->next_byte;
    chunk.target.from = (pair ? mrc_get64(pair + 8) : op->offset) + op->next_byte;
    chunk.target.to = chunk.target.from + size;
    chunk.ends_block = op->next_byte + size == block_size;
    chunk.last = chunk.ends_block && op->next_block + 1 == block_count;
    return chunk;
}

static bool must_wait(const struct mrc_channel *channel, const struct mrc_op *op, const struct chunk *chunk) {
    return op->kind != MRC_OP_SEND &&
           (mrc_hazards_conflict(&channel->outbox.writes, chunk->target) ||
            (op->kind == MRC_OP_WRITE && mrc_hazards_conflict(&channel->outbox.reads, chunk->target)));
}

static bool push_chunk(struct mrc_channel *channel, struct mrc_op *op, const struct chunk *chunk) {
    uint32_t size = (uint32_t)(chunk->target.to - chunk->target.from);
    if (chunk->last && op->notify &&
        !(op->kind == MRC_OP_WRITE ? announce(channel, chunk->total, size) : has_room(channel, 1, 0)))
        return false;
    struct mrc_message message = {.body = size ? op->data + chunk->source : NULL,
                                  .va = chunk->target.from,
                                  .key = op->key,
                                  .size = size,
                                  .immediate = op->value,
                                  .has_immediate = chunk->last && op->notify,
                                  .holds_close = op->holds_close,
                                  .has_hazard = size && op->kind != MRC_OP_SEND,
                                  .source_key = op->kind == MRC_OP_SERVE ? op->id : 0,
                                  .finishes = chunk->last ? op : NULL};
    op->next_byte = chunk->ends_block ? 0 : op->next_byte + size;
    op->next_block += chunk->ends_block;
    if (chunk->last) {
        mrc_unlink(&op->queue);
        channel->serve_count -= op->kind == MRC_OP_SERVE;
    }
    return push(channel, &message);
}

static struct mrc_range span_of(const struct mrc_op *op) {
    return (struct mrc_range){op->span_from, op->span_to, op->key};
}

static bool is_independent(const struct mrc_outbox *outbox, const struct mrc_op *write) {
    for (struct mrc_link *link = write->queue.previous; link != &outbox->ordered; link = link->previous) {
        const struct mrc_op *earlier = mrc_queued_op(link);
        if (earlier->kind != MRC_OP_SEND && mrc_ranges_conflict(span_of(earlier), span_of(write)))
            return false;
    }
    return true;
}

/* Sends the data of later writes that have nothing to wait for. They still finish and notify in order. */
static bool overtake(struct mrc_channel *channel, const struct mrc_op *held) {
    struct mrc_outbox *outbox = &channel->outbox;
    struct mrc_link *link = held->queue.next;
    bool pushed = false;
    for (unsigned seen = 0; !outbox->looked_ahead && link != &outbox->ordered && seen < LOOK_AHEAD;
         seen++, link = link->next) {
        struct mrc_op *op = mrc_queued_op(link);
        while (op->kind == MRC_OP_WRITE) {
            struct chunk chunk = next_chunk(op);
            if (chunk.target.from == chunk.target.to || must_wait(channel, op, &chunk) ||
                !(op->independent = op->independent || is_independent(outbox, op)))
                break;
            chunk.last = false;
            pushed = push_chunk(channel, op, &chunk);
            if (!pushed || channel->sender->unsent_bytes >= FILL_BYTES)
                return pushed;
        }
    }
    outbox->looked_ahead = true;
    return pushed;
}

static bool push_write(struct mrc_channel *channel, struct mrc_op *op) {
    struct chunk chunk = next_chunk(op);
    return must_wait(channel, op, &chunk) ? overtake(channel, op) : push_chunk(channel, op, &chunk);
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
        return push_write(channel, op);
    return op->kind == MRC_OP_SEND ? push_send(channel, op) : push_read(channel, op);
}

static bool push_bulk(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->outbox.bulk))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->outbox.bulk.next);
    struct chunk chunk = next_chunk(op);
    return !must_wait(channel, op, &chunk) && push_chunk(channel, op, &chunk);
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
