#include "engine/control_queue.h"

#include "engine/routing.h"

#include <stdlib.h>

enum {
    LARGEST_CONTROL_PACKET = 48 + MRC_MAX_TRAILER
};

struct queued_datagram {
    struct mrc_list link;
    struct mrc_transmit transmit;
    uint32_t connection;
    uint8_t data[];
};

static struct mrc_transmit *enqueue(struct mrc_engine *engine, uint32_t connection, size_t size) {
    MRC_ASSERT(size <= MRC_MAX_PACKET);
    if (engine->datagram_count >= MRC_MAX_QUEUED_DATAGRAMS)
        return NULL;
    struct queued_datagram *queued = malloc(sizeof *queued + size);
    if (!queued)
        return NULL;
    *queued = (struct queued_datagram){.transmit.data = queued->data, .connection = connection};
    mrc_link_before(&engine->datagrams, &queued->link);
    engine->datagram_count++;
    return &queued->transmit;
}

void mrc_control_send_burst(struct mrc_engine *engine, struct mrc_burst *burst) {
    MRC_ASSERT(burst->count == 1 && !burst->has_data);
    struct mrc_transmit *queued = enqueue(engine, 0, LARGEST_CONTROL_PACKET);
    if (!queued)
        return;
    mrc_burst_seal(burst, queued->data);
    *queued = burst->transmit;
}

bool mrc_ev_suits(const struct mrc_context *context, unsigned ev, const struct mrc_route *route) {
    uint32_t wanted = context->config.evs[ev].device;
    return !context->denied[ev] && (!wanted || wanted == route->device);
}

int mrc_random_ev(struct mrc_context *context, const struct mrc_route *route) {
    unsigned count = context->config.paths;
    uint64_t start = mrc_random_next(&context->shuffle_state) % count;
    for (unsigned step = 0; step < count; step++)
        if (mrc_ev_suits(context, (unsigned)((start + step) % count), route))
            return (int)((start + step) % count);
    return MRC_NO_EV;
}

struct mrc_transmit mrc_way(const struct mrc_context *context, const struct mrc_route *route, uint16_t port,
                            int ev) {
    struct mrc_transmit way = {.route = *route, .destination_port = port};
    mrc_transmit_from(&way, context, ev);
    return way;
}

struct mrc_transmit mrc_way_by(const struct mrc_conn *connection, const struct mrc_candidate *candidate,
                               bool sprayed) {
    struct mrc_context *context = &connection->engine->context;
    return mrc_way(context, &candidate->route, candidate->binding.port,
                   sprayed ? mrc_random_ev(context, &candidate->route) : MRC_NO_EV);
}

static void send_setup(struct mrc_engine *engine, struct mrc_conn *connection, const struct mrc_setup *setup,
                       struct mrc_transmit way) {
    struct mrc_transmit *transmit =
        enqueue(engine, connection ? connection->qp.id : 0, mrc_setup_size(setup));
    if (!transmit)
        return;
    way.data = transmit->data;
    *transmit = way;
    mrc_setup_encode(transmit, setup, engine->context.config.port, connection ? &connection->session : NULL);
}

struct mrc_setup mrc_control_address(const struct mrc_conn *connection, struct mrc_setup setup) {
    setup.dqp = connection->qp.peer_id;
    setup.sqp = connection->qp.id;
    setup.destination_tag = connection->peer_tag;
    setup.source_tag = connection->tag;
    return setup;
}

void mrc_control_send_to_peer(struct mrc_conn *connection, struct mrc_setup setup, struct mrc_transmit way) {
    setup = mrc_control_address(connection, setup);
    setup.sealed = mrc_setup_is_sealable(setup.type) && mrc_session_is_started(&connection->session);
    send_setup(connection->engine, connection, &setup, way);
}

/* The exact reverse of a request passes whatever keeps state. A filter that keeps none admits only the
 * dialler's own port, so one attempt in four goes there from an EV, in case the path between the own ports is
 * dead. */
bool mrc_way_back(struct mrc_engine *engine, const struct mrc_setup *request,
                  const struct mrc_datagram *datagram, struct mrc_transmit *way) {
    struct mrc_context *context = &engine->context;
    struct mrc_route routes[2];
    unsigned count = mrc_routes_back(engine, &datagram->route, routes);
    if (count == 0)
        return false;
    const struct mrc_route *route = &routes[(request->attempt + 1U) / 2 % count];
    if (request->attempt % 4 == 3 && !mrc_setup_is_translated(request, datagram, context->config.port))
        *way = mrc_way(context, route, request->own_port, mrc_random_ev(context, route));
    else
        *way = mrc_way(context, route, datagram->source_port, MRC_NO_EV);
    return true;
}

void mrc_control_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram) {
    struct mrc_transmit way;
    answer.attempt = request->attempt;
    answer.dqp = request->sqp;
    answer.sqp = request->dqp;
    answer.destination_tag = request->source_tag;
    answer.source_tag = request->destination_tag;
    if (mrc_way_back(engine, request, datagram, &way))
        send_setup(engine, NULL, &answer, way);
}

bool mrc_control_plan(struct mrc_engine *engine, struct mrc_burst *burst) {
    struct mrc_list *link = mrc_list_pop(&engine->datagrams);
    if (!link)
        return false;
    struct queued_datagram *queued = MRC_CONTAINER(link, struct queued_datagram, link);
    burst->transmit = queued->transmit;
    burst->protection = NULL;
    burst->connection = queued->connection;
    burst->plane = MRC_NO_PLANE;
    burst->has_data = false;
    memcpy(burst->bytes, queued->data, queued->transmit.size);
    engine->datagram_count--;
    free(queued);
    return true;
}

void mrc_control_clear(struct mrc_engine *engine) {
    for (struct mrc_list *link; (link = mrc_list_pop(&engine->datagrams));)
        free(MRC_CONTAINER(link, struct queued_datagram, link));
    engine->datagram_count = 0;
}
