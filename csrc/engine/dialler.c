#include "engine/dialler.h"

#include "engine/backlog.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/key_exchange.h"
#include "engine/routing.h"
#include "util/address.h"

#include <errno.h>

enum {
    TABLE_ATTEMPTS = 4, /* before other NICs than the routing table's choice are tried */
    HELLOS_PER_ATTEMPT = 64,
    OWN_PORT = UINT16_MAX
};

static const uint64_t LONGEST_RETRY = 100 * MRC_MILLISECOND;
static const uint64_t REFUSAL_GRACE = 250 * MRC_MILLISECOND; /* for the other addresses of a refusing peer */

int mrc_engine_connect(struct mrc_engine *engine, const struct mrc_dial_plan *plan,
                       struct mrc_conn **result) {
    MRC_ASSERT(plan->count >= 1 && plan->count <= MRC_MAX_NICS + 1);
    if (!mrc_backlog_make_room(engine, true))
        return MRC_E_LIMIT;
    int status = mrc_conn_create(engine, result);
    if (status != MRC_OK)
        return status;
    struct mrc_conn *connection = *result;
    struct mrc_handshake *handshake = &connection->handshake;
    handshake->opening->plan = *plan;
    handshake->opening->started_at = handshake->retry_at = engine->context.now;
    handshake->deadline = engine->context.now + mrc_min(plan->timeout_ns, MRC_NEVER / 2);
    handshake->refusal = MRC_END_NO_ANSWER;
    connection->dialled = connection->held = true;
    connection->route = plan->targets[0].route;
    connection->qp.binding.port = plan->targets[0].port;
    /* Until the answer names the real one, this only picks the listener's engine thread. */
    connection->qp.peer_id = connection->qp.id >> 8;
    return MRC_OK;
}

static int route_to(const struct mrc_conn *connection, const struct mrc_target *target,
                    struct mrc_route *route) {
    *route = target->route;
    int error = mrc_route_resolve(connection->engine, route, target->route.device);
    const struct mrc_context *context = &connection->engine->context;
    unsigned slot = error ? MRC_NO_NIC : mrc_route_slot(context, route);
    return slot != MRC_NO_NIC && !context->nics[slot].up ? ENETDOWN : error;
}

/* Whether the user has named a way to the peer that is no tunnel, or has named the interfaces. One name may
 * have an address in each family. */
static bool names_other_ways(const struct mrc_conn *connection) {
    const struct mrc_context *context = &connection->engine->context;
    const struct mrc_dial_plan *plan = &connection->handshake.opening->plan;
    unsigned in_family[2] = {0}, others = 0;
    for (const struct mrc_target *target = plan->targets; target < plan->targets + plan->count; target++) {
        struct mrc_route route;
        if (route_to(connection, target, &route) != 0)
            continue;
        in_family[mrc_address_is_v4(&route.remote)]++;
        others += !mrc_route_is_tunnel(context, &route);
    }
    return context->config.restricted || (others && mrc_max(in_family[0], in_family[1]) > 1);
}

/* A bit for each target at this address and either port. */
static uint32_t targets_at(const struct mrc_dial_plan *plan, const struct mrc_address *address, uint16_t port,
                           uint16_t other_port) {
    uint32_t found = 0;
    for (unsigned index = 0; index < plan->count; index++) {
        const struct mrc_target *target = &plan->targets[index];
        if (mrc_address_equal(&target->route.remote, address) &&
            (target->port == port || target->port == other_port))
            found |= 1U << index;
    }
    return found;
}

static bool is_all(const struct mrc_opening *opening, uint32_t targets) {
    return targets && !(opening->routed_targets & ~targets);
}

static void give_up_soon(struct mrc_conn *connection) {
    struct mrc_handshake *handshake = &connection->handshake;
    handshake->deadline = mrc_min(handshake->deadline, mrc_conn_now(connection) + REFUSAL_GRACE);
}

/* A bystander that shares one of the peer's addresses has no say about the others. */
static void handle_wrong_endpoint(struct mrc_conn *connection, uint32_t targets) {
    struct mrc_handshake *handshake = &connection->handshake;
    struct mrc_opening *opening = handshake->opening;
    opening->wrong_targets |= targets;
    if (!opening->has_cookie &&
        (handshake->refusal == MRC_END_NO_ANSWER || handshake->refusal == MRC_END_UNREACHABLE))
        handshake->refusal = MRC_END_WRONG_ENDPOINT;
    if (is_all(opening, opening->wrong_targets))
        mrc_conn_end(connection, MRC_END_WRONG_ENDPOINT, MRC_END_BY_PEER);
}

static void handle_refusal(struct mrc_conn *connection, enum mrc_close_reason reason) {
    const struct mrc_opening *opening = connection->handshake.opening;
    connection->handshake.refusal = reason;
    /* An endpoint that is closing, or only dials, may be replaced by a listener before the deadline. */
    if (reason == MRC_END_NOT_LISTENING && opening->plan.retries)
        return;
    if (opening->plan.count > 1 && !(opening->plan.instance && opening->has_cookie))
        give_up_soon(connection);
    else
        mrc_conn_end(connection, reason, MRC_END_BY_PEER);
}

/* The grace lets an answer from elsewhere win, and a listener that is starting at the same moment. */
void mrc_dialler_port_closed(struct mrc_conn *connection, const struct mrc_setup *sent) {
    struct mrc_handshake *handshake = &connection->handshake;
    struct mrc_opening *opening = handshake->opening;
    if (sent->source_port != sent->own_port)
        return;
    if (handshake->refusal == MRC_END_NO_ANSWER)
        handshake->refusal = MRC_END_UNREACHABLE;
    opening->closed_targets |=
        targets_at(&opening->plan, &sent->destination, sent->destination_port, sent->destination_port);
    if (!opening->plan.retries && !opening->has_cookie &&
        is_all(opening, opening->closed_targets | opening->wrong_targets))
        give_up_soon(connection);
}

static void send_connect(struct mrc_conn *connection, uint8_t attempt) {
    const struct mrc_opening *opening = connection->handshake.opening;
    uint8_t body[MRC_CONNECT_HEADER_SIZE + sizeof opening->message];
    mrc_put64(body, opening->cookie);
    mrc_put24(body + 8, (uint8_t)connection->handshake.mode, 0);
    memcpy(body + MRC_CONNECT_HEADER_SIZE, opening->message, opening->message_size);
    mrc_control_send_to_peer(connection,
                             (struct mrc_setup){.type = MRC_SETUP_CONNECT,
                                                .attempt = attempt,
                                                .body = body,
                                                .body_size = MRC_CONNECT_HEADER_SIZE + opening->message_size},
                             opening->way);
}

/* A closed dialler takes no notice of what the listener says it is, so it cannot be talked down. */
static enum mrc_handshake_mode choose_mode(const struct mrc_security *security, bool listener_is_public) {
    if (security->closed || (security->key && !listener_is_public))
        return MRC_MODE_KEYED;
    return security->encrypts ? MRC_MODE_PUBLIC : MRC_MODE_BARE;
}

static bool write_offer(struct mrc_conn *connection, const struct mrc_hello *cookie) {
    struct mrc_handshake *handshake = &connection->handshake;
    bool unconfined = names_other_ways(connection);
    handshake->mode = handshake->opening->plan.has_key
                          ? MRC_MODE_KEYED
                          : choose_mode(&connection->engine->hooks.security, cookie->is_public);
    handshake->rtt =
        mrc_min(mrc_sub_sat(mrc_conn_now(connection) - handshake->opening->started_at, cookie->time),
                MRC_LONGEST_RTT);
    connection->confined =
        mrc_route_is_tunnel(&connection->engine->context, &connection->route) && !unconfined;
    struct mrc_params params = mrc_exchange_own_params(connection);
    params.unconfined = unconfined;
    params.rtt_us = (uint32_t)(handshake->rtt / MRC_MICROSECOND);
    return mrc_exchange_write_first(connection, &params);
}

static void handle_cookie(struct mrc_conn *connection, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram, const struct mrc_target *target) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_opening *opening = connection->handshake.opening;
    struct mrc_hello cookie = mrc_hello_decode(setup->body);
    struct mrc_route route = datagram->route;
    uint32_t pin = cookie.nic < MRC_MAX_NICS ? context->nics[cookie.nic].device : target->route.device;
    if (opening->answered_cookie || mrc_route_resolve(connection->engine, &route, pin) != 0 ||
        (connection->confined && !mrc_route_is_tunnel(context, &route)))
        return;
    mrc_exchange_note_peer(connection, setup, datagram);
    connection->route = route;
    if (!opening->has_cookie && !write_offer(connection, &cookie)) {
        mrc_conn_end(connection, MRC_END_MEMORY, MRC_END_QUIETLY);
        return;
    }
    /* Somebody is there after all. */
    if (!opening->has_cookie && connection->handshake.refusal == MRC_END_UNREACHABLE) {
        connection->handshake.refusal = MRC_END_NO_ANSWER;
        connection->handshake.deadline =
            opening->started_at + mrc_min(opening->plan.timeout_ns, MRC_NEVER / 2);
    }
    opening->way =
        mrc_way(context, &route, target->port, cookie.ev < context->config.ev_count ? cookie.ev : MRC_NO_EV);
    opening->cookie = cookie.subject;
    opening->has_cookie = opening->answered_cookie = true;
    send_connect(connection, setup->attempt);
}

static void handle_accept(struct mrc_conn *connection, const struct mrc_setup *setup,
                          const struct mrc_datagram *datagram) {
    const struct mrc_opening *opening = connection->handshake.opening;
    if (!opening->has_cookie ||
        (connection->confined && !mrc_route_is_tunnel(&connection->engine->context, &datagram->route)) ||
        !mrc_exchange_read_second(connection, setup))
        return;
    mrc_exchange_note_peer(connection, setup, datagram);
    if (mrc_route_same_ends(&opening->way.route, &datagram->route))
        connection->route = opening->way.route;
    connection->confined |= connection->peer_params.confined;
    connection->peer_tag = setup->source_tag;
    connection->qp.peer_id = setup->sqp;
    connection->handshake.deadline = opening->started_at + mrc_min(opening->plan.timeout_ns, MRC_NEVER / 2);
    mrc_conn_trust(connection);
}

void mrc_dialler_handle(struct mrc_conn *connection, const struct mrc_setup *setup,
                        const struct mrc_datagram *datagram) {
    MRC_ASSERT(connection->dialled && connection->phase == MRC_DIALLING);
    const struct mrc_opening *opening = connection->handshake.opening;
    uint32_t targets =
        targets_at(&opening->plan, &datagram->route.remote, datagram->source_port, setup->own_port);
    if (!targets)
        return;
    if (setup->type == MRC_SETUP_COOKIE) {
        handle_cookie(connection, setup, datagram, &opening->plan.targets[__builtin_ctz(targets)]);
    } else if (setup->type == MRC_SETUP_ACCEPT) {
        handle_accept(connection, setup, datagram);
    } else if (setup->type == MRC_SETUP_REFUSE && setup->reason != MRC_OPEN) {
        /* Once the right endpoint has sent a cookie, only it can refuse. */
        if (opening->plan.instance && opening->has_cookie &&
            !mrc_address_equal(&datagram->route.remote, &connection->route.remote))
            return;
        if (setup->reason == MRC_END_WRONG_ENDPOINT)
            handle_wrong_endpoint(connection, targets);
        else
            handle_refusal(connection, setup->reason);
    }
}

/* Even attempts leave from the endpoint's own port, and odd ones from an EV's. */
static void send_hello(struct mrc_conn *connection, const struct mrc_route *route, uint16_t port,
                       unsigned nic) {
    struct mrc_context *context = &connection->engine->context;
    const struct mrc_opening *opening = connection->handshake.opening;
    uint8_t attempt = (uint8_t)connection->handshake.attempts, body[MRC_HELLO_SIZE];
    int ev = attempt % 2 ? mrc_random_ev(context, route) : MRC_NO_EV;
    mrc_hello_encode(&(struct mrc_hello){.subject = opening->plan.instance,
                                         .time = context->now - opening->started_at,
                                         .ev = ev == MRC_NO_EV ? OWN_PORT : (uint16_t)ev,
                                         .nic = (uint8_t)nic},
                     body);
    mrc_control_send_to_peer(
        connection,
        (struct mrc_setup){
            .type = MRC_SETUP_HELLO, .attempt = attempt, .body = body, .body_size = sizeof body},
        mrc_way(context, route, port, ev));
}

/* A NIC may have a way of its own: by a rule for its source address, in a VRF, or as a neighbour. */
static unsigned greet_by_nics(struct mrc_conn *connection, const struct mrc_target *target,
                              uint32_t tried_device) {
    const struct mrc_context *context = &connection->engine->context;
    unsigned sent = 0;
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++) {
        const struct mrc_nic *nic = &context->nics[slot];
        struct mrc_route route = {.local = nic->address, .remote = target->route.remote};
        if (nic->up && !nic->hosted && nic->device != tried_device && mrc_address_is_usable(&nic->address) &&
            mrc_address_same_scope(&route.local, &route.remote) &&
            mrc_route_resolve(connection->engine, &route, nic->device) == 0) {
            send_hello(connection, &route, target->port, slot);
            sent++;
        }
    }
    return sent;
}

static unsigned greet(struct mrc_conn *connection, const struct mrc_target *target, int *error) {
    const struct mrc_context *context = &connection->engine->context;
    struct mrc_route route;
    *error = route_to(connection, target, &route);
    if (!*error)
        send_hello(connection, &route, target->port, MRC_NO_NIC);
    if (target->route.device || !mrc_address_is_zero(&target->route.local))
        return !*error;
    if (*error == ENETDOWN && mrc_route_is_tunnel(context, &route))
        return 0;
    if (*error)
        return greet_by_nics(connection, target, 0);
    if (route.pinning == MRC_WITHIN_HOST || mrc_route_is_tunnel(context, &route) ||
        (connection->handshake.attempts < TABLE_ATTEMPTS && !context->config.restricted))
        return 1;
    return 1 + greet_by_nics(connection, target, route.device);
}

void mrc_dialler_run_timers(struct mrc_conn *connection) {
    MRC_ASSERT(connection->phase == MRC_DIALLING);
    struct mrc_handshake *handshake = &connection->handshake;
    struct mrc_opening *opening = handshake->opening;
    const struct mrc_context *context = &connection->engine->context;
    if (context->now < handshake->retry_at)
        return;
    int error = 0;
    opening->routed_targets = 0;
    for (unsigned index = 0, sent = 0; index < opening->plan.count && sent < HELLOS_PER_ATTEMPT; index++) {
        unsigned hellos = greet(connection, &opening->plan.targets[index], &error);
        opening->routed_targets |= (uint32_t)(hellos > 0) << index;
        sent += hellos;
    }
    if (!opening->routed_targets || !connection->liveness.some_sent)
        connection->liveness.send_error = opening->routed_targets ? 0 : error;
    opening->answered_cookie = false;
    if (opening->has_cookie)
        send_connect(connection, (uint8_t)handshake->attempts);
    uint64_t interval = 5 * context->config.granularity_ns << mrc_min(handshake->attempts++ / 2, 16);
    handshake->retry_at = mrc_conn_book_retry(connection, mrc_min(interval, LONGEST_RETRY), MRC_RETRY_DIAL);
}
