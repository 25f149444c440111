#include "message/lookup.h"

#include "message/outbox.h"

enum stage {
    ASKED,
    MISSED
};

static void ask(struct mrc_channel *channel, struct mrc_op *op) {
    op->stage = ASKED;
    mrc_outbox_control(channel, &(struct mrc_record){.type = MRC_RECORD_LOOKUP,
                                                     .id = op->id,
                                                     .body = op->data,
                                                     .body_size = (uint32_t)mrc_min(op->size, MRC_MAX_NAME)});
}

void mrc_lookup_post(struct mrc_channel *channel, struct mrc_op *op) {
    op->id = ++channel->last_id;
    mrc_link_before(&channel->lookups, &op->queue);
    ask(channel, op);
}

static void answer(struct mrc_channel *channel, const struct mrc_record *question) {
    const struct mrc_region *region =
        mrc_regions_named(channel->regions, question->body, question->body_size);
    struct mrc_record found = {.type = MRC_RECORD_FOUND, .id = question->id};
    if (region) {
        found.key = region->key;
        found.size = region->size;
        found.subject = region->access;
    }
    channel->peer_awaits_name |= !region;
    mrc_outbox_control(channel, &found);
}

void mrc_lookup_handle(struct mrc_channel *channel, const struct mrc_record *record) {
    if (record->type == MRC_RECORD_LOOKUP) {
        answer(channel, record);
        return;
    }
    MRC_EACH(link, &channel->lookups) {
        struct mrc_op *op = mrc_queued_op(link);
        if (record->type == MRC_RECORD_REGIONS_CHANGED) {
            if (op->stage == MISSED)
                ask(channel, op);
        } else if (op->id == record->id) {
            op->stage = MISSED;
            if (record->key >= MRC_FIRST_REGION_KEY) {
                op->key = record->key;
                op->size = record->size;
                op->value = (uint32_t)record->subject;
                mrc_channel_finish(channel, op, MRC_OK);
            }
            return;
        }
    }
}

void mrc_lookup_announce(struct mrc_channel *channel) {
    channel->peer_awaits_name = false;
    mrc_outbox_control(channel, &(struct mrc_record){.type = MRC_RECORD_REGIONS_CHANGED});
}
