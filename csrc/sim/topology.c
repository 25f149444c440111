/* Addresses and routes in a multi-plane Clos network of one or two tiers. */
#include "sim/network.h"
#include "util/address.h"

/* 10.PLANE.0.0/16 or fd00::PLANE:0/112, with hosts numbered from 1. */
struct mrc_address mrc_sim_address(const struct mrc_sim *sim, uint32_t host, unsigned plane) {
    struct mrc_address address = {.bytes = {0xFD}};
    if (!sim->config.ipv6)
        address = mrc_address_from_v4((uint8_t[4]){10});
    address.bytes[13] = (uint8_t)plane;
    mrc_put16(address.bytes + 14, (uint16_t)(host + 1));
    return address;
}

bool mrc_sim_locate(const struct mrc_sim *sim, const struct mrc_address *address, uint32_t *host,
                    uint8_t *plane) {
    *plane = address->bytes[13];
    *host = mrc_get16(address->bytes + 14) - 1U;
    struct mrc_address expected = mrc_sim_address(sim, *host, *plane);
    return *plane < sim->config.planes && *host < sim->config.hosts && mrc_address_equal(address, &expected);
}

void mrc_sim_assign_evs(const struct mrc_sim *sim, struct mrc_config *config, uint64_t *random_state) {
    for (unsigned ev = 0; ev < config->ev_count; ev++)
        config->evs[ev] = (struct mrc_ev){
            .source_port = (uint16_t)(MRC_SIM_FIRST_EV_PORT + ev),
            .flow_label = sim->config.ipv6 ? 1 + mrc_random_next(random_state) % 0xFFFFF : 0,
            .device = sim->config.routing == MRC_SIM_SOURCE_ROUTES ? 1 + ev % sim->config.planes : 0};
}

uint32_t mrc_sim_choose_spine(const struct mrc_sim *sim, const struct mrc_sim_packet *packet,
                              const struct mrc_burst *burst) {
    const struct mrc_transmit *transmit = &burst->transmit;
    const struct mrc_sim_config *config = &sim->config;
    if (!config->spines)
        return 0;
    if (config->routing == MRC_SIM_SOURCE_ROUTES && transmit->ev >= 0) {
        /* Each host starts where its neighbour's EVs end, so a leaf's uplinks get equally many. */
        uint32_t first = packet->source * (config->engine.paths / config->planes);
        return (first + (uint32_t)transmit->ev / config->planes) % config->spines;
    }
    uint64_t ends = (uint64_t)packet->source << 40 | (uint64_t)packet->target << 8 | packet->plane;
    uint64_t entropy = (uint64_t)packet->flow_label << 16 | packet->source_port;
    if (config->routing == MRC_SIM_PINNED)
        entropy = burst->connection;
    return (uint32_t)(mrc_mix(mrc_mix(mrc_mix(config->seed) ^ ends) + entropy) % config->spines);
}

void mrc_sim_forward(struct mrc_sim *sim, struct mrc_sim_packet *packet) {
    if (packet->hop == MRC_SIM_LEAF_TO_HOST) {
        (packet->rival ? mrc_sim_rival_accept : mrc_sim_host_accept)(sim, packet);
        return;
    }
    size_t source_leaf = packet->source / sim->config.hosts_per_leaf;
    size_t target_leaf = packet->target / sim->config.hosts_per_leaf;
    packet->hop = source_leaf == target_leaf ? MRC_SIM_LEAF_TO_HOST : packet->hop + 1;
    size_t leaf = packet->hop == MRC_SIM_LEAF_TO_SPINE ? source_leaf : target_leaf;
    size_t index =
        mrc_sim_hop_has_host(packet->hop) ? packet->target : leaf * sim->config.spines + packet->spine;
    mrc_sim_port_accept(sim, mrc_sim_port_at(sim, packet->hop, packet->plane, index), packet);
}
