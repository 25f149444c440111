/* A seed's network, and the faults that come and go on it. */
#include "wire/packet.h"
#include "world.h"

#include <inttypes.h>

enum {
    EVERY_HOP = (1 << MRC_SIM_HOPS) - 1,
    LAST_HOP = 1 << MRC_SIM_LEAF_TO_HOST,
    EVS_TO_HIT_BOTH_SPINES = 32 /* per plane; ECMP then misses one spine with a chance of 2^-31 */
};

static void choose_engine(struct world *world) {
    struct mrc_config *engine = &world->config.engine;
    mrc_config_defaults(engine);
    engine->peer_timeout_ns = PATIENCE;
    engine->paths = (uint16_t)mrc_max(PICK(world, 1, 4, 16, 128, 128), world->config.planes);
    engine->ev_count = (uint16_t)(engine->paths + PICK(world, 0, engine->paths / 4));
    engine->burst = (uint16_t)PICK(world, 1, 4, engine->burst);
    engine->receive_buffer = (uint32_t)PICK(world, 0, 0, 12000, 100000, 4 << 20);
    engine->granularity_ns = engine->congestion.target_delay_ns =
        PICK(world, 10, 200, 2000) * MRC_MICROSECOND;
    if (one_in(world, 2))
        engine->first_psn = (int32_t)(MRC_PSN_MASK - below(world, 100));
    if (one_in(world, 3))
        engine->mpr = 1;
    if (one_in(world, 4)) {
        engine->congestion.initial_window = engine->congestion.max_window = PICK(world, 4200, 9000, 20000);
        world->tally->tiny_windows++;
    }
}

void choose_network(struct world *world) {
    struct mrc_sim_config *config = &world->config;
    *config = (struct mrc_sim_config){.seed = world->seed, .hosts = MAX_HOSTS, .frame_overhead = 14};
    config->planes = (uint32_t)PICK(world, 1, 2, 3, 4);
    config->spines = (uint32_t)PICK(world, 0, 2, 2, 4);
    config->hosts_per_leaf = config->spines ? 1 : MAX_HOSTS;
    config->routing = (uint8_t)PICK(world, MRC_SIM_ECMP, MRC_SIM_ECMP, MRC_SIM_SOURCE_ROUTES);
    config->mtu = (uint32_t)PICK(world, 1280, 1500, 9000, 9000);
    config->ipv6 = one_in(world, 2);
    choose_engine(world);
    uint64_t delay = config->engine.congestion.target_delay_ns;
    uint64_t rate = PICK(world, 20, 100, 400) * MRC_KIB * 8 * MRC_SECOND / delay;
    for (unsigned hop = 0; hop < MRC_SIM_HOPS; hop++)
        config->rates[hop] = rate * PICK(world, 1, 1, 4);
    config->engine.congestion.link_rate = PICK(world, 0, rate);
    config->link_delay_ns = delay / PICK(world, 2, 8, 100);
    config->queue = (uint32_t)PICK(world, 20000, 100000, 1000000);
    config->nic_queue = (uint32_t)PICK(world, 8000, 200000, 4000000);
    config->trim = one_in(world, 3);
    config->priority_queue = config->trim || one_in(world, 4) ? 20000 : 0;
    config->ecn_to = (uint32_t)PICK(world, 0, config->queue / 2);
    config->ecn_from = config->ecn_to / 4;
    config->ecn_last_hop = one_in(world, 2);
    config->wake_ns = config->wake_jitter_ns = PICK(world, 0, delay / 50, delay / 5);
    config->coalesce = one_in(world, 2);
    world->tick = delay + 4 * config->link_delay_ns;
    world->storm = world->tick * PICK(world, 10, 40, 150);
    note(world,
         "%u planes, %u spines, routing %u, MTU %u, %" PRIu64 " b/s, queue %u, NIC queue %u, trim %d, "
         "%u paths, burst %u, MPR %u, window %" PRIu64 ", buffer %u, target delay %" PRIu64 " ns",
         config->planes, config->spines, config->routing, config->mtu, rate, config->queue, config->nic_queue,
         config->trim, config->engine.paths, config->engine.burst, config->engine.mpr,
         config->engine.congestion.max_window, config->engine.receive_buffer, delay);
}

static struct mrc_sim_change everywhere(enum mrc_sim_change_kind kind, double share, uint64_t amount) {
    return (struct mrc_sim_change){kind,        EVERY_HOP,   MRC_SIM_ANY, MRC_SIM_ANY,
                                   MRC_SIM_ANY, MRC_SIM_ANY, share,       amount};
}

static void apply(struct world *world, struct mrc_sim_change change) {
    static const char *const names[] = {"loss", "corruption", "reordering", "duplicates", "black hole",
                                        "rate", "delay",      "path MTU",   "link down",  "paused"};
    note(world, "%s %.2f %" PRIu64 ": hops %#x, plane %d, host %d, leaf %d, spine %d", names[change.kind],
         change.share, change.amount, change.hops, change.plane, change.host, change.leaf, change.spine);
    mrc_sim_apply(world->sim, &change);
}

static int32_t any_or_one(struct world *world, uint32_t count) {
    return count && !one_in(world, 3) ? (int32_t)below(world, count) : MRC_SIM_ANY;
}

/* For good, and with no word to the hosts. */
static void shrink_path_mtu(struct world *world) {
    struct mrc_sim_change change = everywhere(MRC_SIM_SET_PATH_MTU, 0, PICK(world, 1280, 1500, 3000));
    change.plane = any_or_one(world, world->config.planes);
    apply(world, change);
}

void set_climate(struct world *world) {
    for (int kind = MRC_SIM_SET_LOSS; kind <= MRC_SIM_SET_DUPLICATES; kind++) {
        uint64_t delay = world->tick * PICK(world, 1, 5, 30);
        if (kind == MRC_SIM_SET_DUPLICATES)
            delay = PICK(world, world->tick, world->storm, MRC_SECOND);
        struct mrc_sim_change change = everywhere(kind, (double)PICK(world, 0, 0, 1, 5, 20) / 100, delay);
        change.hops = LAST_HOP;
        apply(world, change);
    }
    if (one_in(world, 8))
        shrink_path_mtu(world);
}

void change_weather(struct world *world) {
    struct mrc_sim_change change = everywhere(MRC_SIM_SET_BLACK_HOLE, 0, one_in(world, 2));
    change.kind = (uint8_t)PICK(world, MRC_SIM_SET_BLACK_HOLE, MRC_SIM_SET_BLACK_HOLE, MRC_SIM_SET_LOSS,
                                MRC_SIM_SET_DELAY, MRC_SIM_SET_LINK_DOWN, MRC_SIM_SET_PAUSED);
    change.plane = any_or_one(world, world->config.planes);
    if (change.kind == MRC_SIM_SET_LINK_DOWN || change.kind == MRC_SIM_SET_PAUSED) {
        change.host = (int32_t)below(world, MAX_HOSTS);
    } else {
        change.hops = (uint8_t)(1 << below(world, MRC_SIM_HOPS));
        change.leaf = any_or_one(world, world->config.hosts / world->config.hosts_per_leaf);
        change.spine = any_or_one(world, world->config.spines);
    }
    if (change.kind == MRC_SIM_SET_LOSS)
        change.share = (double)PICK(world, 0, 10, 50) / 100;
    if (change.kind == MRC_SIM_SET_DELAY)
        change.amount = below(world, 3 * world->tick);
    apply(world, change);
    if (one_in(world, 100))
        shrink_path_mtu(world);
}

void clear_outages(struct world *world) {
    apply(world, everywhere(MRC_SIM_SET_BLACK_HOLE, 0, false));
    apply(world, everywhere(MRC_SIM_SET_LINK_DOWN, 0, false));
    apply(world, everywhere(MRC_SIM_SET_PAUSED, 0, false));
    apply(world, everywhere(MRC_SIM_SET_LOSS, 0, 0));
}

/* Ends all loss, but half of the time leaves just one plane, and if possible just one of its spines. */
void heal(struct world *world) {
    const struct mrc_sim_config *config = &world->config;
    clear_outages(world);
    apply(world, everywhere(MRC_SIM_SET_CORRUPTION, 0, 0));
    if (one_in(world, 2))
        return;
    struct mrc_sim_change change = everywhere(MRC_SIM_SET_BLACK_HOLE, 0, true);
    apply(world, change);
    change.plane = (int32_t)below(world, config->planes);
    change.amount = false;
    apply(world, change);
    if (config->spines == 2 && config->engine.paths / config->planes >= EVS_TO_HIT_BOTH_SPINES) {
        change.spine = (int32_t)below(world, config->spines);
        change.amount = true;
        apply(world, change);
        world->tally->one_path++;
    }
}
