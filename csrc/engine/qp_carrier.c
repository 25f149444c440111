#include "engine/qp_carrier.h"

#include "engine/state.h"

static struct mrc_requester *requester_of(const struct mrc_carrier *carrier) {
    return &MRC_CONN_OF(carrier, carrier)->requester;
}

static struct mrc_carrier_room room(const struct mrc_carrier *carrier) {
    const struct mrc_requester *requester = requester_of(carrier);
    return (struct mrc_carrier_room){.wants_data = mrc_requester_wants_data(requester),
                                     .immediates = requester->immediate_limit - requester->immediates};
}

static bool push(struct mrc_carrier *carrier, const struct mrc_message *message) {
    return mrc_requester_push(requester_of(carrier), message);
}

static struct mrc_message *pop(struct mrc_carrier *carrier, enum mrc_pop which) {
    struct mrc_requester *requester = requester_of(carrier);
    const struct mrc_conn *connection = MRC_CONN_OF(carrier, carrier);
    /* A peer may report packets before it finds that their pages are gone. */
    bool arrived_counts = which == MRC_POP_ARRIVED && connection->close_reason != MRC_END_FAULT;
    struct mrc_message *message = mrc_requester_pop(requester, which == MRC_POP_ANY ? requester->end
                                                               : arrived_counts     ? requester->sacked
                                                                                    : requester->acked);
    if (message)
        mrc_engine_fence(connection->engine);
    return message;
}

static struct mrc_message *peek(const struct mrc_carrier *carrier, uint64_t index) {
    const struct mrc_requester *requester = requester_of(carrier);
    uint64_t number = requester->first_message + index;
    mrc_engine_fence(MRC_CONN_OF(carrier, carrier)->engine);
    return number < requester->end_message ? mrc_requester_message(requester, number) : NULL;
}

static uint64_t progress_at(const struct mrc_carrier *carrier) {
    return requester_of(carrier)->progress_at;
}

static uint64_t round_trip(const struct mrc_carrier *carrier) {
    const struct mrc_paths *paths = &MRC_CONN_OF(carrier, carrier)->qp.paths;
    uint64_t shortest = paths->plane_count ? MRC_NEVER : 0;
    for (unsigned index = 0; index < paths->plane_count; index++)
        shortest = mrc_min(shortest, paths->planes[index].delay.base_rtt);
    return shortest;
}

const struct mrc_carrier_ops mrc_qp_carrier = {room, push, pop, peek, progress_at, round_trip, NULL};
