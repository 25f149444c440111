/* The simulator's state, shared by its ports, hosts and faults. Times here are picoseconds: an
 * acknowledgement takes about one nanosecond at 800 Gb/s. */
#ifndef MRC_SIM_NETWORK_H
#define MRC_SIM_NETWORK_H

#include "sim/agenda.h"
#include "sim/application.h"
#include "sim/bbr.h"
#include "sim/packet.h"

#define MRC_SIM_NANOSECOND UINT64_C(1000)

enum mrc_sim_event {
    MRC_SIM_PACKET_ARRIVES,
    MRC_SIM_PORT_FREE,
    MRC_SIM_HOST_WAKES,
    MRC_SIM_HOST_TIMER,
    MRC_SIM_RIVAL_WAKES
};

/* A token bucket that drops. A `unit_time` of 0 passes everything. */
struct mrc_sim_policer {
    double unit_time;
    uint64_t paid_until;
};

struct mrc_sim_impairments {
    struct mrc_sim_policer byte_policer, packet_policer;
    float loss, corruption, reordering, duplicates;
    uint64_t reordering_delay, duplicate_delay;
    uint32_t path_mtu;
    bool black_hole, link_down;
};

/* The sending end of one direction of a link. */
struct mrc_sim_port {
    struct mrc_sim_queue ordinary, urgent;
    uint64_t busy_until, delay;
    double byte_time;
    uint8_t hop;
    bool scheduled;
    struct mrc_sim_impairments impairments;
};

struct mrc_sim_host {
    struct mrc_engine *engine;
    struct mrc_sim_queue socket;
    uint64_t random_state;
    uint64_t timer_at; /* the one timer event that counts; any other is stale */
    uint32_t index;
    bool waking, paused, overflowed;
};

/* Windows are in packets. */
struct mrc_sim_rival {
    struct mrc_bbr bbr;
    double window, plateau, reno;
    uint64_t next, expected, recovered; /* packet numbers */
    uint64_t cut_at, heard_at, until, delivered;
    uint32_t source, target;
    uint8_t plane;
    bool is_bbr;
};

struct mrc_sim {
    struct mrc_sim_config config;
    struct mrc_sim_counters counters;
    struct mrc_agenda agenda;
    uint64_t now, random_state;
    struct mrc_sim_host *hosts;
    struct mrc_sim_port *ports[MRC_SIM_HOPS]; /* by plane, then by host or by leaf and spine */
    struct mrc_sim_rival rivals[MRC_SIM_MAX_RIVALS];
    uint32_t leaves, rival_count;
    mrc_sim_application *application;
    void *owner;
    enum mrc_sim_outcome interruption; /* MRC_SIM_REACHED for none */
    uint8_t buffer[MRC_TRANSMIT_CAPACITY];
};

static inline bool mrc_sim_hop_has_host(unsigned hop) {
    return hop == MRC_SIM_HOST_TO_LEAF || hop == MRC_SIM_LEAF_TO_HOST;
}

static inline size_t mrc_sim_ports_per_plane(const struct mrc_sim *sim, unsigned hop) {
    return mrc_sim_hop_has_host(hop) ? sim->config.hosts : (size_t)sim->leaves * sim->config.spines;
}

static inline struct mrc_sim_port *mrc_sim_port_at(const struct mrc_sim *sim, unsigned hop, unsigned plane,
                                                   size_t index) {
    return &sim->ports[hop][plane * mrc_sim_ports_per_plane(sim, hop) + index];
}

static inline uint32_t mrc_sim_ip_size(const struct mrc_sim *sim, size_t udp_payload) {
    return (uint32_t)udp_payload + (sim->config.ipv6 ? 48 : 28);
}

static inline uint64_t mrc_sim_below(struct mrc_sim *sim, uint64_t bound) {
    return bound ? mrc_random_next(&sim->random_state) % bound : 0;
}

static inline bool mrc_sim_chance(struct mrc_sim *sim, double share) {
    return share > 0 && (double)(mrc_random_next(&sim->random_state) >> 11) * 0x1p-53 < share;
}

/* Takes over a packet that it is given. */
void mrc_sim_schedule(struct mrc_sim *sim, uint64_t time, enum mrc_sim_event kind, void *subject);

/* port.c. Both calls with a packet take it over. */
void mrc_sim_port_set_rate(struct mrc_sim_port *port, uint64_t bits_per_second);
bool mrc_sim_nic_is_full(const struct mrc_sim *sim, const struct mrc_sim_port *port, uint8_t traffic_class);
void mrc_sim_port_accept(struct mrc_sim *sim, struct mrc_sim_port *port, struct mrc_sim_packet *packet);
void mrc_sim_port_drain(struct mrc_sim *sim, struct mrc_sim_port *port);

/* faults.c: puts a packet on a port's wire, from which it should emerge at `arrival`. */
void mrc_sim_propagate(struct mrc_sim *sim, struct mrc_sim_port *port, struct mrc_sim_packet *packet,
                       uint64_t arrival);

/* topology.c */
struct mrc_address mrc_sim_address(const struct mrc_sim *sim, uint32_t host, unsigned plane);
bool mrc_sim_locate(const struct mrc_sim *sim, const struct mrc_address *address, uint32_t *host,
                    uint8_t *plane);
void mrc_sim_assign_evs(const struct mrc_sim *sim, struct mrc_config *config, uint64_t *random_state);
uint32_t mrc_sim_choose_spine(const struct mrc_sim *sim, const struct mrc_sim_packet *packet,
                              const struct mrc_burst *burst);

/* Hands a packet that has crossed `packet->hop` to the next port, or to its host. */
void mrc_sim_forward(struct mrc_sim *sim, struct mrc_sim_packet *packet);

/* rival.c. The first takes the packet over. */
void mrc_sim_rival_accept(struct mrc_sim *sim, struct mrc_sim_packet *packet);
void mrc_sim_rival_wake(struct mrc_sim *sim, struct mrc_sim_rival *rival);

/* host.c */
bool mrc_sim_host_init(struct mrc_sim *sim, uint32_t index);
void mrc_sim_host_set_link(struct mrc_sim *sim, uint32_t index, unsigned plane, bool up);
void mrc_sim_host_accept(struct mrc_sim *sim, struct mrc_sim_packet *packet);
void mrc_sim_host_turn(struct mrc_sim *sim, struct mrc_sim_host *host);

#endif
