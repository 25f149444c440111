#include "engine/closing.h"

#include "engine/connection.h"
#include "ops/send_queue.h"

void mrc_conn_close(struct mrc_conn *connection, uint64_t linger_ns) {
    struct mrc_channel *channel = &connection->channel;
    if (linger_ns == 0 || !mrc_conn_is_live(connection)) {
        mrc_conn_end(connection, linger_ns ? MRC_END_CLOSED : MRC_END_ABORTED, MRC_END_TELLING);
        return;
    }
    if (!channel->closing)
        channel->progress_at = mrc_conn_now(connection);
    connection->liveness.linger_ns =
        mrc_min(linger_ns, channel->closing ? connection->liveness.linger_ns : MRC_NEVER / 2);
    channel->closing = true;
    mrc_conn_mark_dirty(connection);
}

void mrc_engine_close_all(struct mrc_engine *engine, uint64_t linger_ns) {
    engine->context.config.listening = false;
    MRC_EACH(link, &engine->members)
        mrc_conn_close(MRC_CONN_OF(link, member), linger_ns);
}

void mrc_conn_release(struct mrc_conn *connection) {
    connection->held = false;
    connection->released = true;
    if (connection->phase == MRC_ENDED)
        mrc_conn_destroy(connection);
    else
        mrc_conn_mark_dirty(connection);
}

uint64_t mrc_closing_deadline(const struct mrc_conn *connection) {
    const struct mrc_channel *channel = &connection->channel;
    return channel->closing ? mrc_channel_progress_at(channel) + connection->liveness.linger_ns : MRC_NEVER;
}

void mrc_closing_run(struct mrc_conn *connection) {
    struct mrc_channel *channel = &connection->channel;
    if (connection->released && !channel->closing && connection->phase == MRC_ESTABLISHED) {
        if (channel->peer_released) {
            mrc_conn_close(connection, connection->engine->context.config.peer_timeout_ns);
        } else if (!connection->told_released && mrc_send_queue_is_idle(channel)) {
            connection->told_released = true;
            mrc_send_queue_control(channel, &(struct mrc_record){.type = MRC_RECORD_RELEASED});
        }
    }
    if (channel->closing &&
        (!mrc_channel_has_work(channel) || mrc_conn_now(connection) >= mrc_closing_deadline(connection)))
        mrc_conn_end(connection, MRC_END_CLOSED, MRC_END_TELLING);
}

void mrc_conn_take_losses(struct mrc_conn *connection, struct mrc_losses *losses) {
    struct mrc_channel *channel = &connection->channel;
    if (channel->abandoned && !connection->close_known) {
        if (losses->connections++ == 0)
            mrc_conn_get_info(connection, &losses->first);
        losses->operations += channel->abandoned;
        connection->close_known = true;
    }
}

void mrc_conn_acknowledge_close(struct mrc_conn *connection) {
    connection->close_known = true;
}

void mrc_engine_take_losses(struct mrc_engine *engine, struct mrc_losses *losses) {
    if (losses->connections == 0)
        losses->first = engine->losses.first;
    losses->connections += engine->losses.connections;
    losses->operations += engine->losses.operations;
    engine->losses = (struct mrc_losses){0};
    MRC_EACH(link, &engine->members)
        mrc_conn_take_losses(MRC_CONN_OF(link, member), losses);
}
