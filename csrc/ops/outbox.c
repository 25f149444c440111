#include "ops/outbox.h"

#include "ops/pieces.h"

#include <stdlib.h>

enum {
    MAX_SHARING = 16384 /* a record with a larger body goes alone, which saves copying it */
};

static unsigned lowest_free_segment(const struct mrc_outbox *outbox) {
    unsigned segment = 0;
    while (segment < outbox->segment_limit && outbox->segment_used[segment])
        segment++;
    return segment;
}

bool mrc_outbox_has_room(struct mrc_channel *channel, uint32_t immediates) {
    const struct mrc_outbox *outbox = &channel->outbox;
    mrc_outbox_flush(channel);
    return !channel->failure && immediates <= channel->carrier->ops->room(channel->carrier).immediates &&
           (outbox->offset + MRC_MAX_RECORD <= MRC_MAILBOX_SEGMENT ||
            lowest_free_segment(outbox) < outbox->segment_limit);
}

static bool push(struct mrc_channel *channel, const struct mrc_message *message) {
    struct mrc_outbox *outbox = &channel->outbox;
    if (!channel->carrier->ops->push(channel->carrier, message)) {
        if (message->owns_body)
            free((void *)message->body);
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return false;
    }
    if (message->source && !message->source->end_message)
        message->source->first_message = outbox->pushed;
    outbox->pushed++;
    if (message->source)
        message->source->end_message = outbox->pushed;
    outbox->closing_messages += message->holds_close;
    return true;
}

bool mrc_outbox_push(struct mrc_channel *channel, const struct mrc_message *message) {
    mrc_outbox_flush(channel);
    return !channel->failure && push(channel, message);
}

/* The peer consumes a record before it confirms it, so confirmation frees its place. The lowest places come
 * first, to stay in the pages that the peer has touched already. */
static void push_to_mailbox(struct mrc_channel *channel, const struct mrc_record *record,
                            struct mrc_message message) {
    struct mrc_outbox *outbox = &channel->outbox;
    message.size = MRC_RECORD_SIZE + record->body_size;
    if (!outbox->segment_used[outbox->segment] || outbox->offset + message.size > MRC_MAILBOX_SEGMENT) {
        outbox->segment = lowest_free_segment(outbox);
        outbox->offset = 0;
    }
    MRC_ASSERT(message.size <= MRC_MAX_RECORD && outbox->segment < outbox->segment_limit);
    message.va = (uint64_t)outbox->segment * MRC_MAILBOX_SEGMENT + outbox->offset;
    message.key = MRC_MAILBOX_KEY;
    message.immediate = record->type;
    message.has_immediate = true;
    message.head_size = MRC_RECORD_SIZE;
    message.body = record->body;
    mrc_record_encode(record, message.head);
    if (record->type == MRC_RECORD_READ && record->body_size == MRC_BLOCK_PAIR_SIZE) {
        memcpy(message.head + MRC_RECORD_SIZE, record->body, MRC_BLOCK_PAIR_SIZE);
        message.head_size += MRC_BLOCK_PAIR_SIZE;
        message.body = NULL;
    }
    outbox->offset += message.size;
    outbox->segment_used[outbox->segment]++;
    push(channel, &message);
}

static void append(struct mrc_channel *channel, const struct mrc_record *record, const struct mrc_op *op) {
    struct mrc_batch *batch = &channel->shared->batch;
    uint8_t *body = mrc_entry_encode(record, batch->bytes + batch->size);
    if (!mrc_gather(channel->shared->copy, (uint8_t *)record->body, op ? op->pieces : NULL, 0, body,
                    record->body_size))
        mrc_channel_fail(channel, MRC_END_FAULT);
    batch->size += mrc_entry_size(record);
}

/* A first record is only referred to, in case it stays alone. */
static bool start_copying(struct mrc_channel *channel) {
    struct mrc_batch *batch = &channel->shared->batch;
    if (!(batch->bytes = malloc(MRC_MAX_BATCH))) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return false;
    }
    append(channel, &batch->first, batch->first_op);
    return true;
}

void mrc_outbox_flush(struct mrc_channel *channel) {
    struct mrc_batch *batch = &channel->shared->batch;
    if (!batch->count)
        return;
    struct mrc_message message = {.holds_close = batch->holds_close, .batched = batch->finishing};
    if (channel->failure) {
        free(batch->bytes);
    } else if (batch->bytes) {
        uint8_t *shrunk = realloc(batch->bytes, batch->size);
        message.owns_body = true;
        push_to_mailbox(channel,
                        &(struct mrc_record){.type = MRC_RECORD_BATCH,
                                             .body = shrunk ? shrunk : batch->bytes,
                                             .body_size = batch->size},
                        message);
    } else {
        message.source = batch->first_op;
        push_to_mailbox(channel, &batch->first, message);
    }
    *batch = (struct mrc_batch){0};
}

static bool can_join(const struct mrc_batch *batch, const struct mrc_record *record) {
    uint32_t size = batch->bytes ? batch->size : mrc_entry_size(&batch->first);
    return batch->count && record->type != MRC_RECORD_READ && record->body_size <= MAX_SHARING &&
           batch->first.body_size <= MAX_SHARING && size + mrc_entry_size(record) <= MRC_MAX_BATCH;
}

bool mrc_outbox_push_record(struct mrc_channel *channel, const struct mrc_record *record, struct mrc_op *op) {
    struct mrc_batch *batch = &channel->shared->batch;
    if (can_join(batch, record)) {
        if (!batch->bytes && !start_copying(channel))
            return false;
        append(channel, record, op);
    } else if (!mrc_outbox_has_room(channel, 1)) {
        return false;
    } else if (record->type == MRC_RECORD_READ) {
        push_to_mailbox(channel, record,
                        (struct mrc_message){.holds_close = op->holds_close, .finishes = op, .source = op});
        return !channel->failure;
    } else {
        batch->first = *record;
        batch->first_op = op;
        if (op && op->pieces && !start_copying(channel))
            return false;
    }
    batch->count++;
    batch->holds_close |= record->type == MRC_RECORD_RTS || (op && op->holds_close);
    if (op) {
        batch->finishing++;
        op->sent_whole = true;
        mrc_unlink(&op->queue);
        mrc_link_before(&channel->outbox.batched, &op->queue);
    }
    return true;
}

struct mrc_message *mrc_outbox_pop(struct mrc_channel *channel, enum mrc_pop which) {
    struct mrc_outbox *outbox = &channel->outbox;
    struct mrc_message *message = channel->carrier->ops->pop(channel->carrier, which);
    if (!message)
        return NULL;
    MRC_ASSERT(outbox->popped < outbox->pushed && outbox->closing_messages >= message->holds_close);
    outbox->popped++;
    outbox->closing_messages -= message->holds_close;
    if (message->holds_close)
        channel->progress_at = *channel->shared->now;
    if (message->key == MRC_MAILBOX_KEY) {
        MRC_ASSERT(outbox->segment_used[message->va / MRC_MAILBOX_SEGMENT] > 0);
        outbox->segment_used[message->va / MRC_MAILBOX_SEGMENT]--;
    }
    if (message->owns_body)
        free((void *)message->body);
    return message;
}

void mrc_outbox_copy_body(struct mrc_channel *channel, struct mrc_message *message) {
    size_t size = message->size - message->head_size;
    if (!size || message->owns_body)
        return;
    void *copy = malloc(size);
    if (!copy) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    if (!channel->shared->copy(copy, message->body, size))
        mrc_channel_fail(channel, MRC_END_FAULT);
    message->body = copy;
    message->owns_body = true;
}

void mrc_outbox_detach(struct mrc_channel *channel, const struct mrc_op *op, bool forget) {
    uint64_t popped = channel->outbox.popped;
    for (uint64_t number = mrc_max(op->first_message, popped); number < op->end_message; number++) {
        struct mrc_message *message = channel->carrier->ops->peek(channel->carrier, number - popped);
        if (message->source != op)
            continue;
        mrc_outbox_copy_body(channel, message);
        if (forget)
            message->source = message->finishes = NULL;
    }
}
