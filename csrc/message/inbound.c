#include "message/inbound.h"

#include "message/outbox.h"

#include <stdlib.h>

enum {
    STEP = MRC_MAX_MESSAGE /* no packet straddles two */
};

/* Zeroed, since a peer can end a landing without having written it. */
static uint8_t *allocate(uint64_t size) {
    return calloc(mrc_max(size, 1), 1);
}

static void free_own(struct mrc_channel *channel, struct mrc_inbound *message) {
    if (message->own && message->size > STEP) {
        memcpy(message->own, &channel->deferred->garbage, sizeof(void *));
        channel->deferred->garbage = message->own;
    } else {
        free(message->own);
    }
    message->own = NULL;
}

struct mrc_inbound *mrc_inbound_create(const struct mrc_record *record) {
    struct mrc_inbound *message = malloc(sizeof *message);
    if (!message)
        return NULL;
    *message = (struct mrc_inbound){.tag = record->subject, .size = record->size, .id = record->id};
    if (record->type == MRC_RECORD_OFFER)
        return message;
    message->own = message->landing.data = malloc(mrc_max(record->body_size, 1));
    if (!message->own) {
        free(message);
        return NULL;
    }
    memcpy(message->own, record->body, record->body_size);
    message->size = record->body_size;
    message->credit = record->body_size + MRC_EAGER_OVERHEAD;
    message->state = MRC_INBOUND_WHOLE;
    return message;
}

void mrc_inbound_destroy(struct mrc_channel *channel, struct mrc_inbound *message) {
    mrc_unlink(&message->link);
    mrc_unlink(&message->moving);
    free_own(channel, message);
    free(message);
}

bool mrc_inbound_fetch(struct mrc_channel *channel, struct mrc_inbound *message, uint8_t *buffer) {
    MRC_ASSERT(message->state == MRC_INBOUND_OFFERED);
    if (!buffer && !(buffer = message->own = allocate(message->size)))
        return false;
    message->landing = (struct mrc_landing){.data = buffer, .size = message->size, .ends_due = 1};
    if (!mrc_channel_open_landing(channel, &message->landing)) {
        free_own(channel, message);
        message->landing.data = NULL;
        return false;
    }
    message->state = MRC_INBOUND_LANDING;
    mrc_outbox_control(
        channel,
        &(struct mrc_record){.type = MRC_RECORD_CLEAR, .id = message->id, .key = message->landing.key});
    return true;
}

static void start_move(struct mrc_inbound *message, uint8_t *to) {
    struct mrc_landing *landing = &message->landing;
    MRC_ASSERT(!landing->old);
    uint64_t written = message->state == MRC_INBOUND_WHOLE ? message->size : landing->extent;
    landing->old = landing->data;
    landing->old_from = 0;
    landing->old_to = mrc_min(message->size, (written + STEP - 1) / STEP * STEP);
    landing->data = to;
}

bool mrc_inbound_move_out(struct mrc_inbound *message) {
    MRC_ASSERT(mrc_inbound_is_in_place(message));
    if (!(message->own = allocate(message->size)))
        return false;
    start_move(message, message->own);
    return true;
}

void mrc_inbound_move_in(struct mrc_inbound *message) {
    MRC_ASSERT(message->state == MRC_INBOUND_WHOLE && message->size <= message->receive->size);
    start_move(message, message->receive->data);
}

bool mrc_inbound_step(struct mrc_channel *channel, struct mrc_inbound *message) {
    struct mrc_landing *landing = &message->landing;
    uint64_t size = mrc_min(STEP, landing->old_to - landing->old_from);
    memcpy(landing->data + landing->old_from, landing->old + landing->old_from, size);
    landing->old_from += size;
    if (landing->old_from < landing->old_to)
        return false;
    if (landing->old == message->own)
        free_own(channel, message);
    landing->old = NULL;
    return true;
}

void mrc_inbound_stop_moving_in(struct mrc_inbound *message) {
    if (!message->own || message->landing.old != message->own)
        return;
    mrc_unlink(&message->moving);
    message->landing.data = message->own;
    message->landing.old = NULL;
}

void mrc_inbound_break(struct mrc_channel *channel, struct mrc_inbound *message) {
    mrc_unlink(&message->moving);
    free_own(channel, message);
    message->landing = (struct mrc_landing){0};
    message->state = MRC_INBOUND_BROKEN;
}
