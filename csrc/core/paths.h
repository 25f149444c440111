/* The scoreboard of one connection's planes and paths, and the choice of where to send next. */
#ifndef MRC_PATHS_H
#define MRC_PATHS_H

#include "core/context.h"
#include "core/nscc.h"
#include "core/rtt.h"

enum {
    MRC_NO_PLANE = MRC_MAX_PLANES,
    MRC_NO_NIC = 0xFF,
    MRC_NO_EV = -1,
    MRC_RECYCLED_EVS = 8
};

/* Times named `newest_delivered` are the send stamps of the latest packet or probe known to have arrived. */
struct mrc_path {
    uint64_t newest_delivered;
    uint64_t sent, acknowledged, lost, marked;
    uint64_t probed_at;   /* the stamp of an unanswered probe, or 0 */
    uint64_t replaced_at; /* that of the oldest unanswered probe that a later one has replaced, or 0 */
    uint64_t check_at;    /* when health next looks at this path, or 0 */
    uint64_t rtt_ns;
    uint16_t recent_sent, recent_lost;
    uint8_t plane, state;
    uint8_t silent_losses, answers, misses, checks, probe_sequence;
    bool in_service; /* false for a spare that nothing needs */
    bool lossy, probe_queued;
    struct mrc_histogram rtt_histogram;
};

/* Packets by the low 32 bits of their PSNs, linked through the sender's records. */
struct mrc_packet_list {
    uint32_t first, last, count;
};

struct mrc_plane {
    struct mrc_plane_stats stats; /* also holds the route, the state and the bytes in flight */
    struct mrc_nscc nscc;
    struct mrc_rtt rtt;      /* the network's part */
    struct mrc_rtt response; /* including time spent at the hosts */
    struct mrc_packet_list flight;
    uint64_t newest_delivered;
    uint64_t unreported_bytes; /* acknowledged, and not yet told to NSCC */
    uint64_t blocked_until;    /* the local queue was full */
    uint64_t peer_down_until;  /* the peer's port status says so */
    uint64_t check_at, tail_probed_at;
    uint32_t recent_sent, recent_lost;
    uint16_t first, count, cursor, sweep; /* its part of `order` */
    uint16_t good;                        /* paths that may carry data */
    uint16_t last_silent_ev;
    uint16_t recycled[MRC_RECYCLED_EVS]; /* those that have just met the shortest queues */
    uint8_t recycled_first, recycled_count;
    uint8_t nic, peer_port_number;
    uint8_t silent_bursts, missed_probes, answers, backoff, tail_probes;
    uint8_t large_losses; /* since a packet of its full size last arrived */
    uint8_t refusals;     /* sends that the host has refused since anything was delivered */
    bool silent;
    bool evacuate; /* what it has in flight must be sent elsewhere */
};

struct mrc_paths {
    struct mrc_context *context;
    struct mrc_connection_stats totals;
    uint32_t id, peer_id;
    uint16_t peer_port;
    uint16_t payload; /* the largest that every plane carries */
    struct mrc_path *paths;
    uint16_t *order;  /* EVs grouped by plane, shuffled within each */
    uint16_t *probes; /* EVs that wait to send a probe */
    uint16_t probe_count;
    uint64_t last_stamp, newest_delivered;
    uint64_t reported_until; /* feedback so far tells what had arrived by about this time */
    uint64_t active_at, check_at, skip_logged_at;
    uint8_t plane_count, cursor, probe_cursor;
    struct mrc_plane planes[MRC_MAX_PLANES];
};

/* `paths` is zeroed but for its context and identifiers. False if out of memory. */
bool mrc_paths_init(struct mrc_paths *paths);
void mrc_paths_free(struct mrc_paths *paths);

/* There must be room for another plane. */
struct mrc_plane *mrc_paths_add_plane(struct mrc_paths *paths, const struct mrc_route *route, uint8_t nic,
                                      uint8_t peer_port_number, uint16_t payload, uint64_t rtt);
void mrc_paths_set_payload(struct mrc_paths *paths, struct mrc_plane *plane, uint16_t payload);

/* Brings states up to date with the local NICs, the operator's overrides and what health has found. */
void mrc_paths_refresh(struct mrc_paths *paths);

/* Puts as many spares in service as the plane has paths out of it. */
void mrc_paths_staff(struct mrc_paths *paths, struct mrc_plane *plane);

/* Whether data may use the plane. With none up, any that has a link may: the last path is never given up. */
bool mrc_paths_usable(const struct mrc_paths *paths, const struct mrc_plane *plane);

/* The next good EV of a plane, other than `avoid` if there is another, or MRC_NO_EV. */
int mrc_paths_next_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid);

/* For data: a recycled EV if there is one, or else the next. Reusing the paths that are quicker than their
 * siblings evens out the spines, however unevenly the EVs hash, and needs no ECN. */
int mrc_paths_data_ev(struct mrc_paths *paths, struct mrc_plane *plane, int avoid);
void mrc_paths_recycle(struct mrc_plane *plane, uint16_t ev);

void mrc_paths_address(const struct mrc_paths *paths, struct mrc_transmit *transmit, unsigned plane, int ev,
                       uint8_t traffic_class);

/* Addresses the answer to what arrived on `route`: by the same plane if it is healthy, or else by another. */
void mrc_paths_address_reply(struct mrc_paths *paths, struct mrc_transmit *transmit, unsigned plane,
                             const struct mrc_route *route, bool answers_probe);

void mrc_paths_log(struct mrc_paths *paths, enum mrc_event_kind kind, unsigned plane, uint16_t detail);
void mrc_paths_get_stats(const struct mrc_paths *paths, struct mrc_plane_stats *planes,
                         struct mrc_path_stats *path_stats);

static inline unsigned mrc_plane_index(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    return (unsigned)(plane - paths->planes);
}

/* A send time that is unique within the connection, so that stamps also give the order of sending. */
static inline uint64_t mrc_paths_stamp(struct mrc_paths *paths) {
    return paths->last_stamp = mrc_max(paths->context->now, paths->last_stamp + 1);
}

/* How long an answer on this plane may take before it is worth asking. */
static inline uint64_t mrc_plane_patience(const struct mrc_plane *plane) {
    return plane->response.smoothed + 4 * plane->response.variation + mrc_nscc_target(&plane->nscc) / 4;
}

/* Doubles with each attempt, up to 100 ms by default. */
static inline uint64_t mrc_plane_backoff(const struct mrc_plane *plane, unsigned attempts) {
    uint64_t patience = mrc_plane_patience(plane);
    uint64_t longest = mrc_max(50 * plane->nscc.profile->target_delay_ns, 4 * patience);
    return mrc_min(patience << mrc_min(attempts, 12), longest);
}

#endif
