#include "engine/closing.h"

#include "engine/connection.h"
#include "message/outbox.h"

void mrc_connection_close(struct mrc_connection *connection, uint64_t linger_ns) {
    struct mrc_channel *channel = &connection->channel;
    if (linger_ns == 0 || !mrc_connection_is_live(connection)) {
        mrc_connection_end(connection, linger_ns ? MRC_END_CLOSED : MRC_END_ABORTED, MRC_END_TELLING);
        return;
    }
    if (!channel->closing)
        channel->progress_at = mrc_connection_now(connection);
    connection->liveness.linger_ns =
        mrc_min(linger_ns, channel->closing ? connection->liveness.linger_ns : MRC_NEVER / 2);
    channel->closing = true;
    mrc_connection_touch(connection);
}

void mrc_engine_close_all(struct mrc_engine *engine, uint64_t linger_ns) {
    engine->context.config.listening = false;
    MRC_EACH(link, &engine->members)
        mrc_connection_close(MRC_CONNECTION_OF(link, member), linger_ns);
}

void mrc_connection_release(struct mrc_connection *connection) {
    connection->held = false;
    connection->released = true;
    if (connection->phase == MRC_ENDED)
        mrc_connection_destroy(connection);
    else
        mrc_connection_touch(connection);
}

uint64_t mrc_closing_deadline(const struct mrc_connection *connection) {
    const struct mrc_channel *channel = &connection->channel;
    return channel->closing ? mrc_channel_progress_at(channel) + connection->liveness.linger_ns : MRC_NEVER;
}

void mrc_closing_run(struct mrc_connection *connection) {
    struct mrc_channel *channel = &connection->channel;
    if (connection->released && !channel->closing && connection->phase == MRC_ESTABLISHED) {
        if (channel->peer_released) {
            mrc_connection_close(connection, connection->engine->context.config.peer_timeout_ns);
        } else if (!connection->told_released && mrc_outbox_is_idle(channel)) {
            connection->told_released = true;
            mrc_outbox_control(channel, &(struct mrc_record){.type = MRC_RECORD_RELEASED});
        }
    }
    if (channel->closing && (!mrc_channel_has_work(channel) ||
                             mrc_connection_now(connection) >= mrc_closing_deadline(connection)))
        mrc_connection_end(connection, MRC_END_CLOSED, MRC_END_TELLING);
}

void mrc_connection_take_losses(struct mrc_connection *connection, struct mrc_losses *losses) {
    struct mrc_channel *channel = &connection->channel;
    if (channel->abandoned && !connection->ending_known) {
        if (losses->connections++ == 0)
            mrc_connection_get_info(connection, &losses->first);
        losses->operations += channel->abandoned;
        connection->ending_known = true;
    }
}

void mrc_connection_acknowledge_ending(struct mrc_connection *connection) {
    connection->ending_known = true;
}

void mrc_engine_take_losses(struct mrc_engine *engine, struct mrc_losses *losses) {
    if (losses->connections == 0)
        losses->first = engine->losses.first;
    losses->connections += engine->losses.connections;
    losses->operations += engine->losses.operations;
    engine->losses = (struct mrc_losses){0};
    MRC_EACH(link, &engine->members)
        mrc_connection_take_losses(MRC_CONNECTION_OF(link, member), losses);
}
