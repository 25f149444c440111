#include "engine/backlog.h"

#include "engine/connection.h"
#include "engine/liveness.h"
#include "ops/send_queue.h"

static const uint64_t DROP_LOG_INTERVAL = 10 * MRC_SECOND;

void mrc_backlog_add(struct mrc_conn *connection) {
    mrc_backlog_remove(connection);
    mrc_link_before(&connection->engine->backlog, &connection->waiting);
    connection->engine->backlog_count++;
    connection->in_backlog = true;
}

void mrc_backlog_remove(struct mrc_conn *connection) {
    struct mrc_engine *engine = connection->engine;
    if (connection->in_backlog) {
        engine->backlog_count--;
        engine->deserted_backlog_count -= mrc_linked(&connection->deserted);
    } else if (mrc_linked(&connection->waiting)) {
        engine->half_open_count--;
    }
    connection->in_backlog = false;
    mrc_unlink(&connection->waiting);
    mrc_unlink(&connection->deserted);
}

void mrc_backlog_review(struct mrc_conn *connection) {
    struct mrc_engine *engine = connection->engine;
    bool live = mrc_conn_is_live(connection);
    bool dialler_let_go = connection->dialled ? connection->told_released : connection->channel.peer_released;
    if (mrc_linked(&connection->deserted) || !(live ? dialler_let_go : connection->in_backlog))
        return;
    mrc_link_before(connection->in_backlog ? &engine->deserted_backlog : &engine->deserted,
                    &connection->deserted);
    engine->deserted_backlog_count += connection->in_backlog;
}

struct mrc_conn *mrc_engine_accept(struct mrc_engine *engine) {
    engine->accepted_at = engine->context.now;
    if (!mrc_engine_has_backlog(engine))
        return NULL;
    struct mrc_conn *connection = MRC_CONN_OF(engine->backlog.next, waiting);
    mrc_backlog_remove(connection);
    mrc_backlog_review(connection);
    connection->held = true;
    return connection;
}

/* The peer is told once. If that is lost, its next ping gets a RESET. */
static void evict(struct mrc_conn *connection) {
    mrc_conn_end(connection, MRC_END_FULL, MRC_END_TELLING);
    if (connection->phase == MRC_CLOSING)
        mrc_liveness_run_timers(connection);
    mrc_conn_end(connection, MRC_END_FULL, MRC_END_QUIETLY);
    mrc_backlog_remove(connection);
}

static void log_drop(struct mrc_conn *connection) {
    struct mrc_engine *engine = connection->engine;
    if (engine->drop_logged_at && engine->context.now - engine->drop_logged_at < DROP_LOG_INTERVAL)
        return;
    engine->drop_logged_at = engine->context.now;
    mrc_context_log(&engine->context, (struct mrc_log_entry){.kind = MRC_EVENT_UNREAD_DROPPED,
                                                             .route = connection->route,
                                                             .connection = connection->qp.id});
}

/* What is unread is kept for an application that is accepting, however slowly: new peers are refused instead.
 */
static bool evict_unaccepted(struct mrc_engine *engine, bool only_open) {
    struct mrc_conn *oldest = NULL;
    MRC_EACH(link, &engine->deserted_backlog) {
        struct mrc_conn *connection = MRC_CONN_OF(link, deserted);
        if (only_open && connection->phase == MRC_ENDED)
            continue;
        if (!mrc_channel_has_unread(&connection->channel)) {
            evict(connection);
            return true;
        }
        oldest = oldest ? oldest : connection;
    }
    if (!oldest || (engine->accepted_at &&
                    engine->context.now - engine->accepted_at < engine->context.config.peer_timeout_ns))
        return false;
    log_drop(oldest);
    evict(oldest);
    return true;
}

static bool evict_idle(struct mrc_engine *engine) {
    MRC_EACH(link, &engine->deserted) {
        struct mrc_conn *connection = MRC_CONN_OF(link, deserted);
        if (mrc_conn_is_live(connection) && mrc_send_queue_is_idle(&connection->channel) &&
            !mrc_channel_has_work(&connection->channel) && mrc_responder_is_idle(&connection->responder)) {
            evict(connection);
            return true;
        }
    }
    return false;
}

bool mrc_backlog_make_room(struct mrc_engine *engine, bool dialling) {
    if (!dialling && engine->half_open_count >= MRC_MAX_BACKLOG)
        mrc_conn_end(MRC_CONN_OF(engine->half_open.next, waiting), MRC_END_FULL, MRC_END_QUIETLY);
    while (!dialling && engine->deserted_backlog_count >= MRC_MAX_BACKLOG)
        if (!evict_unaccepted(engine, false))
            return false;
    return engine->by_id.count < MRC_MAX_CONNECTIONS || evict_idle(engine) || evict_unaccepted(engine, true);
}
