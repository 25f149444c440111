/* One connection's operations: writes, reads, tagged messages, notifications and look-ups, all made of
 * Write and WriteIMM. */
#ifndef MRC_OPS_CHANNEL_H
#define MRC_OPS_CHANNEL_H

#include "ops/carrier.h"
#include "ops/hazards.h"
#include "ops/op.h"
#include "ops/pieces.h"
#include "ops/region.h"
#include "wire/record.h"
#include "wire/shared.h"

struct mrc_channel;

/* Memory that the peer may write for the length of one large message or read. */
struct mrc_rendezvous {
    uint8_t *data;
    uint64_t size, extent; /* nothing past the extent has been written */
    uint8_t *old;          /* while it is moving, the bytes from `old_from` to `old_to` are still here */
    uint64_t old_from, old_to;
    const struct mrc_pieces *pieces, *old_pieces;
    struct mrc_sink *sink; /* or NULL; what it has taken is not in `data` */
    uint32_t key;
    uint32_t ends_due;
    struct mrc_op *read; /* NULL if it is part of a message, or `discards` */
    bool refused;
    bool discards; /* what still comes for a read that has been withdrawn */
};

/* The records that one channel is gathering for one WriteIMM. */
struct mrc_batch {
    struct mrc_record first;
    struct mrc_op *first_op;
    uint8_t *bytes; /* NULL while the first is not copied */
    uint32_t size, count, finishing;
    bool holds_close;
};

/* An engine's ring carriers. */
struct mrc_local {
    struct mrc_sharing *sharing; /* NULL if there are to be none */
    void (*handle)(struct mrc_channel *channel, const struct mrc_record *local); /* NULL in a simulation */
    struct mrc_table rings;                                                      /* by token */
    struct mrc_list polled;   /* those that were lately active; the rest wait for their doorbell */
    struct mrc_list offering; /* in order; the first few have been offered */
    uint64_t ticked_at;
    uint32_t awake_count; /* whose peers will not ring, so that the driver must not sleep */
    bool introduced;      /* some peer knows the doorbell */
};

/* What all channels of an engine share. */
struct mrc_channels {
    const uint64_t *now;
    mrc_copier *copy; /* false if the application's pages are gone */
    struct mrc_regions regions;
    struct mrc_list finished;
    struct mrc_batch batch;
    struct mrc_local local;
    uint64_t unread; /* what all receive windows hold */

    /* Work left for later, because it grows with a buffer or a queue. */
    struct mrc_list deferred; /* tags with messages to move or match */
    void *garbage;            /* large buffers to free, each starting with the address of the next */
};

struct mrc_send_queue {
    struct mrc_list control; /* records that must not wait for the application */
    struct mrc_list ordered; /* the application's work, in posting order */
    struct mrc_list bulk;    /* data that the peer has asked for */
    struct mrc_table offers;
    struct mrc_hazards writes, reads; /* unconfirmed, and unanswered */
    uint64_t notifications_sent, notifications_credited;
    uint64_t eager_sent, eager_granted;
    uint32_t record_count, read_count, discarding_count;
    bool bulk_turn;
    bool looked_ahead; /* no write can overtake the one that is held back, until something changes */
};

struct mrc_outbox {
    struct mrc_list batched; /* operations that finish when their record is confirmed, in order */
    uint64_t pushed, popped;
    uint32_t closing_messages; /* those that a close waits for */
    uint32_t segment, offset, segment_limit;
    uint16_t segment_used[MRC_MAX_SEGMENTS]; /* unconfirmed WriteIMMs */
};

struct mrc_window {
    uint64_t size;
    uint64_t received, read, granted; /* sums of the costs of eager messages */
    uint64_t ahead;
    uint64_t round_began_at, read_in_round;
    uint32_t segments; /* of the mailbox, that the peer may use */
};

struct mrc_tagged {
    struct mrc_table by_tag;
    struct mrc_table offers;  /* messages that are not whole yet, by the sender's identifier */
    struct mrc_list fixed;    /* messages that have been claimed, and not yet collected */
    struct mrc_list arrivals; /* all messages, in order */
    struct mrc_list *oldest;  /* among those: all before it are matched */
    struct mrc_list offered;  /* messages that are still with their sender, in order */
    uint64_t serial, posted;
    uint64_t handed; /* the latest message that went to a receive which was not revocable */
    uint32_t offer_count;

    /* For receives of any tag. */
    struct mrc_list wildcards, failed; /* unmatched, as in a tag's queue */
    struct mrc_list bound;             /* their messages, while the match can be undone; in order */
    struct mrc_list blocked;           /* tags that must let an older message be matched first */
};

struct mrc_notifications {
    struct mrc_ring unread;
    struct mrc_list waiting;
    uint64_t first, end;
    uint64_t received, read, credited; /* sums of their weights */
    uint64_t next_size;                /* from a NOTICE record, or 0 */
    uint8_t *next_notice;
    uint32_t next_notice_size;
};

struct mrc_channel {
    struct mrc_channels *shared;
    struct mrc_carrier *carrier;
    struct mrc_ring_carrier *ring; /* or NULL */
    struct mrc_connection_stats *stats;
    struct mrc_list pending, lookups, missed_lookups;
    uint64_t peer_instance;
    uint64_t progress_at; /* of the work that a close waits for */
    uint64_t abandoned;   /* writes, reads and sends that failed because it ended */
    uint32_t close_holders;
    uint32_t pending_count, sending_count, serve_count, last_id;
    struct mrc_segment *mailbox; /* its segments; NULL until first use */
    struct mrc_table rendezvous;
    struct mrc_send_queue send_queue;
    struct mrc_outbox outbox;
    struct mrc_window window;
    struct mrc_tagged tagged;
    struct mrc_notifications notifications;
    enum mrc_close_reason failure; /* set when the connection must end */
    enum mrc_close_reason close_reason;
    bool closed_by_peer;
    bool closing, ended, peer_awaits_name, peer_released, was_offered_ring;
};

/* `channel` is zeroed. */
void mrc_channel_init(struct mrc_channel *channel, struct mrc_channels *shared, struct mrc_carrier *carrier,
                      struct mrc_connection_stats *stats, uint64_t salt);

/* Fails all work. What has arrived whole can still be received. */
void mrc_channel_end(struct mrc_channel *channel, enum mrc_close_reason reason, bool by_peer);
void mrc_channel_free(struct mrc_channel *channel);

/* These are as mrc_conn_post, mrc_conn_cancel and mrc_conn_withdraw. */
int mrc_channel_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_channel_cancel(struct mrc_channel *channel, struct mrc_op *op);
void mrc_channel_withdraw(struct mrc_channel *channel, struct mrc_op *op);

/* Fails an operation that was never taken, and returns `status`. */
int mrc_op_refuse(struct mrc_op *op, int status);

/* Stores part of a message. False if the key or the bounds forbid it, or the channel has failed. */
bool mrc_channel_place_by(struct mrc_channel *channel, mrc_copier *copy, uint32_t key, uint64_t va,
                          const uint8_t *bytes, size_t count);

/* True if a receive's sink has used the bytes, which then need no placing. */
bool mrc_channel_sink(struct mrc_channel *channel, uint32_t key, uint64_t va, const uint8_t *bytes,
                      size_t count);

static inline bool mrc_channel_place(struct mrc_channel *channel, uint32_t key, uint64_t va,
                                     const uint8_t *bytes, size_t count) {
    return mrc_channel_place_by(channel, channel->shared->copy, key, va, bytes, count);
}

/* Acts on a WriteIMM once it and all before it are placed. */
void mrc_channel_deliver(struct mrc_channel *channel, const struct mrc_immediate *immediate);

/* Whether a graceful close has work to wait for, and when that last made progress. */
bool mrc_channel_has_work(const struct mrc_channel *channel);
uint64_t mrc_channel_progress_at(const struct mrc_channel *channel);

bool mrc_channel_has_unread(const struct mrc_channel *channel);

/* Frees what an idle connection can do without. No incoming message may be partly placed. */
void mrc_channel_trim(struct mrc_channel *channel);

/* For the parts of this layer. */

void mrc_channel_adopt(struct mrc_channel *channel, struct mrc_op *op);
void mrc_channel_finish(struct mrc_channel *channel, struct mrc_op *op, int status);

/* Gives a rendezvous its key. False if out of memory. */
bool mrc_channel_open_rendezvous(struct mrc_channel *channel, struct mrc_rendezvous *rendezvous);

static inline void mrc_channel_fail(struct mrc_channel *channel, enum mrc_close_reason ending) {
    if (!channel->failure)
        channel->failure = ending;
}

#endif
