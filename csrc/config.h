/* What an engine is given to work with. cffi reads this file too, so it holds no macros. */
#ifndef MRC_CONFIG_H
#define MRC_CONFIG_H

#include <mrc/transport.h>

enum {
    MRC_MAX_TUNNELS = 256,
    MRC_MAX_BURST = 63, /* what every kernel with UDP GSO accepts */
    MRC_MAX_BACKLOG = 1024,
    MRC_MAX_NOTIFICATIONS = 65536 /* unread, per connection */
};

/* One address of one local device. */
struct mrc_nic {
    struct mrc_address address;
    uint32_t device; /* interface index; 0 marks an unused slot */
    uint32_t vrf;    /* the index of the device's VRF, or 0 */
    uint32_t mtu;
    uint8_t prefix; /* bits, counted over all 128 */
    bool up;
    bool gone;   /* the address is no longer there; it keeps its slot in case it returns */
    bool hosted; /* the address is the host's, on lo or a dummy device, and is reached through the uplinks */
    bool uplink; /* a route has a gateway on the device, which may have no address of its own */
    bool whole;  /* the device was chosen, and not this address alone */
    bool named;  /* by the user, who expects it to be a plane */
};

/* The local devices that wrap, and perhaps encrypt, what they carry. */
struct mrc_tunnels {
    uint32_t devices[MRC_MAX_TUNNELS];
    uint32_t count;
};

/* An entropy value: what the switches hash to pick a path. */
struct mrc_ev {
    uint16_t source_port;
    uint32_t flow_label;
    uint32_t device; /* 0 lets any plane have it */
};

struct mrc_congestion {
    uint64_t target_delay_ns;            /* the least queueing delay to aim for */
    uint64_t initial_window, max_window; /* bytes per plane */
    uint64_t link_rate;                  /* bits per second per plane; 0 to measure it */
    double gamma, max_md_jump;
};

struct mrc_dscp {
    uint8_t data, retransmit, control, trimmed, trimmed_last_hop;
};

struct mrc_config {
    uint64_t instance; /* random, and the same in all engines of an endpoint */
    uint64_t peer_timeout_ns;
    uint64_t granularity_ns; /* the scale of the hosts' timing noise; see path/timing.h */
    uint32_t receive_buffer; /* bytes that can wait for this engine; 0 for no limit */
    int32_t first_psn;       /* negative for a random one */
    uint16_t port;
    uint16_t paths, ev_count; /* EVs past `paths` are spares */
    uint16_t burst;           /* packets per EV at a time, at most */
    uint8_t mpr;              /* the receive window, in units of 128 packets */
    uint8_t shard, shard_count;
    bool listening;
    bool restricted; /* only the NICs in the table may be used */
    struct mrc_dscp dscp;
    struct mrc_congestion congestion;
    struct mrc_ev evs[MRC_MAX_EVS];
};

#endif
