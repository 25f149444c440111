/* The requester's half of a connection: cuts messages into packets and sprays them in bursts. */
#ifndef MRC_QP_REQUESTER_H
#define MRC_QP_REQUESTER_H

#include "cc/peer_budget.h"
#include "qp/qp.h"
#include "util/ring.h"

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
    uint8_t place;        /* in its burst */
    uint8_t blamed_plane; /* where it was when it was `blamed` */
    bool resend;          /* its next or latest transmission is not the first */
    bool ambiguous;       /* an acknowledgement may be for an earlier transmission than the one recorded */
    bool sampled;         /* it gives no further RTT sample */
    bool missing : 1;     /* a bitmap has shown the hole, after something sent later had arrived */
    bool overtaken : 1;   /* on its own path, and given time to arrive all the same */
    bool blamed : 1;      /* loss detection condemned it, and might prove wrong */
};

/* PSNs rise in the order acked <= sacked <= next <= end. They span at most the peer's window
 * and what the layer above has queued. */
struct mrc_requester {
    struct mrc_qp *qp;
    struct mrc_paths *paths; /* the queue pair's */
    struct mrc_peer_budget *budget;
    struct mrc_ring messages, packets;
    uint64_t first_message, next_message, end_message;
    uint64_t acked;  /* everything before it is covered by a transport ACK */
    uint64_t sacked; /* everything before it has arrived */
    uint64_t next, end;
    uint64_t recorded_from; /* older records went with the ring */
    uint64_t history;       /* records to keep, however few are outstanding */
    uint64_t unsent_bytes;
    uint64_t excused; /* its part of the budget's */
    uint64_t window;  /* packets, from the peer's MPR */
    struct mrc_packet_list lost;
    uint32_t immediates, immediate_limit;
    uint16_t rqmsn;
    bool out_of_memory;

    /* Loss detection. The two counts include every PSN before the first. */
    uint64_t known_arrived, reported_arrived;
    uint64_t loss_due, queried_at, progress_at;
    uint8_t confirm_probes;
    bool has_feedback;
};

void mrc_requester_init(struct mrc_requester *requester, struct mrc_qp *qp, struct mrc_peer_budget *budget,
                        uint32_t first_psn, uint8_t mpr, uint32_t immediate_limit);

/* Gives back the budget and frees the rings. Take the messages out first. */
void mrc_requester_free(struct mrc_requester *requester);

/* Frees the rings if nothing is in them. */
void mrc_requester_trim(struct mrc_requester *requester);

/* A WriteIMM needs room under `immediate_limit`. False if out of memory. */
bool mrc_requester_push(struct mrc_requester *requester, const struct mrc_message *message);

/* Removes the oldest message if it ends by `psn`. Valid until the next push. */
struct mrc_message *mrc_requester_pop(struct mrc_requester *requester, uint64_t psn);

/* Whether it has less queued than it needs to keep every plane busy. */
bool mrc_requester_wants_data(const struct mrc_requester *requester);

/* Plans the next burst and counts it as in flight, if there is one and the windows allow it. */
bool mrc_requester_plan(struct mrc_requester *requester, struct mrc_burst *burst);

/* The host refused a burst. No path is to blame. */
void mrc_requester_take_back(struct mrc_requester *requester, const struct mrc_burst *burst);

/* A burst left at some unknown time before now. */
void mrc_requester_restamp(struct mrc_requester *requester, const struct mrc_burst *burst);

/* Frees its share of the budget. In return it sends no data until it learns the fate of some. */
void mrc_requester_excuse(struct mrc_requester *requester);

/* Takes a packet off the list that it is on, and out of the bytes in flight. */
void mrc_requester_unlist(struct mrc_requester *requester, uint32_t psn);

/* Moves a packet in flight to the list to resend. */
void mrc_requester_requeue(struct mrc_requester *requester, uint32_t psn);

const char *mrc_requester_audit(const struct mrc_requester *requester);

static inline struct mrc_sent *mrc_requester_packet(const struct mrc_requester *requester, uint64_t psn) {
    return mrc_ring_at(&requester->packets, sizeof(struct mrc_sent), psn);
}

static inline struct mrc_message *mrc_requester_message(const struct mrc_requester *requester,
                                                        uint64_t number) {
    return mrc_ring_at(&requester->messages, sizeof(struct mrc_message), number);
}

static inline bool mrc_requester_has_work(const struct mrc_requester *requester) {
    return requester->lost.count ||
           requester->next < mrc_min(requester->end, requester->sacked + requester->window);
}

static inline bool mrc_requester_is_idle(const struct mrc_requester *requester) {
    return requester->acked == requester->end;
}

#endif
