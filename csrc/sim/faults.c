/* What can go wrong on a wire, and the changes that make it so. */
#include "sim/network.h"

#include <stdlib.h>

enum {
    POLICER_BYTES = 128 * 1024,
    POLICER_PACKETS = 400
};

static bool exceeds(const struct mrc_sim *sim, struct mrc_sim_policer *policer, uint32_t units,
                    uint32_t burst) {
    uint64_t paid_until = mrc_max(policer->paid_until, sim->now) + (uint64_t)(units * policer->unit_time);
    if (paid_until > sim->now + (uint64_t)(burst * policer->unit_time))
        return true;
    policer->paid_until = paid_until;
    return false;
}

static bool vanishes(struct mrc_sim *sim, struct mrc_sim_impairments *impairments,
                     const struct mrc_sim_packet *packet) {
    if (impairments->black_hole || impairments->link_down)
        sim->counters.black_holed++;
    else if (impairments->path_mtu && mrc_sim_ip_size(sim, packet->size) > impairments->path_mtu)
        sim->counters.oversized++;
    else if (mrc_sim_chance(sim, impairments->loss))
        sim->counters.lost++;
    else if (exceeds(sim, &impairments->packet_policer, 1, POLICER_PACKETS) ||
             exceeds(sim, &impairments->byte_policer, mrc_sim_ip_size(sim, packet->size), POLICER_BYTES))
        sim->counters.policed++;
    else
        return false;
    return true;
}

static void duplicate(struct mrc_sim *sim, const struct mrc_sim_packet *packet, uint64_t arrival) {
    struct mrc_sim_packet *copy = mrc_sim_packet_copy(packet);
    if (!copy) {
        mrc_sim_stop(sim, MRC_SIM_NO_MEMORY);
        return;
    }
    sim->counters.duplicated++;
    mrc_sim_schedule(sim, arrival, MRC_SIM_PACKET_ARRIVES, copy);
}

void mrc_sim_propagate(struct mrc_sim *sim, struct mrc_sim_port *port, struct mrc_sim_packet *packet,
                       uint64_t arrival) {
    struct mrc_sim_impairments *impairments = &port->impairments;
    if (vanishes(sim, impairments, packet)) {
        free(packet);
        return;
    }
    if (mrc_sim_chance(sim, impairments->duplicates))
        duplicate(sim, packet, arrival + mrc_sim_below(sim, impairments->duplicate_delay));
    if (mrc_sim_chance(sim, impairments->corruption)) {
        /* Half of the damage goes to the headers, which are a small part of a packet but steer it. */
        uint64_t span = mrc_sim_below(sim, 2) ? packet->size : mrc_min(packet->size, MRC_SIM_HEAD_SIZE);
        packet->damaged_byte = (uint16_t)mrc_sim_below(sim, span);
        packet->damage = (uint8_t)(1 + mrc_sim_below(sim, UINT8_MAX));
        sim->counters.corrupted++;
    }
    if (mrc_sim_chance(sim, impairments->reordering)) {
        arrival += mrc_sim_below(sim, impairments->reordering_delay);
        sim->counters.reordered++;
    }
    mrc_sim_schedule(sim, arrival, MRC_SIM_PACKET_ARRIVES, packet);
}

static bool selects(int32_t wanted, size_t index) {
    return wanted == MRC_SIM_ANY || (size_t)wanted == index;
}

static bool selects_host(const struct mrc_sim *sim, const struct mrc_sim_change *change, size_t host) {
    return change->spine == MRC_SIM_ANY && selects(change->host, host) &&
           selects(change->leaf, host / sim->config.hosts_per_leaf);
}

static bool selects_port(const struct mrc_sim *sim, const struct mrc_sim_change *change, unsigned hop,
                         size_t index) {
    if (mrc_sim_hop_has_host(hop))
        return selects_host(sim, change, index);
    return change->host == MRC_SIM_ANY && selects(change->leaf, index / sim->config.spines) &&
           selects(change->spine, index % sim->config.spines);
}

static void change_port(struct mrc_sim_port *port, const struct mrc_sim_change *change) {
    struct mrc_sim_impairments *impairments = &port->impairments;
    switch (change->kind) {
    case MRC_SIM_SET_LOSS:
        impairments->loss = (float)change->share;
        break;
    case MRC_SIM_SET_CORRUPTION:
        impairments->corruption = (float)change->share;
        break;
    case MRC_SIM_SET_REORDERING:
        impairments->reordering = (float)change->share;
        impairments->reordering_delay = change->amount * MRC_SIM_NANOSECOND;
        break;
    case MRC_SIM_SET_DUPLICATES:
        impairments->duplicates = (float)change->share;
        impairments->duplicate_delay = change->amount * MRC_SIM_NANOSECOND;
        break;
    case MRC_SIM_SET_BLACK_HOLE:
        impairments->black_hole = change->amount;
        break;
    case MRC_SIM_SET_RATE:
        mrc_sim_port_set_rate(port, change->amount);
        break;
    case MRC_SIM_SET_DELAY:
        port->delay = change->amount * MRC_SIM_NANOSECOND;
        break;
    case MRC_SIM_SET_PATH_MTU:
        impairments->path_mtu = (uint32_t)change->amount;
        break;
    case MRC_SIM_SET_POLICER:
        impairments->byte_policer =
            (struct mrc_sim_policer){.unit_time = change->amount ? 8e12 / (double)change->amount : 0};
        break;
    case MRC_SIM_SET_PACKET_POLICER:
        impairments->packet_policer =
            (struct mrc_sim_policer){.unit_time = change->amount ? 1e12 / (double)change->amount : 0};
        break;
    default:
        break;
    }
}

static void change_host(struct mrc_sim *sim, uint32_t host, const struct mrc_sim_change *change) {
    if (change->kind == MRC_SIM_SET_PAUSED)
        sim->hosts[host].paused = change->amount;
    else
        for (unsigned plane = 0; plane < sim->config.planes; plane++)
            if (selects(change->plane, plane))
                mrc_sim_host_set_link(sim, host, plane, !change->amount);
    mrc_sim_wake(sim, host);
}

void mrc_sim_apply(struct mrc_sim *sim, const struct mrc_sim_change *change) {
    if (change->kind == MRC_SIM_SET_LINK_DOWN || change->kind == MRC_SIM_SET_PAUSED) {
        for (uint32_t host = 0; host < sim->config.hosts; host++)
            if (selects_host(sim, change, host))
                change_host(sim, host, change);
        return;
    }
    for (unsigned hop = 0; hop < MRC_SIM_HOPS; hop++)
        for (unsigned plane = 0; plane < sim->config.planes; plane++) {
            if (!(change->hops >> hop & 1) || !selects(change->plane, plane))
                continue;
            for (size_t index = 0; index < mrc_sim_ports_per_plane(sim, hop); index++)
                if (selects_port(sim, change, hop, index))
                    change_port(mrc_sim_port_at(sim, hop, plane, index), change);
        }
}
