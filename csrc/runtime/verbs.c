/* The calls that post work: each checks its arguments, describes an operation and hands it to the engine. */
#include "runtime/buffers.h"
#include "runtime/explain.h"
#include "runtime/request.h"

#include <inttypes.h>
#include <stdlib.h>

/* The application's memory for one operation. */
struct memory {
    const struct mrc_buffer *buffers;
    size_t count;
};

#define ONE_BUFFER(data, size) ((struct memory){&(struct mrc_buffer){(void *)(data), size}, 1})

static const struct memory NO_MEMORY;

static int create(mrc_connection *connection, enum mrc_verb verb, struct memory memory, size_t extra_size,
                  struct mrc_outlet outlet, struct mrc_request **request) {
    int status = mrc_request_create(connection->worker->endpoint, verb, extra_size, outlet, request);
    if (status == MRC_OK &&
        (status = mrc_set_buffers(&(*request)->op, memory.buffers, memory.count)) != MRC_OK)
        mrc_request_discard(*request);
    return status;
}

/* The caller holds the worker's lock. NULL if this region may be used, or else why not. */
static const char *judge(mrc_connection *connection, enum mrc_verb verb, const struct mrc_remote *remote) {
    if (!connection->peer_instance)
        connection->peer_instance = mrc_conn_describe(connection->conn).peer_instance;
    if (!connection->peer_instance)
        return "the peer has not answered yet, so the region may be another endpoint's";
    if (remote->instance != connection->peer_instance || remote->key < MRC_FIRST_REGION_KEY)
        return "the region is another endpoint's, or from before the peer restarted";
    if (verb == MRC_WRITE)
        return remote->access & MRC_ACCESS_WRITE ? NULL : "the region is not registered for writing";
    return remote->access & MRC_ACCESS_READ ? NULL : "the region is not registered for reading";
}

static int post(mrc_connection *connection, struct mrc_request *request, const struct mrc_remote *remote) {
    enum mrc_verb verb = request->verb;
    mrc_worker_enter(connection->worker);
    if (verb == MRC_CLOSE)
        mrc_conn_close(connection->conn, connection->worker->endpoint->settings.config.peer_timeout_ns);
    const char *refusal = remote ? judge(connection, verb, remote) : NULL;
    int status = refusal ? MRC_E_ACCESS : mrc_request_post(request, connection);
    if (refusal)
        mrc_fail(status, "%s %s is refused: %s", mrc_verb_words(verb),
                 mrc_conn_describe(connection->conn).peer, refusal);
    else if (status != MRC_OK)
        mrc_fail(status, "%s %s was refused: %d operations are pending on the connection",
                 mrc_verb_words(verb), mrc_conn_describe(connection->conn).peer, MRC_MAX_PENDING);
    mrc_worker_leave(connection->worker);
    if (status != MRC_OK)
        mrc_request_discard(request);
    return status;
}

static int set_range(struct mrc_op *op, const struct mrc_remote *remote, uint64_t offset) {
    op->offset = offset;
    if (mrc_fits(offset, op->size, remote->size))
        return MRC_OK;
    return mrc_fail(MRC_E_RANGE,
                    "%" PRIu64 " bytes at offset %" PRIu64 " are out of range for a %" PRIu64 "-byte region",
                    op->size, offset, remote->size);
}

/* Copied as they are checked, so that no other thread can change them in between. */
static int copy_ids(uint64_t *copy, const int64_t *ids, const char *name, const struct mrc_blocks *blocks,
                    uint64_t size) {
    if (!ids && blocks->count)
        return mrc_fail(MRC_E_INVALID, "%s is NULL", name);
    uint64_t available = size / blocks->block_size;
    for (size_t index = 0; index < blocks->count; index++)
        if ((copy[index] = (uint64_t)ids[index]) >= available || (int64_t)copy[index] < 0)
            return mrc_fail(MRC_E_RANGE,
                            "%s has block %" PRId64 ", out of range for %" PRIu64 " blocks of %zu bytes",
                            name, (int64_t)copy[index], available, blocks->block_size);
    return MRC_OK;
}

static int set_blocks(struct mrc_op *op, const struct mrc_remote *remote, const struct mrc_blocks *blocks) {
    size_t count = blocks->count;
    if (blocks->block_size == 0 || blocks->block_size > INT64_MAX)
        return mrc_fail(MRC_E_INVALID, "block_size is %zu; allowed: 1 to %" PRId64, blocks->block_size,
                        INT64_MAX);
    if (count > INT64_MAX / mrc_max(blocks->block_size, 2 * sizeof(uint64_t)))
        return mrc_fail(MRC_E_INVALID, "%zu blocks of %zu bytes are more than a transfer can hold", count,
                        blocks->block_size);
    uint64_t *ids = malloc(mrc_max(2 * count, 1) * sizeof *ids);
    if (!ids)
        return mrc_fail_to(MRC_E_MEMORY, "list the blocks");
    bool writes = op->kind == MRC_OP_WRITE;
    int status = copy_ids(ids, blocks->source_ids, "source_ids", blocks, writes ? op->size : remote->size);
    if (status == MRC_OK)
        status =
            copy_ids(ids + count, blocks->target_ids, "target_ids", blocks, writes ? remote->size : op->size);
    if (status == MRC_OK && mrc_op_set_blocks(op, ids, ids + count, count, blocks->block_size) != MRC_OK)
        status = mrc_fail_to(MRC_E_MEMORY, "list the blocks");
    free(ids);
    return status;
}

/* What a write or a read touches at the peer: `blocks`, or without those the bytes from `offset`. */
struct access {
    enum mrc_verb verb;
    const struct mrc_remote *remote;
    uint64_t offset;
    const struct mrc_blocks *blocks;
    const struct mrc_notice *notice;
};

static int post_access(mrc_connection *connection, struct memory memory, struct access access,
                       struct mrc_outlet outlet) {
    struct mrc_notice notice = access.notice ? *access.notice : (struct mrc_notice){0};
    if (notice.size > MRC_MAX_NOTICE)
        return mrc_fail(MRC_E_INVALID, "a notification of %zu bytes is too long; allowed: up to %d",
                        notice.size, MRC_MAX_NOTICE);
    struct mrc_request *request;
    int status = mrc_check_buffer(notice.data, notice.size);
    if (status != MRC_OK ||
        (status = create(connection, access.verb, memory, notice.size, outlet, &request)) != MRC_OK)
        return status;
    struct mrc_op *op = &request->op;
    op->key = access.remote->key;
    op->notify = access.notice;
    op->value = notice.value;
    op->notice_size = (uint32_t)notice.size;
    if (notice.size)
        op->notice = memcpy(request->extra, notice.data, notice.size);
    status = access.blocks ? set_blocks(op, access.remote, access.blocks)
                           : set_range(op, access.remote, access.offset);
    if (status == MRC_OK)
        return post(connection, request, access.remote);
    mrc_request_discard(request);
    return status;
}

int mrc_write(mrc_connection *connection, const void *source, size_t size, const struct mrc_remote *remote,
              uint64_t offset, int64_t notify, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    if (notify < MRC_NO_NOTIFY || notify > UINT32_MAX)
        return mrc_fail(MRC_E_INVALID, "notify is %" PRId64 "; allowed: 0 to %u, or MRC_NO_NOTIFY", notify,
                        UINT32_MAX);
    const struct mrc_notice *notice =
        notify == MRC_NO_NOTIFY ? NULL : &(struct mrc_notice){.value = (uint32_t)notify};
    return post_access(connection, ONE_BUFFER(source, size),
                       (struct access){MRC_WRITE, remote, offset, NULL, notice},
                       (struct mrc_outlet){cq, user, result});
}

int mrc_read(mrc_connection *connection, void *into, size_t size, const struct mrc_remote *remote,
             uint64_t offset, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    return post_access(connection, ONE_BUFFER(into, size),
                       (struct access){MRC_READ, remote, offset, NULL, NULL},
                       (struct mrc_outlet){cq, user, result});
}

int mrc_writev(mrc_connection *connection, const struct mrc_buffer *sources, size_t count,
               const struct mrc_remote *remote, uint64_t offset, const struct mrc_notice *notice, mrc_cq *cq,
               uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    return post_access(connection, (struct memory){sources, count},
                       (struct access){MRC_WRITE, remote, offset, NULL, notice},
                       (struct mrc_outlet){cq, user, result});
}

int mrc_readv(mrc_connection *connection, const struct mrc_buffer *into, size_t count,
              const struct mrc_remote *remote, uint64_t offset, mrc_cq *cq, uint64_t user,
              struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    return post_access(connection, (struct memory){into, count},
                       (struct access){MRC_READ, remote, offset, NULL, NULL},
                       (struct mrc_outlet){cq, user, result});
}

int mrc_write_blocks(mrc_connection *connection, const void *source, size_t size,
                     const struct mrc_remote *remote, const struct mrc_blocks *blocks,
                     const struct mrc_notice *notice, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    MRC_REQUIRE(blocks);
    return post_access(connection, ONE_BUFFER(source, size),
                       (struct access){MRC_WRITE, remote, 0, blocks, notice},
                       (struct mrc_outlet){cq, user, result});
}

int mrc_read_blocks(mrc_connection *connection, void *into, size_t size, const struct mrc_remote *remote,
                    const struct mrc_blocks *blocks, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    MRC_REQUIRE(blocks);
    return post_access(connection, ONE_BUFFER(into, size), (struct access){MRC_READ, remote, 0, blocks, NULL},
                       (struct mrc_outlet){cq, user, result});
}

static int post_send(mrc_connection *connection, struct memory memory, uint64_t tag,
                     struct mrc_outlet outlet) {
    struct mrc_request *request;
    int status = create(connection, MRC_SEND, memory, 0, outlet, &request);
    if (status != MRC_OK)
        return status;
    request->op.tag = tag;
    return post(connection, request, NULL);
}

int mrc_send(mrc_connection *connection, const void *data, size_t size, uint64_t tag, mrc_cq *cq,
             uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_send(connection, ONE_BUFFER(data, size), tag, (struct mrc_outlet){cq, user, result});
}

int mrc_sendv(mrc_connection *connection, const struct mrc_buffer *data, size_t count, uint64_t tag,
              mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_send(connection, (struct memory){data, count}, tag, (struct mrc_outlet){cq, user, result});
}

static int check_flags(unsigned flags, unsigned allowed, struct mrc_outlet outlet) {
    if (flags & ~allowed)
        return mrc_fail(MRC_E_INVALID, "flags has %#x, which this call does not take", flags & ~allowed);
    if (flags & MRC_REVOCABLE && !outlet.result)
        return mrc_fail(MRC_E_INVALID, "MRC_REVOCABLE needs a result, by which to collect");
    if (flags & MRC_DISPLACED && !(flags & MRC_REVOCABLE))
        return mrc_fail(MRC_E_INVALID, "MRC_DISPLACED needs MRC_REVOCABLE");
    if (flags & MRC_ALLOCATE && !outlet.result && !outlet.cq)
        return mrc_fail(MRC_E_INVALID,
                        "MRC_ALLOCATE needs a result or a completion queue, or the message would be lost");
    return MRC_OK;
}

static int post_receive(mrc_connection *connection, struct memory memory, uint64_t tag, unsigned flags,
                        struct mrc_sink *sink, struct mrc_outlet outlet) {
    struct mrc_request *request;
    if (flags & MRC_ALLOCATE && memory.count)
        return mrc_fail(MRC_E_INVALID, "MRC_ALLOCATE takes no buffer");
    int status = check_flags(flags, MRC_ALLOCATE | MRC_REVOCABLE | MRC_DISPLACED | MRC_ANY_TAG, outlet);
    if (status != MRC_OK || (status = create(connection, MRC_RECV, memory, 0, outlet, &request)) != MRC_OK)
        return status;
    request->op.any_tag = flags & MRC_ANY_TAG;
    request->op.kind = flags & MRC_ALLOCATE ? MRC_OP_RECEIVE : MRC_OP_RECEIVE_INTO;
    request->op.tag = tag;
    request->op.sink = sink;
    request->op.revocable = flags & MRC_REVOCABLE;
    request->op.mode = flags & MRC_DISPLACED ? MRC_RECEIVE_DISPLACED : MRC_RECEIVE_ACTIVE;
    return post(connection, request, NULL);
}

int mrc_recv(mrc_connection *connection, void *into, size_t size, uint64_t tag, unsigned flags, mrc_cq *cq,
             uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_receive(connection, into || size ? ONE_BUFFER(into, size) : NO_MEMORY, tag, flags, NULL,
                        (struct mrc_outlet){cq, user, result});
}

int mrc_recvv(mrc_connection *connection, const struct mrc_buffer *into, size_t count, uint64_t tag,
              unsigned flags, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_receive(connection, (struct memory){into, count}, tag, flags, NULL,
                        (struct mrc_outlet){cq, user, result});
}

int mrc_recv_with_sink(mrc_connection *connection, void *into, size_t size, uint64_t tag,
                       struct mrc_sink *sink, mrc_cq *cq, uint64_t user) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(sink);
    MRC_REQUIRE(sink->take);
    sink->taken = 0;
    return post_receive(connection, ONE_BUFFER(into, size), tag, 0, sink,
                        (struct mrc_outlet){cq, user, NULL});
}

int mrc_notification(mrc_connection *connection, unsigned flags, mrc_cq *cq, uint64_t user,
                     struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    struct mrc_outlet outlet = {cq, user, result};
    struct mrc_request *request;
    int status = check_flags(flags, MRC_ALLOCATE | MRC_REVOCABLE, outlet);
    if (status != MRC_OK ||
        (status = create(connection, MRC_NOTIFICATION, NO_MEMORY, 0, outlet, &request)) != MRC_OK)
        return status;
    request->allocates = flags & MRC_ALLOCATE;
    request->op.revocable = flags & MRC_REVOCABLE;
    return post(connection, request, NULL);
}

int mrc_lookup(mrc_connection *connection, const void *name, size_t name_size, struct mrc_remote *remote,
               mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(remote);
    struct mrc_request *request;
    int status = mrc_check_name(name, name_size);
    if (status != MRC_OK || (status = create(connection, MRC_LOOKUP, ONE_BUFFER(name, name_size), name_size,
                                             (struct mrc_outlet){cq, user, result}, &request)) != MRC_OK)
        return status;
    request->op.data = memcpy(request->extra, name, name_size);
    request->found = remote;
    return post(connection, request, NULL);
}

static int post_wait(mrc_connection *connection, enum mrc_verb verb, struct mrc_outlet outlet) {
    struct mrc_request *request;
    int status = create(connection, verb, NO_MEMORY, 0, outlet, &request);
    if (status != MRC_OK)
        return status;
    /* Unless someone hears the outcome, a loss is left for the endpoint's close to report. */
    if (!outlet.cq && !outlet.result)
        request->op.kind = MRC_OP_ENDED;
    return post(connection, request, NULL);
}

int mrc_close(mrc_connection *connection, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_wait(connection, MRC_CLOSE, (struct mrc_outlet){cq, user, result});
}

int mrc_await_end(mrc_connection *connection, mrc_cq *cq, uint64_t user, struct mrc_result *result) {
    MRC_REQUIRE_CONNECTION(connection);
    return post_wait(connection, MRC_AWAIT_END, (struct mrc_outlet){cq, user, result});
}
