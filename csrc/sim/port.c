/* An output port: two queues in strict priority, with tail drop, trimming and ECN. */
#include "sim/network.h"
#include "wire/packet.h"

#include <stdlib.h>

enum {
    ECN_BITS = 2,
    ECN_MASK = 3
};

static uint32_t wire_size(const struct mrc_sim *sim, const struct mrc_sim_packet *packet) {
    return mrc_sim_ip_size(sim, packet->size) + sim->config.frame_overhead;
}

static bool is_urgent(const struct mrc_sim *sim, uint8_t traffic_class) {
    const struct mrc_dscp *classes = &sim->config.engine.dscp;
    uint8_t dscp = traffic_class >> ECN_BITS;
    return sim->config.priority_queue &&
           (dscp == classes->control || dscp == classes->trimmed || dscp == classes->trimmed_last_hop);
}

void mrc_sim_port_set_rate(struct mrc_sim_port *port, uint64_t bits_per_second) {
    port->byte_time = 8e12 / (double)bits_per_second;
}

bool mrc_sim_nic_is_full(const struct mrc_sim *sim, const struct mrc_sim_port *port, uint8_t traffic_class) {
    return (is_urgent(sim, traffic_class) ? port->urgent : port->ordinary).bytes >= sim->config.nic_queue;
}

static bool has_room(const struct mrc_sim *sim, const struct mrc_sim_port *port,
                     const struct mrc_sim_packet *packet) {
    if (port->hop == MRC_SIM_HOST_TO_LEAF)
        return true; /* the host has asked already, for its whole burst */
    if (is_urgent(sim, packet->traffic_class))
        return port->urgent.bytes + wire_size(sim, packet) <= sim->config.priority_queue;
    return port->ordinary.bytes + wire_size(sim, packet) <= sim->config.queue;
}

static void trim(struct mrc_sim *sim, const struct mrc_sim_port *port, struct mrc_sim_packet *packet) {
    const struct mrc_dscp *classes = &sim->config.engine.dscp;
    uint8_t dscp = port->hop == MRC_SIM_LEAF_TO_HOST ? classes->trimmed_last_hop : classes->trimmed;
    mrc_sim_packet_trim(packet);
    packet->traffic_class = (uint8_t)(dscp << ECN_BITS | (packet->traffic_class & ECN_MASK));
    sim->counters.trimmed++;
}

void mrc_sim_port_accept(struct mrc_sim *sim, struct mrc_sim_port *port, struct mrc_sim_packet *packet) {
    if (sim->config.trim && !has_room(sim, port, packet) && !is_urgent(sim, packet->traffic_class) &&
        packet->size > MRC_SIM_HEAD_SIZE && !packet->rival)
        trim(sim, port, packet);
    if (!has_room(sim, port, packet)) {
        sim->counters.queue_drops++;
        free(packet);
        return;
    }
    struct mrc_sim_queue *queue = is_urgent(sim, packet->traffic_class) ? &port->urgent : &port->ordinary;
    queue->bytes += wire_size(sim, packet);
    mrc_sim_queue_push(queue, packet);
    if (!port->scheduled)
        mrc_sim_port_drain(sim, port);
}

/* By the queue that a packet leaves behind, which is fresher news than the one it found. */
static void mark(struct mrc_sim *sim, const struct mrc_sim_port *port, struct mrc_sim_packet *packet) {
    const struct mrc_sim_config *config = &sim->config;
    uint8_t ecn = packet->traffic_class & ECN_MASK;
    if (!config->ecn_to || ecn == 0 || ecn == MRC_ECN_CE || port->hop == MRC_SIM_HOST_TO_LEAF ||
        (port->hop == MRC_SIM_LEAF_TO_HOST && !config->ecn_last_hop))
        return;
    uint64_t excess = mrc_sub_sat(port->ordinary.bytes, config->ecn_from);
    if (excess && mrc_sim_below(sim, config->ecn_to - config->ecn_from) < excess) {
        packet->traffic_class |= MRC_ECN_CE;
        sim->counters.marked++;
    }
}

void mrc_sim_port_drain(struct mrc_sim *sim, struct mrc_sim_port *port) {
    uint32_t bucket = port->hop == MRC_SIM_HOST_TO_LEAF ? 0 : sim->config.bucket;
    uint64_t credit = (uint64_t)(bucket * port->byte_time);
    while (port->urgent.first || port->ordinary.first) {
        if (port->busy_until > sim->now + credit) {
            port->scheduled = true;
            mrc_sim_schedule(sim, port->busy_until - credit, MRC_SIM_PORT_FREE, port);
            return;
        }
        struct mrc_sim_queue *queue = port->urgent.first ? &port->urgent : &port->ordinary;
        struct mrc_sim_packet *packet = mrc_sim_queue_pop(queue);
        uint32_t size = wire_size(sim, packet);
        queue->bytes -= size;
        if (queue == &port->ordinary)
            mark(sim, port, packet);
        port->busy_until = mrc_max(port->busy_until, sim->now) + (uint64_t)(size * port->byte_time);
        mrc_sim_propagate(sim, port, packet, (bucket ? sim->now : port->busy_until) + port->delay);
    }
}
