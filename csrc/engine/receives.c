/* The calls on operations that outlast their posting, and the copying that those can leave to be done. */
#include "engine/connection.h"
#include "ops/tagged.h"

#include <stdlib.h>

int mrc_conn_set_mode(struct mrc_conn *connection, struct mrc_op *op, enum mrc_receive_mode mode) {
    mrc_engine_fence(connection->engine);
    return mrc_tagged_set_mode(&connection->channel, op, mode);
}

int mrc_conn_claim(struct mrc_conn *connection, struct mrc_op *op) {
    mrc_engine_fence(connection->engine);
    return mrc_tagged_claim(&connection->channel, op);
}

void mrc_conn_collect(struct mrc_conn *connection, struct mrc_op *op) {
    mrc_tagged_collect(&connection->channel, op);
}

void mrc_conn_withdraw(struct mrc_conn *connection, struct mrc_op *op) {
    mrc_conn_mark_dirty(connection);
    mrc_engine_fence(connection->engine);
    mrc_channel_withdraw(&connection->channel, op);
    if (connection->channel.failure) /* the copy could not be made */
        mrc_conn_end(connection, connection->channel.failure, MRC_END_TELLING);
}

bool mrc_conn_advance(struct mrc_conn *connection, const struct mrc_op *op) {
    if (mrc_list_empty(&connection->engine->channels.deferred) || !mrc_op_is_receive(op))
        return false;
    mrc_engine_fence(connection->engine);
    if (!mrc_tagged_advance(&connection->channel, op))
        return false;
    mrc_conn_mark_dirty(connection);
    return true;
}

bool mrc_engine_run_deferred(struct mrc_engine *engine) {
    if (mrc_list_empty(&engine->channels.deferred))
        return false;
    mrc_engine_fence(engine);
    mrc_conn_mark_dirty(MRC_CONN_OF(mrc_tagged_run_deferred(&engine->channels), channel));
    return true;
}

void *mrc_engine_take_garbage(struct mrc_engine *engine) {
    void *garbage = engine->channels.garbage;
    engine->channels.garbage = NULL;
    return garbage;
}

void mrc_garbage_free(void *garbage) {
    while (garbage) {
        void *next;
        memcpy(&next, garbage, sizeof next);
        free(garbage);
        garbage = next;
    }
}
