#include "ops/send_queue.h"

#include "ops/outbox.h"
#include "ops/pieces.h"
#include "ops/read.h"

#include <stdlib.h>

enum {
    LOOK_AHEAD = 128, /* operations behind one that is held back, among which writes may overtake it */
    /* Two for each operation that either end can have pending, with some to spare. */
    MAX_RECORDS = 5 * MRC_MAX_PENDING
};

/* A control record, its body and the operation that queues it, in one allocation. */
struct queued_record {
    struct mrc_op op;
    struct mrc_record record;
    uint8_t body[];
};

void mrc_send_queue_post(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(mrc_op_moves_data(op) && !channel->ended);
    if (op->kind == MRC_OP_SEND)
        op->key = 0; /* until the peer asks for it */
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
    /* Or else the peer would keep the message's place, and hold back the later ones of its tag. */
    queued->op.holds_close = record->type == MRC_RECORD_WITHDRAW;
    channel->close_holders += queued->op.holds_close;
    mrc_link_before(&channel->send_queue.control, &queued->op.queue);
}

/* An offer stays in the table until a receive has been posted for it. */
static bool awaits_receive(const struct mrc_channel *channel, const struct mrc_op *op) {
    return op->kind == MRC_OP_SEND && op->id && mrc_table_find(&channel->send_queue.offers, op->id) == op;
}

static void close_offer(struct mrc_channel *channel, struct mrc_op *op) {
    mrc_table_remove(&channel->send_queue.offers, op->id);
    if (op->held)
        mrc_channel_finish(channel, op, MRC_OK);
}

static void handle_cts(struct mrc_channel *channel, struct mrc_op *op, const struct mrc_record *record) {
    if (op->key || record->key <= MRC_MAILBOX_KEY || record->key >= MRC_FIRST_REGION_KEY) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    op->key = record->key;
    op->offset = 0;
    op->notify = true;
    op->value = MRC_RENDEZVOUS_DONE;
    mrc_link_before(&channel->send_queue.bulk, &op->queue);
    if (!record->subject)
        close_offer(channel, op);
}

void mrc_send_queue_handle(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_send_queue *send_queue = &channel->send_queue;
    if (record->type == MRC_RECORD_CREDIT) {
        send_queue->notifications_credited = mrc_min(record->subject, send_queue->notifications_sent);
        send_queue->eager_granted = record->size;
        channel->outbox.segment_limit =
            (uint32_t)mrc_clamp(record->key, channel->outbox.segment_limit, MRC_MAX_SEGMENTS);
        return;
    }
    struct mrc_op *op = mrc_table_find(&send_queue->offers, record->id); /* unless it was withdrawn */
    if (op && record->type == MRC_RECORD_CTS)
        handle_cts(channel, op, record);
    else if (op && op->key)
        close_offer(channel, op);
}

void mrc_send_queue_withdraw(struct mrc_channel *channel, struct mrc_op *op) {
    bool stops = !op->sent_whole;
    if (stops && op->kind == MRC_OP_SEND && op->id)
        mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_WITHDRAW, .id = op->id});
    if (awaits_receive(channel, op))
        close_offer(channel, op);
    channel->send_queue.looked_ahead = false;
    if (stops)
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
}

static void confirmed(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->kind == MRC_OP_READ) {
        mrc_read_request_confirmed(channel, op);
    } else if (awaits_receive(channel, op)) {
        /* The peer can receive it whatever becomes of the connection, so a close need not wait. */
        mrc_unlink(&op->queue);
        op->held = true;
        channel->close_holders -= op->holds_close;
        op->holds_close = false;
    } else {
        mrc_channel_finish(channel, op, MRC_OK);
    }
}

static void retire(struct mrc_channel *channel, enum mrc_pop which) {
    for (const struct mrc_message *message; (message = mrc_outbox_pop(channel, which));) {
        channel->send_queue.looked_ahead = false;
        if (message->has_hazard)
            mrc_hazards_retire(&channel->send_queue.writes);
        if (message->finishes)
            confirmed(channel, message->finishes);
        for (uint32_t count = 0; count < message->batched; count++)
            confirmed(channel, mrc_queued_op(mrc_list_pop(&channel->outbox.batched)));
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
    while (mrc_outbox_pop(channel, MRC_POP_ANY))
        continue;
    uint32_t cursor = 0;
    for (struct mrc_op *op; (op = mrc_table_next(&channel->send_queue.offers, &cursor));)
        if (op->held)
            mrc_channel_finish(channel, op, MRC_OK);
    mrc_table_free(&channel->send_queue.offers);
    mrc_hazards_free(&channel->send_queue.writes);
    mrc_hazards_free(&channel->send_queue.reads);
}

static bool wants_data(const struct mrc_channel *channel) {
    return channel->carrier->ops->room(channel->carrier).wants_data;
}

/* The user's notification reports the whole write, of which this last message may be only a part. */
static bool announce(struct mrc_channel *channel, const struct mrc_op *op, uint64_t total,
                     uint32_t last_size) {
    MRC_ASSERT(last_size <= total);
    struct mrc_send_queue *send_queue = &channel->send_queue;
    struct mrc_record notice = {
        .type = MRC_RECORD_NOTICE, .size = total, .body = op->notice, .body_size = op->notice_size};
    bool needs_record = total != last_size || op->notice_size;
    uint64_t weight = 1 + op->notice_size / MRC_NOTICE_UNIT;
    if (send_queue->notifications_sent - send_queue->notifications_credited + weight >
            MRC_MAX_NOTIFICATIONS ||
        !mrc_outbox_has_room(channel, 1 + needs_record))
        return false;
    send_queue->notifications_sent += weight;
    return !needs_record || mrc_outbox_push_record(channel, &notice, NULL);
}

/* The next message of a write, of a large send or of the answer to a read. */
struct chunk {
    struct mrc_range target;
    const uint8_t *body;
    uint64_t total;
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
    uint64_t size = mrc_min(block_size - op->next_byte, MRC_MAX_MESSAGE - op->next_byte % MRC_MAX_MESSAGE);
    uint64_t source = (pair ? mrc_get64(pair) : 0) + op->next_byte;
    MRC_ASSERT(op->kind == MRC_OP_SERVE || mrc_fits(source, size, op->size));
    chunk.body = size ? mrc_pieces_at(op->data, op->pieces, source, &size) : NULL;
    chunk.target.from = (pair ? mrc_get64(pair + 8) : op->offset) + op->next_byte;
    chunk.target.to = chunk.target.from + size;
    chunk.ends_block = op->next_byte + size == block_size;
    chunk.last = chunk.ends_block && op->next_block + 1 == block_count;
    return chunk;
}

static bool must_wait(struct mrc_channel *channel, const struct mrc_op *op, const struct chunk *chunk) {
    return op->kind != MRC_OP_SEND &&
           (mrc_hazards_conflict(&channel->send_queue.writes, chunk->target) ||
            (op->kind == MRC_OP_WRITE && mrc_hazards_conflict(&channel->send_queue.reads, chunk->target)));
}

static bool push_chunk(struct mrc_channel *channel, struct mrc_op *op, const struct chunk *chunk) {
    uint32_t size = (uint32_t)(chunk->target.to - chunk->target.from);
    if (chunk->last && op->notify &&
        !(op->kind == MRC_OP_WRITE ? announce(channel, op, chunk->total, size)
                                   : mrc_outbox_has_room(channel, 1)))
        return false;
    struct mrc_message message = {.body = chunk->body,
                                  .va = chunk->target.from,
                                  .key = op->key,
                                  .size = size,
                                  .immediate = op->value,
                                  .has_immediate = chunk->last && op->notify,
                                  .holds_close = op->holds_close,
                                  .has_hazard = size && op->kind != MRC_OP_SEND,
                                  .source_key = op->kind == MRC_OP_SERVE ? op->id : 0,
                                  .source = op,
                                  .finishes = chunk->last ? op : NULL};
    op->next_byte = chunk->ends_block ? 0 : op->next_byte + size;
    op->next_block += chunk->ends_block;
    if (chunk->last) {
        op->sent_whole = true;
        mrc_unlink(&op->queue);
        channel->serve_count -= op->kind == MRC_OP_SERVE;
    }
    if (message.has_hazard && !mrc_hazards_add(&channel->send_queue.writes, chunk->target, true))
        mrc_channel_fail(channel, MRC_END_MEMORY);
    return mrc_outbox_push(channel, &message);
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

static bool push_small(struct mrc_channel *channel, struct mrc_op *op, enum mrc_record_type type,
                       uint64_t subject) {
    struct mrc_record record = {
        .type = type, .subject = subject, .body = op->data, .body_size = (uint32_t)op->size};
    return mrc_outbox_push_record(channel, &record, op);
}

/* Without credit even a small message is only offered, so an unread tag holds up no other. */
static bool push_send(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_send_queue *send_queue = &channel->send_queue;
    uint64_t cost = op->size + MRC_EAGER_OVERHEAD;
    if (op->size <= MRC_MAX_EAGER && send_queue->eager_sent + cost <= send_queue->eager_granted) {
        if (!push_small(channel, op, MRC_RECORD_EAGER, op->tag))
            return false;
        send_queue->eager_sent += cost;
        return true;
    }
    struct mrc_record record = {.type = MRC_RECORD_RTS, .subject = op->tag, .size = op->size};
    do
        record.id = ++channel->last_id;
    while (!record.id || mrc_table_find(&send_queue->offers, record.id));
    if (!mrc_outbox_push_record(channel, &record, NULL))
        return false;
    if (!mrc_table_insert(&send_queue->offers, op->id = record.id, op))
        mrc_channel_fail(channel, MRC_END_MEMORY);
    mrc_unlink(&op->queue);
    return true;
}

static bool push_read(struct mrc_channel *channel, struct mrc_op *op) {
    uint8_t pair[MRC_BLOCK_PAIR_SIZE];
    struct mrc_record record = mrc_read_next_request(op, pair);
    if (channel->send_queue.read_count >= MRC_MAX_READS || !mrc_outbox_push_record(channel, &record, op))
        return false;
    mrc_read_requested(channel, op, &record);
    return true;
}

static bool push_control(struct mrc_channel *channel) {
    if (mrc_list_empty(&channel->send_queue.control))
        return false;
    struct mrc_op *op = mrc_queued_op(channel->send_queue.control.next);
    return mrc_outbox_push_record(channel, &MRC_CONTAINER(op, struct queued_record, op)->record, op);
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
    if (op->kind == MRC_OP_SEND && op->size <= MRC_MAX_EAGER)
        return push_small(channel, op, MRC_RECORD_PAYLOAD, op->key);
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
            break;
    }
    mrc_outbox_flush(channel);
    if (channel->carrier->ops->flush)
        channel->carrier->ops->flush(channel->carrier);
}
