/* An operation, from when it is posted until it finishes. */
#ifndef MRC_OPS_OP_H
#define MRC_OPS_OP_H

#include "util/list.h"

enum mrc_op_kind {
    MRC_OP_WRITE,        /* data, size, key, offset; `value` if `notify` */
    MRC_OP_READ,         /* data, size, key, offset */
    MRC_OP_SEND,         /* data, size, tag */
    MRC_OP_RECEIVE,      /* tag; gives `size`, and `data` that the caller frees */
    MRC_OP_RECEIVE_INTO, /* data, size, tag; gives `size` */
    MRC_OP_NOTIFICATION, /* gives `value`, `size`, and a `notice` that the caller frees */
    MRC_OP_LOOKUP,       /* the name in data and size; gives `key`, `size` and the access in `value` */
    MRC_OP_OPENED,       /* finishes when the connection can carry data */
    MRC_OP_ENDED,        /* finishes when the connection has no more use for the network */
    MRC_OP_CLOSED,       /* the same, but fails if `size` transfers were abandoned */
    MRC_OP_RECORD,       /* internal: a control record */
    MRC_OP_SERVE         /* internal: the answer to a read */
};

/* Several buffers that are taken as one. None is empty. */
struct mrc_pieces {
    uint64_t count;
    struct mrc_piece {
        uint8_t *data;
        uint64_t end; /* the sum of the sizes so far */
    } all[];
};

/* A piece of posted work. The driver provides it zeroed, and keeps it and its data in place until its status
 * is MRC_OK or below and, if it has a `user`, it has been taken from the finished ones. */
struct mrc_op {
    int32_t status;
    uint8_t kind;
    bool notify;
    bool revocable; /* a receive stops at MRC_READY, until it is collected or cancelled */
    bool any_tag;   /* a receive gives the `tag` of the oldest message that no earlier receive is due */
    uint32_t value, key;
    uint64_t size, offset, tag;
    uint64_t instance; /* of the peer that answered a look-up */
    uint64_t length;   /* of the message that a ready receive has */
    uint8_t *data;
    const struct mrc_pieces *pieces; /* or NULL; with them, `data` is the first */
    struct mrc_sink *sink;           /* or NULL; a receive's */
    uint8_t *notice;                 /* bytes that a notification carries */
    uint32_t notice_size;
    uint64_t user;        /* if not 0, it is listed when it finishes */
    uint8_t close_reason; /* with MRC_E_CLOSED; MRC_OPEN while the connection is only closing */
    bool closed_by_peer;
    bool cut_short; /* the connection ended while a receive's message was on its way */

    /* The rest is the engine's. */
    struct mrc_list queue;
    struct mrc_list pending; /* or among the finished */
    uint8_t *blocks;         /* big-endian pairs of source and target offsets, or NULL for a single range */
    uint64_t block_size, block_count;
    uint64_t next_block, next_byte;
    uint64_t span_from, span_to;         /* the remote bytes that it touches lie in this range */
    uint64_t first_message, end_message; /* the outbox's messages that refer to it lie in this range */
    uint64_t posted_at, serial;
    void *partner; /* the message that a receive has matched, or the rendezvous of a read */
    uint32_t id, replies_due;
    uint8_t mode;
    bool holds_close; /* a graceful close waits for it */
    bool independent; /* a write that overlaps nothing queued before it */
    bool vacating;    /* a message is being moved out of this receive's buffer */
    bool cancelling;
    bool sent_whole; /* the carrier has the last of a write or send, so it can no longer be stopped */
    bool held;       /* the peer has all of a send, but no receive for it yet */
};

/* Makes a write or read that is not yet posted move `count` blocks. The caller has checked the indices.
 * MRC_OK or MRC_E_MEMORY. */
int mrc_op_set_blocks(struct mrc_op *op, const uint64_t *source_ids, const uint64_t *target_ids,
                      uint64_t count, uint64_t block_size);

static inline bool mrc_op_moves_data(const struct mrc_op *op) {
    return op->kind == MRC_OP_WRITE || op->kind == MRC_OP_READ || op->kind == MRC_OP_SEND ||
           op->kind == MRC_OP_SERVE;
}

static inline bool mrc_op_is_receive(const struct mrc_op *op) {
    return op->kind == MRC_OP_RECEIVE || op->kind == MRC_OP_RECEIVE_INTO;
}

static inline struct mrc_op *mrc_queued_op(struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_op, queue);
}

static inline void mrc_op_finish(struct mrc_op *op, int status, struct mrc_list *finished) {
    MRC_ASSERT(op->status == MRC_PENDING && status != MRC_PENDING);
    mrc_unlink(&op->queue);
    mrc_unlink(&op->pending);
    if (op->user)
        mrc_link_before(finished, &op->pending);
    op->status = status;
}

#endif
