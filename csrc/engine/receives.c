/* The calls on receives that outlast their posting, and the copying that those can leave to be done. */
#include "engine/state.h"
#include "message/inbox.h"

#include <stdlib.h>

int mrc_connection_set_mode(struct mrc_connection *connection, struct mrc_op *op,
                            enum mrc_receive_mode mode) {
    return mrc_inbox_set_mode(&connection->channel, op, mode);
}

int mrc_connection_claim(struct mrc_connection *connection, struct mrc_op *op) {
    return mrc_inbox_claim(&connection->channel, op);
}

void mrc_connection_collect(struct mrc_connection *connection, struct mrc_op *op) {
    mrc_inbox_collect(&connection->channel, op);
}

bool mrc_connection_advance(struct mrc_connection *connection, const struct mrc_op *op) {
    if (mrc_list_empty(&connection->engine->deferred.queues) || !mrc_op_is_receive(op) ||
        !mrc_inbox_advance(&connection->channel, op))
        return false;
    mrc_connection_touch(connection);
    return true;
}

bool mrc_connection_owes_answers(const struct mrc_connection *connection) {
    return mrc_connection_is_live(connection) && mrc_receiver_has_answers(&connection->receiver);
}

bool mrc_engine_run_deferred(struct mrc_engine *engine) {
    if (mrc_list_empty(&engine->deferred.queues))
        return false;
    mrc_connection_touch(MRC_CONNECTION_OF(mrc_inbox_run_deferred(&engine->deferred), channel));
    return true;
}

void *mrc_engine_take_garbage(struct mrc_engine *engine) {
    void *garbage = engine->deferred.garbage;
    engine->deferred.garbage = NULL;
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
