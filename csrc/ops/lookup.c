#include "ops/lookup.h"

#include "ops/send_queue.h"

static void ask(struct mrc_channel *channel, struct mrc_op *op) {
    mrc_unlink(&op->queue);
    mrc_link_before(&channel->lookups, &op->queue);
    mrc_send_queue_control(channel,
                           &(struct mrc_record){.type = MRC_RECORD_LOOKUP,
                                                .id = op->id,
                                                .body = op->data,
                                                .body_size = (uint32_t)mrc_min(op->size, MRC_MAX_NAME)});
}

void mrc_lookup_post(struct mrc_channel *channel, struct mrc_op *op) {
    op->id = ++channel->last_id;
    ask(channel, op);
}

static void answer(struct mrc_channel *channel, const struct mrc_record *question) {
    const struct mrc_region *region =
        mrc_regions_named(&channel->shared->regions, question->body, question->body_size);
    struct mrc_record found = {.type = MRC_RECORD_FOUND, .id = question->id};
    if (region) {
        found.key = region->key;
        found.size = region->size;
        found.subject = region->access;
    }
    channel->peer_awaits_name |= !region;
    mrc_send_queue_control(channel, &found);
}

/* Answers come in the order of the questions, so one is for the oldest unless that has been cancelled. */
static void handle_answer(struct mrc_channel *channel, const struct mrc_record *found) {
    struct mrc_op *op = mrc_queued_op(channel->lookups.next);
    if (mrc_list_empty(&channel->lookups) || op->id != found->id)
        return;
    if (found->key < MRC_FIRST_REGION_KEY) {
        mrc_unlink(&op->queue);
        mrc_link_before(&channel->missed_lookups, &op->queue);
        return;
    }
    op->instance = channel->peer_instance;
    op->key = found->key;
    op->size = found->size;
    op->value = (uint32_t)found->subject;
    mrc_channel_finish(channel, op, MRC_OK);
}

void mrc_lookup_handle(struct mrc_channel *channel, const struct mrc_record *record) {
    if (record->type == MRC_RECORD_LOOKUP) {
        answer(channel, record);
    } else if (record->type == MRC_RECORD_FOUND) {
        handle_answer(channel, record);
    } else {
        MRC_EACH(link, &channel->missed_lookups)
            ask(channel, mrc_queued_op(link));
    }
}

void mrc_lookup_announce(struct mrc_channel *channel) {
    channel->peer_awaits_name = false;
    mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_REGIONS_CHANGED});
}
