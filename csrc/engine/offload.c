/* What lets a driver do the work on each byte, and its system calls, without holding the engine. */
#include "engine/state.h"

void mrc_engine_get_opener(const struct mrc_engine *engine, const struct mrc_datagram *datagram,
                           struct mrc_opener *opener) {
    const struct mrc_conn *connection =
        datagram->size > MRC_BTH_SIZE && mrc_opcode_is_write(datagram->data[0])
            ? mrc_engine_find(engine, mrc_get24(datagram->data + 4))
            : NULL;
    opener->protection = connection && mrc_conn_is_live(connection) ? connection->qp.protection : NULL;
    if (!opener->protection)
        return;
    opener->key = *mrc_session_receive_key(&connection->session);
    opener->epoch = connection->session.receive_epoch;
    opener->tag = connection->tag;
    opener->connection = connection->qp.id;
    opener->port = engine->context.config.port;
}

void mrc_engine_fence(struct mrc_engine *engine) {
    for (uint32_t id; engine->hooks.fence && (id = engine->hooks.fence(engine->hooks.owner));) {
        struct mrc_conn *connection = mrc_engine_find(engine, id);
        if (!connection || !mrc_conn_is_live(connection))
            continue;
        connection->misplaced = true;
        mrc_channel_fail(&connection->channel, MRC_END_FAULT);
        mrc_conn_mark_dirty(connection);
    }
}

bool mrc_engine_get_receipt(const struct mrc_engine *engine, const struct mrc_burst *burst,
                            struct mrc_receipt *receipt) {
    MRC_ASSERT(burst->has_data);
    const struct mrc_conn *connection = mrc_engine_find(engine, burst->connection);
    *receipt = (struct mrc_receipt){.tag = connection->tag,
                                    .end_psn = connection->requester.next,
                                    .resent = connection->qp.stats.packets_resent,
                                    .connection = burst->connection};
    /* Resends come first in a burst. */
    return !burst->packets[0].packet.retransmit;
}

/* With no resend since, whatever has arrived is the transmission that the receipt is for. */
enum mrc_fate mrc_engine_fate(const struct mrc_engine *engine, const struct mrc_receipt *receipt) {
    const struct mrc_conn *connection = mrc_engine_find(engine, receipt->connection);
    if (!connection || connection->tag != receipt->tag || !mrc_conn_is_live(connection) ||
        connection->qp.stats.packets_resent != receipt->resent)
        return MRC_FATE_UNKNOWN;
    return connection->requester.sacked >= receipt->end_psn ? MRC_FATE_ARRIVED : MRC_FATE_IN_FLIGHT;
}

bool mrc_engine_has_finished(const struct mrc_engine *engine) {
    return !mrc_list_empty(&engine->channels.finished);
}
