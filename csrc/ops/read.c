#include "ops/read.h"

#include "ops/outbox.h"
#include "ops/send_queue.h"

#include <stdlib.h>

void mrc_read_post(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_rendezvous *rendezvous = malloc(sizeof *rendezvous);
    if (rendezvous)
        *rendezvous =
            (struct mrc_rendezvous){.data = op->data, .pieces = op->pieces, .size = op->size, .read = op};
    if (!rendezvous || !mrc_channel_open_rendezvous(channel, rendezvous)) {
        free(rendezvous);
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
        return;
    }
    op->partner = rendezvous;
    mrc_send_queue_post(channel, op);
}

void mrc_read_close_rendezvous(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_rendezvous *rendezvous = op->partner;
    if (rendezvous)
        free(mrc_table_remove(&channel->rendezvous, rendezvous->key));
    op->partner = NULL;
}

struct mrc_record mrc_read_next_request(const struct mrc_op *op, uint8_t *pair) {
    MRC_ASSERT(op->partner && (!op->blocks || op->next_block <= op->block_count));
    const struct mrc_rendezvous *rendezvous = op->partner;
    struct mrc_record record = {.type = MRC_RECORD_READ, .subject = op->key, .key = rendezvous->key};
    if (op->blocks) {
        record.size = op->block_size;
        record.body = op->blocks + op->next_block * MRC_BLOCK_PAIR_SIZE;
        record.body_size =
            (uint32_t)mrc_min(op->block_count - op->next_block, MRC_MAX_READ_BLOCKS) * MRC_BLOCK_PAIR_SIZE;
    } else {
        mrc_put64(pair, op->offset);
        mrc_put64(pair + 8, 0);
        record.size = op->size;
        record.body = pair;
        record.body_size = MRC_BLOCK_PAIR_SIZE;
    }
    return record;
}

void mrc_read_requested(struct mrc_channel *channel, struct mrc_op *op, const struct mrc_record *record) {
    MRC_ASSERT(channel->send_queue.read_count < MRC_MAX_READS);
    struct mrc_rendezvous *rendezvous = op->partner;
    rendezvous->ends_due++;
    op->replies_due++;
    channel->send_queue.read_count++;
    /* The peer reads its memory again for a resend, so it must not change until the answer is whole. */
    for (uint32_t at = 0; at == 0 || at < record->body_size; at += MRC_BLOCK_PAIR_SIZE) {
        uint64_t from = record->body_size ? mrc_get64(record->body + at) : 0;
        struct mrc_range range = {from, record->body_size ? from + record->size : 0, op->key};
        if (!mrc_hazards_add(&channel->send_queue.reads, range,
                             at + MRC_BLOCK_PAIR_SIZE >= record->body_size))
            mrc_channel_fail(channel, MRC_END_MEMORY);
    }
    op->next_block += record->body_size / MRC_BLOCK_PAIR_SIZE;
    if (op->next_block >= op->block_count)
        mrc_unlink(&op->queue);
}

/* The requests point into the operation, so it lasts until they are confirmed as well as answered. */
static void finish_if_done(struct mrc_channel *channel, struct mrc_op *op) {
    const struct mrc_rendezvous *rendezvous = op->partner;
    if (!mrc_linked(&op->queue) && op->replies_due == 0 && rendezvous->ends_due == 0)
        mrc_channel_finish(channel, op, rendezvous->refused ? MRC_E_ACCESS : MRC_OK);
}

void mrc_read_request_confirmed(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(op->replies_due > 0);
    op->replies_due--;
    finish_if_done(channel, op);
}

void mrc_read_answered(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous, bool refused) {
    MRC_ASSERT(rendezvous->ends_due > 0 && channel->send_queue.read_count > 0);
    rendezvous->ends_due--;
    rendezvous->refused |= refused;
    channel->send_queue.read_count--;
    channel->send_queue.looked_ahead = false;
    mrc_hazards_retire(&channel->send_queue.reads);
    if (rendezvous->read) {
        finish_if_done(channel, rendezvous->read);
    } else if (rendezvous->ends_due == 0) {
        channel->send_queue.discarding_count--;
        free(mrc_table_remove(&channel->rendezvous, rendezvous->key));
    }
}

void mrc_read_withdraw(struct mrc_channel *channel, struct mrc_op *op) {
    struct mrc_rendezvous *rendezvous = op->partner;
    if (rendezvous->ends_due == 0)
        return;
    op->partner = rendezvous->read = NULL;
    rendezvous->discards = true;
    channel->send_queue.discarding_count++;
    mrc_send_queue_control(channel,
                           &(struct mrc_record){.type = MRC_RECORD_STOP_READ, .key = rendezvous->key});
}

void mrc_read_end(struct mrc_channel *channel) {
    uint32_t cursor = 0;
    for (struct mrc_rendezvous *rendezvous; (rendezvous = mrc_table_next(&channel->rendezvous, &cursor));)
        if (rendezvous->discards)
            free(rendezvous); /* the table is only taken apart from here on */
    channel->send_queue.discarding_count = 0;
}

static void refuse(struct mrc_op *serve) {
    serve->value = MRC_RENDEZVOUS_REFUSED;
    serve->block_count = serve->next_block = serve->next_byte = 0;
    serve->id = 0;
}

void mrc_read_serve(struct mrc_channel *channel, const struct mrc_record *record) {
    uint32_t count = record->body_size / MRC_BLOCK_PAIR_SIZE;
    if (channel->serve_count >= MRC_MAX_READS || count > MRC_MAX_READ_BLOCKS ||
        record->key <= MRC_MAILBOX_KEY || record->key >= MRC_FIRST_REGION_KEY) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    size_t pairs_size = (size_t)count * MRC_BLOCK_PAIR_SIZE;
    struct mrc_op *serve = malloc(sizeof *serve + pairs_size);
    if (!serve) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    const struct mrc_region *region =
        mrc_regions_find(&channel->shared->regions, (uint32_t)record->subject, MRC_ACCESS_READ);
    *serve = (struct mrc_op){.kind = MRC_OP_SERVE,
                             .notify = true,
                             .value = MRC_RENDEZVOUS_DONE,
                             .key = record->key,
                             .data = region ? region->data : NULL,
                             .blocks = (uint8_t *)(serve + 1),
                             .block_size = record->size,
                             .block_count = count,
                             .id = (uint32_t)record->subject};
    memcpy(serve->blocks, record->body, pairs_size);
    bool allowed = region != NULL;
    for (size_t at = 0; allowed && at < pairs_size; at += MRC_BLOCK_PAIR_SIZE)
        allowed = mrc_fits(mrc_get64(serve->blocks + at), record->size, region->size);
    if (!allowed)
        refuse(serve);
    channel->serve_count++;
    mrc_channel_adopt(channel, serve);
    mrc_link_before(&channel->send_queue.bulk, &serve->queue);
}

void mrc_read_stop_serving(struct mrc_channel *channel, uint32_t key) {
    uint32_t unseen = channel->serve_count;
    for (struct mrc_list *link = channel->send_queue.bulk.next; unseen; link = link->next) {
        struct mrc_op *op = mrc_queued_op(link);
        unseen -= op->kind == MRC_OP_SERVE;
        if (op->kind == MRC_OP_SERVE && op->key == key)
            refuse(op);
    }
}

void mrc_read_forget_region(struct mrc_channel *channel, uint32_t key) {
    MRC_EACH(link, &channel->send_queue.bulk) {
        struct mrc_op *op = mrc_queued_op(link);
        if (op->kind == MRC_OP_SERVE && op->id == key)
            refuse(op);
    }
    struct mrc_message *message;
    for (uint64_t index = 0; (message = channel->carrier->ops->peek(channel->carrier, index)); index++)
        if (message->source_key == key)
            mrc_outbox_copy_body(channel, message);
}
