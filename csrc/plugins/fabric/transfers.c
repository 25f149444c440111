/* Messages and RMA on a connection, from posting to the completion's entry. */
#include "provider.h"

/* A message's tag is its number, these two bits, and 32 bits of CQ data. */
static const uint64_t IS_MESSAGE = UINT64_C(1) << 33, HAS_DATA = UINT64_C(1) << 32;

enum {
    NUMBER_SHIFT = 34
};

/* What an application asks for, in any of libfabric's spellings. */
struct work {
    uint64_t kind, flags; /* as a completion's flags, and as those of fi_sendmsg */
    const struct iovec *list;
    size_t count;
    uint64_t data, offset, key;
    void *context;
    bool silent;
};

static void complete(struct direction *direction, struct op *op, int status) {
    struct queue *cq = direction->cq;
    bool wanted = !op->silent || (status != MRC_OK && op->entry.op_context);
    op->entry.err = error_of(status);
    op->entry.prov_errno = status;
    remque(op);
    direction->count--;
    op_retire(op);
    if (cq && wanted)
        queue_add(cq, op);
    else
        free(op);
}

/* ---- Endings ---- */

/* ofi_rxm closes an endpoint when it hears of a shutdown, so that waits until every message has been taken.
 */
static void consider_shutdown(struct ep *ep) {
    if (ep->state != STATE_ENDED || ep->receive.count)
        return;
    struct mrc_result probe;
    if (!ep->has_gap &&
        mrc_recv(ep->connection, NULL, 0, 0, MRC_ANY_TAG | MRC_REVOCABLE, NULL, 0, &probe) == MRC_OK) {
        int status = mrc_wait(&probe, 0);
        mrc_cancel(&probe);
        if (status == MRC_READY || status == MRC_E_TOO_SMALL)
            return;
    }
    report_shutdown(ep);
}

static void ended(struct op *op) {
    struct ep *ep = op->ep;
    const char *words;
    if (ep->state == STATE_CONNECTED) {
        struct mrc_connection_info info;
        mrc_connection_get_info(ep->connection, &info, sizeof info);
        if (info.close_reason != MRC_END_CLOSED && info.close_reason != MRC_END_ABORTED) {
            mrc_explain(ep->connection, &op->result, &words);
            complain(words);
        }
        ep->state = STATE_ENDED;
        consider_shutdown(ep);
    }
    op_destroy(op);
}

/* ---- Receiving ---- */

/* Fills in a finished receive's entry, and returns its status. */
static int judge(struct ep *ep, struct op *op) {
    const struct mrc_result *result = &op->result;
    size_t room = op->entry.len;
    op->entry.len = 0;
    if (ep->has_gap || (result->status != MRC_OK && result->status != MRC_E_TOO_SMALL))
        return ep->has_gap ? MRC_E_CANCELLED : result->status;
    /* A sender that closes withdraws what has not left, though a later message may have. And one that does
     * not fit has gone on to the next receive: as on InfiniBand, that ends the connection. */
    bool is_next = (result->tag ^ ep->receive.messages++ << NUMBER_SHIFT) >> NUMBER_SHIFT == 0;
    ep->has_gap = !is_next || result->status != MRC_OK;
    if (ep->has_gap) {
        op->entry.olen = is_next ? result->size - room : 0;
        if (ep->connection)
            mrc_abort(ep->connection);
        return is_next ? MRC_E_TOO_SMALL : MRC_E_CANCELLED;
    }
    op->entry.len = result->size;
    op->entry.data = (uint32_t)result->tag;
    op->entry.flags |= result->tag & HAS_DATA ? FI_REMOTE_CQ_DATA : 0;
    return MRC_OK;
}

/* A small message can overtake a large one, but their completions keep the order of posting. */
static void deliver(struct ep *ep) {
    ep->references++;
    for (struct op *op; (op = list_first(&ep->receive.ops)) && op->done;)
        complete(&ep->receive, op, judge(ep, op));
    consider_shutdown(ep);
    ep_unreference(ep);
}

static void received(struct op *op) {
    struct ep *ep = op->ep;
    bool behind = list_first(&ep->receive.ops) != op;
    if (behind && op->result.status == MRC_E_CANCELLED)
        complete(&ep->receive, op, MRC_E_CANCELLED);
    else
        deliver(ep);
}

static void cancel(struct op *op) {
    if (op->posted) {
        mrc_cancel(&op->result);
    } else {
        op->result.status = MRC_E_CANCELLED;
        op->done = true;
    }
}

static int post_receive(struct op *op) {
    int status = mrc_recvv(op->ep->connection, op->buffers, op->count, 0, MRC_ANY_TAG, OUTCOME(op));
    op->posted = status == MRC_OK;
    return status;
}

static int await_notification(struct ep *ep);

static void notified(struct op *op) {
    struct ep *ep = op->ep;
    if (op->result.status != MRC_OK || !ep->receive.cq) {
        op_destroy(op);
        return;
    }
    struct queue *cq = ep->receive.cq;
    op->entry = (struct fi_cq_err_entry){.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                         .len = op->result.size,
                                         .data = op->result.value};
    if (await_notification(ep) != MRC_OK)
        mrc_abort(ep->connection);
    op_retire(op);
    queue_add(cq, op);
}

static int await_notification(struct ep *ep) {
    struct op *op = op_create(ep, notified, 0);
    int status = op ? mrc_notification(ep->connection, 0, OUTCOME(op)) : MRC_E_MEMORY;
    if (op && status != MRC_OK)
        op_destroy(op);
    return status;
}

int start_transfers(struct ep *ep) {
    int status = await_notification(ep);
    FOR_EACH(struct op, op, &ep->receive.ops) {
        if (status == MRC_OK && !op->done)
            status = post_receive(op);
    }
    struct op *end = status == MRC_OK ? op_create(ep, ended, 0) : NULL;
    if (status == MRC_OK)
        status = end ? mrc_await_end(ep->connection, OUTCOME(end)) : MRC_E_MEMORY;
    if (end && status != MRC_OK)
        op_destroy(end);
    if (status == MRC_OK)
        ep->state = STATE_CONNECTED;
    return -error_of(status);
}

/* Hands the application's buffers back at once. What was injected still goes out, before the close. */
void stop_transfers(struct ep *ep) {
    bool unanswered = ep->state == STATE_DIALLING || ep->state == STATE_ARRIVING;
    ep->state = STATE_DOWN;
    /* Newest first, or else a message would move on to the next receive. */
    for (struct link *each = ep->receive.ops.previous; each != &ep->receive.ops; each = each->previous)
        cancel((struct op *)each);
    FOR_EACH(struct op, op, &ep->transmit.ops) {
        if (!op->copied)
            mrc_withdraw(&op->result);
    }
    if (ep->connection && (unanswered || mrc_close(ep->connection, NULL, 0, NULL) != MRC_OK))
        mrc_abort(ep->connection);
    deliver(ep);
}

ssize_t cancel_receive(fid_t fid, void *context) {
    if (fid->fclass != FI_CLASS_EP)
        return -FI_EINVAL;
    struct ep *ep = ep_of(fid);
    lock(ep->fabric);
    FOR_EACH(struct op, op, &ep->receive.ops) {
        if (op->entry.op_context != context || op->done)
            continue;
        cancel(op);
        if (op->done)
            complete(&ep->receive, op, MRC_E_CANCELLED);
        break;
    }
    return unlock(ep->fabric, 0);
}

/* ---- Transmitting ---- */

static void transmitted(struct op *op) {
    struct ep *ep = op->ep;
    struct queue *cq = ep->transmit.cq;
    int status = op->result.status;
    /* An injected transfer has no entry to fail, and ofi_rxm would dial again as if nothing were missing. */
    if (status != MRC_OK && op->silent && cq && op->result.reason > MRC_END_CLOSED &&
        ep->state != STATE_DOWN) {
        cq->broken = FI_ECONNRESET;
        queue_wake(cq);
    }
    complete(&ep->transmit, op, status);
}

static int post_transmission(struct op *op, const struct work *work) {
    struct ep *ep = op->ep;
    bool has_data = work->flags & FI_REMOTE_CQ_DATA;
    if (work->kind & FI_SEND) {
        uint64_t tag = ep->transmit.messages << NUMBER_SHIFT | IS_MESSAGE |
                       (has_data ? HAS_DATA | (uint32_t)work->data : 0);
        int status = mrc_sendv(ep->connection, op->buffers, op->count, tag, OUTCOME(op));
        ep->transmit.messages += status == MRC_OK;
        return status;
    }
    /* Only the peer knows the region's size and access, and it checks them. */
    struct mrc_remote region = {ep->peer_instance, INT64_MAX,
                                work->key > UINT32_MAX ? 0 : (uint32_t)work->key,
                                MRC_ACCESS_READ | MRC_ACCESS_WRITE};
    if (work->kind & FI_READ)
        return mrc_readv(ep->connection, op->buffers, op->count, &region, work->offset, OUTCOME(op));
    return mrc_writev(ep->connection, op->buffers, op->count, &region, work->offset,
                      has_data ? &(struct mrc_notice){.value = (uint32_t)work->data} : NULL, OUTCOME(op));
}

/* ---- Posting ---- */

static struct op *describe(struct ep *ep, const struct work *work, size_t size, bool copies) {
    struct op *op = op_create(ep, work->kind & FI_RECV ? received : transmitted, copies ? size : 0);
    if (!op)
        return NULL;
    op->entry = (struct fi_cq_err_entry){.op_context = work->context, .flags = work->kind, .len = size};
    op->copied = copies;
    op->count = copies ? 1 : work->count;
    op->buffers[0] = (struct mrc_buffer){op->copy, 0};
    for (size_t index = 0; index < work->count; index++) {
        const struct iovec *part = &work->list[index];
        if (!copies)
            op->buffers[index] = (struct mrc_buffer){part->iov_base, part->iov_len};
        else if (part->iov_len)
            memcpy(op->copy + op->buffers[0].size, part->iov_base, part->iov_len);
        op->buffers[0].size += copies ? part->iov_len : 0;
    }
    return op;
}

static ssize_t post(struct fid_ep *fid, struct work work) {
    struct ep *ep = ep_of(fid);
    bool receives = work.kind & FI_RECV, copies = work.flags & FI_INJECT && work.kind & (FI_SEND | FI_WRITE);
    struct direction *direction = receives ? &ep->receive : &ep->transmit;
    size_t size = 0;
    for (size_t index = 0; index < work.count; index++)
        size += work.list[index].iov_len;
    if (work.count > IOV_LIMIT || (copies && size > INJECT_SIZE))
        return work.count > IOV_LIMIT ? -FI_EINVAL : -FI_EMSGSIZE;
    if (work.flags & (FI_FENCE | FI_MULTI_RECV))
        return -FI_EBADFLAGS;
    lock(ep->fabric);
    if (ep->state == STATE_DOWN || (!receives && ep->state < STATE_CONNECTED))
        return unlock(ep->fabric, -FI_ENOTCONN);
    if (direction->count == direction->size)
        fabric_progress(ep->fabric);
    if (direction->count == direction->size)
        return unlock(ep->fabric, -FI_EAGAIN);
    struct op *op = describe(ep, &work, size, copies);
    if (!op)
        return unlock(ep->fabric, -FI_ENOMEM);
    op->silent = work.silent || (direction->selective && !(work.flags & FI_COMPLETION));
    int status = !receives                     ? post_transmission(op, &work)
                 : ep->state < STATE_CONNECTED ? MRC_OK
                                               : post_receive(op);
    if (status != MRC_OK) {
        op_destroy(op);
        return unlock(ep->fabric, -error_of(status));
    }
    list_append(&direction->ops, op);
    direction->count++;
    return unlock(ep->fabric, 0);
}

/* ---- libfabric's spellings. Descriptors are not needed, and a connection has one peer. ---- */

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define SEND (FI_MSG | FI_SEND)
#define RECEIVE (FI_MSG | FI_RECV)
#define WRITE (FI_RMA | FI_WRITE)
#define READ (FI_RMA | FI_READ)
#define ONE(buffer, size) &(struct iovec){(void *)(buffer), size}, 1
#define DEFAULTS(ep) ep_of(ep)->transmit.flags

static ssize_t receive_list(struct fid_ep *ep, const struct iovec *list, void **descriptors, size_t count,
                            fi_addr_t peer, void *context) {
    return post(ep, (struct work){RECEIVE, ep_of(ep)->receive.flags, list, count, .context = context});
}

static ssize_t receive_one(struct fid_ep *ep, void *buffer, size_t size, void *descriptor, fi_addr_t peer,
                           void *context) {
    return post(ep, (struct work){RECEIVE, ep_of(ep)->receive.flags, ONE(buffer, size), .context = context});
}

static ssize_t receive_message(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    return post(
        ep, (struct work){RECEIVE, flags, message->msg_iov, message->iov_count, .context = message->context});
}

static ssize_t send_list(struct fid_ep *ep, const struct iovec *list, void **descriptors, size_t count,
                         fi_addr_t peer, void *context) {
    return post(ep, (struct work){SEND, DEFAULTS(ep), list, count, .context = context});
}

static ssize_t send_one(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor, fi_addr_t peer,
                        void *context) {
    return post(ep, (struct work){SEND, DEFAULTS(ep), ONE(buffer, size), .context = context});
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    return post(ep, (struct work){SEND, flags, message->msg_iov, message->iov_count, message->data,
                                  .context = message->context});
}

static ssize_t send_data(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor, uint64_t data,
                         fi_addr_t peer, void *context) {
    return post(ep, (struct work){SEND, DEFAULTS(ep) | FI_REMOTE_CQ_DATA, ONE(buffer, size), data,
                                  .context = context});
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t size, fi_addr_t peer) {
    return post(ep, (struct work){SEND, FI_INJECT, ONE(buffer, size), .silent = true});
}

static ssize_t inject_data(struct fid_ep *ep, const void *buffer, size_t size, uint64_t data,
                           fi_addr_t peer) {
    return post(ep,
                (struct work){SEND, FI_INJECT | FI_REMOTE_CQ_DATA, ONE(buffer, size), data, .silent = true});
}

struct fi_ops_msg message_ops = {sizeof message_ops, receive_one, receive_list, receive_message,
                                 send_one,           send_list,   send_message, inject,
                                 send_data,          inject_data};

static ssize_t access_message(struct fid_ep *ep, uint64_t kind, const struct fi_msg_rma *message,
                              uint64_t flags) {
    if (message->rma_iov_count != 1)
        return -FI_EINVAL;
    return post(ep,
                (struct work){kind, flags, message->msg_iov, message->iov_count, message->data,
                              message->rma_iov->addr, message->rma_iov->key, .context = message->context});
}

static ssize_t read_list(struct fid_ep *ep, const struct iovec *list, void **descriptors, size_t count,
                         fi_addr_t peer, uint64_t offset, uint64_t key, void *context) {
    return post(ep, (struct work){READ, DEFAULTS(ep), list, count, 0, offset, key, .context = context});
}

static ssize_t read_one(struct fid_ep *ep, void *buffer, size_t size, void *descriptor, fi_addr_t peer,
                        uint64_t offset, uint64_t key, void *context) {
    return post(ep, (struct work){READ, DEFAULTS(ep), ONE(buffer, size), 0, offset, key, .context = context});
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return access_message(ep, READ, message, flags);
}

static ssize_t write_list(struct fid_ep *ep, const struct iovec *list, void **descriptors, size_t count,
                          fi_addr_t peer, uint64_t offset, uint64_t key, void *context) {
    return post(ep, (struct work){WRITE, DEFAULTS(ep), list, count, 0, offset, key, .context = context});
}

static ssize_t write_one(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor, fi_addr_t peer,
                         uint64_t offset, uint64_t key, void *context) {
    return post(ep,
                (struct work){WRITE, DEFAULTS(ep), ONE(buffer, size), 0, offset, key, .context = context});
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return access_message(ep, WRITE, message, flags);
}

static ssize_t write_data(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor, uint64_t data,
                          fi_addr_t peer, uint64_t offset, uint64_t key, void *context) {
    return post(ep, (struct work){WRITE, DEFAULTS(ep) | FI_REMOTE_CQ_DATA, ONE(buffer, size), data, offset,
                                  key, .context = context});
}

static ssize_t inject_write(struct fid_ep *ep, const void *buffer, size_t size, fi_addr_t peer,
                            uint64_t offset, uint64_t key) {
    return post(ep, (struct work){WRITE, FI_INJECT, ONE(buffer, size), 0, offset, key, .silent = true});
}

static ssize_t inject_write_data(struct fid_ep *ep, const void *buffer, size_t size, uint64_t data,
                                 fi_addr_t peer, uint64_t offset, uint64_t key) {
    return post(ep, (struct work){WRITE, FI_INJECT | FI_REMOTE_CQ_DATA, ONE(buffer, size), data, offset, key,
                                  .silent = true});
}

struct fi_ops_rma rma_ops = {sizeof rma_ops, read_one,      read_list,    read_message, write_one,
                             write_list,     write_message, inject_write, write_data,   inject_write_data};
