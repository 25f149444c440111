/* A comm's transfers and its end. NCCL uses a comm from one thread at a time. */
#include "plugin.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    CLOSE_SLICES = 100
};

static const int64_t CLOSE_SLICE_NS = 10000000;

static atomic_int closing;

int comm_explain(struct comm *comm, const struct mrc_result *result) {
    const char *words = "";
    int status = mrc_explain(comm->connection, result, &words);
    return WARN(status == MRC_E_MEMORY ? NCCL_SYSTEM_ERROR : NCCL_REMOTE_ERROR, "%s", words);
}

/* Nothing needs pinning, so a region is only a name for deregistering by. */
int comm_register(void *comm, void *data, size_t size, int kind, void **region) {
    (void)comm, (void)size;
    *region = data;
    return kind == NCCL_HOST_MEMORY ? NCCL_SUCCESS
                                    : WARN(NCCL_INTERNAL_ERROR, "only host memory can be used");
}

static bool is_pending(const struct request *request) {
    return request->comm && status_of(&request->result) == MRC_PENDING;
}

/* An abort frees the memory next, and closes the comm only after that. */
int comm_deregister(void *handle, void *region) {
    struct comm *comm = handle;
    for (const struct request *request = comm->requests; request < comm->requests + NCCL_MAX_REQUESTS;
         request++)
        if (is_pending(request) && request->region == region)
            mrc_abort(comm->connection);
    return NCCL_SUCCESS;
}

/* A NULL request tells NCCL to try again later. */
static int post(struct comm *comm, enum mrc_verb verb, void *data, size_t size, void *region, void **posted) {
    struct request *request = comm->requests;
    *posted = NULL;
    while (request->comm)
        if (++request == comm->requests + NCCL_MAX_REQUESTS)
            return NCCL_SUCCESS;
    int status = verb == MRC_SEND
                     ? mrc_send(comm->connection, data, size, TAG_DATA, NULL, 0, &request->result)
                     : mrc_recv(comm->connection, data, size, TAG_DATA, 0, NULL, 0, &request->result);
    if (status != MRC_OK)
        return WARN(NCCL_SYSTEM_ERROR, "%s", mrc_last_error());
    request->comm = comm;
    request->region = region;
    request->size = size;
    *posted = request;
    return NCCL_SUCCESS;
}

/* Tags only tell the receives of a group apart, and no groups are offered. */
int comm_send(void *comm, void *data, size_t size, int tag, void *region, void *profile, void **request) {
    (void)tag, (void)profile;
    return post(comm, MRC_SEND, data, size, region, request);
}

int comm_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                 void **profiles, void **request) {
    (void)tags, (void)profiles;
    if (count != 1)
        return WARN(NCCL_INTERNAL_ERROR, "%d receives were grouped; allowed: 1", count);
    return post(comm, MRC_RECV, data[0], sizes[0], regions ? regions[0] : NULL, request);
}

/* NCCL's proxy thread spins on this, so it does the endpoint's work too, which saves a hand-off. */
int comm_test(void *handle, int *done, int *size) {
    struct request *request = handle;
    int status = mrc_wait(&request->result, 0);
    *done = status == MRC_OK;
    if (status == MRC_E_TOO_SMALL) {
        mrc_abort(request->comm->connection); /* so that the sender fails too */
        return WARN(NCCL_INVALID_USAGE,
                    "a message of %zu bytes arrived where %zu were expected; the ranks' calls or their NCCL "
                    "settings differ",
                    (size_t)request->result.size, request->size);
    }
    if (status < MRC_OK)
        return comm_explain(request->comm, &request->result);
    if (*done && size)
        *size = (int)(request->result.verb == MRC_SEND ? request->size : request->result.size);
    if (*done)
        request->comm = NULL;
    return NCCL_SUCCESS;
}

void comm_abort(struct comm *comm) {
    if (comm->connection)
        mrc_abort(comm->connection);
    mrc_connection_release(comm->connection);
    free(comm);
}

void poll_endpoint(int64_t timeout_ns) {
    struct mrc_result closed[16];
    int count =
        mrc_cq_poll(process.closes, closed, sizeof closed / sizeof *closed, sizeof *closed, timeout_ns);
    closing -= count < 0 ? closing : count;
}

int comm_close(void *handle) {
    struct comm *comm = handle;
    bool busy = false;
    for (size_t index = 0; index < NCCL_MAX_REQUESTS; index++)
        busy |= is_pending(&comm->requests[index]);
    if (busy || mrc_close(comm->connection, process.closes, 0, NULL) != MRC_OK) {
        comm_abort(comm);
        return NCCL_SUCCESS;
    }
    closing++;
    mrc_connection_release(comm->connection);
    free(comm);
    poll_endpoint(0);
    return NCCL_SUCCESS;
}

/* A close repeats the last acknowledgement. Were that lost and this process gone, the peer's send would fail.
 */
void await_closes(void) {
    for (int slice = 0; closing > 0 && slice < CLOSE_SLICES;) {
        int before = closing;
        poll_endpoint(CLOSE_SLICE_NS);
        slice += closing >= before;
    }
}
