#include "engine/ping.h"

#include "engine/candidates.h"
#include "engine/control_queue.h"
#include "engine/routing.h"
#include "path/select.h"
#include "util/address.h"
#include "util/siphash.h"

static const uint64_t PING_LIFETIME = 2 * MRC_LONGEST_RTT;

/* Sets where a ping goes. False if there is no such place. */
static bool find_target(const struct mrc_candidate *candidate, const struct mrc_ping *ping,
                        struct mrc_address *address, uint16_t *port) {
    const struct mrc_pinholes *pinholes = candidate->binding.pinholes;
    *address = candidate->route.remote;
    *port = candidate->binding.port;
    if (ping->flags & MRC_PING_TO_NEW_ADDRESS) {
        *address = candidate->new_address;
        *port = candidate->new_port;
    } else if (ping->flags & MRC_PING_TO_PINHOLE) {
        *port = pinholes && ping->pinhole < MRC_MAX_PINHOLES ? pinholes->ports[ping->pinhole] : 0;
    }
    return *port;
}

/* Hides a ping's time from all who do not receive at that address and port, so that a peer cannot forge the
 * answer for a third host. */
static uint64_t time_mask(const struct mrc_conn *connection, const struct mrc_address *address,
                          uint16_t port) {
    uint64_t words[] = {mrc_get64(address->bytes), mrc_get64(address->bytes + 8), connection->tag, port};
    return mrc_siphash(connection->engine->cookie_key, words, sizeof words / sizeof *words);
}

/* A pinhole is opened from an EV whose socket this engine's thread reads. */
static int ev_for_pinhole(const struct mrc_context *context, const struct mrc_route *route,
                          unsigned pinhole) {
    const struct mrc_config *config = &context->config;
    for (unsigned ev = config->shard; ev < config->ev_count; ev += config->shard_count)
        if (mrc_ev_suits(context, ev, route) && pinhole-- == 0)
            return (int)ev;
    return MRC_NO_EV;
}

void mrc_ping_send(struct mrc_conn *connection, const struct mrc_candidate *candidate, struct mrc_ping ping,
                   bool retry) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_transmit way = mrc_way_by(connection, candidate, ping.flags & MRC_PING_SPRAYED);
    if (ping.flags & MRC_PING_OPENS_PINHOLE) {
        mrc_transmit_from(&way, context, ev_for_pinhole(context, &way.route, ping.pinhole));
        if (way.ev == MRC_NO_EV)
            return;
    }
    /* A size that is lost on a dead path tells nothing. */
    if (ping.payload && way.ev != MRC_NO_EV && candidate->doubted) {
        struct mrc_paths *paths = &connection->qp.paths;
        mrc_transmit_from(&way, context, mrc_paths_reply_ev(paths, &paths->planes[candidate->plane], true));
    }
    if (mrc_candidate_is_down(connection, candidate) ||
        !find_target(candidate, &ping, &way.route.remote, &way.destination_port))
        return;
    uint8_t body[MRC_PING_SIZE];
    way.traffic_class = ping.traffic_class;
    ping.time = context->now ^ time_mask(connection, &way.route.remote, way.destination_port);
    ping.pair = (uint8_t)(candidate - connection->discovery.candidates);
    ping.generation = connection->peer_params.addresses.generation;
    mrc_ping_encode(&ping, body);
    size_t size = ping.payload ? mrc_write_packet_size(connection->qp.protection, ping.payload, true) : 0;
    mrc_control_send_to_peer(connection,
                             (struct mrc_setup){.type = MRC_SETUP_PING,
                                                .attempt = retry,
                                                .body = body,
                                                .body_size = sizeof body,
                                                .padded_size = size},
                             way);
}

void mrc_ping_as_data(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint16_t payload,
                      bool retry) {
    uint8_t data = (uint8_t)(connection->engine->context.config.dscp.data << 2 | MRC_ECN_ECT0);
    mrc_ping_send(connection, candidate,
                  (struct mrc_ping){.payload = payload,
                                    .flags = candidate->binding.passes.spraying ? MRC_PING_SPRAYED : 0,
                                    .traffic_class = mrc_binding_class(&candidate->binding, data)},
                  retry);
}

struct mrc_candidate *mrc_ping_match(struct mrc_conn *connection, const struct mrc_ping *pong,
                                     uint64_t *sent_at) {
    struct mrc_address address;
    uint16_t port;
    if (pong->pair >= connection->discovery.count)
        return NULL;
    struct mrc_candidate *candidate = &connection->discovery.candidates[pong->pair];
    if (!find_target(candidate, pong, &address, &port))
        return NULL;
    *sent_at = pong->time ^ time_mask(connection, &address, port);
    return mrc_conn_now(connection) - *sent_at <= PING_LIFETIME ? candidate : NULL;
}

/* A ping from the peer's own port shows where that is now. Where we send data, it has to prove it first. */
static void follow(struct mrc_conn *connection, struct mrc_candidate *candidate,
                   const struct mrc_datagram *datagram, bool challenges) {
    if (mrc_address_equal(&candidate->route.remote, &datagram->route.remote) &&
        candidate->binding.port == datagram->source_port)
        return;
    if (!candidate->answered) {
        candidate->route.remote = datagram->route.remote;
        candidate->binding.port = datagram->source_port;
        return;
    }
    candidate->new_address = datagram->route.remote;
    candidate->new_port = datagram->source_port;
    if (challenges)
        mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = MRC_PING_TO_NEW_ADDRESS}, false);
}

static unsigned merit(const struct mrc_conn *connection, const struct mrc_candidate *candidate,
                      const struct mrc_route *arrival) {
    bool works = candidate->answered && !candidate->misses && !mrc_candidate_is_down(connection, candidate);
    return 1 + (candidate->route.device == arrival->device) + 2 * (candidate->plane != MRC_NO_PLANE) +
           4 * works;
}

/* Several may join the same two addresses, by different uplinks. */
static struct mrc_candidate *identify(struct mrc_conn *connection, const struct mrc_setup *setup,
                                      const struct mrc_datagram *datagram) {
    const struct mrc_route *arrival = &datagram->route;
    bool from_own_port = setup->source_port == setup->own_port && !datagram->ev_port;
    struct mrc_candidate *best = NULL;
    MRC_EACH_CANDIDATE(candidate, &connection->discovery) {
        if (!mrc_candidate_joins(candidate, arrival, &setup->source) ||
            mrc_address_is_v4(&candidate->route.remote) != mrc_address_is_v4(&arrival->remote))
            continue;
        if (from_own_port)
            follow(connection, candidate, datagram, candidate->plane != MRC_NO_PLANE || !best);
        else if (!mrc_address_equal(&candidate->route.remote, &arrival->remote))
            continue;
        if (!candidate->routable)
            mrc_candidate_resolve(connection, candidate);
        if (candidate->routable &&
            (!best || merit(connection, candidate, arrival) > merit(connection, best, arrival)))
            best = candidate;
    }
    if (best || datagram->ev_port)
        return best;
    if (!from_own_port && mrc_setup_is_translated(setup, datagram, connection->engine->context.config.port))
        return NULL;
    return mrc_candidates_learn(connection, arrival, &setup->source,
                                from_own_port ? datagram->source_port : setup->own_port);
}

static void write_pong(const struct mrc_conn *connection, const struct mrc_setup *setup, struct mrc_ping pong,
                       const struct mrc_datagram *datagram, uint8_t *body) {
    const struct mrc_context *context = &connection->engine->context;
    unsigned slot = mrc_route_slot(context, &datagram->route);
    unsigned owner = mrc_nic_slot(context, &datagram->route.local);
    /* The host's own address is reached by whichever uplink a path hashes to. */
    if (owner != MRC_NO_NIC && context->nics[owner].hosted)
        slot = MRC_NO_NIC;
    else if (slot == MRC_NO_NIC)
        slot = owner;
    pong.port_number = slot == MRC_NO_NIC ? 0 : (uint8_t)(slot + 1);
    pong.device = slot == MRC_NO_NIC ? MRC_NO_DEVICE : mrc_nic_number(context, slot);
    pong.generation = connection->peer_params.addresses.generation;
    if (mrc_setup_is_translated(setup, datagram, context->config.port))
        pong.flags |= MRC_PING_TRANSLATED;
    mrc_ping_encode(&pong, body);
}

struct mrc_candidate *mrc_ping_answer(struct mrc_conn *connection, const struct mrc_setup *setup,
                                      const struct mrc_ping *ping, const struct mrc_datagram *datagram) {
    struct mrc_context *context = &connection->engine->context;
    struct mrc_candidate *candidate = identify(connection, setup, datagram);
    if (!candidate || ping->flags & MRC_PING_OPENS_PINHOLE)
        return candidate;
    uint8_t body[MRC_PING_SIZE];
    struct mrc_setup pong = {.type = MRC_SETUP_PONG, .body = body, .body_size = sizeof body};
    write_pong(connection, setup, *ping, datagram, body);
    bool sprayed = setup->source_port != setup->own_port || datagram->ev_port;
    uint16_t port = sprayed ? candidate->binding.port : datagram->source_port;
    bool moved = port != candidate->binding.port ||
                 !mrc_address_equal(&candidate->route.remote, &datagram->route.remote);
    bool sprays = sprayed && candidate->binding.passes.spraying;
    struct mrc_route routes[2] = {candidate->route};
    routes[0].remote = datagram->route.remote;
    unsigned count = 1;
    if (!moved && !connection->confined && merit(connection, candidate, &datagram->route) <= 4)
        count = mrc_routes_back(connection->engine, &datagram->route, routes);
    for (unsigned index = 0; index < count; index++) {
        if (!sprays || setup->attempt)
            mrc_control_send_to_peer(connection, pong, mrc_way(context, &routes[index], port, MRC_NO_EV));
        /* The path between the own ports may be dead, and a firewall may admit no EV of ours. */
        if (setup->attempt && setup->source_port != setup->own_port && !sprays)
            mrc_control_send_to_peer(connection, pong,
                                     mrc_way(context, &routes[index], datagram->source_port, MRC_NO_EV));
        if (!moved && (sprays || setup->attempt))
            mrc_control_send_to_peer(
                connection, pong,
                mrc_way(context, &routes[index], port, mrc_random_ev(context, &routes[index])));
    }
    return candidate;
}
