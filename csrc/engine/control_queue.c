#include "engine/control_queue.h"

#include "engine/candidates.h"

#include <stdlib.h>

enum {
    LARGEST_CONTROL_PACKET = 48 + MRC_MAX_TRAILER
};

struct queued_datagram {
    struct mrc_list link;
    struct mrc_transmit transmit;
    uint8_t data[];
};

static struct mrc_transmit *enqueue(struct mrc_engine *engine, size_t size) {
    MRC_ASSERT(size <= MRC_MAX_PACKET);
    if (engine->datagram_count >= MRC_MAX_QUEUED_DATAGRAMS)
        return NULL;
    struct queued_datagram *queued = malloc(sizeof *queued + size);
    if (!queued)
        return NULL;
    *queued = (struct queued_datagram){.transmit.data = queued->data};
    mrc_link_before(&engine->datagrams, &queued->link);
    engine->datagram_count++;
    return &queued->transmit;
}

void mrc_control_send_burst(struct mrc_engine *engine, struct mrc_burst *burst) {
    MRC_ASSERT(burst->count == 1 && !burst->has_data);
    struct mrc_transmit *queued = enqueue(engine, LARGEST_CONTROL_PACKET);
    if (!queued)
        return;
    mrc_burst_seal(burst, queued->data);
    *queued = burst->transmit;
}

/* Even attempts leave from the endpoint's own port, which is the only one that a translator's answers come
 * back to. Odd ones take an EV at random, so that no one dead path can stop them. */
static int choose_ev(struct mrc_context *context, uint8_t attempt, const struct mrc_route *route) {
    /* A routed dial names no device, but a profile's EVs belong to one. */
    uint32_t device = route->device;
    unsigned slot = device ? MRC_NO_NIC : mrc_nic_slot(context, &route->local);
    if (slot != MRC_NO_NIC)
        device = context->nics[slot].device;
    unsigned count = context->config.paths;
    uint64_t start = attempt % 2 ? mrc_random_next(&context->shuffle_state) % count : 0;
    for (unsigned step = 0; attempt % 2 && step < count; step++) {
        unsigned ev = (unsigned)((start + step) % count);
        uint32_t wanted = context->config.evs[ev].device;
        if (!context->denied[ev] && (!wanted || wanted == device))
            return (int)ev;
    }
    return MRC_NO_EV;
}

void mrc_control_send(struct mrc_engine *engine, const struct mrc_setup *setup, const struct mrc_route *route,
                      uint16_t port) {
    struct mrc_context *context = &engine->context;
    struct mrc_transmit *transmit = enqueue(engine, mrc_setup_size(setup));
    if (!transmit)
        return;
    mrc_transmit_from(transmit, context, choose_ev(context, setup->attempt, route));
    transmit->route = *route;
    transmit->destination_port = port;
    /* Pings test what data will meet. */
    uint8_t dscp = setup->type == MRC_SETUP_PING ? context->config.dscp.data : context->config.dscp.control;
    transmit->traffic_class = (uint8_t)(dscp << 2);
    mrc_setup_encode(transmit, setup, context->config.port);
}

struct mrc_setup mrc_control_address(const struct mrc_conn *connection, struct mrc_setup setup) {
    setup.dqp = connection->qp.peer_id;
    setup.sqp = connection->qp.id;
    setup.destination_tag = connection->peer_tag;
    setup.source_tag = connection->tag;
    return setup;
}

void mrc_control_send_to_peer(struct mrc_conn *connection, struct mrc_setup setup,
                              const struct mrc_route *route) {
    setup = mrc_control_address(connection, setup);
    mrc_control_send(connection->engine, &setup, route, connection->qp.peer_port);
}

void mrc_control_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram) {
    bool translated = answer.reason == MRC_END_TRANSLATED;
    answer.attempt = translated ? 0 : request->attempt;
    answer.dqp = request->sqp;
    answer.sqp = request->dqp;
    answer.destination_tag = request->source_tag;
    answer.source_tag = request->destination_tag;
    mrc_control_send(engine, &answer, &datagram->route,
                     translated ? datagram->source_port : request->own_port);
}

bool mrc_control_plan(struct mrc_engine *engine, struct mrc_burst *burst) {
    struct mrc_list *link = mrc_list_pop(&engine->datagrams);
    if (!link)
        return false;
    struct queued_datagram *queued = MRC_CONTAINER(link, struct queued_datagram, link);
    burst->transmit = queued->transmit;
    burst->protection = NULL;
    burst->connection = 0;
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
