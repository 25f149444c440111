#include "ops/tagged.h"

#include "ops/inbound.h"

#include <stdlib.h>

enum {
    MATCHES_PER_STEP = 16 /* each may copy a small message */
};

/* It exists while any of its lists has something on it. */
struct tag_queue {
    struct mrc_list messages, receives; /* unmatched, in order */
    struct mrc_list matched;            /* messages whose match can still be undone, in order */
    struct mrc_list failed;             /* receives that fail unless a message is given back, in order */
    struct mrc_list moving;
    struct mrc_list deferred;
    struct mrc_channel *channel;
    struct mrc_list *put_back; /* among `messages`: where the next one to go back probably belongs */
    uint64_t tag;
    uint32_t vacating; /* receives whose buffers are not free yet; nothing is matched meanwhile */
};

static struct tag_queue *find_queue(const struct mrc_channel *channel, uint64_t tag) {
    return mrc_table_find(&channel->tagged.by_tag, tag);
}

static struct tag_queue *queue_for(struct mrc_channel *channel, uint64_t tag) {
    struct tag_queue *queue = find_queue(channel, tag);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (!queue || !mrc_table_insert(&channel->tagged.by_tag, tag, queue)) {
        free(queue);
        return NULL;
    }
    *queue = (struct tag_queue){.channel = channel, .tag = tag, .put_back = &queue->messages};
    mrc_list_init(&queue->messages);
    mrc_list_init(&queue->receives);
    mrc_list_init(&queue->matched);
    mrc_list_init(&queue->failed);
    mrc_list_init(&queue->moving);
    return queue;
}

static bool can_match(const struct tag_queue *queue) {
    return !queue->vacating && !mrc_list_empty(&queue->receives) &&
           (!mrc_list_empty(&queue->messages) || queue->channel->ended);
}

/* Defers what is left to do, or frees an empty queue. */
static void leave(struct tag_queue *queue) {
    mrc_unlink(&queue->deferred);
    if (!mrc_list_empty(&queue->moving) || can_match(queue))
        mrc_link_before(&queue->channel->shared->deferred, &queue->deferred);
    else if (mrc_list_empty(&queue->messages) && mrc_list_empty(&queue->receives) &&
             mrc_list_empty(&queue->matched) && mrc_list_empty(&queue->failed))
        free(mrc_table_remove(&queue->channel->tagged.by_tag, queue->tag));
}

static void fix_match(struct mrc_channel *channel, struct mrc_inbound *message) {
    mrc_unlink(&message->link);
    mrc_link_before(&channel->tagged.fixed, &message->link);
}

static void reopen(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status == MRC_READY)
        mrc_channel_adopt(channel, op);
}

static bool is_small(const struct mrc_inbound *message) {
    return message->size <= MRC_MAX_EAGER;
}

static bool may_write(const struct mrc_op *op, const struct mrc_inbound *message) {
    return op->kind == MRC_OP_RECEIVE_INTO && op->mode != MRC_RECEIVE_DISPLACED &&
           !(op->mode == MRC_RECEIVE_PARKED && is_small(message));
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
static void deliver(struct tag_queue *queue, struct mrc_inbound *message) {
    struct mrc_channel *channel = queue->channel;
    struct mrc_op *op = message->receive;
    if (!op || message->state != MRC_INBOUND_WHOLE || mrc_linked(&message->moving))
        return;
    if (op->kind == MRC_OP_RECEIVE) {
        op->data = message->own;
    } else if (may_write(op, message) && is_small(message)) {
        message->damaged |= message->size && !channel->shared->copy(op->data, message->own, message->size);
    } else if (may_write(op, message) && message->own) {
        mrc_inbound_move_in(message);
        mrc_link_before(&queue->moving, &message->moving);
        return;
    }
    channel->tagged.eager_read += message->credit;
    message->credit = 0;
    op->length = message->size;
    int status = message->damaged ? MRC_E_FAULT : op->revocable ? MRC_READY : MRC_OK;
    if (status != MRC_READY)
        hand_over(channel, op, status);
    mrc_channel_finish(channel, op, status);
    mrc_channel_send_credit(channel);
}

static void refuse(struct mrc_channel *channel, struct mrc_op *op, uint64_t size, int status) {
    op->size = size;
    mrc_channel_finish(channel, op, status);
}

/* For the connection's end. That is not final while an earlier receive can still give its message back. */
static void fail(struct tag_queue *queue, struct mrc_op *op) {
    MRC_ASSERT(queue->channel->ended && !op->partner);
    bool final =
        !op->revocable || (mrc_list_empty(&queue->matched) && mrc_list_empty(&queue->channel->tagged.fixed));
    mrc_channel_finish(queue->channel, op, final ? MRC_E_CLOSED : MRC_READY);
    if (!final)
        mrc_link_before(&queue->failed, &op->queue);
}

static void retry_failed(struct tag_queue *queue) {
    struct mrc_list *later = queue->receives.next;
    for (struct mrc_list *link; (link = mrc_list_pop(&queue->failed));) {
        reopen(queue->channel, mrc_queued_op(link));
        mrc_link_before(later, link);
    }
}

static void pair(struct tag_queue *queue, struct mrc_inbound *message, struct mrc_op *op) {
    struct mrc_channel *channel = queue->channel;
    MRC_ASSERT(!message->receive && !op->partner && !op->vacating && message->tag == op->tag);
    uint8_t *buffer = !is_small(message) && may_write(op, message) ? op->data : NULL;
    if (message->state == MRC_INBOUND_BROKEN) {
        fail(queue, op);
    } else if (message->size > (op->kind == MRC_OP_RECEIVE ? MRC_MAX_ALLOCATION : op->size)) {
        refuse(channel, op, message->size, MRC_E_TOO_SMALL);
    } else if (message->state == MRC_INBOUND_OFFERED && !mrc_inbound_fetch(channel, message, buffer)) {
        refuse(channel, op, message->size, MRC_E_MEMORY);
    } else {
        queue->put_back = &queue->messages;
        mrc_unlink(&op->queue);
        mrc_unlink(&message->link);
        mrc_link_before(&queue->matched, &message->link);
        message->receive = op;
        op->partner = message;
        deliver(queue, message);
    }
}

/* It leaves the queue. */
static void match(struct tag_queue *queue) {
    for (unsigned matches = 0; matches < MATCHES_PER_STEP && can_match(queue);) {
        struct mrc_op *op = mrc_queued_op(queue->receives.next);
        if (mrc_list_empty(&queue->messages)) {
            fail(queue, op);
        } else {
            struct mrc_inbound *message = mrc_inbound_of(queue->messages.next);
            matches += message->state != MRC_INBOUND_BROKEN; // NOLINT(clang-analyzer-unix.Malloc): unlinked
            pair(queue, message, op);
        }
    }
    leave(queue);
}

void mrc_tagged_arrive(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_tagged *tagged = &channel->tagged;
    bool eager = record->type == MRC_RECORD_EAGER;
    tagged->eager_received += eager ? record->body_size + MRC_EAGER_OVERHEAD : 0;
    tagged->offer_count += !eager;
    if (tagged->eager_received - tagged->eager_credited > MRC_MAX_UNREAD_BYTES ||
        tagged->offer_count > MRC_MAX_PENDING || record->body_size > MRC_MAX_EAGER) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct tag_queue *queue = queue_for(channel, record->subject);
    struct mrc_inbound *message = queue ? mrc_inbound_create(record) : NULL;
    if (!message) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    message->serial = tagged->serial++;
    mrc_link_before(&queue->messages, &message->link);
    match(queue);
}

void mrc_tagged_placed(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous) {
    struct mrc_inbound *message = MRC_CONTAINER(rendezvous, struct mrc_inbound, rendezvous);
    struct tag_queue *queue = find_queue(channel, message->tag);
    MRC_ASSERT(queue && message->state == MRC_INBOUND_ARRIVING);
    mrc_table_remove(&channel->rendezvous, rendezvous->key);
    channel->tagged.offer_count--;
    message->state = MRC_INBOUND_WHOLE;
    deliver(queue, message);
    leave(queue);
}

void mrc_tagged_post(struct mrc_channel *channel, struct mrc_op *op) {
    MRC_ASSERT(mrc_op_is_receive(op) && !op->partner);
    struct tag_queue *queue = queue_for(channel, op->tag);
    if (!queue) {
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
        return;
    }
    mrc_link_before(&queue->receives, &op->queue);
    match(queue);
}

/* Gets a matched message out of its receive's buffer. False if out of memory, which changes nothing. */
static bool vacate(struct tag_queue *queue, struct mrc_inbound *message) {
    MRC_ASSERT(message->receive && message->receive->partner == message);
    mrc_inbound_stop_moving_in(message);
    if (mrc_inbound_is_in_place(message)) {
        if (!mrc_inbound_move_out(message))
            return false;
        mrc_link_before(&queue->moving, &message->moving);
        message->vacated = message->receive;
        message->vacated->vacating = true;
        queue->vacating++;
    }
    reopen(queue->channel, message->receive);
    return true;
}

static void vacated(struct tag_queue *queue, struct mrc_inbound *message) {
    struct mrc_op *op = message->vacated;
    if (!op)
        return;
    message->vacated = NULL;
    op->vacating = false;
    MRC_ASSERT(queue->vacating > 0);
    queue->vacating--;
    if (op->cancelling)
        mrc_channel_finish(queue->channel, op, MRC_E_CANCELLED);
}

static void put_back(struct tag_queue *queue, struct mrc_inbound *message) {
    MRC_ASSERT(message->tag == queue->tag && message->receive);
    struct mrc_list *head = &queue->messages, *before = queue->put_back;
    while (before != head && mrc_inbound_of(before)->serial > message->serial)
        before = before->previous;
    while (before->next != head && mrc_inbound_of(before->next)->serial < message->serial)
        before = before->next;
    mrc_unlink(&message->link);
    mrc_link_before(before->next, &message->link);
    queue->put_back = &message->link;
    message->receive->partner = NULL;
    if (message->receive->kind == MRC_OP_RECEIVE)
        message->receive->data = NULL;
    message->receive = NULL;
}

/* Undoes the match of `first` and those after it. False if memory ran out before it came to `first`. */
static bool unmatch_from(struct tag_queue *queue, struct mrc_inbound *first) {
    struct mrc_list *matched = &queue->matched;
    retry_failed(queue);
    while (!mrc_list_empty(matched) && mrc_inbound_of(matched->previous)->serial > first->serial) {
        struct mrc_inbound *message = mrc_inbound_of(matched->previous);
        if (!vacate(queue, message))
            return false;
        mrc_link_before(queue->receives.next, &message->receive->queue);
        put_back(queue, message);
    }
    if (!vacate(queue, first))
        return false;
    put_back(queue, first);
    return true;
}

int mrc_tagged_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status < MRC_PENDING || op->cancelling)
        return MRC_OK;
    struct tag_queue *queue = queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    bool unmatched = !op->partner || unmatch_from(queue, op->partner);
    if (unmatched) {
        reopen(channel, op);
        mrc_unlink(&op->queue);
        op->cancelling = true;
        if (!op->vacating)
            mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    }
    /* Matching again is deferred, or cancelling a queue's receives in order would take quadratic time. */
    leave(queue);
    return unmatched ? MRC_OK : MRC_E_MEMORY;
}

int mrc_tagged_claim(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status != MRC_READY)
        return op->status;
    struct mrc_inbound *message = op->partner;
    struct tag_queue *queue = queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    if (!message) {
        mrc_unlink(&op->queue);
        leave(queue);
        return op->status = MRC_E_CLOSED;
    }
    bool withheld = !may_write(op, message) && op->kind == MRC_OP_RECEIVE_INTO;
    op->mode = MRC_RECEIVE_ACTIVE;
    if (withheld) {
        reopen(channel, op);
        deliver(queue, message);
    }
    if (op->status == MRC_READY)
        fix_match(channel, message);
    leave(queue);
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
    struct tag_queue *queue = queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    bool moved = vacate(queue, message);
    if (moved) {
        op->mode = MRC_RECEIVE_DISPLACED;
        deliver(queue, message);
    }
    leave(queue);
    return moved ? MRC_OK : MRC_E_MEMORY;
}

static void step(struct tag_queue *queue) {
    if (!mrc_list_empty(&queue->moving)) {
        struct mrc_inbound *message = MRC_CONTAINER(queue->moving.next, struct mrc_inbound, moving);
        if (mrc_inbound_step(queue->channel, message)) {
            mrc_unlink(&message->moving);
            vacated(queue, message);
            deliver(queue, message);
        }
    }
    match(queue);
}

bool mrc_tagged_advance(struct mrc_channel *channel, const struct mrc_op *op) {
    struct tag_queue *queue = op->status == MRC_PENDING ? find_queue(channel, op->tag) : NULL;
    if (!queue || !mrc_linked(&queue->deferred))
        return false;
    step(queue);
    return true;
}

struct mrc_channel *mrc_tagged_run_deferred(struct mrc_channels *shared) {
    MRC_ASSERT(!mrc_list_empty(&shared->deferred));
    struct tag_queue *queue = MRC_CONTAINER(shared->deferred.next, struct tag_queue, deferred);
    struct mrc_channel *channel = queue->channel;
    step(queue);
    return channel;
}

/* Returns how many receives had part of a message. */
static uint32_t break_unfinished(struct tag_queue *queue) {
    uint32_t broken = 0;
    MRC_EACH(link, &queue->messages) {
        struct mrc_inbound *message = mrc_inbound_of(link);
        if (message->state != MRC_INBOUND_WHOLE) {
            mrc_inbound_break(queue->channel, message);
            vacated(queue, message);
        }
    }
    MRC_EACH(link, &queue->matched) {
        struct mrc_inbound *message = mrc_inbound_of(link);
        struct mrc_op *op = message->receive;
        if (message->state == MRC_INBOUND_WHOLE)
            continue;
        mrc_inbound_break(queue->channel, message);
        vacated(queue, message);
        put_back(queue, message);
        fail(queue, op);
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
    for (struct tag_queue *queue; (queue = mrc_table_next(&channel->tagged.by_tag, &cursor));) {
        broken += break_unfinished(queue);
        mrc_unlink(&queue->deferred);
        mrc_link_before(&all, &queue->deferred);
    }
    for (struct mrc_list *link; (link = mrc_list_pop(&all));)
        match(MRC_CONTAINER(link, struct tag_queue, deferred));
    return broken;
}

static void destroy_all(struct mrc_channel *channel, struct mrc_list *messages) {
    for (struct mrc_list *link; (link = mrc_list_pop(messages));) {
        struct mrc_op *op = mrc_inbound_of(link)->receive;
        if (op && op->kind == MRC_OP_RECEIVE)
            op->data = NULL;
        if (op)
            reopen(channel, op);
        mrc_inbound_destroy(channel, mrc_inbound_of(link));
    }
}

void mrc_tagged_free(struct mrc_channel *channel) {
    uint32_t cursor = 0;
    destroy_all(channel, &channel->tagged.fixed);
    for (struct tag_queue *queue; (queue = mrc_table_next(&channel->tagged.by_tag, &cursor));) {
        destroy_all(channel, &queue->messages);
        destroy_all(channel, &queue->matched);
        retry_failed(queue);
        while (mrc_list_pop(&queue->receives))
            continue;
        mrc_unlink(&queue->deferred);
        free(queue);
    }
    mrc_table_free(&channel->tagged.by_tag);
}
