#include "message/inbox.h"

#include "message/outbox.h"

#include <stdlib.h>

enum letter_state {
    HELD,    /* whole, in `own` */
    OFFERED, /* still with its sender */
    LANDING,
    BROKEN /* the connection ended first; it keeps its place so that no later letter passes for it */
};

struct letter {
    struct mrc_link link;
    struct mrc_landing landing;
    struct mrc_op *receive;
    uint8_t *own; /* our own buffer, unless it lands straight in the receive's */
    uint64_t tag, size, serial;
    uint32_t id, credit;
    enum letter_state state;
};

/* Outside `match`, at most one of the two lists has anything on it. */
struct tag_queue {
    struct mrc_link letters, receives;
    uint64_t tag;
};

static struct letter *letter_of(struct mrc_link *link) {
    return MRC_CONTAINER(link, struct letter, link);
}

static struct tag_queue *queue_for(struct mrc_inbox *inbox, uint64_t tag) {
    struct tag_queue *queue = mrc_table_find(&inbox->by_tag, tag);
    if (queue)
        return queue;
    queue = malloc(sizeof *queue);
    if (!queue || !mrc_table_insert(&inbox->by_tag, tag, queue)) {
        free(queue);
        return NULL;
    }
    queue->tag = tag;
    mrc_list_init(&queue->letters);
    mrc_list_init(&queue->receives);
    return queue;
}

/* Zeroed, since a peer can end a landing without having written it. */
static uint8_t *allocate(uint64_t size) {
    return size > PTRDIFF_MAX ? NULL : calloc(mrc_max(size, 1), 1);
}

static void discard(struct letter *letter) {
    mrc_unlink(&letter->link);
    free(letter->own);
    free(letter);
}

static void hand_over(struct mrc_channel *channel, struct letter *letter, struct mrc_op *op) {
    if (op->kind == MRC_OP_RECEIVE) {
        op->data = letter->own;
        letter->own = NULL;
    } else if (letter->own && letter->size) {
        memcpy(op->data, letter->own, letter->size);
    }
    op->size = letter->size;
    op->serial = letter->serial;
    op->partner = NULL;
    channel->inbox.eager_read += letter->credit;
    discard(letter);
    mrc_channel_finish(channel, op, MRC_OK);
    mrc_channel_send_credit(channel);
}

/* Asks the sender for an offered letter. False if out of memory, which leaves the letter as it was. */
static bool clear(struct mrc_channel *channel, struct letter *letter, struct mrc_op *op) {
    if (op->kind == MRC_OP_RECEIVE && !(letter->own = allocate(letter->size)))
        return false;
    letter->landing = (struct mrc_landing){
        .data = letter->own ? letter->own : op->data, .size = letter->size, .ends_due = 1};
    if (!mrc_channel_open_landing(channel, &letter->landing)) {
        free(letter->own);
        letter->own = NULL;
        return false;
    }
    letter->state = LANDING;
    mrc_outbox_control(channel, &(struct mrc_record){
                                    .type = MRC_RECORD_CLEAR, .id = letter->id, .key = letter->landing.key});
    return true;
}

static void pair(struct mrc_channel *channel, struct letter *letter, struct mrc_op *op) {
    if (letter->state == BROKEN) {
        mrc_channel_finish(channel, op, MRC_E_ENDED);
    } else if (op->kind == MRC_OP_RECEIVE_INTO && op->size < letter->size) {
        op->size = letter->size;
        mrc_channel_finish(channel, op, MRC_E_TOO_SMALL);
    } else if (letter->state == HELD) {
        hand_over(channel, letter, op);
    } else if (letter->state == OFFERED && !clear(channel, letter, op)) {
        op->size = letter->size;
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
    } else {
        mrc_unlink(&op->queue);
        mrc_unlink(&letter->link);
        mrc_link_before(&channel->inbox.matched, &letter->link);
        letter->receive = op;
        op->partner = letter;
    }
}

/* Frees the queue if that empties it. */
static void match(struct mrc_channel *channel, struct tag_queue *queue) {
    while (!mrc_list_empty(&queue->receives)) {
        struct mrc_op *op = mrc_queued_op(queue->receives.next);
        if (!mrc_list_empty(&queue->letters))
            pair(channel, letter_of(queue->letters.next), op); // NOLINT(clang-analyzer-unix.Malloc): unlinked
        else if (channel->ended)
            mrc_channel_finish(channel, op, MRC_E_ENDED);
        else
            return;
    }
    if (mrc_list_empty(&queue->letters))
        free(mrc_table_remove(&channel->inbox.by_tag, queue->tag));
}

void mrc_inbox_arrive(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_inbox *inbox = &channel->inbox;
    bool eager = record->type == MRC_RECORD_EAGER;
    uint32_t credit = eager ? record->body_size + MRC_EAGER_OVERHEAD : 0;
    inbox->eager_received += credit;
    inbox->offer_count += !eager;
    if (inbox->eager_received - inbox->eager_credited > MRC_MAX_UNREAD_BYTES ||
        inbox->offer_count > MRC_MAX_PENDING) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return;
    }
    struct tag_queue *queue = queue_for(inbox, record->subject);
    struct letter *letter = malloc(sizeof *letter);
    uint8_t *own = eager ? malloc(mrc_max(record->body_size, 1)) : NULL;
    if (!queue || !letter || (eager && !own)) {
        free(letter);
        free(own);
        mrc_channel_fail(channel, MRC_END_MEMORY);
        return;
    }
    *letter = (struct letter){.own = eager ? memcpy(own, record->body, record->body_size) : NULL,
                              .tag = record->subject,
                              .size = eager ? record->body_size : record->size,
                              .serial = inbox->serial++,
                              .id = record->id,
                              .credit = credit,
                              .state = eager ? HELD : OFFERED};
    mrc_link_before(&queue->letters, &letter->link);
    match(channel, queue);
}

void mrc_inbox_landed(struct mrc_channel *channel, struct mrc_landing *landing) {
    struct letter *letter = MRC_CONTAINER(landing, struct letter, landing);
    mrc_table_remove(&channel->landings, landing->key);
    channel->inbox.offer_count--;
    letter->state = HELD;
    if (letter->receive)
        hand_over(channel, letter, letter->receive);
}

void mrc_inbox_post(struct mrc_channel *channel, struct mrc_op *op) {
    struct tag_queue *queue = queue_for(&channel->inbox, op->tag);
    if (!queue) {
        mrc_channel_finish(channel, op, MRC_E_MEMORY);
        return;
    }
    mrc_link_before(&queue->receives, &op->queue);
    match(channel, queue);
}

static void put_back(struct tag_queue *queue, struct letter *letter) {
    mrc_unlink(&letter->link);
    struct mrc_link *later = queue->letters.next;
    while (later != &queue->letters && letter_of(later)->serial < letter->serial)
        later = later->next;
    mrc_link_before(later, &letter->link);
    letter->receive = NULL;
}

static uint8_t *copy_of(const uint8_t *data, uint64_t size) {
    uint8_t *copy = malloc(mrc_max(size, 1));
    return copy && size ? memcpy(copy, data, size) : copy;
}

/* The letter that a receive has taken, moved out of the application's memory. NULL if out of memory. */
static struct letter *reclaim(struct mrc_op *op) {
    struct letter *letter = op->partner;
    if (letter) {
        if (!letter->own && !(letter->own = copy_of(op->data, letter->size)))
            return NULL;
        letter->landing.data = letter->own;
        op->partner = NULL;
        return letter;
    }
    letter = malloc(sizeof *letter);
    uint8_t *own = !letter ? NULL : op->kind == MRC_OP_RECEIVE ? op->data : copy_of(op->data, op->size);
    if (!own) {
        free(letter);
        return NULL;
    }
    *letter =
        (struct letter){.own = own, .tag = op->tag, .size = op->size, .serial = op->serial, .state = HELD};
    op->data = NULL;
    return letter;
}

int mrc_inbox_cancel(struct mrc_channel *channel, struct mrc_op *op) {
    if (op->status != MRC_PENDING && op->status != MRC_OK)
        return MRC_OK;
    struct tag_queue *queue = queue_for(&channel->inbox, op->tag);
    if (!queue)
        return MRC_E_MEMORY;
    if (op->status == MRC_OK || op->partner) {
        struct letter *letter = reclaim(op);
        if (!letter) {
            match(channel, queue);
            return MRC_E_MEMORY;
        }
        put_back(queue, letter);
    }
    if (op->status == MRC_PENDING)
        mrc_channel_finish(channel, op, MRC_E_CANCELLED);
    else
        op->status = MRC_E_CANCELLED;
    match(channel, queue);
    return MRC_OK;
}

void mrc_inbox_end(struct mrc_channel *channel) {
    struct mrc_inbox *inbox = &channel->inbox;
    MRC_EACH(link, &inbox->matched) {
        struct letter *letter = letter_of(link);
        struct tag_queue *queue = queue_for(inbox, letter->tag);
        letter->receive->partner = NULL;
        if (queue)
            put_back(queue, letter);
        else
            discard(letter);
    }
    uint32_t cursor = 0;
    for (struct tag_queue *queue; (queue = mrc_table_next(&inbox->by_tag, &cursor));)
        MRC_EACH(link, &queue->letters) {
            struct letter *letter = letter_of(link);
            if (letter->state == HELD)
                continue;
            free(letter->own);
            letter->own = NULL;
            letter->state = BROKEN;
        }
}

void mrc_inbox_free(struct mrc_channel *channel) {
    uint32_t cursor = 0;
    for (struct tag_queue *queue; (queue = mrc_table_next(&channel->inbox.by_tag, &cursor));) {
        for (struct mrc_link *link; (link = mrc_list_pop(&queue->letters));)
            discard(letter_of(link));
        free(queue);
    }
    mrc_table_free(&channel->inbox.by_tag);
}
