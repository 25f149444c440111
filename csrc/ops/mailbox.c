#include "ops/mailbox.h"

#include "ops/lookup.h"
#include "ops/notification.h"
#include "ops/read.h"
#include "ops/send_queue.h"
#include "ops/tagged.h"

#include <stdlib.h>

enum {
    /* Of a segment, which is all that a quiet connection uses. Growing moves it, so it must stay below the
     * size of a copy that a driver may put off. */
    LITTLE = 256
};

struct mrc_segment {
    uint8_t *bytes;
    uint32_t size;
};

static bool grow(struct mrc_segment *segment, uint64_t needed) {
    uint32_t size = needed <= LITTLE ? LITTLE : MRC_MAILBOX_SEGMENT;
    uint8_t *bytes = calloc(1, size);
    if (!bytes)
        return false;
    if (segment->bytes)
        memcpy(bytes, segment->bytes, segment->size);
    free(segment->bytes);
    *segment = (struct mrc_segment){bytes, size};
    return true;
}

uint8_t *mrc_mailbox_at(struct mrc_channel *channel, uint64_t va, uint64_t size) {
    uint64_t index = va / MRC_MAILBOX_SEGMENT, offset = va % MRC_MAILBOX_SEGMENT;
    if (index >= channel->window.segments || !mrc_fits(offset, size, MRC_MAILBOX_SEGMENT))
        return NULL;
    if (!channel->mailbox)
        channel->mailbox = calloc(MRC_MAX_SEGMENTS, sizeof *channel->mailbox);
    struct mrc_segment *segment = channel->mailbox ? &channel->mailbox[index] : NULL;
    if (!segment || ((!segment->bytes || offset + size > segment->size) && !grow(segment, offset + size))) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return NULL;
    }
    return segment->bytes + offset;
}

void mrc_mailbox_free(struct mrc_channel *channel) {
    for (unsigned index = 0; channel->mailbox && index < MRC_MAX_SEGMENTS; index++)
        free(channel->mailbox[index].bytes);
    free(channel->mailbox);
    channel->mailbox = NULL;
}

static void handle_record(struct mrc_channel *channel, const struct mrc_record *record) {
    switch (record->type) {
    case MRC_RECORD_EAGER:
    case MRC_RECORD_RTS:
        mrc_tagged_arrive(channel, record);
        break;
    case MRC_RECORD_PAYLOAD:
        mrc_tagged_payload(channel, record);
        break;
    case MRC_RECORD_WITHDRAW:
        mrc_tagged_withdrawn(channel, record->id);
        break;
    case MRC_RECORD_CTS:
    case MRC_RECORD_TAKEN:
    case MRC_RECORD_CREDIT:
        mrc_send_queue_handle(channel, record);
        break;
    case MRC_RECORD_READ:
        mrc_read_serve(channel, record);
        break;
    case MRC_RECORD_STOP_READ:
        mrc_read_stop_serving(channel, record->key);
        break;
    case MRC_RECORD_LOOKUP:
    case MRC_RECORD_FOUND:
    case MRC_RECORD_REGIONS_CHANGED:
        mrc_lookup_handle(channel, record);
        break;
    case MRC_RECORD_NOTICE:
        mrc_notifications_expect(channel, record);
        break;
    case MRC_RECORD_LOCAL:
        if (channel->shared->local.handle)
            channel->shared->local.handle(channel, record);
        break;
    case MRC_RECORD_RELEASED:
        channel->peer_released = true;
        break;
    default:
        break; /* from a later release, which must manage without an answer */
    }
}

void mrc_mailbox_deliver(struct mrc_channel *channel, const struct mrc_immediate *immediate) {
    const uint8_t *bytes = immediate->size >= MRC_RECORD_SIZE && immediate->size <= MRC_MAX_RECORD
                               ? mrc_mailbox_at(channel, immediate->va, immediate->size)
                               : NULL;
    if (!bytes) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct mrc_record record = mrc_record_decode(immediate->value, bytes, immediate->size), entry;
    if (record.type != MRC_RECORD_BATCH)
        handle_record(channel, &record);
    while (record.type == MRC_RECORD_BATCH && record.body_size && !channel->failure) {
        if (mrc_entry_take(&record, &entry))
            handle_record(channel, &entry);
        else
            mrc_channel_fail(channel, MRC_END_PROTOCOL);
    }
}
