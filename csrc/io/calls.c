/* The calls of api.h that only take a lock and pass the request on to an engine. */
#include "io/dial.h"
#include "io/driver.h"
#include "io/system.h"
#include "io/turn.h"

#include <stdlib.h>

/* Runs its body once for each shard, under that shard's lock. The body must not leave the loop. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `shard`
#define MRC_EACH_SHARD(shard, endpoint)                                                                      \
    for (struct mrc_shard *shard = enter_shard(endpoint, 0); (shard);                                        \
         mrc_driver_leave(shard), (shard) = enter_shard(endpoint, (shard)->index + 1))
// NOLINTEND(bugprone-macro-parentheses)

static struct mrc_shard *enter_shard(struct mrc_endpoint *endpoint, unsigned index) {
    if (endpoint->forked || index >= endpoint->shard_count)
        return NULL;
    mrc_driver_enter(endpoint->shards[index]);
    return endpoint->shards[index];
}

/* NULL in a forked child. */
static struct mrc_shard *enter(struct mrc_connection *connection) {
    const struct mrc_shard *shard = mrc_connection_owner(connection);
    return enter_shard(shard->endpoint, shard->index);
}

static int leave(struct mrc_shard *shard, int status) {
    mrc_driver_leave(shard);
    return status;
}

static void flush(struct mrc_shard *shard) {
    if (!shard->closed)
        mrc_turn_transmit(shard, 1);
}

void mrc_endpoint_shut_down(struct mrc_endpoint *endpoint, uint64_t linger_ns) {
    MRC_EACH_SHARD(shard, endpoint) {
        mrc_engine_close_all(shard->engine, linger_ns);
        flush(shard);
    }
}

int mrc_endpoint_wait_quiet(struct mrc_endpoint *endpoint, uint64_t timeout_ns) {
    bool quiet = true;
    MRC_EACH_SHARD(shard, endpoint)
        quiet = quiet && mrc_driver_wait(shard, NULL, 0, timeout_ns);
    return quiet ? MRC_OK : MRC_PENDING;
}

int mrc_endpoint_get_stats(struct mrc_endpoint *endpoint, struct mrc_endpoint_stats *stats) {
    *stats = (struct mrc_endpoint_stats){.receive_buffer = endpoint->ports.receive_buffer,
                                         .send_buffer = endpoint->ports.send_buffer};
    MRC_EACH_SHARD(shard, endpoint) {
        mrc_engine_add_stats(shard->engine, stats);
        stats->socket_drops += shard->receiver.drops;
        stats->truncated_reads += shard->receiver.truncated;
        stats->send_errors += shard->sender.errors;
        stats->unsegmented_sends += shard->sender.unsegmented_sends;
    }
    return endpoint->forked ? MRC_E_FORKED : MRC_OK;
}

int mrc_endpoint_get_totals(struct mrc_endpoint *endpoint, struct mrc_totals *totals) {
    *totals = (struct mrc_totals){0};
    MRC_EACH_SHARD(shard, endpoint)
        mrc_engine_add_totals(shard->engine, totals);
    return endpoint->forked ? MRC_E_FORKED : MRC_OK;
}

int mrc_endpoint_get_nics(struct mrc_endpoint *endpoint, struct mrc_nic *nics, char (*names)[16]) {
    if (endpoint->forked)
        return MRC_E_FORKED;
    pthread_mutex_lock(&endpoint->lock);
    memcpy(nics, endpoint->interfaces.nics, sizeof endpoint->interfaces.nics);
    memcpy(names, endpoint->interfaces.names, sizeof endpoint->interfaces.names);
    pthread_mutex_unlock(&endpoint->lock);
    return MRC_OK;
}

size_t mrc_endpoint_list(struct mrc_endpoint *endpoint, uint32_t *ids, size_t capacity) {
    size_t count = 0;
    MRC_EACH_SHARD(shard, endpoint)
        count += mrc_engine_list(shard->engine, ids + count, capacity - count);
    return count;
}

static struct mrc_shard *enter_owner(struct mrc_endpoint *endpoint, uint32_t id) {
    return enter_shard(endpoint, (id & 0xFF) % endpoint->shard_count);
}

int mrc_endpoint_inspect(struct mrc_endpoint *endpoint, uint32_t id, struct mrc_connection_info *info,
                         struct mrc_connection_stats *stats, struct mrc_plane_stats *planes,
                         struct mrc_path_stats *paths) {
    struct mrc_shard *shard = enter_owner(endpoint, id);
    if (!shard)
        return MRC_E_FORKED;
    const struct mrc_connection *connection = mrc_engine_find(shard->engine, id);
    if (connection) {
        mrc_connection_get_info(connection, info);
        mrc_connection_get_stats(connection, stats, planes, paths);
    }
    return leave(shard, connection ? MRC_OK : MRC_E_ENDED);
}

size_t mrc_endpoint_get_events(struct mrc_endpoint *endpoint, unsigned index, uint64_t first,
                               struct mrc_event *events, size_t capacity) {
    struct mrc_shard *shard = enter_shard(endpoint, index);
    if (!shard)
        return 0;
    const struct mrc_context *context = mrc_engine_context(shard->engine);
    first = mrc_max(first, mrc_excess(context->event_count, MRC_MAX_EVENTS));
    size_t count = mrc_min(capacity, mrc_excess(context->event_count, first));
    for (size_t offset = 0; offset < count; offset++)
        events[offset] = context->events[(first + offset) % MRC_MAX_EVENTS];
    mrc_driver_leave(shard);
    return count;
}

/* The descriptor is open for as long as any shard is. */
static void reset_signal(struct mrc_endpoint *endpoint, const int *descriptor) {
    struct mrc_shard *shard = enter_shard(endpoint, 0);
    if (!shard)
        return;
    if (!shard->closed)
        mrc_signal_reset(*descriptor);
    mrc_driver_leave(shard);
}

void mrc_take_attention(struct mrc_endpoint *endpoint) {
    reset_signal(endpoint, &endpoint->signals.attention);
}

uint32_t mrc_take_challenge(struct mrc_endpoint *endpoint, uint8_t *transcript, bool *dialled) {
    uint32_t id = 0;
    MRC_EACH_SHARD(shard, endpoint)
        id = id ? id : mrc_engine_take_challenge(shard->engine, transcript, dialled);
    return id;
}

void mrc_supply_proofs(struct mrc_endpoint *endpoint, uint32_t id, const uint8_t *ours,
                       const uint8_t *theirs) {
    struct mrc_shard *shard = enter_owner(endpoint, id);
    if (!shard)
        return;
    mrc_engine_supply_proofs(shard->engine, id, ours, theirs);
    flush(shard);
    mrc_driver_leave(shard);
}

void mrc_deny(struct mrc_endpoint *endpoint, unsigned ev, bool denied) {
    MRC_EACH_SHARD(shard, endpoint)
        mrc_engine_deny(shard->engine, ev, denied);
}

void mrc_drain(struct mrc_endpoint *endpoint, uint32_t device, bool drained) {
    MRC_EACH_SHARD(shard, endpoint)
        mrc_engine_drain(shard->engine, device, drained);
}

int mrc_register(struct mrc_endpoint *endpoint, uint32_t key, void *data, uint64_t size, uint8_t access,
                 const void *name, size_t name_size) {
    if (endpoint->forked)
        return MRC_E_FORKED;
    unsigned registered = 0;
    /* The lock keeps every shard's table the same, so only a lack of memory can fail one after another. */
    pthread_mutex_lock(&endpoint->lock);
    int status = mrc_aliases_add(&endpoint->aliases, key, data, size);
    bool listed = status == MRC_OK;
    MRC_EACH_SHARD(shard, endpoint) {
        if (status == MRC_OK)
            status = shard->closed
                         ? MRC_E_ENDED
                         : mrc_engine_register(shard->engine, key, data, size, access, name, name_size);
        registered += status == MRC_OK;
        flush(shard);
    }
    for (unsigned index = 0; status != MRC_OK && index < registered; index++) {
        mrc_driver_enter(endpoint->shards[index]);
        mrc_engine_deregister(endpoint->shards[index]->engine, key);
        mrc_driver_leave(endpoint->shards[index]);
    }
    if (listed && status != MRC_OK)
        mrc_aliases_remove(&endpoint->aliases, key);
    pthread_mutex_unlock(&endpoint->lock);
    return status;
}

void mrc_deregister(struct mrc_endpoint *endpoint, uint32_t key) {
    if (endpoint->forked)
        return;
    pthread_mutex_lock(&endpoint->lock);
    MRC_EACH_SHARD(shard, endpoint)
        mrc_engine_deregister(shard->engine, key);
    mrc_aliases_remove(&endpoint->aliases, key);
    pthread_mutex_unlock(&endpoint->lock);
}

int mrc_connect(struct mrc_endpoint *endpoint, const struct mrc_address *addresses, const uint16_t *ports,
                size_t count, uint64_t instance, uint64_t timeout_ns, struct mrc_connection **connection) {
    if (endpoint->forked)
        return MRC_E_FORKED;
    struct mrc_dial dial = {.error = MRC_E_ENDED};
    pthread_mutex_lock(&endpoint->lock);
    if (!endpoint->closed)
        mrc_dial_plan(&dial, endpoint, addresses, ports, count);
    pthread_mutex_unlock(&endpoint->lock);
    if (dial.count == 0)
        return dial.error == EPERM ? EACCES : dial.error; /* EPERM would read as MRC_PENDING */
    struct mrc_shard *shard = endpoint->shards[endpoint->next_shard++ % endpoint->shard_count];
    mrc_driver_enter(shard);
    int status = shard->closed ? MRC_E_ENDED
                               : mrc_engine_connect(shard->engine, dial.routes, dial.ports, dial.count,
                                                    instance, timeout_ns, connection);
    endpoint->references += status == MRC_OK;
    flush(shard);
    return leave(shard, status);
}

int mrc_accept(struct mrc_endpoint *endpoint, struct mrc_connection **connection) {
    int status = endpoint->forked ? MRC_E_FORKED : MRC_PENDING;
    reset_signal(endpoint, &endpoint->signals.backlog);
    MRC_EACH_SHARD(shard, endpoint) {
        shard->backlog_signalled = false;
        if (status == MRC_PENDING && shard->closed)
            status = MRC_E_ENDED;
        else if (status == MRC_PENDING && (*connection = mrc_engine_accept(shard->engine)))
            status = MRC_OK;
    }
    endpoint->references += status == MRC_OK;
    return status;
}

size_t mrc_poll(struct mrc_endpoint *endpoint, uint64_t *watches, size_t capacity) {
    size_t count = 0;
    bool reset = false;
    MRC_EACH_SHARD(shard, endpoint) {
        if (endpoint->shard_count == 1)
            mrc_driver_poll(shard);
        /* The shards share the signal, so with several it is always reset, and before any is looked at. */
        if (!reset && !shard->closed && (shard->finished_signalled || endpoint->shard_count > 1))
            mrc_signal_reset(endpoint->signals.finished);
        reset = true;
        shard->finished_signalled = false;
        count += mrc_engine_take_finished(shard->engine, watches + count, capacity - count);
    }
    return count;
}

int mrc_post(struct mrc_connection *connection, struct mrc_op *op) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return op->status = MRC_E_FORKED;
    /* Once posted it may finish, and be freed by another thread, at any time. */
    bool sends = op->kind <= MRC_OP_SEND;
    uint64_t size = op->blocks ? op->block_size * op->block_count : op->size;
    int status = mrc_connection_post(connection, op);
    mrc_driver_posted(shard, sends, size);
    if (shard->closed)
        mrc_driver_finish_deferred(shard);
    return leave(shard, status);
}

int mrc_watch(struct mrc_connection *connection, struct mrc_op *op, uint64_t watch, bool may_spin) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    mrc_driver_advance(shard, connection, op);
    mrc_driver_awaited(shard);
    if (may_spin)
        mrc_driver_spin_for(shard, op);
    return leave(shard, mrc_connection_watch(connection, op, watch));
}

int mrc_cancel(struct mrc_connection *connection, struct mrc_op *op) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    int status = mrc_connection_cancel(connection, op);
    if (op->vacating)
        mrc_driver_advance(shard, connection, op);
    if (shard->closed)
        mrc_driver_finish_deferred(shard);
    return leave(shard, status);
}

int mrc_set_mode(struct mrc_connection *connection, struct mrc_op *op, enum mrc_receive_mode mode) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    int status = mrc_connection_set_mode(connection, op, mode);
    if (mode == MRC_RECEIVE_DISPLACED && op->vacating)
        mrc_driver_advance(shard, connection, op);
    return leave(shard, status);
}

/* The sender is told first, in case the application's next step is to exit. */
static int claim(struct mrc_shard *shard, struct mrc_connection *connection, struct mrc_op *op) {
    int status = mrc_connection_claim(connection, op);
    if (status == MRC_PENDING) {
        mrc_driver_advance(shard, connection, op);
        status = mrc_connection_claim(connection, op);
    }
    while (status == MRC_READY && !shard->closed && mrc_connection_owes_answers(connection) &&
           mrc_turn_transmit(shard, 1))
        continue;
    return status;
}

int mrc_claim(struct mrc_connection *connection, struct mrc_op *op) {
    struct mrc_shard *shard = enter(connection);
    return shard ? leave(shard, claim(shard, connection, op)) : MRC_E_FORKED;
}

int mrc_collect(struct mrc_connection *connection, struct mrc_op *op) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    int status = claim(shard, connection, op);
    if (status == MRC_READY)
        mrc_connection_collect(connection, op);
    return leave(shard, status == MRC_READY ? op->status : status);
}

void mrc_take_losses(struct mrc_connection *connection, struct mrc_losses *losses, bool acknowledge) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return;
    mrc_connection_take_losses(connection, losses);
    if (acknowledge)
        mrc_connection_acknowledge_ending(connection);
    mrc_driver_leave(shard);
}

void mrc_endpoint_take_losses(struct mrc_endpoint *endpoint, struct mrc_losses *losses) {
    MRC_EACH_SHARD(shard, endpoint)
        mrc_engine_take_losses(shard->engine, losses);
}

void mrc_close(struct mrc_connection *connection, uint64_t linger_ns) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return;
    mrc_connection_close(connection, linger_ns);
    flush(shard);
    if (linger_ns == 0)
        mrc_driver_finish_deferred(shard);
    mrc_driver_leave(shard);
}

void mrc_release(struct mrc_connection *connection) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return;
    mrc_connection_release(connection);
    mrc_driver_leave(shard);
    mrc_endpoint_unreference(shard->endpoint);
}

int mrc_get_info(struct mrc_connection *connection, struct mrc_connection_info *info) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    mrc_connection_get_info(connection, info);
    return leave(shard, MRC_OK);
}

int mrc_get_stats(struct mrc_connection *connection, struct mrc_connection_stats *stats,
                  struct mrc_plane_stats *planes, struct mrc_path_stats *paths) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    mrc_connection_get_stats(connection, stats, planes, paths);
    return leave(shard, MRC_OK);
}

int mrc_set_blocks(struct mrc_op *op, const uint64_t *source_ids, const uint64_t *target_ids, uint64_t count,
                   uint64_t block_size) {
    return mrc_op_set_blocks(op, source_ids, target_ids, count, block_size);
}

int mrc_wait_any(struct mrc_connection *connection, struct mrc_op *const *ops, size_t count,
                 uint64_t timeout_ns) {
    struct mrc_shard *shard = enter(connection);
    if (!shard)
        return MRC_E_FORKED;
    for (size_t index = 0; index < count; index++)
        mrc_driver_advance(shard, connection, ops[index]);
    return leave(shard, mrc_driver_wait(shard, ops, count, timeout_ns) ? MRC_OK : MRC_PENDING);
}

int mrc_wait(struct mrc_connection *connection, struct mrc_op *op, uint64_t timeout_ns) {
    if (mrc_wait_any(connection, &op, 1, timeout_ns) == MRC_E_FORKED)
        return MRC_E_FORKED;
    return __atomic_load_n(&op->status, __ATOMIC_ACQUIRE);
}

void mrc_free_message(struct mrc_op *op) {
    if (op->kind != MRC_OP_RECEIVE)
        return;
    free(op->data);
    op->data = NULL;
}
