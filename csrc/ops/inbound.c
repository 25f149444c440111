#include "ops/inbound.h"

#include "ops/send_queue.h"

#include <stdlib.h>

enum {
    STEP = MRC_MAX_MESSAGE /* no packet straddles two */
};

/* Zeroed, since a peer can end a rendezvous without having written it. */
static uint8_t *allocate(uint64_t size) {
    return calloc(mrc_max(size, 1), 1);
}

static void free_own(struct mrc_channel *channel, struct mrc_inbound *message) {
    if (message->own && message->size > STEP) {
        memcpy(message->own, &channel->shared->garbage, sizeof(void *));
        channel->shared->garbage = message->own;
    } else {
        free(message->own);
    }
    message->own = NULL;
}

struct mrc_inbound *mrc_inbound_create(const struct mrc_record *record) {
    MRC_ASSERT(record->type == MRC_RECORD_RTS || record->body_size <= MRC_MAX_EAGER);
    struct mrc_inbound *message = malloc(sizeof *message);
    if (!message)
        return NULL;
    *message = (struct mrc_inbound){.tag = record->subject, .size = record->size, .id = record->id};
    if (record->type == MRC_RECORD_RTS)
        return message;
    message->own = message->rendezvous.data = malloc(mrc_max(record->body_size, 1));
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
    message->rendezvous = (struct mrc_rendezvous){.data = buffer, .size = message->size, .ends_due = 1};
    if (!mrc_channel_open_rendezvous(channel, &message->rendezvous)) {
        free_own(channel, message);
        message->rendezvous.data = NULL;
        return false;
    }
    message->state = MRC_INBOUND_ARRIVING;
    mrc_send_queue_control(
        channel,
        &(struct mrc_record){.type = MRC_RECORD_CTS, .id = message->id, .key = message->rendezvous.key});
    return true;
}

static void start_move(struct mrc_inbound *message, uint8_t *to) {
    struct mrc_rendezvous *rendezvous = &message->rendezvous;
    MRC_ASSERT(!rendezvous->old);
    uint64_t written = message->state == MRC_INBOUND_WHOLE ? message->size : rendezvous->extent;
    rendezvous->old = rendezvous->data;
    rendezvous->old_from = 0;
    rendezvous->old_to = mrc_min(message->size, (written + STEP - 1) / STEP * STEP);
    rendezvous->data = to;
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
    MRC_ASSERT(message->rendezvous.old && message->rendezvous.old_to <= message->size);
    struct mrc_rendezvous *rendezvous = &message->rendezvous;
    uint64_t size = mrc_min(STEP, rendezvous->old_to - rendezvous->old_from);
    message->damaged |= !channel->shared->copy(rendezvous->data + rendezvous->old_from,
                                               rendezvous->old + rendezvous->old_from, size);
    rendezvous->old_from += size;
    if (rendezvous->old_from < rendezvous->old_to)
        return false;
    if (rendezvous->old == message->own)
        free_own(channel, message);
    rendezvous->old = NULL;
    return true;
}

void mrc_inbound_stop_moving_in(struct mrc_inbound *message) {
    if (!message->own || message->rendezvous.old != message->own)
        return;
    mrc_unlink(&message->moving);
    message->rendezvous.data = message->own;
    message->rendezvous.old = NULL;
}

void mrc_inbound_break(struct mrc_channel *channel, struct mrc_inbound *message) {
    MRC_ASSERT(message->state != MRC_INBOUND_WHOLE);
    mrc_unlink(&message->moving);
    free_own(channel, message);
    message->rendezvous = (struct mrc_rendezvous){0};
    message->state = MRC_INBOUND_BROKEN;
}
