#include "ops/send_queue.h"

#include "ops/read.h"

#include <stdlib.h>

enum {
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

void mrc_send_queue_post(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(mrc_op_moves_data(op) && !channel->ended);
    if (!op->blocks) {
        op->span_from = op->offset;
        op->span_to = op->offset + op->size;
    }
    channel->send_queue.looked_ahead = false;
    mrc_link_before(&channel->send_queue.ordered, &op->queue);
}

void mrc_send_queue_control(struct mrc_channel *channel, const struct mrc_record *record) {
    if (channel->ended)
        return;
    if (channel->send_queue.record_count >= MAX_RECORDS) {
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
    channel->send_queue.record_count++;
    mrc_channel_adopt(channel, &queued->op);
    mrc_link_before(&channel->send_queue.control, &queued->op.queue);
}

void mrc_send_queue_handle_cts(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_op *op = mrc_table_remove(&channel->send_queue.offers, record->id);
    if (!op || record->key <= MRC_MAILBOX_KEY || record->key >= MRC_FIRST_REGION_KEY) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    op->key = record->key;
    op->offset = 0;
    op->notify = true;
    op->value = MRC_RENDEZVOUS_DONE;
    mrc_link_before(&channel->send_queue.bulk, &op->queue);
}

static void release(struct mrc_channel *channel, const struct mrc_message *message) {
    MRC_ASSERT(channel->send_queue.closing_messages >= message->holds_close);
    MRC_ASSERT(channel->send_queue.mailbox_used >= message->mailbox_bytes);
    channel->send_queue.mailbox_used -= message->mailbox_bytes;
    channel->send_queue.looked_ahead = false;
    channel->send_queue.closing_messages -= message->holds_close;
    if (message->holds_close)
        channel->progress_at = *channel->shared->now;
    if (message->has_hazard)
        mrc_hazards_retire(&channel->send_queue.writes);
    if (message->owns_body)
        free((void *)message->body);
}

static void retire(struct mrc_channel *channel, enum mrc_pop which) {
    for (struct mrc_message *message; (message = channel->carrier->ops->pop(channel->carrier, which));) {
        release(channel, message);
        if (message->finishes && message->finishes->kind == MRC_OP_READ)
            mrc_read_request_confirmed(channel, message->finishes);
        else if (message->finishes)
            mrc_channel_finish(channel, message->finishes, MRC_OK);
    }
}

void mrc_send_queue_retire(struct mrc_channel *channel) {
    retire(channel, MRC_POP_CONFIRMED);
}

bool mrc_send_queue_is_idle(const struct mrc_channel *channel) {
    return mrc_list_empty(&channel->send_queue.ordered) && mrc_list_empty(&channel->send_queue.bulk) &&
           !channel->carrier->ops->peek(channel->carrier, 0) && !channel->rendezvous.count;
}

void mrc_send_queue_end(struct mrc_channel *channel) {
    retire(channel, MRC_POP_ARRIVED);
    for (struct mrc_message *message; (message = channel->carrier->ops->pop(channel->carrier, MRC_POP_ANY));)
        release(channel, message);
    mrc_table_free(&channel->send_queue.offers);
    mrc_hazards_free(&channel->send_queue.writes);
    mrc_hazards_free(&channel->send_queue.reads);
}

static bool push(struct mrc_channel *channel, const struct mrc_message *message) {
    struct mrc_range range = {message->va, message->va + message->size, message->key};
    if ((message->has_hazard && !mrc_hazards_add(&channel->send_queue.writes, range, true)) ||
        !channel->carrier->ops->push(channel->carrier, message)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return false;
    }
    channel->send_queue.closing_messages += message->holds_close;
    return true;
}

static bool wants_data(const struct mrc_channel *channel) {
    return channel->carrier->ops->room(channel->carrier).wants_data;
}

/* Whether this many WriteIMMs may go, with a record of `size` among them. It counts the record twice, for
 * the space that wrapping round may waste. */
static bool has_room(const struct mrc_channel *channel, uint32_t immediates, uint32_t size) {
    return immediates <= channel->carrier->ops->room(channel->carrier).immediates &&
           channel->send_queue.mailbox_used + 2 * size <= MRC_MAILBOX_SIZE;
}

/* The peer consumes a record before it confirms it, so confirmation frees its place in the mailbox. */
static bool push_record(struct mrc_channel *channel, const struct mrc_record *record, bool inline_body,
                        struct mrc_op *finishes) {
    MRC_ASSERT(!inline_body || MRC_RECORD_SIZE + record->body_size <= MRC_MAX_HEAD);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    uint32_t size = MRC_RECORD_SIZE + record->body_size, wasted = 0;
    if (!has_room(channel, 1, size))
        return false;
    if (send_queue->mailbox_used == 0)
        send_queue->mailbox_next = 0; /* stay in the pages that the peer has touched already */
    if (size > MRC_MAILBOX_SIZE - send_queue->mailbox_next) {
        wasted = MRC_MAILBOX_SIZE - send_queue->mailbox_next;
        send_queue->mailbox_next = 0;
    }
    struct mrc_message message = {.body = inline_body ? NULL : record->body,
                                  .va = send_queue->mailbox_next,
                                  .key = MRC_MAILBOX_KEY,
                                  .size = size,
                                  .immediate = record->type,
                                  .has_immediate = true,
                                  .head_size = (uint8_t)(inline_body ? size : MRC_RECORD_SIZE),
                                  .holds_close =
                                      record->type == MRC_RECORD_RTS || (finishes && finishes->holds_close),
                                  .mailbox_bytes = wasted + size,
                                  .finishes = finishes};
    mrc_record_encode(record, message.head);
    if (inline_body)
        memcpy(message.head + MRC_RECORD_SIZE, record->body, record->body_size);
    send_queue->mailbox_next += size;
    send_queue->mailbox_used += wasted + size;
    MRC_ASSERT(send_queue->mailbox_used <= MRC_MAILBOX_SIZE && send_queue->mailbox_next <= MRC_MAILBOX_SIZE);
    return push(channel, &message);
}

/* The user's notification reports the whole write, of which this last message may be only a part. */
static bool announce(struct mrc_channel *channel, uint64_t total, uint32_t last_size) {
    MRC_ASSERT(last_size <= total);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    bool partial = total != last_size;
    if (send_queue->notifications_sent - send_queue->notifications_credited >= MRC_MAX_NOTIFICATIONS ||
        !has_room(channel, 1 + partial, MRC_RECORD_SIZE))
        return false;
    send_queue->notifications_sent++;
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
    MRC_ASSERT(op->next_byte <= block_size);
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
           (mrc_hazards_conflict(&channel->send_queue.writes, chunk->target) ||
            (op->kind == MRC_OP_WRITE && mrc_hazards_conflict(&channel->send_queue.reads, chunk->target)));
}

static bool push_chunk(struct mrc_channel *channel, struct mrc_op *op, const struct chunk *chunk) {
    uint32_t size = (uint32_t)(chunk->target.to - chunk->target.from);
    if (chunk->last && op->notify &&
        !(op->kind == MRC_OP_WRITE ? announce(channel, chunk->total, size) : has_room(channel, 1, 0)))
        return false;
    MRC_ASSERT(op->kind == MRC_OP_SERVE || mrc_fits(chunk->source, size, op->size));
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

static bool is_independent(const struct mrc_send_queue *send_queue, const struct mrc_op *write) {
    for (struct mrc_list *link = write->queue.previous; link != &send_queue->ordered; link = link->previous) {
        const struct mrc_op *earlier = mrc_queued_op(link);
        if (earlier->kind != MRC_OP_SEND && mrc_ranges_conflict(span_of(earlier), span_of(write)))
            return false;
    }
    return true;
}

/* Sends the data of later writes that have nothing to wait for. They still finish and notify in order. */
static bool overtake(struct mrc_channel *channel, const struct mrc_op *held) {
    MRC_ASSERT(held->kind == MRC_OP_WRITE);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    struct mrc_list *link = held->queue.next;
    bool pushed = false;
    for (unsigned seen = 0; !send_queue->looked_ahead && link != &send_queue->ordered && seen < LOOK_AHEAD;
         seen++, link = link->next) {
        struct mrc_op *op = mrc_queued_op(link);
        while (op->kind == MRC_OP_WRITE) {
            struct chunk chunk = next_chunk(op);
            if (chunk.target.from == chunk.target.to || must_wait(channel, op, &chunk) ||
                !(op->independent = op->independent || is_independent(send_queue, op)))
                break;
            chunk.last = false;
            pushed = push_chunk(channel, op, &chunk);
            if (!pushed || !wants_data(channel))
                return pushed;
        }
    }
    send_queue->looked_ahead = true;
    return pushed;
}

static bool push_write(struct mrc_channel *channel, struct mrc_op *op) {
    struct chunk chunk = next_chunk(op);
    return must_wait(channel, op, &chunk) ? overtake(channel, op) : push_chunk(channel, op, &chunk);
}

/* Without credit even a small message is only offered, so an unread tag holds up no other. */
static bool push_send(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(channel->send_queue.eager_credited <= channel->send_queue.eager_sent);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    struct mrc_record record = {.type = MRC_RECORD_RTS, .subject = op->tag, .size = op->size};
    uint64_t cost = op->size + MRC_EAGER_OVERHEAD;
    if (op->size <= MRC_MAX_EAGER &&
        send_queue->eager_sent - send_queue->eager_credited + cost <= MRC_MAX_UNREAD_BYTES) {
        record.type = MRC_RECORD_EAGER;
        record.body = op->data;
        record.body_size = (uint32_t)op->size;
        if (!push_record(channel, &record, false, op))
            return false;
        send_queue->eager_sent += cost;
    } else {
        do
            record.id = ++channel->last_id;
        while (mrc_table_find(&send_queue->offers, record.id));
        if (!push_record(channel, &record, false, NULL))
            return false;
        if (!mrc_table_insert(&send_queue->offers, record.id, op))
            mrc_channel_fail(channel, MRC_END_MEMORY);
    }
    mrc_unlink(&op->queue);
    return true;
}

static bool push_read(struct mrc_channel *channel, struct mrc_op *op) {
    uint8_t pair[MRC_BLOCK_PAIR_SIZE];
    struct mrc_record record = mrc_read_next_request(op, pair);
    if (channel->send_queue.read_count >= MRC_MAX_READS || !push_record(channel, &record, !op->blocks, op))
        return false;
    mrc_read_requested(channel, op, &record);
    return true;
}

static bool push_control(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->send_queue.control))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->send_queue.control.next);
    if (!push_record(channel, &MRC_CONTAINER(op, struct queued_record, op)->record, false, op))
        return false;
    mrc_unlink(&op->queue);
    return true;
}

static bool push_ordered(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->send_queue.ordered))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->send_queue.ordered.next);
    if (op->kind == MRC_OP_WRITE)
        return push_write(channel, op);
    return op->kind == MRC_OP_SEND ? push_send(channel, op) : push_read(channel, op);
}

static bool push_bulk(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->send_queue.bulk))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->send_queue.bulk.next);
    struct chunk chunk = next_chunk(op);
    return !must_wait(channel, op, &chunk) && push_chunk(channel, op, &chunk);
}

void mrc_send_queue_fill(struct mrc_channel *channel) {
    MRC_ASSERT(!channel->ended);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    while (!channel->failure && push_control(channel))
        continue;
    while (!channel->failure && wants_data(channel)) {
        send_queue->bulk_turn = !send_queue->bulk_turn;
        if (!(send_queue->bulk_turn ? push_bulk(channel) || push_ordered(channel)
                                    : push_ordered(channel) || push_bulk(channel)))
            return;
    }
}
