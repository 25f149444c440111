/* What an engine and its connections tell about themselves. */
#include "engine/state.h"

void *mrc_connection_owner(const struct mrc_connection *connection) {
    return connection->engine->owner;
}

void mrc_connection_get_info(const struct mrc_connection *connection, struct mrc_connection_info *info) {
    *info = (struct mrc_connection_info){.route = connection->route,
                                         .peer_instance = connection->peer_offer.instance,
                                         .id = connection->paths.id,
                                         .peer_port = connection->paths.peer_port,
                                         .ending = (uint8_t)connection->ending,
                                         .ended_by_peer = connection->ended_by_peer,
                                         .established = connection->established};
}

void mrc_connection_get_stats(const struct mrc_connection *connection, struct mrc_connection_stats *stats,
                              struct mrc_plane_stats *planes, struct mrc_path_stats *path_stats) {
    const struct mrc_paths *paths = &connection->paths;
    *stats = paths->totals;
    stats->pending = connection->channel.pending_count;
    stats->payload = paths->payload;
    stats->plane_count = paths->plane_count;
    stats->path_count = paths->paths ? paths->context->config.ev_count : 0;
    mrc_paths_get_stats(paths, planes, path_stats);
}

const char *mrc_connection_audit(const struct mrc_connection *connection) {
    if (!mrc_connection_is_live(connection))
        return NULL;
    const struct mrc_receiver *receiver = &connection->receiver;
    uint32_t placed = 0;
    for (size_t word = 0; word < MRC_WINDOW_WORDS; word++)
        placed += (uint32_t)__builtin_popcountll(receiver->placed[word]);
    if (placed != receiver->out_of_order)
        return "the packets held out of order";
    if (connection->channel.outbox.mailbox_used > MRC_MAILBOX_SIZE)
        return "the space in the peer's mailbox";
    return mrc_sender_audit(&connection->sender);
}

bool mrc_engine_has_finished(const struct mrc_engine *engine) {
    return engine->completions.first != engine->completions.end;
}

size_t mrc_engine_take_finished(struct mrc_engine *engine, uint64_t *watches, size_t capacity) {
    return mrc_completions_take(&engine->completions, watches, capacity);
}

bool mrc_engine_has_backlog(const struct mrc_engine *engine) {
    return engine->backlog_count > 0;
}

struct mrc_context *mrc_engine_context(struct mrc_engine *engine) {
    return &engine->context;
}

void mrc_engine_add_stats(const struct mrc_engine *engine, struct mrc_endpoint_stats *stats) {
    stats->malformed_packets += engine->stats.malformed_packets;
    stats->unknown_packets += engine->stats.unknown_packets;
    stats->refused_connections += engine->stats.refused_connections;
    stats->connections += engine->by_id.count;
    stats->regions = engine->regions.by_key.count;
}

size_t mrc_engine_list(const struct mrc_engine *engine, uint32_t *ids, size_t capacity) {
    size_t count = 0;
    MRC_EACH(link, &engine->members) {
        const struct mrc_connection *connection = MRC_CONNECTION_OF(link, member);
        if (count == capacity)
            break;
        if (connection->phase != MRC_ENDED)
            ids[count++] = connection->paths.id;
    }
    return count;
}

struct mrc_connection *mrc_engine_find(const struct mrc_engine *engine, uint32_t id) {
    return mrc_table_find(&engine->by_id, id);
}
