#include "ops/inbound.h"

#include "ops/pieces.h"
#include "ops/send_queue.h"
#include "ops/window.h"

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

/* Returns why not. */
static enum mrc_close_reason open_offer(struct mrc_channel *channel, struct mrc_inbound *message) {
    struct mrc_tagged *tagged = &channel->tagged;
    if (tagged->offer_count >= MRC_MAX_PENDING)
        return MRC_END_PROTOCOL;
    /* An identifier comes round again while an old offer has it, if that was asked for long ago. */
    mrc_table_remove(&tagged->offers, message->id);
    if (!mrc_table_insert(&tagged->offers, message->id, message))
        return MRC_END_MEMORY;
    tagged->offer_count++;
    mrc_link_before(&tagged->offered, &message->offered_at_all);
    return MRC_OPEN;
}

static enum mrc_close_reason keep_eager(struct mrc_channel *channel, struct mrc_inbound *message,
                                        const struct mrc_record *record) {
    uint32_t cost = record->body_size + MRC_EAGER_OVERHEAD;
    if (record->body_size > MRC_MAX_EAGER || !mrc_window_admit(channel, cost))
        return MRC_END_PROTOCOL;
    message->credit = cost;
    if (!(message->own = message->rendezvous.data = malloc(mrc_max(record->body_size, 1))))
        return MRC_END_MEMORY;
    memcpy(message->own, record->body, record->body_size);
    message->size = record->body_size;
    message->state = MRC_INBOUND_WHOLE;
    return MRC_OPEN;
}

struct mrc_inbound *mrc_inbound_create(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_tagged *tagged = &channel->tagged;
    struct mrc_inbound *message = malloc(sizeof *message);
    if (!message) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return NULL;
    }
    *message = (struct mrc_inbound){
        .tag = record->subject, .size = record->size, .serial = ++tagged->serial, .id = record->id};
    enum mrc_close_reason failure =
        record->type == MRC_RECORD_RTS ? open_offer(channel, message) : keep_eager(channel, message, record);
    if (failure) {
        mrc_channel_fail(channel, failure);
        mrc_inbound_destroy(channel, message);
        return NULL;
    }
    mrc_link_before(&tagged->arrivals, &message->arrival);
    if (tagged->oldest == &tagged->arrivals)
        tagged->oldest = &message->arrival;
    return message;
}

void mrc_inbound_destroy(struct mrc_channel *channel, struct mrc_inbound *message) {
    MRC_ASSERT(!mrc_linked(&message->offered) && !mrc_linked(&message->offered_at_all));
    if (channel->tagged.oldest == &message->arrival)
        channel->tagged.oldest = message->arrival.next;
    mrc_unlink(&message->link);
    mrc_unlink(&message->moving);
    mrc_unlink(&message->arrival);
    mrc_unlink(&message->bound);
    mrc_window_release(channel, message->credit);
    mrc_window_release_ahead(channel, message->ahead);
    free_own(channel, message);
    free(message);
}

static bool keeps_sender_waiting(const struct mrc_inbound *message) {
    return message->ahead && !mrc_inbound_is_small(message);
}

bool mrc_inbound_fetch(struct mrc_channel *channel, struct mrc_inbound *message,
                       const struct mrc_op *receive) {
    MRC_ASSERT(message->state == MRC_INBOUND_OFFERED);
    if (!receive && !(message->own = allocate(message->size)))
        return false;
    message->rendezvous = (struct mrc_rendezvous){.data = receive ? receive->data : message->own,
                                                  .pieces = receive ? receive->pieces : NULL,
                                                  .size = message->size,
                                                  .ends_due = 1};
    if (receive && receive->sink && !receive->sink->taken && receive->size == message->size)
        message->rendezvous.sink = receive->sink;
    if (!mrc_channel_open_rendezvous(channel, &message->rendezvous)) {
        free_own(channel, message);
        message->rendezvous.data = NULL;
        message->rendezvous.sink = NULL;
        return false;
    }
    message->state = MRC_INBOUND_ARRIVING;
    mrc_unlink(&message->offered);
    mrc_unlink(&message->offered_at_all);
    mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_CTS,
                                                         .subject = keeps_sender_waiting(message),
                                                         .id = message->id,
                                                         .key = message->rendezvous.key});
    return true;
}

bool mrc_inbound_fetch_ahead(struct mrc_channel *channel, struct mrc_inbound *message) {
    message->ahead = (uint32_t)mrc_window_admit_ahead(channel, message->size);
    if (message->ahead && mrc_inbound_fetch(channel, message, NULL))
        return true;
    mrc_window_release_ahead(channel, message->ahead);
    message->ahead = 0;
    return false;
}

void mrc_inbound_taken(struct mrc_channel *channel, struct mrc_inbound *message) {
    if (keeps_sender_waiting(message))
        mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_TAKEN, .id = message->id});
    mrc_window_release_ahead(channel, message->ahead);
    message->ahead = 0;
    mrc_window_tune(channel, message->size);
}

void mrc_inbound_close_offer(struct mrc_channel *channel, struct mrc_inbound *message) {
    MRC_ASSERT(message->state < MRC_INBOUND_WHOLE && channel->tagged.offer_count > 0);
    channel->tagged.offer_count--;
    if (mrc_table_find(&channel->tagged.offers, message->id) == message)
        mrc_table_remove(&channel->tagged.offers, message->id);
    if (message->state == MRC_INBOUND_ARRIVING)
        mrc_table_remove(&channel->rendezvous, message->rendezvous.key);
    mrc_unlink(&message->offered);
    mrc_unlink(&message->offered_at_all);
}

static void start_move(struct mrc_inbound *message, uint8_t *to, const struct mrc_pieces *pieces) {
    struct mrc_rendezvous *rendezvous = &message->rendezvous;
    MRC_ASSERT(!rendezvous->old);
    uint64_t written = message->state == MRC_INBOUND_WHOLE ? message->size : rendezvous->extent;
    rendezvous->old = rendezvous->data;
    rendezvous->old_pieces = rendezvous->pieces;
    rendezvous->old_from = 0;
    rendezvous->old_to = mrc_min(message->size, (written + STEP - 1) / STEP * STEP);
    rendezvous->data = to;
    rendezvous->pieces = pieces;
}

bool mrc_inbound_move_out(struct mrc_inbound *message) {
    MRC_ASSERT(mrc_inbound_is_in_place(message));
    if (!(message->own = allocate(message->size)))
        return false;
    start_move(message, message->own, NULL);
    return true;
}

void mrc_inbound_move_in(struct mrc_inbound *message) {
    MRC_ASSERT(message->state == MRC_INBOUND_WHOLE && message->size <= message->receive->size);
    start_move(message, message->receive->data, message->receive->pieces);
}

bool mrc_inbound_step(struct mrc_channel *channel, struct mrc_inbound *message) {
    MRC_ASSERT(message->rendezvous.old && message->rendezvous.old_to <= message->size);
    struct mrc_rendezvous *rendezvous = &message->rendezvous;
    uint64_t from = rendezvous->old_from, size = mrc_min(STEP, rendezvous->old_to - from);
    mrc_copier *copy = channel->shared->copy;
    message->damaged |=
        rendezvous->old == message->own
            ? !mrc_scatter(copy, rendezvous->data, rendezvous->pieces, from, message->own + from, size)
            : !mrc_gather(copy, rendezvous->old, rendezvous->old_pieces, from, message->own + from, size);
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
    message->rendezvous.pieces = NULL;
    message->rendezvous.old = NULL;
}

void mrc_inbound_break(struct mrc_channel *channel, struct mrc_inbound *message) {
    MRC_ASSERT(message->state != MRC_INBOUND_WHOLE);
    if (message->state != MRC_INBOUND_BROKEN)
        mrc_inbound_close_offer(channel, message);
    mrc_unlink(&message->moving);
    free_own(channel, message);
    message->rendezvous = (struct mrc_rendezvous){0};
    message->state = MRC_INBOUND_BROKEN;
}
