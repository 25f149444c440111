/* An active endpoint's life, and that of its operations. */
#include "provider.h"

#include <assert.h>

struct op *op_create(struct ep *ep, void (*finish)(struct op *op), size_t copy_size) {
    struct op *op = malloc(sizeof *op + copy_size);
    if (op) {
        *op = (struct op){.finish = finish, .ep = ep};
        ep->references++;
    }
    return op;
}

void ep_unreference(struct ep *ep) {
    if (--ep->references)
        return;
    assert(ep->closed && !list_first(&ep->transmit.ops) && !list_first(&ep->receive.ops));
    free(ep->farewell);
    free(ep);
}

void op_retire(struct op *op) {
    ep_unreference(op->ep);
    op->ep = NULL;
}

void op_destroy(struct op *op) {
    op_retire(op);
    free(op);
}

static void unbind(struct queue **queue) {
    if (*queue)
        (*queue)->users--;
    *queue = NULL;
}

void ep_close(struct ep *ep) {
    if (ep->domain)
        ep->domain->users--;
    else
        remque(ep);
    if (ep->events)
        queue_forget(ep->events, &ep->fid.fid);
    unbind(&ep->events);
    unbind(&ep->transmit.cq);
    unbind(&ep->receive.cq);
    ep->closed = true;
    stop_transfers(ep);
    mrc_connection_release(ep->connection);
    ep->connection = NULL;
    ep_unreference(ep);
}

static int close_fid(struct fid *fid) {
    struct fabric *fabric = ep_of(fid)->fabric;
    lock(fabric);
    ep_close(ep_of(fid));
    return unlock(fabric, 0);
}

static void bind_direction(struct direction *direction, struct queue *cq, uint64_t flags) {
    direction->cq = cq;
    direction->selective = flags & FI_SELECTIVE_COMPLETION;
    cq->users++;
}

static int bind_queue(struct fid *fid, struct fid *other, uint64_t flags) {
    struct ep *ep = ep_of(fid);
    struct queue *queue = (struct queue *)other;
    bool events = other->fclass == FI_CLASS_EQ, transmits = flags & FI_TRANSMIT, receives = flags & FI_RECV;
    if (!events && other->fclass != FI_CLASS_CQ)
        return -FI_ENOSYS;
    lock(ep->fabric);
    if (queue->fabric != ep->fabric ||
        (events ? ep->events != NULL : (transmits && ep->transmit.cq) || (receives && ep->receive.cq)))
        return unlock(ep->fabric, -FI_EINVAL);
    if (events)
        (ep->events = queue)->users++;
    if (!events && transmits)
        bind_direction(&ep->transmit, queue, flags);
    if (!events && receives)
        bind_direction(&ep->receive, queue, flags);
    return unlock(ep->fabric, 0);
}

static int control(struct fid *fid, int command, void *argument) {
    (void)argument;
    return command != FI_ENABLE ? -FI_ENOSYS : ep_of(fid)->events ? 0 : -FI_ENOEQ;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size) {
    (void)fid;
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
        return -FI_ENOPROTOOPT;
    size_t room = *size;
    *size = sizeof(size_t);
    if (room < *size)
        return -FI_ETOOSMALL;
    *(size_t *)value = MAX_CM_DATA;
    return 0;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size) {
    (void)fid, (void)level, (void)name, (void)value, (void)size;
    return -FI_ENOPROTOOPT;
}

static struct fi_ops fid_ops = FID_OPS(close_fid, bind_queue, control);
struct fi_ops_ep ep_ops = {sizeof ep_ops, cancel_receive, get_option,  set_option,
                           UNSUPPORTED,   UNSUPPORTED,    UNSUPPORTED, UNSUPPORTED};

struct ep *ep_create(struct fabric *fabric) {
    struct ep *ep = calloc(1, sizeof *ep);
    if (!ep || !(ep->farewell = malloc(sizeof *ep->farewell))) {
        free(ep);
        return NULL;
    }
    ep->fid = (struct fid_ep){.fid = {FI_CLASS_CONNREQ, NULL, &fid_ops},
                              .ops = &ep_ops,
                              .cm = &ep_cm_ops,
                              .msg = &message_ops,
                              .rma = &rma_ops};
    ep->fabric = fabric;
    ep->references = 1;
    list_init(&ep->transmit.ops);
    list_init(&ep->receive.ops);
    list_append(&fabric->arrivals, ep);
    return ep;
}

static size_t queue_size(size_t wanted) {
    return !wanted ? DEFAULT_QUEUE_SIZE : wanted < MAX_QUEUE_SIZE ? wanted : MAX_QUEUE_SIZE;
}

int ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened, void *context) {
    struct domain *domain = (struct domain *)fid;
    struct fabric *fabric = domain->fabric;
    bool requested = info->handle && info->handle->fclass == FI_CLASS_CONNREQ;
    if (requested && ep_of(info->handle)->fabric != fabric)
        return -FI_EINVAL;
    lock(fabric);
    struct ep *ep = requested ? ep_of(info->handle) : ep_create(fabric);
    if (!ep)
        return unlock(fabric, -FI_ENOMEM);
    remque(ep);
    if (!requested && !name_read(&ep->name, info->src_addr, info->src_addrlen))
        ep->name.family = info->addr_format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
    ep->fid.fid.fclass = FI_CLASS_EP;
    ep->fid.fid.context = context;
    ep->domain = domain;
    domain->users++;
    ep->transmit.size = queue_size(info->tx_attr ? info->tx_attr->size : 0);
    ep->transmit.flags = info->tx_attr ? info->tx_attr->op_flags : 0;
    ep->receive.size = queue_size(info->rx_attr ? info->rx_attr->size : 0);
    ep->receive.flags = info->rx_attr ? info->rx_attr->op_flags : 0;
    *opened = &ep->fid;
    return unlock(fabric, 0);
}
