#include "engine/endpoint_ops.h"

#include "engine/candidates.h"
#include "engine/control_queue.h"
#include "engine/routing.h"
#include "path/health.h"
#include "util/address.h"

enum {
    RESPONSE_SIZE = 52,
    BARE_PROBES_PER_SECOND = 256
};

static const uint64_t PORT_STATUS_REFRESH = 250 * MRC_MILLISECOND;

static void send_packet(struct mrc_engine *engine, const struct mrc_packet *packet,
                        const struct mrc_route *route, uint16_t port) {
    struct mrc_burst burst;
    burst.transmit =
        (struct mrc_transmit){.route = *route,
                              .destination_port = port,
                              .traffic_class = (uint8_t)(engine->context.config.dscp.control << 2)};
    mrc_transmit_from(&burst.transmit, &engine->context, MRC_NO_EV);
    burst.protection = &mrc_icrc;
    burst.has_data = burst.translated = false;
    burst.count = burst.fragments.stride = 0;
    mrc_burst_add(&burst, packet);
    mrc_control_send_burst(engine, &burst);
}

static bool knows(const struct mrc_conn *connection, const struct mrc_address *address) {
    for (unsigned index = 0; mrc_conn_is_live(connection) && index < connection->discovery.count; index++) {
        const struct mrc_candidate *candidate = &connection->discovery.candidates[index];
        if (candidate->verified && mrc_address_equal(&candidate->route.remote, address))
            return true;
    }
    return false;
}

static bool is_connected(struct mrc_engine *engine, const struct mrc_address *address) {
    MRC_EACH(link, &engine->members)
        if (knows(MRC_CONN_OF(link, member), address))
            return true;
    return false;
}

static void answer_probe(struct mrc_engine *engine, const struct mrc_packet *request,
                         const struct mrc_datagram *datagram, uint16_t port) {
    uint64_t service = mrc_sub_sat(engine->context.now, datagram->arrived_at) / MRC_TICK_NS;
    uint64_t timestamp = !request->stamped        ? mrc_min(service, MRC_MAX_TICKS)
                         : request->private_stamp ? request->timestamp
                                                  : request->timestamp + service;
    struct mrc_packet response = {.opcode = MRC_ENDPOINT_RESPONSE,
                                  .dqp = MRC_ENDPOINT_QPN,
                                  .psn = request->psn,
                                  .timestamp = (uint16_t)timestamp,
                                  .endpoint.operation = request->endpoint.operation};
    /* It measures one plane, so it goes back by that. */
    struct mrc_route routes[2];
    unsigned count = mrc_routes_back(engine, &datagram->route, routes);
    if (count)
        send_packet(engine, &response, &routes[count - 1], port);
}

static void apply_port_status(struct mrc_engine *engine, const struct mrc_packet *request,
                              const struct mrc_datagram *datagram) {
    MRC_EACH(link, &engine->members) {
        struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (connection->qp.protection == &mrc_icrc && connection->qp.binding.port == datagram->source_port &&
            knows(connection, &datagram->route.remote)) {
            mrc_health_port_status(&connection->qp.paths, request->endpoint.port_mask);
            mrc_conn_mark_dirty(connection);
        }
    }
}

uint32_t mrc_endpoint_ops_handle(struct mrc_engine *engine, const struct mrc_packet *request, size_t size,
                                 const struct mrc_datagram *datagram) {
    const struct mrc_config *config = &engine->context.config;
    if (request->endpoint.operation == MRC_PORT_STATUS) {
        apply_port_status(engine, request, datagram);
        return mrc_other_shards(config);
    }
    if (request->endpoint.operation != MRC_EV_PROBE || !config->listening || datagram->source_port == 0 ||
        !mrc_address_is_usable(&datagram->route.remote) || !mrc_address_is_usable(&datagram->route.local) ||
        datagram->ev_port)
        return 0;
    if (engine->hooks.security.closed && !is_connected(engine, &datagram->route.remote))
        return mrc_other_shards(config);
    /* A probe as specified is shorter than its answer, so strangers could use those to amplify traffic. */
    uint64_t now = engine->context.now, *paid_until = &engine->context.bare_probes_paid_until;
    if (size >= RESPONSE_SIZE) {
        answer_probe(engine, request, datagram, datagram->source_port);
    } else if (*paid_until < now + MRC_SECOND) {
        *paid_until = mrc_max(*paid_until, now) + MRC_SECOND / BARE_PROBES_PER_SECOND;
        answer_probe(engine, request, datagram, config->port);
    }
    return 0;
}

void mrc_endpoint_ops_handle_port_status(struct mrc_conn *connection, const struct mrc_setup *setup) {
    MRC_EACH(link, &connection->engine->members) {
        struct mrc_conn *sibling = MRC_CONN_OF(link, member);
        if (sibling->peer == connection->peer) {
            mrc_health_port_status(&sibling->qp.paths, mrc_get32(setup->body));
            mrc_conn_mark_dirty(sibling);
        }
    }
}

/* The specification's packet is not authenticated, and does not survive translation. */
static void send_port_status(struct mrc_conn *connection, const struct mrc_candidate *candidate,
                             uint32_t mask) {
    if (connection->qp.protection == &mrc_icrc && !candidate->binding.passes.translated) {
        struct mrc_packet status = {.opcode = MRC_ENDPOINT_REQUEST,
                                    .dqp = MRC_ENDPOINT_QPN,
                                    .endpoint = {.operation = MRC_PORT_STATUS, .port_mask = mask}};
        send_packet(connection->engine, &status, &candidate->route, candidate->binding.port);
        return;
    }
    uint8_t body[4];
    mrc_put32(body, mask);
    mrc_control_send_to_peer(
        connection, (struct mrc_setup){.type = MRC_SETUP_PORT_STATUS, .body = body, .body_size = sizeof body},
        mrc_way_by(connection, candidate, false));
}

void mrc_endpoint_ops_refresh_port_status(struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_paths *paths = &connection->qp.paths;
    struct mrc_peer *peer = connection->peer;
    uint32_t mask = 0, unreachable = 0;
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        mask |= (uint32_t)(context->nics[slot].up && !context->drained[slot]) << (slot + 1);
    for (unsigned index = 0; index < paths->plane_count; index++)
        if (paths->planes[index].nic != MRC_NO_NIC)
            unreachable |= ~mask & 1U << (paths->planes[index].nic + 1);
    if (unreachable == peer->ports_down &&
        (!unreachable || context->now < peer->port_status_at + PORT_STATUS_REFRESH))
        return;
    peer->ports_down = unreachable;
    peer->port_status_at = context->now;
    for (unsigned index = 0, copies = 0; index < paths->plane_count && copies < 2; index++)
        if (paths->planes[index].state == MRC_PLANE_UP) {
            send_port_status(connection, mrc_candidate_of_plane(&connection->discovery, index), mask);
            copies++;
        }
}
