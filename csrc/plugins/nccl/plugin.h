/* The NCCL net plugin. A process has one endpoint, and each of NCCL's one-way comms is a connection, so that
 * closing or aborting one tells its peer and leaves the others alone. The int results are nccl_results. */
#ifndef MRC_PLUGINS_NCCL_PLUGIN_H
#define MRC_PLUGINS_NCCL_PLUGIN_H

#include "../environment.h"
#include "../list.h"
#include "interface.h"

#define NET_NAME "mrcudp"

enum {
    KEY_SIZE = 32,
    KEY_TEXT_SIZE = 80
};

enum tag {
    TAG_HELLO,
    TAG_DATA
};

/* Fixed once the first init has succeeded. */
extern struct process {
    struct job_endpoint job;
    nccl_logger *log;
    mrc_cq *closes;
    bool shares_key; /* there is no MRC_SECRET, so handles carry `key` */
    uint8_t key[KEY_SIZE];
} process;

#define WARN(result, ...)                                                                                    \
    (process.log(NCCL_LOG_WARN, ~0UL, __FILE__, __LINE__, "NET/" NET_NAME " : " __VA_ARGS__), (result))

struct request {
    struct mrc_result result;
    struct comm *comm; /* NULL while the slot is free */
    void *region;
    size_t size;
};

/* Names a listener. */
struct hello {
    uint64_t instance;
    uint32_t listener, zero;
};

struct comm {
    struct link link; /* until NCCL has it */
    mrc_connection *connection;
    uintptr_t context;
    struct hello hello;
    struct mrc_result greeting;
    struct request requests[NCCL_MAX_REQUESTS];
};

/* handle.c: what a listener tells its dialler through NCCL's bootstrap. */
struct destination {
    struct hello hello;
    char address[MRC_ADDRESS_SIZE];
    char secret[KEY_TEXT_SIZE]; /* empty if the handle has no key */
};

void key_to_secret(const uint8_t *key, char *secret);
void handle_write(void *handle, uint32_t listener);
int handle_read(const void *handle, struct destination *destination);

/* setup.c. A context numbers one of NCCL's communicators; 0 is for versions that do not tell them apart. */
int net_listen(void *context, int device, void *handle, void **listener);
int net_connect(void *context, int device, void *handle, void **comm, void **offload);
int net_accept(void *listener, void **comm, void **offload);
int net_close_listener(void *listener);
void abandon_setup(uintptr_t context);

/* comm.c */
int comm_register(void *comm, void *data, size_t size, int kind, void **region);
int comm_deregister(void *comm, void *region);
int comm_send(void *comm, void *data, size_t size, int tag, void *region, void *profile, void **request);
int comm_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                 void **profiles, void **request);
int comm_test(void *request, int *done, int *size);
int comm_close(void *comm);
void comm_abort(struct comm *comm);
int comm_explain(struct comm *comm, const struct mrc_result *result);

/* Does the endpoint's work, and counts off the closes that have finished. */
void poll_endpoint(int64_t timeout_ns);
void await_closes(void);

static inline int status_of(const struct mrc_result *result) {
    return __atomic_load_n(&result->status, __ATOMIC_ACQUIRE);
}

#endif
