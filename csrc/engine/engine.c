/* An engine's own life, and changes that reach all of its connections. */
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "engine/discovery.h"
#include "engine/endpoint_ops.h"
#include "ops/lookup.h"
#include "ops/read.h"
#include "util/address.h"

#include <stdlib.h>

enum {
    MIN_MPR = 8
};

static const double PENALTY_FROM = 0.6; /* of the receive buffer; one sender alone stays below it */

void mrc_config_defaults(struct mrc_config *config) {
    *config = (struct mrc_config){.peer_timeout_ns = 10 * MRC_SECOND,
                                  .granularity_ns = 2 * MRC_MILLISECOND,
                                  .first_psn = -1,
                                  .paths = 128,
                                  .ev_count = 160,
                                  .burst = MRC_MAX_BURST,
                                  .mpr = UINT8_MAX,
                                  .shard_count = 1,
                                  .dscp = {.control = 48, .trimmed = 49, .trimmed_last_hop = 50},
                                  .congestion = {.target_delay_ns = 2 * MRC_MILLISECOND,
                                                 .initial_window = 64 * MRC_KIB,
                                                 .max_window = 64 * MRC_KIB * MRC_KIB,
                                                 .gamma = 0.8,
                                                 .max_md_jump = 0.5}};
}

static bool plain_copy(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return true;
}

struct mrc_engine *mrc_engine_create(const struct mrc_config *config, const struct mrc_engine_hooks *hooks) {
    MRC_ASSERT(config->paths >= 1 && config->paths <= config->ev_count && config->ev_count <= MRC_MAX_EVS);
    MRC_ASSERT(config->burst >= 1 && config->burst <= MRC_MAX_BURST && config->mpr >= 1);
    MRC_ASSERT(config->shard < config->shard_count && config->congestion.target_delay_ns > 0);
    MRC_ASSERT(config->granularity_ns > 0 && hooks->random);
    MRC_ASSERT((hooks->security.crypto || !(hooks->security.key || hooks->security.encrypts)) &&
               (hooks->security.key || !hooks->security.closed));
    struct mrc_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->context.config = *config;
    engine->context.mpr = config->mpr;
    engine->context.now = 1;
    engine->context.controller = &mrc_nscc_ops;
    engine->hooks = *hooks;
    engine->channels.now = &engine->context.now;
    engine->channels.copy = hooks->copy ? hooks->copy : plain_copy;
    hooks->random(hooks->owner, engine->cookie_key, sizeof engine->cookie_key);
    hooks->random(hooks->owner, &engine->context.shuffle_state, sizeof engine->context.shuffle_state);
    hooks->random(hooks->owner, &engine->peers.salt, sizeof engine->peers.salt);
    struct mrc_list *lists[] = {&engine->members,           &engine->dirty,
                                &engine->answering,         &engine->ready_peers,
                                &engine->half_open,         &engine->backlog,
                                &engine->channels.finished, &engine->datagrams,
                                &engine->deserted,          &engine->deserted_backlog,
                                &engine->channels.deferred};
    for (size_t index = 0; index < sizeof lists / sizeof(struct mrc_list *); index++)
        mrc_list_init(lists[index]);
    return engine;
}

void mrc_engine_halt(struct mrc_engine *engine) {
    engine->context.config.listening = false;
    MRC_EACH(link, &engine->members)
        mrc_conn_end(MRC_CONN_OF(link, member), MRC_END_CLOSED, MRC_END_QUIETLY);
    MRC_EACH(link, &engine->members) {
        struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (!connection->held)
            mrc_conn_destroy(connection);
    }
    mrc_control_clear(engine);
    mrc_regions_free(&engine->channels.regions);
}

void mrc_engine_destroy(struct mrc_engine *engine) {
    if (!engine)
        return;
    mrc_engine_halt(engine);
    MRC_EACH(link, &engine->members)
        mrc_conn_destroy(MRC_CONN_OF(link, member));
    mrc_table_free(&engine->by_id);
    mrc_table_free(&engine->by_admission);
    mrc_table_free(&engine->peers);
    mrc_garbage_free(engine->channels.garbage);
    free(engine);
}

void mrc_engine_set_time(struct mrc_engine *engine, uint64_t now) {
    engine->context.now = mrc_max(engine->context.now, now);
}

void mrc_engine_set_pressure(struct mrc_engine *engine, double fullness, bool overflowed) {
    struct mrc_context *context = &engine->context;
    uint64_t calm = 50 * context->config.granularity_ns;
    double excess = overflowed || fullness > 1 ? 1 : (fullness - PENALTY_FROM) / (1 - PENALTY_FROM);
    context->penalty = excess > 0 ? (uint8_t)(excess * 64) : 0;
    if (context->penalty)
        engine->penalised_at = context->now;
    context->restores_windows = context->now - engine->penalised_at > calm;
    if (overflowed && context->now - engine->mpr_changed_at > calm / 10) {
        context->mpr = (uint8_t)mrc_clamp(context->mpr / 2, MIN_MPR, context->config.mpr);
        engine->mpr_changed_at = context->now;
    } else if (context->restores_windows && context->now - engine->mpr_changed_at > calm) {
        context->mpr = (uint8_t)mrc_min(2 * (uint64_t)context->mpr, context->config.mpr);
        engine->mpr_changed_at = context->now;
    }
}

static void refresh_connections(struct mrc_engine *engine, bool rediscover) {
    MRC_EACH(link, &engine->members) {
        struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (!mrc_conn_is_live(connection))
            continue;
        if (rediscover)
            mrc_discovery_restart(connection);
        mrc_paths_refresh(&connection->qp.paths);
        mrc_endpoint_ops_refresh_port_status(connection);
        mrc_conn_mark_dirty(connection);
    }
}

void mrc_engine_set_nic(struct mrc_engine *engine, unsigned slot, const struct mrc_nic *nic) {
    MRC_ASSERT(slot < MRC_MAX_NICS && nic->prefix <= 128);
    const struct mrc_nic *old = &engine->context.nics[slot];
    engine->generation += !mrc_address_equal(&old->address, &nic->address) || old->device != nic->device ||
                          old->mtu != nic->mtu || old->gone != nic->gone;
    engine->context.drained[slot] &= engine->context.nics[slot].device == nic->device;
    engine->context.nics[slot] = *nic;
    refresh_connections(engine, true);
}

void mrc_engine_set_tunnels(struct mrc_engine *engine, const struct mrc_tunnels *tunnels) {
    engine->context.tunnels = *tunnels;
}

void mrc_engine_deny(struct mrc_engine *engine, unsigned ev, bool denied) {
    if (ev >= engine->context.config.ev_count)
        return;
    engine->context.denied[ev] = denied;
    refresh_connections(engine, false);
}

void mrc_engine_drain(struct mrc_engine *engine, uint32_t device, bool drained) {
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        if (engine->context.nics[slot].device == device)
            engine->context.drained[slot] = drained;
    refresh_connections(engine, false);
}

int mrc_engine_register(struct mrc_engine *engine, uint32_t key, void *data, uint64_t size, uint8_t access,
                        const void *name, size_t name_size) {
    int status = mrc_regions_add(&engine->channels.regions, key, data, size, access, name, name_size);
    if (status != MRC_OK || name_size == 0)
        return status;
    MRC_EACH(link, &engine->members) {
        struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (connection->channel.peer_awaits_name && mrc_conn_is_live(connection)) {
            mrc_lookup_announce(&connection->channel);
            mrc_conn_mark_dirty(connection);
        }
    }
    return MRC_OK;
}

bool mrc_engine_deregister(struct mrc_engine *engine, uint32_t key) {
    if (!mrc_regions_find(&engine->channels.regions, key, MRC_ACCESS_READ | MRC_ACCESS_WRITE))
        return false;
    mrc_engine_fence(engine);
    bool readable = mrc_regions_find(&engine->channels.regions, key, MRC_ACCESS_READ);
    mrc_regions_remove(&engine->channels.regions, key);
    MRC_EACH(link, &engine->members) {
        struct mrc_conn *connection = MRC_CONN_OF(link, member);
        if (!readable || !connection->channel.sending_count)
            continue;
        mrc_read_forget_region(&connection->channel, key);
        if (connection->channel.failure)
            mrc_conn_end(connection, connection->channel.failure, MRC_END_TELLING);
    }
    return true;
}
