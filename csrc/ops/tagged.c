#include "ops/tagged.h"

#include "ops/inbound.h"
#include "ops/pieces.h"
#include "ops/window.h"

#include <stdlib.h>

enum {
    MATCHES_PER_STEP = 16, /* each may copy a small message */
    FETCHES_PER_STEP = 256
};

/* It exists while any of its lists has something on it. */
struct tag_queue {
    struct mrc_list messages, receives; /* unmatched, in order */
    struct mrc_list matched;            /* messages whose match can still be undone, in order */
    struct mrc_list failed;             /* receives that fail unless a message is given back, in order */
    struct mrc_list offered;            /* those of `messages` that are still with their sender */
    struct mrc_list moving;
    struct mrc_list deferred; /* or blocked */
    struct mrc_channel *channel;
    struct mrc_list *put_back; /* among `messages`: where the next one to go back probably belongs */
    uint64_t tag;
    uint64_t handed;   /* as the channel's */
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
    mrc_list_init(&queue->offered);
    mrc_list_init(&queue->moving);
    return queue;
}

static struct mrc_op *first_of(struct mrc_list *receives) {
    return mrc_list_empty(receives) ? NULL : mrc_queued_op(receives->next);
}

static struct mrc_inbound *arrival_of(struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_inbound, arrival);
}

static struct mrc_inbound *oldest_unmatched(struct mrc_tagged *tagged) {
    while (tagged->oldest != &tagged->arrivals && arrival_of(tagged->oldest)->receive)
        tagged->oldest = tagged->oldest->next;
    return tagged->oldest == &tagged->arrivals ? NULL : arrival_of(tagged->oldest);
}

/* The queue in which a waiting receive of any tag would be matched, or NULL. */
static struct tag_queue *wildcards_queue(struct mrc_channel *channel) {
    struct mrc_tagged *tagged = &channel->tagged;
    const struct mrc_inbound *oldest = mrc_list_empty(&tagged->wildcards) ? NULL : oldest_unmatched(tagged);
    return oldest ? find_queue(channel, oldest->tag) : NULL;
}

/* The receive that can now be matched or failed, or NULL. While receives of any tag wait, the whole channel's
 * messages are matched in order. */
static struct mrc_op *next_receive(struct tag_queue *queue) {
    struct mrc_op *own = first_of(&queue->receives), *any = first_of(&queue->channel->tagged.wildcards);
    if (queue->vacating)
        return NULL;
    if (mrc_list_empty(&queue->messages))
        return queue->channel->ended ? own : NULL;
    if (!any)
        return own;
    if (wildcards_queue(queue->channel) != queue)
        return NULL;
    return own && own->serial < any->serial ? own : any->vacating ? NULL : any;
}

static bool has_work(struct tag_queue *queue) {
    return queue && (!mrc_list_empty(&queue->moving) || next_receive(queue));
}

/* For the connection's end. That is not final while an earlier receive can still give its message back. A
 * receive of any tag needs no `queue`. */
static void fail(struct mrc_channel *channel, struct tag_queue *queue, struct mrc_op *op, bool cut_short) {
    MRC_ASSERT(channel->ended && !op->partner && (queue || op->any_tag));
    struct mrc_tagged *tagged = &channel->tagged;
    bool final =
        !op->revocable || (op->any_tag ? mrc_list_empty(&tagged->arrivals)
                                       : mrc_list_empty(&queue->matched) && mrc_list_empty(&tagged->fixed));
    struct mrc_list *failed = op->any_tag ? &tagged->failed : &queue->failed;
    op->cut_short = cut_short;
    mrc_channel_finish(channel, op, final ? MRC_E_CLOSED : MRC_READY);
    if (!final)
        mrc_link_before(failed, &op->queue);
}

/* Sees to what a change in one tag means for the others. */
static void review_wildcards(struct mrc_channel *channel) {
    struct mrc_tagged *tagged = &channel->tagged;
    struct tag_queue *queue = wildcards_queue(channel);
    if (has_work(queue)) {
        mrc_unlink(&queue->deferred);
        mrc_link_before(&channel->shared->deferred, &queue->deferred);
    }
    if (queue)
        return;
    for (struct mrc_op *op; channel->ended && (op = first_of(&tagged->wildcards));)
        fail(channel, NULL, op, false);
    for (struct mrc_list *link; (link = mrc_list_pop(&tagged->blocked));)
        mrc_link_before(&channel->shared->deferred, link);
}

/* Defers what is left to do, or frees an empty queue. */
static void leave(struct tag_queue *queue) {
    struct mrc_channel *channel = queue->channel;
    bool has_messages = !mrc_list_empty(&queue->messages), has_receives = !mrc_list_empty(&queue->receives);
    mrc_unlink(&queue->deferred);
    if (has_work(queue))
        mrc_link_before(&channel->shared->deferred, &queue->deferred);
    else if (has_messages && has_receives)
        mrc_link_before(&channel->tagged.blocked, &queue->deferred);
    else if (!has_messages && !has_receives && mrc_list_empty(&queue->matched) &&
             mrc_list_empty(&queue->failed))
        free(mrc_table_remove(&channel->tagged.by_tag, queue->tag));
    review_wildcards(channel);
}

static void fix_match(struct mrc_channel *channel, struct mrc_inbound *message) {
    mrc_unlink(&message->link);
    mrc_unlink(&message->bound);
    mrc_link_before(&channel->tagged.fixed, &message->link);
    message->claimed = true;
}

static void reopen(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status == MRC_READY)
        mrc_channel_adopt(channel, op);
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
static void deliver(struct tag_queue *queue, struct mrc_inbound *message) {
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

static void retry(struct mrc_channel *channel, struct mrc_list *failed, struct mrc_list *receives) {
    struct mrc_list *later = receives->next;
    for (struct mrc_list *link; (link = mrc_list_pop(failed));) {
        reopen(channel, mrc_queued_op(link));
        mrc_link_before(later, link);
    }
}

/* A reader is likely to go on with its tag, or with any, so this saves it a round trip for each message. */
static void read_ahead(struct tag_queue *queue, bool any_tag) {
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

static void pair(struct tag_queue *queue, struct mrc_inbound *message, struct mrc_op *op) {
    struct mrc_channel *channel = queue->channel;
    MRC_ASSERT(!message->receive && !op->partner && !op->vacating &&
               (op->any_tag || message->tag == op->tag));
    bool direct = !mrc_inbound_is_small(message) && may_write(op, message);
    op->tag = message->tag;
    if (message->state == MRC_INBOUND_BROKEN) {
        fail(channel, queue, op, true);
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
static void match(struct tag_queue *queue) {
    struct mrc_op *op;
    for (unsigned matches = 0; matches < MATCHES_PER_STEP && (op = next_receive(queue));) {
        if (mrc_list_empty(&queue->messages)) {
            fail(queue->channel, queue, op, false);
        } else {
            struct mrc_inbound *message = mrc_inbound_of(queue->messages.next);
            matches += message->state != MRC_INBOUND_BROKEN; // NOLINT(clang-analyzer-unix.Malloc): unlinked
            pair(queue, message, op);
        }
    }
    leave(queue);
}

void mrc_tagged_arrive(struct mrc_channel *channel, const struct mrc_record *record) {
    struct tag_queue *queue = queue_for(channel, record->subject);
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
    struct tag_queue *queue = find_queue(channel, message->tag);
    MRC_ASSERT(queue && message->state == MRC_INBOUND_ARRIVING);
    mrc_inbound_close_offer(channel, message);
    message->state = MRC_INBOUND_WHOLE;
    deliver(queue, message);
    leave(queue);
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
    struct tag_queue *queue;
    op->serial = channel->tagged.posted++;
    if (op->any_tag) {
        mrc_link_before(&channel->tagged.wildcards, &op->queue);
        if ((queue = wildcards_queue(channel)))
            match(queue);
        else
            review_wildcards(channel);
    } else if ((queue = queue_for(channel, op->tag))) {
        mrc_link_before(&queue->receives, &op->queue);
        match(queue);
    } else {
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
    }
}

/* Gets a matched message out of its receive's buffer. False if out of memory, which changes nothing. */
static bool vacate(struct tag_queue *queue, struct mrc_inbound *message) {
    MRC_ASSERT(message->receive && message->receive->partner == message);
    message->damaged |= message->rendezvous.sink && message->rendezvous.sink->taken;
    message->rendezvous.sink = NULL;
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
    struct mrc_tagged *tagged = &queue->channel->tagged;
    mrc_unlink(&message->bound);
    if (tagged->oldest == &tagged->arrivals || arrival_of(tagged->oldest)->serial > message->serial)
        tagged->oldest = &message->arrival;
    message->receive->partner = NULL;
    if (message->receive->kind == MRC_OP_RECEIVE)
        message->receive->data = NULL;
    message->receive = NULL;
    message->claimed = false;
}

/* Puts a receive that has lost its message at the front of its line. */
static void requeue(struct tag_queue *queue, struct mrc_op *op) {
    mrc_link_before(op->any_tag ? queue->channel->tagged.wildcards.next : queue->receives.next, &op->queue);
}

static bool unmatch_in_tag(struct tag_queue *queue, struct mrc_inbound *first) {
    retry(queue->channel, &queue->failed, &queue->receives);
    for (struct mrc_inbound *message = NULL; message != first;) {
        message = mrc_list_empty(&queue->matched) ? first : mrc_inbound_of(queue->matched.previous);
        message = message->serial > first->serial ? message : first;
        if (!vacate(queue, message))
            return false;
        requeue(queue, message->receive);
        put_back(queue, message);
    }
    return true;
}

/* For a later message than one of `queue`, which is left to the caller. */
static bool unmatch_later(struct tag_queue *queue, struct mrc_inbound *message) {
    struct tag_queue *own = find_queue(queue->channel, message->tag);
    bool unmatched = unmatch_in_tag(own, message);
    if (own != queue)
        leave(own);
    return unmatched;
}

/* The last message that a receive of any tag has, if that is `first` or later; or NULL. */
static struct mrc_inbound *last_bound(struct mrc_tagged *tagged, const struct mrc_inbound *first) {
    if (mrc_list_empty(&tagged->bound))
        return NULL;
    struct mrc_inbound *last = MRC_CONTAINER(tagged->bound.previous, struct mrc_inbound, bound);
    return last->serial >= first->serial ? last : NULL;
}

/* Undoes the match of `first`, and those after it that would have gone otherwise without it. When receives
 * move up, a tag is concerned only if one of any tag frees a message of it. When they move `down`, one of any
 * tag may take from every other. False if memory ran out before it came to `first`. */
static bool unmatch_from(struct tag_queue *queue, struct mrc_inbound *first, bool down) {
    struct mrc_tagged *tagged = &queue->channel->tagged;
    retry(queue->channel, &tagged->failed, &tagged->wildcards);
    if (down && last_bound(tagged, first))
        for (struct mrc_list *link = tagged->arrivals.previous; link != &first->arrival;
             link = link->previous)
            if (arrival_of(link)->receive && !arrival_of(link)->claimed &&
                !unmatch_later(queue, arrival_of(link)))
                return false;
    for (struct mrc_inbound *last; (last = last_bound(tagged, first)) && last != first;)
        if (!unmatch_later(queue, last))
            return false;
    return unmatch_in_tag(queue, first);
}

void mrc_tagged_withdrawn(struct mrc_channel *channel, uint32_t id) {
    struct mrc_inbound *message = mrc_table_find(&channel->tagged.offers, id);
    if (!message) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct tag_queue *queue = find_queue(channel, message->tag);
    struct mrc_op *op = message->receive;
    mrc_inbound_break(channel, message);
    vacated(queue, message);
    if (op && !op->revocable && (op->any_tag ? channel->tagged.handed : queue->handed) > message->serial) {
        /* A later receive has finished, so whatever this one took next would be out of order. */
        put_back(queue, message);
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    } else if (op && !unmatch_from(queue, message, true)) {
        mrc_channel_fail(channel, MRC_END_MEMORY);
        leave(queue);
        return;
    }
    queue->put_back = &queue->messages;
    mrc_inbound_destroy(channel, message);
    leave(queue);
}

int mrc_tagged_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status < MRC_PENDING || op->cancelling)
        return MRC_OK;
    struct tag_queue *queue = queue_for(channel, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    bool unmatched = !op->partner || unmatch_from(queue, op->partner, false);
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
    if (op->status != MRC_PENDING)
        return false;
    struct tag_queue *queue = find_queue(channel, op->tag);
    if (!has_work(queue) && !has_work(queue = wildcards_queue(channel)))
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
        fail(queue->channel, queue, op, true);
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
    review_wildcards(channel);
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
        retry(channel, &queue->failed, &queue->receives);
        while (mrc_list_pop(&queue->receives))
            continue;
        mrc_unlink(&queue->deferred);
        free(queue);
    }
    retry(channel, &channel->tagged.failed, &channel->tagged.wildcards);
    mrc_table_free(&channel->tagged.by_tag);
    mrc_table_free(&channel->tagged.offers);
}
