/* One connection's operations: writes, reads, tagged messages, notifications and look-ups, all carried by the
 * core's Write and WriteIMM. */
#ifndef MRC_CHANNEL_H
#define MRC_CHANNEL_H

#include "core/receiver.h"
#include "core/region.h"
#include "core/sender.h"
#include "message/completion.h"
#include "message/hazards.h"
#include "message/record.h"

/* Memory that the peer may write for the length of one large message or read. */
struct mrc_landing {
    uint8_t *data;
    uint64_t size, extent; /* nothing past the extent has been written */
    uint8_t *old;          /* while it is moving, the bytes from `old_from` to `old_to` are still here */
    uint64_t old_from, old_to;
    uint32_t key;
    uint32_t ends_due;
    struct mrc_op *read; /* NULL if it is part of a message */
    bool refused;
};

/* Work that an engine's connections leave for later, because it grows with a buffer or a queue. */
struct mrc_deferred {
    struct mrc_link queues; /* tags with messages to move or match */
    void *garbage;          /* large buffers to free, each starting with the address of the next */
};

struct mrc_outbox {
    struct mrc_link control; /* records that must not wait for the application */
    struct mrc_link ordered; /* the application's work, in posting order */
    struct mrc_link bulk;    /* data that the peer has asked for */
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

struct mrc_inbox {
    struct mrc_table by_tag;
    struct mrc_link fixed; /* messages that have been claimed, and not yet collected */
    uint64_t serial;
    uint64_t eager_received, eager_read, eager_credited;
    uint32_t offer_count;
};

struct mrc_notifications {
    struct mrc_ring unread;
    struct mrc_link waiting;
    uint64_t first, end;
    uint64_t read, credited; /* `first` goes back when a notification is put back; `read` does not */
    uint64_t next_size;      /* from NOTIFY_SIZE, or 0 */
};

struct mrc_channel {
    struct mrc_sender *sender;
    struct mrc_paths *paths;
    struct mrc_regions *regions;
    struct mrc_completions *completions;
    struct mrc_deferred *deferred;
    struct mrc_link pending, lookups, missed_lookups;
    uint64_t progress_at; /* of the work that a close waits for */
    uint64_t abandoned;   /* writes, reads and sends that failed because it ended */
    uint32_t close_holders;
    uint32_t pending_count, sending_count, serve_count, last_id;
    uint8_t *mailbox; /* allocated on first use */
    struct mrc_table landings;
    struct mrc_outbox outbox;
    struct mrc_inbox inbox;
    struct mrc_notifications notifications;
    enum mrc_ending failure; /* set when the connection must end */
    bool closing, ended, peer_awaits_name, peer_released;
};

/* `channel` is zeroed. */
void mrc_channel_init(struct mrc_channel *channel, struct mrc_sender *sender, struct mrc_paths *paths,
                      struct mrc_regions *regions, struct mrc_completions *completions,
                      struct mrc_deferred *deferred, uint64_t salt);

/* Fails all work. What has arrived whole can still be received. */
void mrc_channel_end(struct mrc_channel *channel);
void mrc_channel_free(struct mrc_channel *channel);

/* These two are as mrc_connection_post and mrc_connection_cancel. */
int mrc_channel_post(struct mrc_channel *channel, struct mrc_op *op);
int mrc_channel_cancel(struct mrc_channel *channel, struct mrc_op *op);

/* Fails an operation that was never taken, and returns `status`. */
int mrc_op_refuse(struct mrc_op *op, int status);

/* Sets `target` to where a write may go. False if the key or the bounds forbid it. */
bool mrc_channel_target(struct mrc_channel *channel, const struct mrc_write_fields *write, uint8_t **target);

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

/* Gives a landing its key. False if out of memory. */
bool mrc_channel_open_landing(struct mrc_channel *channel, struct mrc_landing *landing);

/* Tells the peer what the application has read, once that is worth a record. */
void mrc_channel_send_credit(struct mrc_channel *channel);

static inline void mrc_channel_fail(struct mrc_channel *channel, enum mrc_ending ending) {
    if (!channel->failure)
        channel->failure = ending;
}

static inline bool mrc_op_is_receive(const struct mrc_op *op) {
    return op->kind == MRC_OP_RECEIVE || op->kind == MRC_OP_RECEIVE_INTO;
}

static inline struct mrc_op *mrc_queued_op(struct mrc_link *link) {
    return MRC_CONTAINER(link, struct mrc_op, queue);
}

#endif
