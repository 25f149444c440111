/* A simulated host: the driver loop of engine.h, with a queue for a socket and ports for NICs. */
#include "sim/network.h"

#include <stdlib.h>

enum {
    SUBNET_PREFIX = 112,
    MAX_COALESCED = 64,
    MAX_BURSTS_PER_TURN = 4096
};

static void draw_random(void *owner, void *buffer, size_t size) {
    struct mrc_sim_host *host = owner;
    for (uint8_t *byte = buffer; size--; byte++)
        *byte = (uint8_t)mrc_random_next(&host->random_state);
}

bool mrc_sim_host_init(struct mrc_sim *sim, uint32_t index) {
    struct mrc_sim_host *host = &sim->hosts[index];
    *host = (struct mrc_sim_host){
        .index = index, .timer_at = MRC_NEVER, .random_state = mrc_random_next(&sim->random_state)};
    struct mrc_config config = sim->config.engine;
    config.instance = mrc_random_next(&host->random_state);
    config.port = MRC_SIM_PORT;
    config.listening = true;
    mrc_sim_assign_evs(sim, &config, &host->random_state);
    host->engine =
        mrc_engine_create(&config, &(struct mrc_engine_hooks){.owner = host, .random = draw_random});
    if (!host->engine)
        return false;
    for (unsigned plane = 0; plane < sim->config.planes; plane++)
        mrc_sim_host_set_link(sim, index, plane, true);
    return true;
}

struct mrc_engine *mrc_sim_engine(struct mrc_sim *sim, uint32_t host) {
    mrc_engine_set_time(sim->hosts[host].engine, mrc_sim_now(sim));
    return sim->hosts[host].engine;
}

void mrc_sim_host_set_link(struct mrc_sim *sim, uint32_t index, unsigned plane, bool up) {
    mrc_sim_port_at(sim, MRC_SIM_HOST_TO_LEAF, plane, index)->impairments.link_down = !up;
    mrc_sim_port_at(sim, MRC_SIM_LEAF_TO_HOST, plane, index)->impairments.link_down = !up;
    struct mrc_nic nic = {.address = mrc_sim_address(sim, index, plane),
                          .device = plane + 1,
                          .mtu = sim->config.mtu,
                          .prefix = SUBNET_PREFIX,
                          .up = up};
    mrc_engine_set_nic(mrc_sim_engine(sim, index), plane, &nic);
}

static struct mrc_route route_between(const struct mrc_sim *sim, uint32_t local, uint32_t remote,
                                      unsigned plane) {
    return (struct mrc_route){mrc_sim_address(sim, local, plane), mrc_sim_address(sim, remote, plane),
                              plane + 1, MRC_PINNED};
}

int mrc_sim_connect(struct mrc_sim *sim, uint32_t source, uint32_t target, uint64_t timeout_ns,
                    struct mrc_conn **connection) {
    struct mrc_dial_plan plan = {.count = sim->config.planes, .timeout_ns = timeout_ns};
    for (unsigned plane = 0; plane < sim->config.planes; plane++)
        plan.targets[plane] = (struct mrc_target){route_between(sim, source, target, plane), MRC_SIM_PORT};
    mrc_sim_wake(sim, source);
    return mrc_engine_connect(mrc_sim_engine(sim, source), &plan, connection);
}

static void wake_after(struct mrc_sim *sim, struct mrc_sim_host *host, uint64_t delay_ns) {
    if (host->waking)
        return;
    host->waking = true;
    mrc_sim_schedule(sim, sim->now + delay_ns * MRC_SIM_NANOSECOND, MRC_SIM_HOST_WAKES, host);
}

void mrc_sim_wake(struct mrc_sim *sim, uint32_t host) {
    wake_after(sim, &sim->hosts[host], 0);
}

void mrc_sim_host_accept(struct mrc_sim *sim, struct mrc_sim_packet *packet) {
    struct mrc_sim_host *host = &sim->hosts[packet->target];
    uint32_t limit = sim->config.engine.receive_buffer;
    if (limit && host->socket.bytes + packet->size > limit) {
        sim->counters.socket_drops++;
        host->overflowed = true;
        free(packet);
        return;
    }
    packet->arrived_at = mrc_sim_now(sim);
    host->socket.bytes += packet->size;
    mrc_sim_queue_push(&host->socket, packet);
    if (host->paused)
        sim->counters.waited_for_pause++;
    else if (!sim->config.wake_ns && !sim->config.wake_jitter_ns)
        mrc_sim_host_turn(sim, host);
    else
        wake_after(sim, host, sim->config.wake_ns + mrc_sim_below(sim, sim->config.wake_jitter_ns));
}

static bool can_follow(const struct mrc_sim_packet *first, size_t size, const struct mrc_sim_packet *next) {
    return next && next->source == first->source && next->plane == first->plane &&
           next->source_port == first->source_port && next->flow_label == first->flow_label &&
           next->traffic_class == first->traffic_class && next->size <= first->size &&
           size % first->size == 0 && size / first->size < MAX_COALESCED &&
           size + next->size <= MRC_TRANSMIT_CAPACITY;
}

static void receive_datagram(struct mrc_sim *sim, struct mrc_sim_host *host) {
    const struct mrc_sim_packet first = *host->socket.first;
    struct mrc_datagram datagram = {.route = route_between(sim, host->index, first.source, first.plane),
                                    .data = sim->buffer,
                                    .stride = first.size,
                                    .arrived_at = first.arrived_at,
                                    .flow_label = first.flow_label,
                                    .source_port = first.source_port,
                                    .traffic_class = first.traffic_class};
    do {
        struct mrc_sim_packet *packet = mrc_sim_queue_pop(&host->socket);
        mrc_sim_packet_unpack(packet, datagram.data + datagram.size);
        datagram.size += packet->size;
        free(packet);
        uint32_t checksum = mrc_get32(datagram.data + datagram.size - 4);
        sim->counters.trace = mrc_mix(sim->counters.trace + sim->now) + checksum;
        sim->counters.delivered++;
    } while (sim->config.coalesce && can_follow(&first, datagram.size, host->socket.first));
    host->socket.bytes -= datagram.size;
    mrc_engine_receive(host->engine, &datagram);
}

static enum mrc_send_outcome send_burst(struct mrc_sim *sim, struct mrc_sim_host *host,
                                        const struct mrc_burst *burst) {
    const struct mrc_transmit *transmit = &burst->transmit;
    struct mrc_sim_packet envelope = {.source = host->index,
                                      .flow_label = transmit->flow_label,
                                      .source_port = transmit->source_port,
                                      .hop = MRC_SIM_HOST_TO_LEAF,
                                      .traffic_class = transmit->traffic_class};
    /* Planes do not meet, so there is no route from one's device to another's address. */
    bool routed = mrc_sim_locate(sim, &transmit->route.remote, &envelope.target, &envelope.plane) &&
                  (!transmit->route.device || transmit->route.device == envelope.plane + 1U);
    struct mrc_sim_port *port =
        routed ? mrc_sim_port_at(sim, MRC_SIM_HOST_TO_LEAF, envelope.plane, host->index) : NULL;
    if (!port || port->impairments.link_down)
        return MRC_SEND_UNREACHABLE;
    if (mrc_sim_ip_size(sim, transmit->stride) > sim->config.mtu)
        return MRC_SEND_TOO_BIG;
    if (mrc_sim_nic_is_full(sim, port, transmit->traffic_class))
        return MRC_SEND_BLOCKED;
    envelope.spine = mrc_sim_choose_spine(sim, &envelope, burst);
    for (size_t at = 0; at < transmit->size; at += transmit->stride) {
        size_t size = mrc_min(transmit->stride, transmit->size - at);
        struct mrc_sim_packet *packet = mrc_sim_packet_pack(&envelope, transmit->data + at, size);
        if (!packet) {
            mrc_sim_stop(sim, MRC_SIM_NO_MEMORY);
            break;
        }
        sim->counters.sent++;
        mrc_sim_port_accept(sim, port, packet);
    }
    return MRC_SEND_DONE;
}

/* False if the engine has more to send. */
static bool transmit_all(struct mrc_sim *sim, struct mrc_sim_host *host) {
    for (unsigned bursts = 0; bursts < MAX_BURSTS_PER_TURN; bursts++) {
        struct mrc_burst burst;
        mrc_engine_flush(host->engine);
        if (!mrc_engine_plan(host->engine, &burst))
            return true;
        mrc_burst_seal(&burst, sim->buffer);
        enum mrc_send_outcome outcome = send_burst(sim, host, &burst);
        sim->counters.refused += outcome != MRC_SEND_DONE;
        mrc_engine_sent(host->engine, &burst, outcome);
    }
    return false;
}

/* Time always moves on, so an engine that spins uses up its events instead of hanging the run. */
static void set_timer(struct mrc_sim *sim, struct mrc_sim_host *host, uint64_t deadline_ns) {
    if (deadline_ns >= MRC_NEVER / MRC_SIM_NANOSECOND)
        return;
    uint64_t time = mrc_max(deadline_ns, mrc_sim_now(sim) + 1) * MRC_SIM_NANOSECOND;
    if (time < host->timer_at) {
        host->timer_at = time;
        mrc_sim_schedule(sim, time, MRC_SIM_HOST_TIMER, host);
    }
}

void mrc_sim_host_turn(struct mrc_sim *sim, struct mrc_sim_host *host) {
    if (host->paused)
        return;
    struct mrc_engine *engine = mrc_sim_engine(sim, host->index);
    uint32_t limit = sim->config.engine.receive_buffer;
    if (limit)
        mrc_engine_set_pressure(engine, (double)host->socket.bytes / limit, host->overflowed);
    host->overflowed = false;
    mrc_garbage_free(mrc_engine_take_garbage(engine));
    while (host->socket.first)
        receive_datagram(sim, host);
    mrc_engine_run_timers(engine);
    if (sim->application)
        sim->application(sim->owner, host->index);
    set_timer(sim, host, transmit_all(sim, host) ? mrc_engine_deadline(engine) : 0);
}
