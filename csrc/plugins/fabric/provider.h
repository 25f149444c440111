/* The libfabric provider: connected endpoints, on which ofi_rxm builds what MPI needs.
 *
 * A fabric is one mrc endpoint, which all of its domains and passive endpoints share, and each fid_ep is a
 * connection. The fabric's lock guards everything under it. Reading any queue does the work of all. */
#ifndef MRC_PLUGINS_FABRIC_PROVIDER_H
#define MRC_PLUGINS_FABRIC_PROVIDER_H

#include "../environment.h"
#include "../list.h"

#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#define PROVIDER_NAME "mrc"

/* libfabric calls through its tables without looking. */
ssize_t unsupported(void);
#define UNSUPPORTED ((void *)unsupported)
#define FID_OPS(close_, bind_, control_)                                                                     \
    {                                                                                                        \
        .size = sizeof(struct fi_ops), .close = (close_), .bind = (bind_), .control = (control_),            \
        .ops_open = UNSUPPORTED, .ops_set = UNSUPPORTED                                                      \
    }

enum {
    IOV_LIMIT = 4,
    INJECT_SIZE = 16384, /* the most that ofi_rxm takes; these need not wait for an acknowledgement */
    DEFAULT_QUEUE_SIZE = 1024,
    MAX_QUEUE_SIZE = MRC_MAX_PENDING / 4,
    MAX_CM_DATA = 256,
    REMEMBERED_FAILURES = 16
};

/* Each end's first message is a greeting. transfers.c makes up the tags of the rest. */
enum {
    GREETING_TAG = 0
};

/* names.c. ofi_rxm takes only socket addresses, so this is a sockaddr_in6, also for IPv4. Its flow label and
 * scope are put to other uses, which a program that asks for a sockaddr_in goes without. */
struct name {
    sa_family_t family; /* the form in which the program sees it */
    in_port_t port;
    uint32_t listener; /* tells a fabric's passive endpoints apart */
    struct mrc_address address;
    uint8_t second[4]; /* another IPv4 address, so that dialling survives the loss of a plane */
};

/* False if it is no IP socket address. A `size` of SIZE_MAX trusts its family. */
bool name_read(struct name *name, const void *address, size_t size);
int name_give(const struct name *name, void *address, size_t *size);
int name_resolve(struct name *name, const char *node, const char *service, bool local);

/* Chooses the form for an fi_info's addr_format. False if the address does not fit it. */
bool name_convert(struct name *name, uint32_t format);
void name_to_address(const struct name *name, char *address);

/* Fills in the port, and the addresses that were left open. */
int name_complete(struct name *name, const struct job_endpoint *job);

/* info.c */
int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info);

/* What a connection request comes with. NULL if out of memory. */
struct fi_info *info_for_request(const struct fi_info *listener, const struct name *source,
                                 const struct name *destination);

/* rdm.c */
#define RDM_FABRIC_NAME "mrc-rdm"
int rdm_get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                 const struct fi_info *hints, struct fi_info **info);
int rdm_fabric_open(const struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context);

/* fabric.c */
struct fabric {
    struct fid_fabric fid;
    pthread_mutex_t lock;
    struct job_endpoint job; /* opened on first use, since a passive endpoint may want a given port */
    mrc_cq *completions;
    bool started; /* something depends on the endpoint, so it keeps its port */
    struct link listeners, arrivals;
    uint32_t listener_count;
    unsigned users;
    uint64_t local_keys;
    struct name failures[REMEMBERED_FAILURES];
    unsigned failure_count;
};

struct domain {
    struct fid_domain fid;
    struct fabric *fabric;
    unsigned users;
};

int fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context);

/* Both open the endpoint if there is none, and a port of 0 is any. Only the second commits to it. */
int fabric_prepare(struct fabric *fabric, uint16_t port);
int fabric_start(struct fabric *fabric, uint16_t port);
void fabric_progress(struct fabric *fabric);
int error_of(int status);

/* libfabric's log is off by default, and MPI shows only an error's number, so causes go to stderr. */
void complain(const char *words);

static inline void lock(struct fabric *fabric) {
    pthread_mutex_lock(&fabric->lock);
}

static inline int unlock(struct fabric *fabric, int result) {
    pthread_mutex_unlock(&fabric->lock);
    return result;
}

/* domain.c */
int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context);

/* queues.c. An entry is part of what it reports, so queueing one cannot fail. Reading it frees that. */
struct queue {
    union {
        struct fid fid;
        struct fid_cq cq;
        struct fid_eq eq;
    };
    struct fabric *fabric;
    struct domain *domain; /* of a completion queue */
    struct link entries;
    size_t entry_size;
    unsigned users;
    int signal, readable; /* -1 until somebody waits */
    bool signalled, interrupted;
    int broken; /* an error that belongs to no entry */
    uint8_t error_data[MAX_CM_DATA];
};

struct event {
    struct link link;
    uint32_t type;
    int error, status;
    fid_t fid;
    struct fi_info *info;
    size_t size;
    uint8_t data[MAX_CM_DATA]; /* with no `fid`, all that the application wrote */
};

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **cq, void *context);
int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **eq, void *context);
int try_wait(struct fid_fabric *fabric, struct fid **queues, int count);
void queue_add(struct queue *queue, void *entry);
void queue_wake(struct queue *queue);
void queue_forget(struct queue *events, fid_t fid);

/* Anything that is posted to the library. `finish` gets it back, and then owns it. */
struct op {
    struct link link;
    void (*finish)(struct op *op);
    struct ep *ep;
    struct mrc_result result;
    bool posted, done, copied;
    bool silent; /* success has no entry, and failure only if there is a context to tell it by */
    struct fi_cq_err_entry entry;
    size_t count;
    struct mrc_buffer buffers[IOV_LIMIT];
    uint8_t copy[];
};

/* The last three arguments of a verb. */
#define OUTCOME(op) (op)->ep->fabric->completions, (uintptr_t)(op), &(op)->result

/* endpoint.c */
enum state {
    STATE_IDLE,
    STATE_ARRIVING,  /* its greeting is due */
    STATE_REQUESTED, /* the application has been told of it */
    STATE_DIALLING,
    STATE_CONNECTED,
    STATE_ENDED, /* but messages that had arrived can still be received */
    STATE_DOWN
};

struct direction {
    struct queue *cq;
    struct link ops;
    size_t count, size;
    uint64_t flags, messages;
    bool selective;
};

/* Also a connection request, until fi_endpoint takes it up. */
struct ep {
    struct link link; /* in the fabric's arrivals, while it is a request */
    struct fid_ep fid;
    struct fabric *fabric;
    struct domain *domain;
    struct queue *events;
    mrc_connection *connection;
    uint64_t peer_instance;
    enum state state;
    struct name name, peer;
    struct direction transmit, receive;
    struct event *farewell; /* made ahead of need */
    unsigned references;    /* the application's, and one for each op */
    bool closed;
    bool has_gap; /* a message was not delivered, so no later one may be */
};

extern struct fi_ops_ep ep_ops;
struct ep *ep_create(struct fabric *fabric);
int ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context);
void ep_close(struct ep *ep);
void ep_unreference(struct ep *ep);

/* NULL if out of memory. It keeps the endpoint's memory until op_retire, which leaves the op's own alone. */
struct op *op_create(struct ep *ep, void (*finish)(struct op *op), size_t copy_size);
void op_retire(struct op *op);
void op_destroy(struct op *op);

static inline struct ep *ep_of(const void *fid) {
    return (struct ep *)((char *)fid - offsetof(struct ep, fid));
}

/* connections.c */
extern struct fi_ops_cm ep_cm_ops;
int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **listener, void *context);
void take_arrivals(struct fabric *fabric);
void report_shutdown(struct ep *ep);

/* transfers.c */
extern struct fi_ops_msg message_ops;
extern struct fi_ops_rma rma_ops;
int start_transfers(struct ep *ep);
void stop_transfers(struct ep *ep);
ssize_t cancel_receive(fid_t fid, void *context);

#endif
