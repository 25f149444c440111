/* The state of an engine and of its connections, private to this directory. */
#ifndef MRC_ENGINE_STATE_H
#define MRC_ENGINE_STATE_H

#include "engine/engine.h"
#include "ops/channel.h"
#include "qp/requester.h"
#include "qp/responder.h"
#include "util/timers.h"
#include "wire/params.h"
#include "wire/setup.h"

enum {
    MRC_MAX_CANDIDATES = 64,
    MRC_MAX_QUEUED_DATAGRAMS = 4096
};

#define MRC_LONGEST_RTT (4 * MRC_SECOND)

/* In the order that a connection goes through them. */
enum mrc_phase {
    MRC_DIALLING,
    MRC_HALF_OPEN,   /* accepted, and waiting for the dialler to show that it got the answer */
    MRC_DISCOVERING, /* from here on the peer is trusted and its data is taken */
    MRC_ESTABLISHED,
    MRC_CLOSING, /* work has failed, and the peer is being told */
    MRC_ENDED
};

/* One engine of another endpoint: what its connections share. */
struct mrc_peer {
    struct mrc_peer_budget budget;
    struct mrc_list ready;       /* in the engine's round of peers */
    struct mrc_list connections; /* those with something to send, in their round */
    struct mrc_conn *sentinel;   /* it pings as often as if it were the only one; or NULL */
    uint64_t queried_at;         /* when any of them sent a ping, with nothing heard since; or 0 */
    uint64_t heard_at;           /* by any of them */
    uint64_t progress_at;        /* of any of them, as of its last tick */
    uint64_t key, port_status_at, measuring_spent_until;
    uint32_t references, ports_down;
};

/* What only an unfinished handshake needs. */
struct mrc_opening {
    struct mrc_dial_plan plan;
    struct mrc_noise noise;
    struct mrc_transmit way; /* by which the latest cookie was asked for */
    uint64_t started_at, cookie;
    uint32_t wrong_targets, closed_targets, routed_targets; /* a bit for each */
    bool has_cookie, answered_cookie;
    size_t message_size;
    uint8_t message[MRC_MAX_PARAMS_SIZE + MRC_NOISE_OVERHEAD]; /* ours, which is written only once */
};

struct mrc_handshake {
    struct mrc_opening *opening;
    struct mrc_address peer_address; /* the route's remote end, as the peer itself knows it */
    uint64_t admission;              /* by which the listener knows a repeated CONNECT */
    uint64_t deadline, retry_at, rtt;
    uint32_t first_psn, attempts;
    uint16_t peer_own_port;
    enum mrc_handshake_mode mode;
    enum mrc_close_reason refusal; /* the latest reason for not getting through */
};

/* A way from one of our addresses to one of the peer's that might be a plane. */
struct mrc_candidate {
    struct mrc_route route;
    struct mrc_address peer_address; /* it differs from the route's remote end behind a translator */
    struct mrc_binding binding;
    struct mrc_capabilities seen; /* since its trials began */
    struct mrc_address new_address;
    uint16_t new_port; /* with that, where the peer seems to have moved; or 0 */
    struct mrc_received early;
    uint64_t rtt, checked_at, measured_at, opened_pinholes_at;
    uint64_t sized_at;             /* when the ping left that last vouched for `payload` */
    uint32_t pin;                  /* the device that it must leave by, or 0 */
    uint32_t local_device;         /* equal for candidates that leave by one NIC */
    uint16_t payload, max_payload; /* seen to pass, and allowed by both MTUs */
    uint16_t remote_mtu;
    uint8_t pin_slot, nic; /* the slots of `pin` and of the NIC that it leaves by, or MRC_NO_NIC */
    uint8_t remote_device, peer_port_number;
    uint8_t rank, plane;
    uint8_t quick_rounds; /* left, like the next */
    uint8_t trials;
    uint8_t unanswered_probes;
    uint8_t shortfalls; /* times that `payload` passed and nothing larger did */
    uint8_t misses;     /* checks in a row that got no answer */
    bool listed;        /* the latest lists of addresses suggest it */
    bool learned;       /* from the peer's ping instead */
    bool routable, probed, tried_everything;
    bool heard_in_round, heard_since_check;
    bool doubted;   /* a plane whose size is being measured again */
    bool answered;  /* it has answered our ping */
    bool verified;  /* that, or the peer has pinged us by it */
    bool peer_uses; /* for data */
};

struct mrc_discovery {
    struct mrc_candidate candidates[MRC_MAX_CANDIDATES];
    uint64_t round_at, maintained_at;
    uint32_t missing; /* a bit for each NIC whose plane has been logged as that */
    uint8_t count, rounds, cursors[2];
    uint8_t generation; /* of our addresses, as last sent */
    bool stale;         /* either end's addresses have changed */
    bool stranded;      /* every plane has failed */
};

struct mrc_liveness {
    uint64_t heard_at, pinged_at, ticked_at;
    uint64_t queried_at;     /* the first ping since anything was heard; or 0 */
    uint64_t request_at;     /* when a write or probe last arrived */
    uint64_t unreachable_at; /* ICMP or a RESET says that the peer has gone, and it is silent since; or 0 */
    uint64_t first_refuted_at, last_refuted_at; /* a run of such reports that proved false */
    uint64_t linger_ns;                         /* how long a graceful close waits without progress */
    uint64_t close_retry_at;
    uint64_t window_expired_at;
    int send_error, network_error; /* these three as in mrc_connection_info */
    bool some_sent;
    uint8_t unreachable_reason;
    uint8_t cursor, close_attempts;
};

struct mrc_conn {
    struct mrc_engine *engine;
    struct mrc_peer *peer;
    struct mrc_list member, dirty, answering, ready;
    struct mrc_list deserted; /* it has ended in the backlog, or its dialler has let go of it */
    struct mrc_list waiting;  /* among the half-open, or in the backlog */
    struct mrc_list waiters;  /* operations that wait for it to open or end */
    struct mrc_timer timer;
    struct mrc_assembly *assemblies; /* allocated on first use */
    struct mrc_route route;
    uint64_t tag, peer_tag;
    enum mrc_phase phase;
    enum mrc_close_reason close_reason;
    bool released, told_released; /* the application has let go of it */
    bool close_known;             /* to the application, which then needs no word of lost work */
    bool confined;                /* to the handshake's route, which is a tunnel */
    bool misplaced;               /* a copy that the driver put off has failed */
    uint32_t fenced_messages;     /* the responder's count and mark when all was last known to be in place */
    uint64_t fenced_psn;
    bool dialled, held, in_backlog, closed_by_peer, established;
    struct mrc_qp qp;
    struct mrc_carrier carrier;
    struct mrc_requester requester;
    struct mrc_channel channel;
    struct mrc_liveness liveness;
    struct mrc_handshake handshake;
    struct mrc_session session; /* not started in MRC_MODE_BARE */
    struct mrc_params peer_params;
    struct mrc_discovery discovery;
    struct mrc_responder responder;
};

enum mrc_retry {
    MRC_RETRY_DIAL,
    MRC_RETRY_QUICK, /* rounds of discovery, like the next */
    MRC_RETRY_SLOW,
    MRC_RETRY_KINDS
};

struct mrc_engine {
    struct mrc_context context;
    struct mrc_engine_hooks hooks;
    uint64_t retries_booked_until[MRC_RETRY_KINDS];
    struct mrc_channels channels;
    struct mrc_table by_id, by_admission, peers;
    struct mrc_list members; /* every connection, ended ones too */
    struct mrc_list dirty;   /* those whose work and deadline need another look */
    struct mrc_list answering, ready_peers;
    struct mrc_list deserted, deserted_backlog; /* oldest first */
    struct mrc_list half_open, backlog;
    struct mrc_list datagrams; /* built, and waiting to be sent */
    uint32_t half_open_count, backlog_count, deserted_backlog_count, datagram_count;
    uint64_t accepted_at, drop_logged_at, refusal_logged_at;
    uint8_t generation;       /* of the addresses that it advertises */
    struct mrc_losses losses; /* of the connections that are no longer members */
    uint64_t cookie_key[2];
    uint64_t penalised_at, mpr_changed_at;
    struct mrc_endpoint_stats stats;
    struct mrc_timers timers;
    struct mrc_totals destroyed; /* what the connections that are no longer members did */
};

#define MRC_CONN_OF(link, member) MRC_CONTAINER(link, struct mrc_conn, member)

static inline uint64_t mrc_conn_now(const struct mrc_conn *connection) {
    return connection->engine->context.now;
}

static inline bool mrc_conn_is_live(const struct mrc_conn *connection) {
    return connection->phase == MRC_DISCOVERING || connection->phase == MRC_ESTABLISHED;
}

/* Gives a planned burst its counters, if its packets need them. */
static inline void mrc_conn_number_burst(struct mrc_conn *connection, struct mrc_burst *burst) {
    if (burst->protection == &mrc_encryption)
        mrc_session_reserve(&connection->session, burst->count, &burst->sealer);
}

/* Never in the past, since a timer that fires late is taken for a pause of this process. */
static inline void mrc_conn_arm(struct mrc_conn *connection, uint64_t deadline) {
    mrc_timers_arm(&connection->engine->timers, &connection->timer,
                   mrc_max(deadline, mrc_conn_now(connection)));
}

static inline void mrc_conn_mark_dirty(struct mrc_conn *connection) {
    if (!mrc_linked(&connection->dirty))
        mrc_link_before(&connection->engine->dirty, &connection->dirty);
}

#endif
