#include "ops/tagged.h"

#include "ops/pieces.h"
#include "ops/unmatch.h"
#include "ops/window.h"

#include <stdlib.h>

enum {
    MATCHES_PER_STEP = 16, /* each may copy a small message */
    FETCHES_PER_STEP = 256
};

static void fix_match(struct mrc_channel *channel, struct mrc_inbound *message) {
    mrc_unlink(&message->link);
    mrc_unlink(&message->bound);
    mrc_link_before(&channel->tagged.fixed, &message->link);
    message->claimed = true;
}

static bool may_write(const struct mrc_op *op, const struct mrc_inbound *message) {
    return op->kind == MRC_OP_RECEIVE_INTO && op->mode != MRC_RECEIVE_DISPLACED &&
           !(op->mode == MRC_RECEIVE_PARKED && mrc_inbound_is_small(message));
}

static void hand_over(struct mrc_channel *channel, struct mrc_op *op, int status) {
    MRC_ASSERT(op->partner && status <= MRC_OK);
    struct mrc_inbound *message = op->partner;
    op->size = message->size;
    op->partner = NULL;
    if (op->kind == MRC_OP_RECEIVE && status == MRC_OK)
        message->own = NULL;
    else if (op->kind == MRC_OP_RECEIVE)
        op->data = NULL;
    mrc_inbound_destroy(channel, message);
}

/* Takes a matched message as far as it can go now. */
static void deliver(struct mrc_tag_queue *queue, struct mrc_inbound *message) {
    struct mrc_channel *channel = queue->channel;
    struct mrc_op *op = message->receive;
    if (!op || message->state != MRC_INBOUND_WHOLE || mrc_linked(&message->moving))
        return;
    if (op->kind == MRC_OP_RECEIVE) {
        op->data = message->own;
    } else if (may_write(op, message) && mrc_inbound_is_small(message)) {
        message->damaged |=
            !mrc_scatter(channel->shared->copy, op->data, op->pieces, 0, message->own, message->size);
    } else if (may_write(op, message) && message->own) {
        mrc_inbound_move_in(message);
        mrc_link_before(&queue->moving, &message->moving);
        return;
    }
    mrc_window_release(channel, message->credit);
    message->credit = 0;
    op->length = message->size;
    bool spoilt = op->sink && op->sink->taken && op->sink != message->rendezvous.sink;
    int status = message->damaged || spoilt ? MRC_E_FAULT : op->revocable ? MRC_READY : MRC_OK;
    if (status != MRC_READY) {
        queue->handed = mrc_max(queue->handed, message->serial);
        channel->tagged.handed = mrc_max(channel->tagged.handed, message->serial);
        hand_over(channel, op, status);
    }
    mrc_channel_finish(channel, op, status);
    mrc_window_send_credit(channel);
}

static void refuse(struct mrc_channel *channel, struct mrc_op *op, uint64_t size, int status) {
    op->size = size;
    mrc_channel_finish(channel, op, status);
}

/* A reader is likely to go on with its tag, or with any, so this saves it a round trip for each message. */
static void read_ahead(struct mrc_tag_queue *queue, bool any_tag) {
    struct mrc_channel *channel = queue->channel;
    struct mrc_list *offered = any_tag ? &channel->tagged.offered : &queue->offered;
    if (!mrc_window_wants_ahead(channel))
        return;
    for (unsigned count = 0; count < FETCHES_PER_STEP && !mrc_list_empty(offered); count++)
        if (!mrc_inbound_fetch_ahead(
                channel, any_tag ? MRC_CONTAINER(offered->next, struct mrc_inbound, offered_at_all)
                                 : MRC_CONTAINER(offered->next, struct mrc_inbound, offered)))
            return;
}

static void pair(struct mrc_tag_queue *queue, struct mrc_inbound *message, struct mrc_op *op) {
    struct mrc_channel *channel = queue->channel;
    MRC_ASSERT(!message->receive && !op->partner && !op->vacating &&
               (op->any_tag || message->tag == op->tag));
    bool direct = !mrc_inbound_is_small(message) && may_write(op, message);
    op->tag = message->tag;
    if (message->state == MRC_INBOUND_BROKEN) {
        mrc_tag_queue_fail(channel, queue, op, true);
    } else if (message->size > (op->kind == MRC_OP_RECEIVE ? MRC_MAX_ALLOCATION : op->size)) {
        refuse(channel, op, message->size, MRC_E_TOO_SMALL);
    } else if (message->state == MRC_INBOUND_OFFERED &&
               !mrc_inbound_fetch(channel, message, direct ? op : NULL)) {
        refuse(channel, op, message->size, MRC_E_MEMORY);
    } else {
        queue->put_back = &queue->messages;
        mrc_unlink(&op->queue);
        mrc_unlink(&message->link);
        mrc_link_before(&queue->matched, &message->link);
        if (op->any_tag)
            mrc_link_before(&channel->tagged.bound, &message->bound);
        message->receive = op;
        op->partner = message;
        mrc_inbound_taken(channel, message);
        read_ahead(queue, op->any_tag);
        deliver(queue, message);
    }
}

/* It leaves the queue. */
static void match(struct mrc_tag_queue *queue) {
    struct mrc_op *op;
    for (unsigned matches = 0; matches < MATCHES_PER_STEP && (op = mrc_tag_queue_next_receive(queue));) {
        if (mrc_list_empty(&queue->messages)) {
            mrc_tag_queue_fail(queue->channel, queue, op, false);
        } else {
            struct mrc_inbound *message = mrc_inbound_of(queue->messages.next);
            matches += message->state != MRC_INBOUND_BROKEN; // NOLINT(clang-analyzer-unix.Malloc): unlinked
            pair(queue, message, op);
        }
    }
    mrc_tag_queue_leave(queue);
}

void mrc_tagged_arrive(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_tag_queue *queue = mrc_tag_queue_for(channel, record->subject);
    if (!queue) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    struct mrc_inbound *message = mrc_inbound_create(channel, record);
    if (message)
        mrc_link_before(&queue->messages, &message->link);
    if (message && message->state == MRC_INBOUND_OFFERED) {
        mrc_link_before(&queue->offered, &message->offered);
        bool any_tag = !mrc_list_empty(&channel->tagged.bound);
        if (mrc_list_empty(&queue->receives) && mrc_list_empty(&channel->tagged.wildcards) &&
            (any_tag || !mrc_list_empty(&queue->matched)))
            read_ahead(queue, any_tag);
    }
    match(queue);
}

void mrc_tagged_placed(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous) {
    struct mrc_inbound *message = MRC_CONTAINER(rendezvous, struct mrc_inbound, rendezvous);
    struct mrc_tag_queue *queue = mrc_tag_queue_find(channel, message->tag);
    MRC_ASSERT(queue && message->state == MRC_INBOUND_ARRIVING);
    mrc_inbound_close_offer(channel, message);
    message->state = MRC_INBOUND_WHOLE;
    deliver(queue, message);
    mrc_tag_queue_leave(queue);
}

void mrc_tagged_payload(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_rendezvous *rendezvous = mrc_table_find(&channel->rendezvous, record->subject);
    if (!rendezvous || rendezvous->read || rendezvous->discards || rendezvous->size != record->body_size)
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
    else if (mrc_channel_place(channel, rendezvous->key, 0, record->body, record->body_size))
        mrc_tagged_placed(channel, rendezvous);
}

void mrc_tagged_post(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(mrc_op_is_receive(op) && !op->partner);
    struct mrc_tag_queue *queue;
    op->serial = channel->tagged.posted++;
    if (op->any_tag) {
        mrc_link_before(&channel->tagged.wildcards, &op->queue);
        if ((queue = mrc_tag_queue_of_wildcards(channel)))
            match(queue);
        else
            mrc_tag_queue_review_wildcards(channel);
    } else if ((queue = mrc_tag_queue_for(channel, op->tag))) {
        mrc_link_before(&queue->receives, &op->queue);
        match(queue);
    } else {
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
    }
}

void mrc_tagged_withdrawn(struct mrc_channel *channel, uint32_t id) {
    struct mrc_inbound *message = mrc_table_find(&channel->tagged.offers, id);
    if (!message) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct mrc_tag_queue *queue = mrc_tag_queue_find(channel, message->tag);
    struct mrc_op *op = message->receive;
    mrc_inbound_break(channel, message);
    mrc_unmatch_vacated(queue, message);
    if (op && !op->revocable && (op->any_tag ? channel->tagged.handed : queue->handed) > message->serial) {
        /* A later receive has finished, so whatever this one took next would be out of order. */
        mrc_unmatch_put_back(queue, message);
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    } else if (op && !mrc_unmatch_from(queue, message, true)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        mrc_tag_queue_leave(queue);
        return;
    }
    queue->put_back = &queue->messages;
    mrc_inbound_destroy(channel, message);
    mrc_tag_queue_leave(queue);
}

int mrc_tagged_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status < MRC_PENDING || op->cancelling)
        return MRC_OK;
    struct mrc_tag_queue *queue = mrc_tag_queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    bool unmatched = !op->partner || mrc_unmatch_from(queue, op->partner, false);
    if (unmatched) {
        mrc_unmatch_reopen(channel, op);
        mrc_unlink(&op->queue);
        op->cancelling = true;
        if (!op->vacating)
            mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    }
    /* Matching again is deferred, or cancelling a queue's receives in order would take quadratic time. */
    mrc_tag_queue_leave(queue);
    return unmatched ? MRC_OK : MRC_E_MEMORY;
}

int mrc_tagged_claim(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status != MRC_READY)
        return op->status;
    struct mrc_inbound *message = op->partner;
    struct mrc_tag_queue *queue = mrc_tag_queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    if (!message) {
        mrc_unlink(&op->queue);
        mrc_tag_queue_leave(queue);
        return op->status = MRC_E_CLOSED;
    }
    bool withheld = !may_write(op, message) && op->kind == MRC_OP_RECEIVE_INTO;
    op->mode = MRC_RECEIVE_ACTIVE;
    if (withheld) {
        mrc_unmatch_reopen(channel, op);
        deliver(queue, message);
    }
    if (op->status == MRC_READY)
        fix_match(channel, message);
    mrc_tag_queue_leave(queue);
    return op->status;
}

void mrc_tagged_collect(struct mrc_channel *channel, struct mrc_op *op) {
    if (mrc_tagged_claim(channel, op) != MRC_READY)
        return;
    hand_over(channel, op, MRC_OK);
    op->status = MRC_OK;
}

int mrc_tagged_set_mode(struct mrc_channel *channel, struct mrc_op *op, enum mrc_receive_mode mode) {
    if (op->status < MRC_PENDING)
        return MRC_OK;
    if (mode == MRC_RECEIVE_DETACHED) {
        mrc_tagged_collect(channel, op);
        op->revocable = false;
        op->mode = MRC_RECEIVE_ACTIVE;
        return MRC_OK;
    }
    if (mode == MRC_RECEIVE_PARKED && op->mode != MRC_RECEIVE_ACTIVE)
        return MRC_OK;
    struct mrc_inbound *message = op->partner;
    if (mode != MRC_RECEIVE_DISPLACED || !message) {
        op->mode = (uint8_t)mode;
        return MRC_OK;
    }
    struct mrc_tag_queue *queue = mrc_tag_queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    bool moved = mrc_unmatch_vacate(queue, message);
    if (moved) {
        op->mode = MRC_RECEIVE_DISPLACED;
        deliver(queue, message);
    }
    mrc_tag_queue_leave(queue);
    return moved ? MRC_OK : MRC_E_MEMORY;
}

static void step(struct mrc_tag_queue *queue) {
    if (!mrc_list_empty(&queue->moving)) {
        struct mrc_inbound *message = MRC_CONTAINER(queue->moving.next, struct mrc_inbound, moving);
        if (mrc_inbound_step(queue->channel, message)) {
            mrc_unlink(&message->moving);
            mrc_unmatch_vacated(queue, message);
            deliver(queue, message);
        }
    }
    match(queue);
}

bool mrc_tagged_advance(struct mrc_channel *channel, const struct mrc_op *op) {
    if (op->status != MRC_PENDING)
        return false;
    struct mrc_tag_queue *queue = mrc_tag_queue_find(channel, op->tag);
    if (!mrc_tag_queue_has_work(queue) &&
        !mrc_tag_queue_has_work(queue = mrc_tag_queue_of_wildcards(channel)))
        return false;
    step(queue);
    return true;
}

struct mrc_channel *mrc_tagged_run_deferred(struct mrc_channels *shared) {
    MRC_ASSERT(!mrc_list_empty(&shared->deferred));
    struct mrc_tag_queue *queue = MRC_CONTAINER(shared->deferred.next, struct mrc_tag_queue, deferred);
    struct mrc_channel *channel = queue->channel;
    step(queue);
    return channel;
}

/* Returns how many receives had part of a message. */
static uint32_t break_unfinished(struct mrc_tag_queue *queue) {
    uint32_t broken = 0;
    MRC_EACH(link, &queue->messages) {
        struct mrc_inbound *message = mrc_inbound_of(link);
        if (message->state != MRC_INBOUND_WHOLE) {
            mrc_inbound_break(queue->channel, message);
            mrc_unmatch_vacated(queue, message);
        }
    }
    MRC_EACH(link, &queue->matched) {
        struct mrc_inbound *message = mrc_inbound_of(link);
        struct mrc_op *op = message->receive;
        if (message->state == MRC_INBOUND_WHOLE)
            continue;
        mrc_inbound_break(queue->channel, message);
        mrc_unmatch_vacated(queue, message);
        mrc_unmatch_put_back(queue, message);
        mrc_tag_queue_fail(queue->channel, queue, op, true);
        broken++;
    }
    return broken;
}

uint32_t mrc_tagged_end(struct mrc_channel *channel) {
    MRC_ASSERT(channel->ended);
    /* Matching may free a queue, which must wait until the walk of the table is over. */
    struct mrc_list all;
    mrc_list_init(&all);
    uint32_t cursor = 0, broken = 0;
    for (struct mrc_tag_queue *queue; (queue = mrc_table_next(&channel->tagged.by_tag, &cursor));) {
        broken += break_unfinished(queue);
        mrc_unlink(&queue->deferred);
        mrc_link_before(&all, &queue->deferred);
    }
    for (struct mrc_list *link; (link = mrc_list_pop(&all));)
        match(MRC_CONTAINER(link, struct mrc_tag_queue, deferred));
    mrc_tag_queue_review_wildcards(channel);
    return broken;
}

static void destroy_all(struct mrc_channel *channel, struct mrc_list *messages) {
    for (struct mrc_list *link; (link = mrc_list_pop(messages));) {
        struct mrc_op *op = mrc_inbound_of(link)->receive;
        if (op && op->kind == MRC_OP_RECEIVE)
            op->data = NULL;
        if (op)
            mrc_unmatch_reopen(channel, op);
        mrc_inbound_destroy(channel, mrc_inbound_of(link));
    }
}

void mrc_tagged_free(struct mrc_channel *channel) {
    uint32_t cursor = 0;
    destroy_all(channel, &channel->tagged.fixed);
    for (struct mrc_tag_queue *queue; (queue = mrc_table_next(&channel->tagged.by_tag, &cursor));) {
        destroy_all(channel, &queue->messages);
        destroy_all(channel, &queue->matched);
        mrc_unmatch_retry(channel, &queue->failed, &queue->receives);
        while (mrc_list_pop(&queue->receives))
            continue;
        mrc_unlink(&queue->deferred);
        free(queue);
    }
    mrc_unmatch_retry(channel, &channel->tagged.failed, &channel->tagged.wildcards);
    mrc_table_free(&channel->tagged.by_tag);
    mrc_table_free(&channel->tagged.offers);
}
