/* One pair of addresses of a connection, and each EV's path across it. */
#ifndef MRC_PATH_PLANE_H
#define MRC_PATH_PLANE_H

#include "cc/controllers.h"
#include "cc/pacer.h"
#include "path/binding.h"
#include "path/rtt.h"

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
    struct mrc_route route;
    const struct mrc_binding *binding;
    enum mrc_plane_state state;
    uint16_t payload, max_payload; /* what the path carries, and what the two devices would allow */
    uint64_t in_flight;
    struct mrc_controller cc;
    struct mrc_pacer pacer;
    struct mrc_delay delay;
    struct mrc_rtt rtt;      /* the network's part */
    struct mrc_rtt response; /* including time spent at the hosts */
    struct mrc_packet_list flight;
    uint64_t newest_delivered;
    uint64_t reorder_window, reordered_at; /* how much longer a verdict of loss waits, and since when */
    uint64_t unreported_bytes, unreported_packets; /* acknowledged, and not yet told to the controller */
    uint64_t timed_stamp; /* the latest packet whose arrival the peer has timed, and that time */
    uint32_t timed_arrival;
    uint64_t blocked_until;      /* the local queue was full */
    uint64_t suspect_until;      /* it may be dead, and gets no data unless it answers */
    uint64_t rested_until;       /* it has held a transfer up, and gets no data while another plane is up */
    uint64_t appeal_until;       /* a probe that is back by then ends the rest */
    uint64_t chosen_at;          /* for data */
    uint64_t retried_at;         /* its rate was last forgotten */
    uint64_t peer_down_until;    /* the peer's port status says so */
    uint64_t tail_held_until;    /* other connections are asking a silent peer */
    uint64_t reconsidered_until; /* its retired paths may be the only ones that work */
    uint64_t check_at, tail_probed_at, dwells_until;
    uint32_t recent_sent, recent_lost;
    uint16_t first, count, cursor, sweep; /* its part of `order` */
    uint16_t good;                        /* paths that may carry data */
    uint16_t last_silent_ev, dwelling_ev;
    uint16_t proven_ev;                  /* that of `newest_delivered` */
    uint16_t recycled[MRC_RECYCLED_EVS]; /* those that have just met the shortest queues */
    uint8_t recycled_first, recycled_count;
    uint8_t retreads; /* acknowledged paths still to recycle, whatever their queues */
    uint8_t lags;     /* rests in a row */
    uint8_t retrials; /* in a row, after which it was passed over again */
    uint8_t nic, peer_port_number;
    uint8_t silent_bursts, missed_probes, answers, backoff, tail_probes;
    uint8_t large_losses;   /* since a packet of its full size last arrived */
    uint8_t refusals;       /* sends that the host has refused since anything was delivered */
    uint8_t charged_probes; /* to the pacer, since the last data */
    bool silent;
    bool tried;                      /* data has arrived since its rate was last forgotten */
    bool evacuate;                   /* what it has in flight must be sent elsewhere */
    struct mrc_plane_stats counters; /* only those; mrc_plane_get_stats adds the rest */
};

/* When the pacer and the local queue next allow a burst. */
static inline uint64_t mrc_plane_ready_at(const struct mrc_plane *plane) {
    return mrc_max(mrc_max(plane->blocked_until, plane->suspect_until), plane->pacer.ready_at);
}

static inline struct mrc_plane_stats mrc_plane_get_stats(const struct mrc_plane *plane) {
    struct mrc_plane_stats stats = plane->counters;
    stats.route = plane->route;
    stats.state = (uint8_t)plane->state;
    stats.payload = plane->payload;
    stats.max_payload = plane->max_payload;
    stats.in_flight = plane->in_flight;
    stats.rtt_ns = plane->rtt.smoothed;
    stats.base_rtt_ns = plane->delay.base_rtt;
    stats.window = (uint64_t)plane->cc.common.window;
    return stats;
}

#endif
