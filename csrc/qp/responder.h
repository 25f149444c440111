/* The responder's half of a connection: which packets have arrived, and what to say about them.
 *
 * For each write, the caller asks mrc_responder_admit, checks the key and bounds, copies the payload, calls
 * mrc_responder_placed and then takes what mrc_responder_next_immediate has. */
#ifndef MRC_QP_RESPONDER_H
#define MRC_QP_RESPONDER_H

#include "qp/qp.h"

enum {
    MRC_WINDOW_WORDS = 512, /* more than the largest MPR, wherever in a word the window starts */
    MRC_IMMEDIATE_LIMIT = 256,
    MRC_REPORT_WORDS = 12,
    MRC_QUEUED_PROBES = 32,
    MRC_QUEUED_NACKS = 128
};

struct mrc_received {
    uint64_t packets, bytes;
};

/* How one datagram reached us. */
struct mrc_arrival {
    const struct mrc_datagram *datagram;
    unsigned plane;             /* MRC_NO_PLANE for a verified pair of addresses that we do not send on */
    struct mrc_received *early; /* counts for that pair meanwhile, in case it becomes a plane */
};

/* The packet that an answer refers to. */
struct mrc_trigger {
    uint64_t number; /* a PSN, or a probe's identifier */
    uint64_t arrived_at;
    uint32_t entropy;
    uint16_t timestamp;
    uint8_t plane;
    uint8_t reason; /* of a NACK */
    bool retransmit : 1, marked : 1, stamped : 1, private_stamp : 1;
};

/* What one plane has brought since it was last acknowledged. */
struct mrc_report {
    struct mrc_trigger trigger;
    uint64_t words[MRC_REPORT_WORDS];
    uint64_t bytes;
    uint8_t word_count;
    bool urgent; /* the trigger is a mark or a duplicate, which a later packet must not hide */
};

struct mrc_responder {
    struct mrc_qp *qp;
    uint64_t expected, end; /* everything before the first is placed, and nothing from the second on */
    uint64_t refused;       /* the lowest PSN that can never be placed, or MRC_NEVER */
    uint64_t nominal_bytes, repair_word;
    uint32_t out_of_order;
    uint32_t messages; /* completed so far */
    uint32_t due;      /* a bit for each report to send */
    uint32_t reports_sent;
    uint32_t clock_offset; /* arrival times count from the connection's start, and keep the host's uptime
                              private */
    uint16_t rqmsn;
    uint8_t syndrome, acks_owed;
    uint8_t lone_probes; /* since a packet was last placed */
    bool between_messages;
    struct mrc_route last_route;
    struct mrc_report reports[MRC_MAX_PLANES + 1];
    struct mrc_trigger probes[MRC_QUEUED_PROBES], nacks[MRC_QUEUED_NACKS];
    uint8_t probe_count, nack_count;
    uint64_t placed[MRC_WINDOW_WORDS], message_ends[MRC_WINDOW_WORDS];
    struct mrc_immediate stash[MRC_IMMEDIATE_LIMIT];
};

/* `receiver` is zeroed. */
void mrc_responder_init(struct mrc_responder *responder, struct mrc_qp *qp, uint32_t first_psn);

/* The packet's PSN if it is new and in the window, or else 0. A duplicate is acknowledged. */
uint64_t mrc_responder_admit(struct mrc_responder *responder, const struct mrc_packet *packet,
                             const struct mrc_arrival *arrival);
void mrc_responder_placed(struct mrc_responder *responder, const struct mrc_packet *packet, uint64_t psn,
                          const struct mrc_arrival *arrival);

/* The refusal takes effect once all before it is placed, so that earlier writes still complete. */
void mrc_responder_refuse(struct mrc_responder *responder, uint64_t psn, const struct mrc_arrival *arrival,
                          enum mrc_syndrome syndrome);

/* The next WriteIMM in send order, once it and all before it are placed. */
bool mrc_responder_next_immediate(struct mrc_responder *responder, struct mrc_immediate *immediate);

void mrc_responder_probed(struct mrc_responder *responder, const struct mrc_packet *packet,
                          const struct mrc_arrival *arrival);
void mrc_responder_trimmed(struct mrc_responder *responder, const struct mrc_packet *packet,
                           const struct mrc_arrival *arrival, enum mrc_nack_reason reason);

/* Plans the next answer. With a refusal in effect, that is the NAK. */
bool mrc_responder_plan(struct mrc_responder *responder, struct mrc_burst *burst);

static inline bool mrc_responder_has_refused(const struct mrc_responder *responder) {
    return responder->expected == responder->refused;
}

static inline bool mrc_responder_has_answers(const struct mrc_responder *responder) {
    return responder->due || responder->probe_count || responder->nack_count;
}

/* Whether no message is partly placed. */
static inline bool mrc_responder_is_idle(const struct mrc_responder *responder) {
    return responder->between_messages && responder->out_of_order == 0;
}

#endif
