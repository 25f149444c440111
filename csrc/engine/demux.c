/* Checks each packet that arrives, and hands it to its connection. */
#include "engine/addresses.h"
#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/dialler.h"
#include "engine/discovery.h"
#include "engine/endpoint_ops.h"
#include "engine/fragments.h"
#include "engine/listener.h"
#include "engine/liveness.h"
#include "engine/routing.h"
#include "ops/send_queue.h"
#include "qp/recovery.h"
#include "util/address.h"

#include <errno.h>

/* What the packets of one datagram are likely to share. */
struct reception {
    struct mrc_engine *engine;
    const struct mrc_datagram *datagram;
    struct mrc_datagram answerable; /* the same, with the route by which to answer */
    struct mrc_arrival arrival;
    struct mrc_envelope envelope;
    struct mrc_conn *connection; /* of the previous packet, if it came by a verified route */
    uint64_t opened;             /* the datagram's, from this packet on */
    uint8_t trim_reason;
};

static uint32_t foreign_shard(const struct mrc_config *config, uint32_t id) {
    unsigned shard = mrc_shard_of(id, config->shard_count);
    return shard == config->shard ? 0 : 1U << shard;
}

/* It is from the peer, as far as the connection's protection can tell. */
static void handle_from_peer(struct mrc_conn *connection, const struct mrc_setup *setup,
                             const struct mrc_datagram *datagram) {
    /* A CONNECT can be replayed. Only a dialler that has read our answer can send these. */
    if (connection->phase == MRC_HALF_OPEN &&
        (setup->type == MRC_SETUP_PING || setup->type == MRC_SETUP_CLOSE))
        mrc_conn_trust(connection);
    if (connection->phase < MRC_DISCOVERING || connection->phase == MRC_ENDED)
        return;
    if (setup->type == MRC_SETUP_CLOSE || setup->type == MRC_SETUP_CLOSED || setup->type == MRC_SETUP_RESET) {
        mrc_liveness_handle(connection, setup, datagram);
        return;
    }
    if (!mrc_conn_is_live(connection) || !mrc_setup_is_sealable(setup->type))
        return;
    mrc_liveness_heard(connection);
    if (setup->type == MRC_SETUP_PING)
        mrc_discovery_handle_ping(connection, setup, datagram);
    else if (setup->type == MRC_SETUP_PONG)
        mrc_discovery_handle_pong(connection, setup, datagram);
    else if (setup->type == MRC_SETUP_PORT_STATUS)
        mrc_endpoint_ops_handle_port_status(connection, setup);
    else if (setup->type == MRC_SETUP_ADDRESSES && mrc_addresses_handle(connection, setup))
        mrc_discovery_restart(connection);
}

static void handle_tagged(struct mrc_conn *connection, const struct mrc_setup *setup, uint8_t *data,
                          size_t size, const struct mrc_datagram *datagram) {
    mrc_conn_mark_dirty(connection);
    if (connection->phase == MRC_DIALLING) {
        if (!setup->sealed)
            mrc_dialler_handle(connection, setup, datagram);
        return;
    }
    bool needs_seal = mrc_setup_is_sealable(setup->type) && mrc_session_is_started(&connection->session);
    enum mrc_verdict verdict = setup->sealed != needs_seal ? MRC_DAMAGED
                               : needs_seal
                                   ? mrc_session_open(&connection->session, data, MRC_SETUP_HEADER_SIZE, size)
                                   : MRC_GENUINE;
    connection->qp.stats.corrupt_packets += verdict == MRC_DAMAGED;
    if (verdict == MRC_GENUINE)
        handle_from_peer(connection, setup, datagram);
}

/* Returns a write packet, and sets `size` to its own, if this was the last fragment of one. */
static uint8_t *handle_setup(struct mrc_engine *engine, uint8_t *data, size_t *size,
                             const struct mrc_datagram *datagram) {
    struct mrc_setup setup;
    if (!mrc_setup_decode(&setup, data, *size)) {
        engine->stats.malformed_packets++;
        return NULL;
    }
    if (setup.type == MRC_SETUP_HELLO || setup.type == MRC_SETUP_CONNECT) {
        mrc_listener_handle(engine, &setup, datagram);
        return NULL;
    }
    struct mrc_conn *connection = mrc_engine_find(engine, setup.dqp);
    if (connection && connection->tag == setup.destination_tag &&
        (connection->phase == MRC_DIALLING || connection->peer_tag == setup.source_tag)) {
        if (setup.version != MRC_SETUP_VERSION && setup.type != MRC_SETUP_REFUSE)
            return NULL;
        if (setup.type == MRC_SETUP_FRAGMENT && mrc_conn_is_live(connection))
            return mrc_fragments_join(connection, &setup, size);
        handle_tagged(connection, &setup, data, *size, datagram);
        return NULL;
    }
    engine->stats.unknown_packets++;
    if ((setup.type == MRC_SETUP_PING || setup.type == MRC_SETUP_CLOSE) && !datagram->ev_port &&
        mrc_address_is_usable(&datagram->route.remote) && mrc_address_is_usable(&datagram->route.local))
        mrc_control_answer(engine, (struct mrc_setup){.type = MRC_SETUP_RESET}, &setup, datagram);
    return NULL;
}

static void end_with_nak(struct mrc_conn *connection) {
    struct mrc_burst burst;
    mrc_engine_fence(connection->engine);
    if (connection->misplaced) {
        mrc_conn_end(connection, MRC_END_FAULT, MRC_END_TELLING);
        return;
    }
    mrc_responder_plan(&connection->responder, &burst);
    mrc_conn_number_burst(connection, &burst);
    mrc_control_send_burst(connection->engine, &burst);
    bool access = connection->responder.syndrome == MRC_SYNDROME_REMOTE_ACCESS;
    mrc_conn_end(connection, access ? MRC_END_ACCESS : MRC_END_PROTOCOL, MRC_END_TELLING);
}

/* The order matters: window and duplicate, then key and bounds, and only then the copy. */
static void handle_write(struct mrc_conn *connection, const struct mrc_packet *packet,
                         const struct mrc_arrival *arrival) {
    struct mrc_responder *responder = &connection->responder;
    struct mrc_channel *channel = &connection->channel;
    uint64_t psn = mrc_responder_admit(responder, packet, arrival);
    const struct mrc_write_fields *write = &packet->write;
    if (psn && mrc_channel_place(channel, write->key, write->va, write->payload, write->payload_size)) {
        mrc_responder_placed(responder, packet, psn, arrival);
        struct mrc_immediate immediate;
        while (!channel->failure && mrc_responder_next_immediate(responder, &immediate)) {
            mrc_engine_fence(connection->engine);
            if (!channel->failure)
                mrc_channel_deliver(channel, &immediate);
        }
    } else if (psn) {
        mrc_responder_refuse(responder, psn, arrival, MRC_SYNDROME_REMOTE_ACCESS);
    }
    if (channel->failure)
        mrc_conn_end(connection, channel->failure, MRC_END_TELLING);
    else if (mrc_responder_has_refused(responder))
        end_with_nak(connection);
}

static void handle_ack(struct mrc_conn *connection, const struct mrc_packet *packet) {
    uint8_t syndrome = packet->ack.syndrome;
    if (syndrome <= MRC_SYNDROME_ACK) {
        if (mrc_recovery_confirm(&connection->requester, packet->psn))
            mrc_send_queue_retire(&connection->channel);
    } else if (mrc_recovery_confirm(&connection->requester, (packet->psn - 1) & MRC_PSN_MASK)) {
        mrc_conn_end(connection, syndrome == MRC_SYNDROME_REMOTE_ACCESS ? MRC_END_ACCESS : MRC_END_PROTOCOL,
                     MRC_END_BY_PEER);
    }
}

static void dispatch(struct mrc_conn *connection, const struct mrc_packet *packet,
                     const struct mrc_arrival *arrival) {
    MRC_ASSERT(mrc_conn_is_live(connection));
    if (mrc_opcode_is_write(packet->opcode) || packet->opcode == MRC_PROBE)
        connection->liveness.request_at = mrc_conn_now(connection);
    if (mrc_opcode_is_write(packet->opcode))
        handle_write(connection, packet, arrival);
    else if (packet->opcode == MRC_PROBE)
        mrc_responder_probed(&connection->responder, packet, arrival);
    else if (packet->opcode == MRC_SACK)
        mrc_recovery_sack(&connection->requester, packet, arrival->datagram->arrived_at);
    else if (packet->opcode == MRC_ACK)
        handle_ack(connection, packet);
    else if (packet->opcode == MRC_NACK && packet->nack.reason == MRC_NACK_UNEXPECTED_EVENT)
        mrc_conn_end(connection, MRC_END_PROTOCOL, MRC_END_BY_PEER);
    else if (packet->opcode == MRC_NACK)
        mrc_recovery_nack(&connection->requester, packet);
}

/* Whether the connection is live, and the datagram came by one of its verified routes. */
static bool is_recipient(struct reception *reception, struct mrc_conn *connection) {
    if (!connection || !mrc_conn_is_live(connection)) {
        reception->engine->stats.unknown_packets++;
        return false;
    }
    if (connection == reception->connection)
        return true;
    struct mrc_candidate *candidate =
        mrc_candidates_find(&connection->discovery, &reception->datagram->route);
    if (!candidate) {
        connection->qp.stats.foreign_packets++;
        return false;
    }
    candidate->peer_uses = true;
    reception->answerable.route = candidate->route;
    reception->arrival.plane = candidate->plane;
    reception->arrival.early = &candidate->early;
    reception->connection = connection;
    mrc_conn_mark_dirty(connection);
    return true;
}

static enum mrc_verdict open_packet(struct reception *reception, struct mrc_conn *connection,
                                    struct mrc_packet *packet, uint8_t *data, size_t size) {
    const struct mrc_protection *protection = connection ? connection->qp.protection : &mrc_icrc;
    reception->envelope.protection = protection;
    reception->envelope.session = connection ? &connection->session : NULL;
    if (size < MRC_BTH_SIZE + protection->overhead)
        return MRC_DAMAGED;
    bool opened = reception->opened & 1 && connection && connection->tag == reception->datagram->opened_for;
    enum mrc_verdict verdict = !opened ? protection->open(&reception->envelope, data, size)
                               : protection == &mrc_icrc
                                   ? MRC_GENUINE
                                   : mrc_session_admit(&connection->session, data, size);
    return verdict != MRC_GENUINE || mrc_packet_decode(packet, data, size - protection->overhead)
               ? verdict
               : MRC_DAMAGED;
}

/* A whole packet may bear a trim's mark, where the network uses that code point for something else. So only
 * one that does not open counts as trimmed, and then only as a hint. */
static void handle_damaged(struct reception *reception, struct mrc_conn *connection, const uint8_t *data) {
    struct mrc_endpoint_stats *stats = &reception->engine->stats;
    struct mrc_packet packet;
    if (reception->trim_reason && mrc_opcode_is_write(data[0])) {
        mrc_packet_decode_base(&packet, data);
        if (is_recipient(reception, connection))
            mrc_responder_trimmed(&connection->responder, &packet, &reception->arrival,
                                  reception->trim_reason);
    } else if (connection) {
        connection->qp.stats.corrupt_packets++;
    } else if (mrc_get16(data + MRC_PARTITION_OFFSET) == MRC_PARTITION_SEALED) {
        stats->unknown_packets++;
    } else {
        stats->malformed_packets++;
    }
}

static uint32_t handle_packet(struct reception *reception, uint8_t *data, size_t size) {
    struct mrc_engine *engine = reception->engine;
    struct mrc_packet packet = {0};
    if (size < MRC_BTH_SIZE) {
        engine->stats.malformed_packets++;
        return 0;
    }
    uint32_t foreign = foreign_shard(&engine->context.config, mrc_get24(data + 4));
    if (foreign && data[0] != MRC_ENDPOINT_REQUEST)
        return foreign;
    if (data[0] == MRC_SETUP_MARKER) {
        reception->connection = NULL;
        if (!(data = handle_setup(engine, data, &size, reception->datagram)))
            return 0;
    }
    struct mrc_conn *connection = reception->connection;
    if (!connection || connection->qp.id != mrc_get24(data + 4))
        connection = mrc_engine_find(engine, mrc_get24(data + 4));
    enum mrc_verdict verdict = open_packet(reception, connection, &packet, data, size);
    if (verdict == MRC_DAMAGED) {
        handle_damaged(reception, connection, data);
    } else if (verdict == MRC_REPLAYED) {
        connection->qp.stats.duplicates += mrc_opcode_is_write(data[0]);
    } else if (packet.opcode == MRC_ENDPOINT_REQUEST) {
        return mrc_endpoint_ops_handle(engine, &packet, size, reception->datagram);
    } else if (packet.opcode != MRC_ENDPOINT_RESPONSE && is_recipient(reception, connection)) {
        if (connection->liveness.heard_at != engine->context.now || connection->liveness.queried_at ||
            connection->liveness.unreachable_at)
            mrc_liveness_heard(connection);
        dispatch(connection, &packet, &reception->arrival);
    }
    return 0;
}

uint32_t mrc_engine_receive(struct mrc_engine *engine, const struct mrc_datagram *datagram) {
    const struct mrc_config *config = &engine->context.config;
    if (!mrc_may_use(&engine->context, &datagram->route)) {
        engine->stats.unknown_packets++;
        return 0;
    }
    uint8_t dscp = datagram->traffic_class >> 2;
    struct reception reception = {.engine = engine,
                                  .datagram = datagram,
                                  .answerable = *datagram,
                                  .opened = datagram->opened,
                                  .arrival.datagram = &reception.answerable,
                                  .envelope = mrc_envelope_incoming(&mrc_icrc, datagram, config->port),
                                  .trim_reason = dscp == config->dscp.trimmed ? MRC_NACK_TRIMMED
                                                 : dscp == config->dscp.trimmed_last_hop
                                                     ? MRC_NACK_TRIMMED_LAST_HOP
                                                     : 0};
    size_t stride = datagram->stride ? datagram->stride : datagram->size;
    uint32_t shards = 0;
    for (size_t offset = 0; offset < datagram->size; offset += stride, reception.opened >>= 1)
        shards |=
            handle_packet(&reception, datagram->data + offset, mrc_min(stride, datagram->size - offset));
    return shards;
}

/* A pair of addresses that is only being tried may lead to some other host, and a firewall may reject the
 * EVs' ports alone. */
static bool was_for_peer(struct mrc_conn *connection, const struct mrc_setup *sent) {
    struct mrc_route route = {.local = sent->source, .remote = sent->destination};
    const struct mrc_candidate *candidate = mrc_candidates_find(&connection->discovery, &route);
    if (!candidate)
        return connection->phase == MRC_CLOSING;
    return candidate->binding.port == sent->destination_port &&
           (sent->source_port == sent->own_port || candidate->binding.passes.spraying);
}

uint32_t mrc_engine_icmp_error(struct mrc_engine *engine, int error, const uint8_t *quoted, size_t size) {
    struct mrc_setup sent;
    if (size < MRC_BTH_SIZE || (quoted[0] != MRC_SETUP_MARKER && error != ECONNREFUSED))
        return 0;
    if (quoted[0] != MRC_SETUP_MARKER) {
        /* A BTH names only the peer's queue pair. */
        MRC_EACH(link, &engine->members) {
            struct mrc_conn *connection = MRC_CONN_OF(link, member);
            if (connection->qp.peer_id == mrc_get24(quoted + 4) && connection->phase == MRC_ESTABLISHED)
                mrc_liveness_unreachable(connection);
        }
        return mrc_other_shards(&engine->context.config);
    }
    if (!mrc_setup_decode_header(&sent, quoted, size))
        return 0;
    struct mrc_conn *connection = mrc_engine_find(engine, sent.sqp);
    if (!connection || connection->tag != sent.source_tag)
        return foreign_shard(&engine->context.config, sent.sqp);
    bool dialling = connection->phase == MRC_DIALLING;
    if (!dialling && !was_for_peer(connection, &sent))
        return 0;
    mrc_conn_mark_dirty(connection);
    if (error != ECONNREFUSED)
        connection->liveness.network_error = error;
    else if (dialling)
        mrc_dialler_port_closed(connection, &sent);
    else
        mrc_liveness_unreachable(connection);
    return 0;
}
