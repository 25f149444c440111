/* A seeded network in virtual time that drives real engines packet by packet. cffi reads this file too, so
 * it holds no macros. */
#ifndef MRC_SIM_SIM_H
#define MRC_SIM_SIM_H

#include "config.h"

struct mrc_sim;
struct mrc_traffic;

enum mrc_sim_limit {
    MRC_SIM_MAX_HOSTS = 65534, /* what a plane's /16 holds */
    MRC_SIM_MAX_COMPLETIONS = 16777216,
    MRC_SIM_MAX_RIVALS = 16,
    MRC_SIM_PORT = 4971,
    MRC_SIM_FIRST_EV_PORT = 49152,
    MRC_SIM_ANY = -1
};

/* How a leaf picks the spine. */
enum mrc_sim_routing {
    MRC_SIM_ECMP,          /* a hash of addresses, ports and flow label */
    MRC_SIM_SOURCE_ROUTES, /* each EV names its plane and spine */
    MRC_SIM_PINNED         /* a hash of the connection, as if each had a source port of its own */
};

/* The four links of a path, in order. A packet that stays under one leaf skips the middle two. */
enum mrc_sim_hop {
    MRC_SIM_HOST_TO_LEAF,
    MRC_SIM_LEAF_TO_SPINE,
    MRC_SIM_SPINE_TO_LEAF,
    MRC_SIM_LEAF_TO_HOST,
    MRC_SIM_HOPS
};

/* Rates are bits per second, and queue sizes are bytes on the wire. */
struct mrc_sim_config {
    uint64_t seed;
    uint32_t hosts, hosts_per_leaf, spines, planes; /* leaves and spines are per plane */
    uint32_t mtu, frame_overhead;                   /* what a link adds to an IP packet */
    uint8_t routing;
    bool ipv6;
    uint64_t rates[MRC_SIM_HOPS];
    uint64_t link_delay_ns;
    uint32_t bucket; /* if not 0, switch ports are token buckets this deep on an infinitely fast wire */
    uint32_t queue, priority_queue; /* without a priority queue, all classes share one */
    uint32_t ecn_from, ecn_to;      /* the ramp of the marking probability; 0 and 0 for no ECN */
    bool ecn_last_hop;
    bool trim;                        /* a full queue cuts off the payload instead of dropping the packet */
    uint32_t nic_queue;               /* a host's sends are refused while this much waits */
    uint64_t wake_ns, wake_jitter_ns; /* from a packet's arrival until its host looks */
    bool coalesce;                    /* waiting packets of one flow are handed over together, as by GRO */
    struct mrc_config engine;         /* the simulator fills in the instance, the port and the EVs */
};

enum mrc_sim_change_kind {
    MRC_SIM_SET_LOSS,       /* `share` of the packets vanish */
    MRC_SIM_SET_CORRUPTION, /* `share` have a byte changed */
    MRC_SIM_SET_REORDERING, /* `share` are held back for up to `amount` ns */
    MRC_SIM_SET_DUPLICATES, /* `share` come again up to `amount` ns later */
    MRC_SIM_SET_BLACK_HOLE, /* if `amount`, everything vanishes and nobody is told */
    MRC_SIM_SET_RATE,
    MRC_SIM_SET_DELAY,
    MRC_SIM_SET_PATH_MTU,  /* longer packets vanish; 0 for no limit */
    MRC_SIM_SET_LINK_DOWN, /* if `amount`, the NIC loses its carrier, and its host knows. Ignores `hops` */
    MRC_SIM_SET_PAUSED,    /* if `amount`, the host's process stands still. Ignores `hops` and `plane` */
    MRC_SIM_SET_POLICER,   /* what exceeds `amount` bits a second, after a burst of 128 KiB, vanishes */
    MRC_SIM_SET_PACKET_POLICER /* the same for packets a second, after a burst of 400 */
};

/* A change to each link that has its bit in `hops` and matches every index that is not MRC_SIM_ANY. A link
 * to or from a host has no spine, and a link to or from a spine has no host. */
struct mrc_sim_change {
    uint8_t kind, hops;
    int32_t plane, host, leaf, spine;
    double share;
    uint64_t amount;
};

/* Packets, but for `events` and `trace`. */
struct mrc_sim_counters {
    uint64_t sent, delivered, refused;
    uint64_t queue_drops, socket_drops, marked, trimmed;
    uint64_t lost, black_holed, oversized, corrupted, reordered, duplicated, policed;
    uint64_t waited_for_pause;
    uint64_t events;
    uint64_t trace; /* a digest of every delivery and its time */
};

enum mrc_sim_outcome {
    MRC_SIM_REACHED,  /* the time asked for */
    MRC_SIM_STOPPED,  /* by the application; traffic stops when it has connected and when it has finished */
    MRC_SIM_YIELDED,  /* after the given number of events */
    MRC_SIM_NO_MEMORY /* for good */
};

void mrc_config_defaults(struct mrc_config *config);

/* NULL if out of memory. The caller has checked the configuration. */
struct mrc_sim *mrc_sim_create(const struct mrc_sim_config *config);
void mrc_sim_destroy(struct mrc_sim *sim);

uint64_t mrc_sim_now(const struct mrc_sim *sim);
enum mrc_sim_outcome mrc_sim_run(struct mrc_sim *sim, uint64_t until_ns, uint64_t max_events);
void mrc_sim_apply(struct mrc_sim *sim, const struct mrc_sim_change *change);
const struct mrc_sim_counters *mrc_sim_get_counters(const struct mrc_sim *sim);

/* Runs a TCP flow, CUBIC or BBR, on one plane between two moments. There is room for MRC_SIM_MAX_RIVALS. */
void mrc_sim_add_rival(struct mrc_sim *sim, uint32_t source, uint32_t target, uint8_t plane, uint64_t from_ns,
                       uint64_t until_ns, bool bbr);
uint64_t mrc_sim_rival_bytes(const struct mrc_sim *sim, uint32_t rival);

/* A series of equal writes from one host to another. */
struct mrc_flow {
    uint32_t source, target;
    uint32_t connections; /* each write is striped across this many */
    uint32_t depth;       /* writes in flight */
    uint64_t size, count;
    int32_t follows; /* unless MRC_SIM_ANY, write n + depth waits for that flow's write n to arrive */
};

struct mrc_flow_stats {
    uint64_t completed; /* writes */
    uint64_t bytes_acknowledged, packets_sent, packets_resent, spurious_losses, probes_sent;
    uint64_t plane_bytes[MRC_MAX_PLANES], plane_windows[MRC_MAX_PLANES], plane_rtts_ns[MRC_MAX_PLANES];
    uint32_t retired_paths;
    uint8_t close_reason; /* MRC_OPEN, or why one of its connections ended */
};

struct mrc_flow_completion {
    uint64_t flow, posted_ns, finished_ns;
};

/* Starts dialling. All flows read one buffer of zeros and write to one other. NULL if out of memory or
 * connections. Destroy it after its simulator, whose engines hold its operations. */
struct mrc_traffic *mrc_traffic_create(struct mrc_sim *sim, const struct mrc_flow *flows, uint32_t count,
                                       uint64_t connect_timeout_ns);
void mrc_traffic_destroy(struct mrc_traffic *traffic);

void mrc_traffic_start(struct mrc_traffic *traffic, uint32_t flow);

/* Connections still dialling, and flows that have neither finished nor failed. */
uint32_t mrc_traffic_dialling(const struct mrc_traffic *traffic);
uint32_t mrc_traffic_unfinished(const struct mrc_traffic *traffic);

/* Payload acknowledged so far in each flow. */
void mrc_traffic_get_progress(const struct mrc_traffic *traffic, uint64_t *bytes);
void mrc_traffic_get_stats(const struct mrc_traffic *traffic, uint32_t flow, struct mrc_flow_stats *stats);

/* In order of time. Past MRC_SIM_MAX_COMPLETIONS the simulator reports MRC_SIM_NO_MEMORY. */
const struct mrc_flow_completion *mrc_traffic_completions(const struct mrc_traffic *traffic, size_t *count);

#endif
