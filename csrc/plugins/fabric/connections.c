/* Passive endpoints, and the exchange of greetings that stands for connect, accept and reject. */
#include "provider.h"

enum verdict {
    REQUEST = 1, /* a later version takes other numbers */
    ACCEPT,
    REJECT
};

struct greeting {
    uint8_t verdict, unused[3];
    uint32_t listener;
    struct name sender; /* ofi_rxm knows a peer by this, whichever plane it came by */
    uint8_t data[MAX_CM_DATA];
};

struct listener {
    struct link link;
    struct fid_pep fid;
    struct fabric *fabric;
    struct queue *events;
    struct fi_tx_attr transmit;
    struct fi_rx_attr receive;
    struct name name;
    bool named, listening;
};

static struct listener *listener_of(const void *fid) {
    return (struct listener *)((char *)fid - offsetof(struct listener, fid));
}

static int greet(struct ep *ep, enum verdict verdict, const void *data, size_t size) {
    struct op *op = op_create(ep, op_destroy, sizeof(struct greeting));
    if (!op)
        return -FI_ENOMEM;
    struct greeting *greeting = memset(op->copy, 0, sizeof *greeting);
    greeting->verdict = verdict;
    greeting->listener = ep->peer.listener;
    greeting->sender = ep->name;
    size = size < MAX_CM_DATA ? size : MAX_CM_DATA; /* libfabric has it cut short */
    if (size)
        memcpy(greeting->data, data, size);
    int status =
        mrc_send(ep->connection, greeting, offsetof(struct greeting, data) + size, GREETING_TAG, OUTCOME(op));
    if (status != MRC_OK)
        op_destroy(op);
    return -error_of(status);
}

static int await_greeting(struct ep *ep, void (*finish)(struct op *op)) {
    struct op *op = op_create(ep, finish, sizeof(struct greeting));
    if (!op)
        return -FI_ENOMEM;
    int status = mrc_recv(ep->connection, op->copy, sizeof(struct greeting), GREETING_TAG, 0, OUTCOME(op));
    if (status != MRC_OK)
        op_destroy(op);
    return -error_of(status);
}

/* NULL unless a whole one has come. */
static struct greeting *greeting_of(struct op *op) {
    return op->result.status == MRC_OK && op->result.size >= offsetof(struct greeting, data)
               ? (void *)op->copy
               : NULL;
}

static void take_data(struct event *event, struct op *op) {
    event->size = op->result.size - offsetof(struct greeting, data);
    memcpy(event->data, greeting_of(op)->data, event->size);
}

/* An endpoint's last event. */
static void bid_farewell(struct ep *ep, struct event event) {
    ep->state = STATE_DOWN;
    if (!ep->events || !ep->farewell)
        return;
    *ep->farewell = event;
    ep->farewell->fid = &ep->fid.fid;
    queue_add(ep->events, ep->farewell);
    ep->farewell = NULL;
}

void report_shutdown(struct ep *ep) {
    bid_farewell(ep, (struct event){.type = FI_SHUTDOWN});
}

static int establish(struct ep *ep, struct op *greeting) {
    struct mrc_connection_info info;
    struct event *event = malloc(sizeof *event);
    mrc_connection_get_info(ep->connection, &info, sizeof info);
    ep->peer_instance = info.peer_instance;
    int error = event ? start_transfers(ep) : -FI_ENOMEM;
    if (error) {
        free(event);
        return error;
    }
    *event = (struct event){.type = FI_CONNECTED, .fid = &ep->fid.fid};
    if (greeting)
        take_data(event, greeting);
    queue_add(ep->events, event);
    return 0;
}

/* ---- Dialling ---- */

/* ofi_rxm answers a failed dial with another, for ever, so that MPI would hang. It does pass on an error from
 * the call itself, so the next dial of that name gets one. */
static void remember_failure(struct ep *ep, struct op *op) {
    const char *words;
    struct mrc_result ending = op->result;
    ending.verb = MRC_AWAIT_END; /* the program asked for a connection, not for the greeting's receive */
    mrc_explain(ep->connection, &ending, &words);
    complain(words);
    ep->fabric->failures[ep->fabric->failure_count++ % REMEMBERED_FAILURES] = ep->peer;
}

static int recall_failure(struct ep *ep) {
    for (struct name *each = ep->fabric->failures; each < ep->fabric->failures + REMEMBERED_FAILURES;
         each++) {
        if (memcmp(each, &ep->peer, sizeof *each) == 0) {
            *each = (struct name){0};
            return -FI_ECONNREFUSED;
        }
    }
    return 0;
}

static void answered(struct op *op) {
    struct ep *ep = op->ep;
    const struct greeting *greeting = greeting_of(op);
    struct event failure = {.error = FI_ECONNREFUSED, .status = op->result.status};
    if (ep->state == STATE_DIALLING) {
        if (!greeting)
            remember_failure(ep, op);
        else if (greeting->verdict == ACCEPT)
            failure.error = -establish(ep, op);
        else
            take_data(&failure, op);
        if (failure.error) {
            stop_transfers(ep);
            bid_farewell(ep, failure);
        }
    }
    op_destroy(op);
}

static int dial(struct ep *ep, const void *data, size_t size) {
    struct fabric *fabric = ep->fabric;
    char address[MRC_ADDRESS_SIZE];
    int error = recall_failure(ep) ?: fabric_start(fabric, 0) ?: name_complete(&ep->name, &fabric->job);
    if (error)
        return error;
    name_to_address(&ep->peer, address);
    int status = mrc_connect(fabric->job.endpoint, address, (int64_t)fabric->job.info.peer_timeout_ns,
                             &ep->connection, NULL, 0, NULL);
    if (status != MRC_OK) {
        complain(mrc_last_error());
        return -error_of(status);
    }
    ep->state = STATE_DIALLING;
    if ((error = greet(ep, REQUEST, data, size) ?: await_greeting(ep, answered)))
        stop_transfers(ep);
    return error;
}

static int ep_connect(struct fid_ep *fid, const void *address, const void *data, size_t size) {
    struct ep *ep = ep_of(fid);
    lock(ep->fabric);
    if (ep->state != STATE_IDLE || !ep->events)
        return unlock(ep->fabric, ep->events ? -FI_EOPBADSTATE : -FI_ENOEQ);
    return unlock(ep->fabric, name_read(&ep->peer, address, SIZE_MAX) ? dial(ep, data, size) : -FI_EINVAL);
}

/* ---- Being dialled ---- */

static bool announce(struct ep *ep, struct op *op, struct listener *listener) {
    ep->peer = greeting_of(op)->sender;
    ep->peer.family = address_is_v4(&ep->peer.address) ? listener->name.family : AF_INET6;
    struct event *event = malloc(sizeof *event);
    struct fi_info like = {
        .handle = &ep->fid.fid, .tx_attr = &listener->transmit, .rx_attr = &listener->receive};
    struct fi_info *info = event ? info_for_request(&like, &listener->name, &ep->peer) : NULL;
    if (!info) {
        free(event);
        return false;
    }
    *event = (struct event){.type = FI_CONNREQ, .fid = &listener->fid.fid, .info = info};
    take_data(event, op);
    queue_add(listener->events, event);
    ep->state = STATE_REQUESTED;
    ep->name = listener->name;
    return true;
}

static void requested(struct op *op) {
    struct ep *ep = op->ep;
    const struct greeting *greeting = greeting_of(op);
    bool valid = !ep->closed && greeting && greeting->verdict == REQUEST;
    FOR_EACH(struct listener, listener, &ep->fabric->listeners) {
        if (valid && listener->listening && listener->name.listener == greeting->listener &&
            announce(ep, op, listener))
            break;
    }
    if (ep->state == STATE_ARRIVING)
        ep_close(ep);
    op_destroy(op);
}

void take_arrivals(struct fabric *fabric) {
    mrc_connection *connection;
    while (fabric->completions && mrc_accept(fabric->job.endpoint, 0, &connection) == MRC_OK) {
        struct ep *ep = ep_create(fabric);
        if (!ep) {
            mrc_abort(connection);
            mrc_connection_release(connection);
            return;
        }
        ep->connection = connection;
        ep->state = STATE_ARRIVING;
        if (await_greeting(ep, requested))
            ep_close(ep);
    }
}

static int ep_accept(struct fid_ep *fid, const void *data, size_t size) {
    struct ep *ep = ep_of(fid);
    lock(ep->fabric);
    if (ep->state != STATE_REQUESTED || !ep->events)
        return unlock(ep->fabric, ep->events ? -FI_EOPBADSTATE : -FI_ENOEQ);
    int error = greet(ep, ACCEPT, data, size) ?: establish(ep, NULL);
    if (error)
        stop_transfers(ep);
    return unlock(ep->fabric, error);
}

static int reject(struct fid_pep *fid, fid_t handle, const void *data, size_t size) {
    struct fabric *fabric = listener_of(fid)->fabric;
    lock(fabric);
    /* ofi_rxm also rejects a request whose endpoint it has opened and closed again. */
    FOR_EACH(struct ep, ep, &fabric->arrivals) {
        if (&ep->fid.fid == handle && ep->state == STATE_REQUESTED) {
            int error = greet(ep, REJECT, data, size);
            ep_close(ep);
            return unlock(fabric, error);
        }
    }
    return unlock(fabric, -FI_EINVAL);
}

static int ep_shutdown(struct fid_ep *fid, uint64_t flags) {
    (void)flags;
    struct ep *ep = ep_of(fid);
    lock(ep->fabric);
    stop_transfers(ep);
    return unlock(ep->fabric, 0);
}

static int ep_get_name(fid_t fid, void *address, size_t *size) {
    return name_give(&ep_of(fid)->name, address, size);
}

static int ep_get_peer(struct fid_ep *fid, void *address, size_t *size) {
    return ep_of(fid)->peer.family ? name_give(&ep_of(fid)->peer, address, size) : -FI_ENOTCONN;
}

struct fi_ops_cm ep_cm_ops = {sizeof ep_cm_ops, UNSUPPORTED, ep_get_name, ep_get_peer, ep_connect,
                              UNSUPPORTED,      ep_accept,   UNSUPPORTED, ep_shutdown, UNSUPPORTED};

/* ---- Passive endpoints ---- */

/* The first of a fabric is number 0, so that a plain host and port reach it. */
static int take_name(struct listener *listener) {
    struct fabric *fabric = listener->fabric;
    if (listener->named)
        return 0;
    if (fabric->listener_count && listener->name.family == AF_INET) {
        complain("a fabric's further passive endpoints need FI_SOCKADDR_IN6");
        return -FI_EADDRINUSE;
    }
    int error =
        fabric_start(fabric, ntohs(listener->name.port)) ?: name_complete(&listener->name, &fabric->job);
    if (!error)
        listener->name.listener = htonl(fabric->listener_count++);
    listener->named = !error;
    return error;
}

static int set_name(fid_t fid, void *address, size_t size) {
    struct listener *listener = listener_of(fid);
    struct name name;
    lock(listener->fabric);
    int error = listener->named ? -FI_EOPBADSTATE : name_read(&name, address, size) ? 0 : -FI_EINVAL;
    if (!error)
        listener->name = name;
    return unlock(listener->fabric, error);
}

static int get_name(fid_t fid, void *address, size_t *size) {
    struct listener *listener = listener_of(fid);
    lock(listener->fabric);
    return unlock(listener->fabric, take_name(listener) ?: name_give(&listener->name, address, size));
}

static int start_listening(struct fid_pep *fid) {
    struct listener *listener = listener_of(fid);
    lock(listener->fabric);
    int error = listener->events ? take_name(listener) : -FI_ENOEQ;
    listener->listening = !error;
    return unlock(listener->fabric, error);
}

static int listener_bind(struct fid *fid, struct fid *other, uint64_t flags) {
    (void)flags;
    struct listener *listener = listener_of(fid);
    struct queue *queue = (struct queue *)other;
    lock(listener->fabric);
    if (other->fclass != FI_CLASS_EQ || queue->fabric != listener->fabric || listener->events)
        return unlock(listener->fabric, -FI_EINVAL);
    (listener->events = queue)->users++;
    return unlock(listener->fabric, 0);
}

static int listener_close(struct fid *fid) {
    struct listener *listener = listener_of(fid);
    struct fabric *fabric = listener->fabric;
    lock(fabric);
    /* Requests that the application has already read stay its to accept. */
    if (listener->events) {
        FOR_EACH(struct event, event, &listener->events->entries) {
            if (event->fid == fid)
                ep_close(ep_of(event->info->handle));
        }
        queue_forget(listener->events, fid);
        listener->events->users--;
    }
    fabric->users--;
    remque(listener);
    free(listener);
    return unlock(fabric, 0);
}

static struct fi_ops listener_fid_ops = FID_OPS(listener_close, listener_bind, UNSUPPORTED);
static struct fi_ops_cm listener_cm_ops = {
    sizeof listener_cm_ops, set_name,    get_name, UNSUPPORTED, UNSUPPORTED,
    start_listening,        UNSUPPORTED, reject,   UNSUPPORTED, UNSUPPORTED};

int listener_open(struct fid_fabric *fid, struct fi_info *info, struct fid_pep **opened, void *context) {
    struct fabric *fabric = (struct fabric *)fid;
    struct listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return -FI_ENOMEM;
    listener->fid = (struct fid_pep){{FI_CLASS_PEP, context, &listener_fid_ops}, &ep_ops, &listener_cm_ops};
    listener->fabric = fabric;
    if (info->tx_attr)
        listener->transmit = *info->tx_attr;
    if (info->rx_attr)
        listener->receive = *info->rx_attr;
    if (!name_read(&listener->name, info->src_addr, info->src_addrlen))
        listener->name.family = info->addr_format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
    lock(fabric);
    /* A bad setting must show here: if fi_listen fails, closing ofi_rxm's endpoint frees its buffers twice.
     */
    int error = fabric_prepare(fabric, ntohs(listener->name.port));
    if (error) {
        free(listener);
        return unlock(fabric, error);
    }
    *opened = &listener->fid;
    list_append(&fabric->listeners, listener);
    fabric->users++;
    return unlock(fabric, 0);
}
