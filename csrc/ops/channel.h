/* One connection's operations: writes, reads, tagged messages, notifications and look-ups, all made of
 * Write and WriteIMM. */
#ifndef MRC_OPS_CHANNEL_H
#define MRC_OPS_CHANNEL_H

#include "ops/carrier.h"
#include "ops/hazards.h"
#include "ops/op.h"
#include "ops/region.h"
#include "wire/record.h"

/* Memory that the peer may write for the length of one large message or read. */
struct mrc_rendezvous {
    uint8_t *data;
    uint64_t size, extent; /* nothing past the extent has been written */
    uint8_t *old;          /* while it is moving, the bytes from `old_from` to `old_to` are still here */
    uint64_t old_from, old_to;
    uint32_t key;
    uint32_t ends_due;
    struct mrc_op *read; /* NULL if it is part of a message */
    bool refused;
};

/* What all channels of an engine share. */
struct mrc_channels {
    const uint64_t *now;
    bool (*copy)(void *to, const void *from, size_t size); /* false if the application's pages are gone */
    struct mrc_regions regions;
    struct mrc_list finished;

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
    uint64_t eager_sent, eager_credited;
    uint32_t mailbox_next, mailbox_used;
    uint32_t record_count, read_count;
    uint32_t closing_messages; /* those with the sender that a close waits for */
    bool bulk_turn;
    bool looked_ahead; /* no write can overtake the one that is held back, until something changes */
};

struct mrc_tagged {
    struct mrc_table by_tag;
    struct mrc_list fixed; /* messages that have been claimed, and not yet collected */
    uint64_t serial;
    uint64_t eager_received, eager_read, eager_credited;
    uint32_t offer_count;
};

struct mrc_notifications {
    struct mrc_ring unread;
    struct mrc_list waiting;
    uint64_t first, end;
    uint64_t read, credited; /* `first` goes back when a notification is put back; `read` does not */
    uint64_t next_size;      /* from NOTIFY_SIZE, or 0 */
};

struct mrc_channel {
    struct mrc_channels *shared;
    struct mrc_carrier *carrier;
    struct mrc_connection_stats *stats;
    struct mrc_list pending, lookups, missed_lookups;
    uint64_t peer_instance;
    uint64_t progress_at; /* of the work that a close waits for */
    uint64_t abandoned;   /* writes, reads and sends that failed because it ended */
    uint32_t close_holders;
    uint32_t pending_count, sending_count, serve_count, last_id;
    uint8_t *mailbox; /* allocated on first use */
    struct mrc_table rendezvous;
    struct mrc_send_queue send_queue;
    struct mrc_tagged tagged;
    struct mrc_notifications notifications;
    enum mrc_close_reason failure; /* set when the connection must end */
    enum mrc_close_reason close_reason;
    bool closed_by_peer;
    bool closing, ended, peer_awaits_name, peer_released;
};

/* `channel` is zeroed. */
void mrc_channel_init(struct mrc_channel *channel, struct mrc_channels *shared, struct mrc_carrier *carrier,
                      struct mrc_connection_stats *stats, uint64_t salt);

/* Fails all work. What has arrived whole can still be received. */
void mrc_channel_end(struct mrc_channel *channel, enum mrc_close_reason reason, bool by_peer);
void mrc_channel_free(struct mrc_channel *channel);

/* These two are as mrc_conn_post and mrc_conn_cancel. */
int mrc_channel_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_channel_cancel(struct mrc_channel *channel, struct mrc_op *op);

/* Fails an operation that was never taken, and returns `status`. */
int mrc_op_refuse(struct mrc_op *op, int status);

/* Stores part of a message. False if the key or the bounds forbid it, or the channel has failed. */
bool mrc_channel_place(struct mrc_channel *channel, uint32_t key, uint64_t va, const uint8_t *bytes,
                       size_t count);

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

/* Tells the peer what the application has read, once that is worth a record. */
void mrc_channel_send_credit(struct mrc_channel *channel);

static inline void mrc_channel_fail(struct mrc_channel *channel, enum mrc_close_reason ending) {
    if (!channel->failure)
        channel->failure = ending;
}

#endif
