/* The simulator's life cycle and event loop. */
#include "sim/network.h"

#include <stdlib.h>

static size_t port_count(const struct mrc_sim *sim, unsigned hop) {
    return sim->config.planes * mrc_sim_ports_per_plane(sim, hop);
}

static bool create_ports(struct mrc_sim *sim, unsigned hop) {
    sim->ports[hop] = calloc(port_count(sim, hop) + 1, sizeof(struct mrc_sim_port));
    if (!sim->ports[hop])
        return false;
    for (size_t index = 0; index < port_count(sim, hop); index++) {
        struct mrc_sim_port *port = &sim->ports[hop][index];
        port->hop = (uint8_t)hop;
        port->delay = sim->config.link_delay_ns * MRC_SIM_NANOSECOND;
        mrc_sim_port_set_rate(port, sim->config.rates[hop]);
    }
    return true;
}

struct mrc_sim *mrc_sim_create(const struct mrc_sim_config *config) {
    struct mrc_sim *sim = calloc(1, sizeof *sim);
    if (!sim)
        return NULL;
    sim->config = *config;
    sim->now = MRC_SECOND * MRC_SIM_NANOSECOND; /* an engine's clock must be above 0 */
    sim->random_state = mrc_mix(config->seed);
    sim->leaves = (config->hosts + config->hosts_per_leaf - 1) / config->hosts_per_leaf;
    sim->hosts = calloc(config->hosts, sizeof *sim->hosts);
    bool built = sim->hosts != NULL;
    for (unsigned hop = 0; built && hop < MRC_SIM_HOPS; hop++)
        built = create_ports(sim, hop);
    for (uint32_t host = 0; built && host < config->hosts; host++)
        built = mrc_sim_host_init(sim, host);
    if (built)
        return sim;
    mrc_sim_destroy(sim);
    return NULL;
}

void mrc_sim_destroy(struct mrc_sim *sim) {
    for (uint32_t host = 0; sim->hosts && host < sim->config.hosts; host++) {
        if (sim->hosts[host].engine)
            mrc_engine_destroy(sim->hosts[host].engine);
        mrc_sim_queue_free(&sim->hosts[host].socket);
    }
    for (unsigned hop = 0; hop < MRC_SIM_HOPS; hop++) {
        for (size_t index = 0; sim->ports[hop] && index < port_count(sim, hop); index++) {
            mrc_sim_queue_free(&sim->ports[hop][index].ordinary);
            mrc_sim_queue_free(&sim->ports[hop][index].urgent);
        }
        free(sim->ports[hop]);
    }
    for (size_t index = 0; index < sim->agenda.count; index++)
        if (sim->agenda.entries[index].kind == MRC_SIM_PACKET_ARRIVES)
            free(sim->agenda.entries[index].subject);
    mrc_agenda_free(&sim->agenda);
    free(sim->hosts);
    free(sim);
}

void mrc_sim_schedule(struct mrc_sim *sim, uint64_t time, enum mrc_sim_event kind, void *subject) {
    if (mrc_agenda_add(&sim->agenda, time, kind, subject))
        return;
    if (kind == MRC_SIM_PACKET_ARRIVES)
        free(subject);
    mrc_sim_stop(sim, MRC_SIM_NO_MEMORY);
}

static void dispatch(struct mrc_sim *sim, enum mrc_sim_event kind, void *subject) {
    struct mrc_sim_host *host = subject;
    struct mrc_sim_port *port = subject;
    switch (kind) {
    case MRC_SIM_PACKET_ARRIVES:
        mrc_sim_forward(sim, subject);
        break;
    case MRC_SIM_PORT_FREE:
        port->scheduled = false;
        mrc_sim_port_drain(sim, port);
        break;
    case MRC_SIM_HOST_WAKES:
        host->waking = false;
        mrc_sim_host_turn(sim, host);
        break;
    case MRC_SIM_RIVAL_WAKES:
        mrc_sim_rival_wake(sim, subject);
        break;
    case MRC_SIM_HOST_TIMER:
        if (host->timer_at == sim->now) {
            host->timer_at = MRC_NEVER;
            mrc_sim_host_turn(sim, host);
        }
        break;
    }
}

enum mrc_sim_outcome mrc_sim_run(struct mrc_sim *sim, uint64_t until_ns, uint64_t max_events) {
    uint64_t until = until_ns * MRC_SIM_NANOSECOND;
    for (; sim->interruption == MRC_SIM_REACHED; max_events--) {
        if (mrc_agenda_next_time(&sim->agenda) > until) {
            sim->now = mrc_max(sim->now, until);
            return MRC_SIM_REACHED;
        }
        if (!max_events)
            return MRC_SIM_YIELDED;
        struct mrc_agenda_entry event = mrc_agenda_take(&sim->agenda);
        sim->now = event.time;
        sim->counters.events++;
        dispatch(sim, event.kind, event.subject);
    }
    if (sim->interruption == MRC_SIM_NO_MEMORY)
        return MRC_SIM_NO_MEMORY;
    sim->interruption = MRC_SIM_REACHED;
    return MRC_SIM_STOPPED;
}

void mrc_sim_stop(struct mrc_sim *sim, enum mrc_sim_outcome outcome) {
    if (sim->interruption != MRC_SIM_NO_MEMORY)
        sim->interruption = outcome;
}

void mrc_sim_set_application(struct mrc_sim *sim, mrc_sim_application *application, void *owner) {
    sim->application = application;
    sim->owner = owner;
}

uint64_t mrc_sim_now(const struct mrc_sim *sim) {
    return sim->now / MRC_SIM_NANOSECOND;
}

const struct mrc_sim_counters *mrc_sim_get_counters(const struct mrc_sim *sim) {
    return &sim->counters;
}

const struct mrc_sim_config *mrc_sim_get_config(const struct mrc_sim *sim) {
    return &sim->config;
}
