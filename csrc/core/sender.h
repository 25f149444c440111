/* The requester's half of a connection: cuts messages into packets and sprays them in bursts. */
#ifndef MRC_SENDER_H
#define MRC_SENDER_H

#include "core/budget.h"
#include "core/paths.h"
#include "core/ring.h"
#include "core/wire.h"

enum {
    MRC_MAX_MESSAGE = 1 << 20, /* so that nothing waits long behind a large write */
    MRC_MAX_HEAD = 40
};

/* One Write or WriteIMM: `head_size` bytes of `head`, and then the rest of `size` from `body`. */
struct mrc_message {
    const uint8_t *body;
    uint64_t va;
    uint32_t key, size, immediate;
    bool has_immediate;
    uint8_t head_size;
    uint8_t head[MRC_MAX_HEAD];

    /* For the layer above, which gets the message back once it is acknowledged. */
    bool owns_body, holds_close, has_hazard;
    uint32_t source_key, mailbox_bytes;
    struct mrc_op *finishes;

    /* Set by mrc_sender_push. */
    uint16_t payload, rqmsn;
    uint64_t first_psn, end_psn;
};

enum mrc_packet_state {
    MRC_IN_FLIGHT, /* on its plane's list */
    MRC_LOST,      /* on the list to resend */
    MRC_ARRIVED
};

struct mrc_sent {
    uint64_t stamp;
    uint32_t previous, next;
    uint32_t message;
    uint16_t payload_size, ev;
    uint8_t plane, state;
    bool resend;    /* its next or latest transmission is not the first */
    bool ambiguous; /* an acknowledgement may be for an earlier transmission than the one recorded */
    bool sampled;   /* it gives no further RTT sample */
    bool missing;   /* a bitmap has shown the hole, after something sent later had arrived */
    bool blamed;    /* loss detection condemned it, and might prove wrong */
};

/* PSNs rise in the order confirmed <= unacknowledged <= next <= end. They span at most the peer's window
 * and what the layer above has queued. */
struct mrc_sender {
    struct mrc_paths *paths;
    struct mrc_budget *budget;
    struct mrc_ring messages, packets;
    uint64_t first_message, next_message, end_message;
    uint64_t confirmed;      /* everything before it is covered by a transport ACK */
    uint64_t unacknowledged; /* everything before it has arrived */
    uint64_t next, end;
    uint64_t recorded_from; /* older records went with the ring */
    uint64_t history;       /* records to keep, however few are outstanding */
    uint64_t unsent_bytes;
    uint64_t window; /* packets, from the peer's MPR */
    struct mrc_packet_list lost;
    uint32_t immediates, immediate_limit;
    uint16_t rqmsn;
    bool out_of_memory;

    /* Loss detection. The two counts include every PSN before the first. */
    uint64_t known_arrived, reported_arrived;
    uint64_t reorder_window, reordered_at;
    uint64_t loss_due, asked_at, progress_at;
    uint8_t confirm_probes;
    bool has_news;
};

void mrc_sender_init(struct mrc_sender *sender, struct mrc_paths *paths, struct mrc_budget *budget,
                     uint32_t first_psn, uint8_t mpr, uint32_t immediate_limit);

/* Gives back the budget and frees the rings. Take the messages out first. */
void mrc_sender_free(struct mrc_sender *sender);

/* Frees the rings if nothing is in them. */
void mrc_sender_trim(struct mrc_sender *sender);

/* A WriteIMM needs room under `immediate_limit`. False if out of memory. */
bool mrc_sender_push(struct mrc_sender *sender, const struct mrc_message *message);

/* Removes the oldest message if it is confirmed, or with `any` if there is one. Valid until the next push. */
struct mrc_message *mrc_sender_pop(struct mrc_sender *sender, bool any);

/* Builds the next burst, if there is one and the windows allow it. */
bool mrc_sender_transmit(struct mrc_sender *sender, struct mrc_transmit *transmit);

/* The host refused the burst that was built last. No path is to blame. */
void mrc_sender_take_back(struct mrc_sender *sender, const struct mrc_transmit *transmit);

/* The burst that was built last left at some unknown time before now. */
void mrc_sender_restamp(struct mrc_sender *sender, const struct mrc_transmit *transmit);

/* Takes a packet off the list that it is on, and out of the bytes in flight. */
void mrc_sender_unlist(struct mrc_sender *sender, uint32_t psn);

/* Moves a packet in flight to the list to resend. */
void mrc_sender_requeue(struct mrc_sender *sender, uint32_t psn);

const char *mrc_sender_audit(const struct mrc_sender *sender);

static inline struct mrc_sent *mrc_sender_packet(const struct mrc_sender *sender, uint64_t psn) {
    return mrc_ring_at(&sender->packets, sizeof(struct mrc_sent), psn);
}

static inline struct mrc_message *mrc_sender_message(const struct mrc_sender *sender, uint64_t number) {
    return mrc_ring_at(&sender->messages, sizeof(struct mrc_message), number);
}

static inline uint64_t mrc_nominal_size(uint32_t payload_size) {
    return payload_size + MRC_WRITE_OVERHEAD + MRC_NOMINAL_OVERHEAD;
}

static inline bool mrc_sender_has_work(const struct mrc_sender *sender) {
    return sender->lost.count || sender->next < mrc_min(sender->end, sender->unacknowledged + sender->window);
}

static inline bool mrc_sender_is_idle(const struct mrc_sender *sender) {
    return sender->confirmed == sender->end;
}

#endif
