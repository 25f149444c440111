/* A tagged message on its way in, and where its bytes are: in a buffer of ours, in a receive's, or moving
 * between the two a step at a time, so that no call takes longer for a larger message. */
#ifndef MRC_OPS_INBOUND_H
#define MRC_OPS_INBOUND_H

#include "ops/channel.h"

enum mrc_inbound_state {
    MRC_INBOUND_OFFERED, /* still with its sender */
    MRC_INBOUND_ARRIVING,
    MRC_INBOUND_WHOLE,
    MRC_INBOUND_BROKEN /* the connection ended first; it keeps its place so that no later one passes for it */
};

struct mrc_inbound {
    struct mrc_list link, moving, offered;          /* on its tag's lists */
    struct mrc_list arrival, bound, offered_at_all; /* on the channel's */
    struct mrc_rendezvous rendezvous;               /* its `data` is where the bytes are, or are going */
    struct mrc_op *receive;
    struct mrc_op *vacated; /* the receive whose buffer it is leaving */
    uint8_t *own; /* a small message always has one, so that it can go back whatever the receive does */
    uint64_t tag, size, serial;
    uint32_t id;
    uint32_t credit, ahead; /* what it takes of the receive window, until it is read */
    enum mrc_inbound_state state;
    bool claimed; /* its match is undone only by cancelling its own receive */
    bool damaged; /* a buffer's pages went missing under it */
};

/* From an EAGER or RTS record. NULL if that fails the channel. */
struct mrc_inbound *mrc_inbound_create(struct mrc_channel *channel, const struct mrc_record *record);
void mrc_inbound_destroy(struct mrc_channel *channel, struct mrc_inbound *message);

/* Asks the sender for an offered message, into the buffer of `receive` or with NULL into our own. False if
 * out of memory. */
bool mrc_inbound_fetch(struct mrc_channel *channel, struct mrc_inbound *message,
                       const struct mrc_op *receive);

/* The same before it has a receive. False if the window, the memory or the gain is too small. */
bool mrc_inbound_fetch_ahead(struct mrc_channel *channel, struct mrc_inbound *message);

/* It has been given a receive. */
void mrc_inbound_taken(struct mrc_channel *channel, struct mrc_inbound *message);

/* Nothing more will come of an offered message, whole or not. */
void mrc_inbound_close_offer(struct mrc_channel *channel, struct mrc_inbound *message);

/* Each starts a move, of a message that lies in its receive's buffer or of a whole one that does not. The
 * first is false if out of memory. */
bool mrc_inbound_move_out(struct mrc_inbound *message);
void mrc_inbound_move_in(struct mrc_inbound *message);

/* Returns whether the move is over. */
bool mrc_inbound_step(struct mrc_channel *channel, struct mrc_inbound *message);
void mrc_inbound_stop_moving_in(struct mrc_inbound *message);

void mrc_inbound_break(struct mrc_channel *channel, struct mrc_inbound *message);

static inline bool mrc_inbound_is_small(const struct mrc_inbound *message) {
    return message->size <= MRC_MAX_EAGER;
}

static inline bool mrc_inbound_is_in_place(const struct mrc_inbound *message) {
    return !message->own && message->rendezvous.data;
}

static inline struct mrc_inbound *mrc_inbound_of(struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_inbound, link);
}

#endif
