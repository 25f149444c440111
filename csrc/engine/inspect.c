/* What an engine and its connections tell about themselves. */
#include "engine/missing_planes.h"

void mrc_conn_get_info(const struct mrc_conn *connection, struct mrc_connection_info *info) {
    *info = (struct mrc_connection_info){.route = connection->route,
                                         .peer_instance = connection->peer_params.instance,
                                         .id = connection->qp.id,
                                         .peer_port = connection->qp.binding.port,
                                         .close_reason = (uint8_t)connection->close_reason,
                                         .closed_by_peer = connection->closed_by_peer,
                                         .established = connection->established,
                                         .send_error = connection->liveness.send_error,
                                         .network_error = connection->liveness.network_error,
                                         .some_sent = connection->liveness.some_sent,
                                         .authenticated = connection->established &&
                                                          connection->handshake.mode == MRC_MODE_KEYED,
                                         .encrypted = connection->qp.protection == &mrc_encryption};
}

void mrc_conn_get_stats(const struct mrc_conn *connection, struct mrc_connection_stats *stats,
                        struct mrc_plane_stats *planes, struct mrc_path_stats *path_stats) {
    const struct mrc_paths *paths = &connection->qp.paths;
    *stats = connection->qp.stats;
    stats->pending = connection->channel.pending_count;
    stats->payload = paths->payload;
    stats->plane_count =
        (uint16_t)(paths->plane_count +
                   mrc_missing_planes_list(connection, planes ? planes + paths->plane_count : NULL));
    stats->path_count = paths->paths ? paths->context->config.ev_count : 0;
    mrc_paths_get_stats(paths, planes, path_stats);
}

const char *mrc_conn_audit(const struct mrc_conn *connection) {
    if (!mrc_conn_is_live(connection))
        return NULL;
    const struct mrc_responder *responder = &connection->responder;
    uint32_t placed = 0;
    for (size_t word = 0; word < MRC_WINDOW_WORDS; word++)
        placed += (uint32_t)__builtin_popcountll(responder->placed[word]);
    if (placed != responder->out_of_order)
        return "the packets held out of order";
    return mrc_requester_audit(&connection->requester);
}

struct mrc_op *mrc_engine_take_finished(struct mrc_engine *engine) {
    struct mrc_list *link = mrc_list_pop(&engine->channels.finished);
    return link ? MRC_CONTAINER(link, struct mrc_op, pending) : NULL;
}

bool mrc_engine_has_backlog(const struct mrc_engine *engine) {
    return engine->backlog_count > 0;
}

uint64_t mrc_engine_long_message_packets(const struct mrc_engine *engine) {
    return engine->context.long_message_packets;
}

void mrc_engine_log(struct mrc_engine *engine, struct mrc_log_entry entry) {
    mrc_context_log(&engine->context, entry);
}

bool mrc_engine_take_new_events(struct mrc_engine *engine) {
    bool any = engine->context.has_new_events;
    engine->context.has_new_events = false;
    return any;
}

size_t mrc_engine_get_events(const struct mrc_engine *engine, uint64_t first, struct mrc_log_entry *entries) {
    const struct mrc_context *context = &engine->context;
    first = mrc_max(first, mrc_sub_sat(context->event_count, MRC_MAX_EVENTS));
    size_t count = mrc_sub_sat(context->event_count, first);
    for (size_t index = 0; index < count; index++)
        entries[index] = context->events[(first + index) % MRC_MAX_EVENTS];
    return count;
}

void mrc_engine_add_stats(const struct mrc_engine *engine, struct mrc_endpoint_stats *stats) {
    stats->malformed_packets += engine->stats.malformed_packets;
    stats->unknown_packets += engine->stats.unknown_packets;
    stats->refused_connections += engine->stats.refused_connections;
    stats->connections += engine->by_id.count;
    stats->regions = engine->channels.regions.by_key.count;
}

size_t mrc_engine_count(const struct mrc_engine *engine) {
    return engine->by_id.count;
}

size_t mrc_engine_list(const struct mrc_engine *engine, uint32_t *ids, size_t capacity) {
    size_t count = 0;
    MRC_EACH(link, &engine->members) {
        const struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (count == capacity)
            break;
        if (connection->phase != MRC_ENDED)
            ids[count++] = connection->qp.id;
    }
    return count;
}

struct mrc_conn *mrc_engine_find(const struct mrc_engine *engine, uint32_t id) {
    return mrc_table_find(&engine->by_id, id);
}
