#include "engine/courier.h"

#include "engine/candidates.h"

#include <stdlib.h>

struct queued_datagram {
    struct mrc_link link;
    struct mrc_transmit transmit;
    uint8_t data[];
};

static struct mrc_transmit *enqueue(struct mrc_engine *engine, size_t size) {
    if (engine->datagram_count >= MRC_MAX_QUEUED_DATAGRAMS)
        return NULL;
    struct queued_datagram *queued = malloc(sizeof *queued + size);
    if (!queued)
        return NULL;
    queued->transmit = (struct mrc_transmit){.data = queued->data, .plane = MRC_NO_PLANE};
    mrc_link_before(&engine->datagrams, &queued->link);
    engine->datagram_count++;
    return &queued->transmit;
}

static void copy(struct mrc_transmit *to, const struct mrc_transmit *from) {
    uint8_t *data = to->data;
    *to = *from;
    to->data = memcpy(data, from->data, from->size);
}

void mrc_courier_copy(struct mrc_engine *engine, const struct mrc_transmit *transmit) {
    struct mrc_transmit *queued = enqueue(engine, transmit->size);
    if (queued)
        copy(queued, transmit);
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

void mrc_courier_send(struct mrc_engine *engine, const struct mrc_setup *setup, const struct mrc_route *route,
                      uint16_t port) {
    struct mrc_context *context = &engine->context;
    struct mrc_transmit *transmit = enqueue(engine, mrc_setup_size(setup));
    if (!transmit)
        return;
    mrc_transmit_from(transmit, context, choose_ev(context, setup->attempt, route));
    transmit->route = *route;
    transmit->destination_port = port;
    /* Pings test what data will meet. */
    uint8_t dscp = setup->type == MRC_PING ? context->config.dscp.data : context->config.dscp.control;
    transmit->traffic_class = (uint8_t)(dscp << 2);
    mrc_setup_encode(transmit, setup, context->config.port);
}

void mrc_courier_tell(struct mrc_connection *connection, struct mrc_setup setup,
                      const struct mrc_route *route) {
    setup.dqp = connection->paths.peer_id;
    setup.sqp = connection->paths.id;
    setup.destination_tag = connection->peer_tag;
    setup.source_tag = connection->tag;
    mrc_courier_send(connection->engine, &setup, route, connection->paths.peer_port);
}

void mrc_courier_answer(struct mrc_engine *engine, struct mrc_setup answer, const struct mrc_setup *request,
                        const struct mrc_datagram *datagram) {
    bool translated = answer.reason == MRC_END_TRANSLATED;
    answer.attempt = translated ? 0 : request->attempt;
    answer.dqp = request->sqp;
    answer.sqp = request->dqp;
    answer.destination_tag = request->source_tag;
    answer.source_tag = request->destination_tag;
    mrc_courier_send(engine, &answer, &datagram->route,
                     translated ? datagram->source_port : request->own_port);
}

bool mrc_courier_transmit(struct mrc_engine *engine, struct mrc_transmit *transmit) {
    struct mrc_link *link = mrc_list_pop(&engine->datagrams);
    if (!link)
        return false;
    struct queued_datagram *queued = MRC_CONTAINER(link, struct queued_datagram, link);
    copy(transmit, &queued->transmit);
    engine->datagram_count--;
    free(queued);
    return true;
}

void mrc_courier_clear(struct mrc_engine *engine) {
    for (struct mrc_link *link; (link = mrc_list_pop(&engine->datagrams));)
        free(MRC_CONTAINER(link, struct queued_datagram, link));
    engine->datagram_count = 0;
}
