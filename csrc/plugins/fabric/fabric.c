#include "provider.h"

#include <stdio.h>

ssize_t unsupported(void) {
    return -FI_ENOSYS;
}

void complain(const char *words) {
    fprintf(stderr, "mrc: %s\n", words);
}

int error_of(int status) {
    switch (status) {
    case MRC_OK:
        return 0;
    case MRC_E_CLOSED:
    case MRC_E_CANCELLED:
        return FI_ECANCELED;
    case MRC_E_MEMORY:
        return FI_ENOMEM;
    case MRC_E_LIMIT:
        return FI_ENOSPC;
    case MRC_E_ACCESS:
        return FI_EACCES;
    case MRC_E_TOO_SMALL:
        return FI_ETRUNC;
    case MRC_E_INVALID:
    case MRC_E_RANGE:
        return FI_EINVAL;
    case MRC_E_CONNECT:
        return FI_ECONNREFUSED;
    case MRC_E_PEER_LOST:
        return FI_ECONNRESET;
    default:
        return FI_EIO;
    }
}

static void release_endpoint(struct fabric *fabric) {
    mrc_cq_release(fabric->completions);
    mrc_endpoint_release(fabric->job.endpoint);
    fabric->completions = NULL;
}

int fabric_prepare(struct fabric *fabric, uint16_t port) {
    if (fabric->completions)
        return 0;
    if (!job_endpoint_open(&fabric->job, port, NULL, true)) {
        complain(fabric->job.error);
        return -FI_EINVAL;
    }
    int status = mrc_cq_create(fabric->job.endpoint, &fabric->completions);
    if (status != MRC_OK) {
        complain(mrc_last_error());
        mrc_endpoint_release(fabric->job.endpoint);
    }
    return -error_of(status);
}

int fabric_start(struct fabric *fabric, uint16_t port) {
    if (fabric->completions && port && port != fabric->job.info.port) {
        if (fabric->started) {
            complain("a fabric has one port; open another fabric, or this passive endpoint first");
            return -FI_EADDRNOTAVAIL;
        }
        mrc_endpoint_close(fabric->job.endpoint);
        release_endpoint(fabric);
    }
    int error = fabric_prepare(fabric, port);
    fabric->started = !error;
    return error;
}

void fabric_progress(struct fabric *fabric) {
    struct mrc_result results[32];
    const int capacity = sizeof results / sizeof *results;
    for (int count = capacity; fabric->completions && count == capacity;) {
        count = mrc_cq_poll(fabric->completions, results, capacity, sizeof *results, 0);
        for (int index = 0; index < count; index++) {
            struct op *op = (void *)(uintptr_t)results[index].user; /* NOLINT(performance-no-int-to-ptr) */
            op->done = true;
            op->finish(op);
        }
    }
}

/* Waits until what was injected has arrived, as at the end of MPI_Finalize. */
static int fabric_close(struct fid *fid) {
    struct fabric *fabric = (struct fabric *)fid;
    lock(fabric);
    if (fabric->users)
        return unlock(fabric, -FI_EBUSY);
    FOR_EACH(struct ep, request, &fabric->arrivals) {
        ep_close(request);
    }
    if (fabric->completions) {
        if (mrc_endpoint_close(fabric->job.endpoint) == MRC_E_PEER_LOST)
            complain(mrc_last_error());
        fabric_progress(fabric);
        release_endpoint(fabric);
    }
    unlock(fabric, 0);
    pthread_mutex_destroy(&fabric->lock);
    free(fabric);
    return 0;
}

static struct fi_ops fid_ops = FID_OPS(fabric_close, UNSUPPORTED, UNSUPPORTED);
static struct fi_ops_fabric fabric_ops = {.size = offsetof(struct fi_ops_fabric, trywait) + sizeof(void *),
                                          .domain = domain_open,
                                          .passive_ep = listener_open,
                                          .eq_open = eq_open,
                                          .wait_open = UNSUPPORTED,
                                          .trywait = try_wait};

int fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **fid, void *context) {
    if (attributes->name && strcmp(attributes->name, RDM_FABRIC_NAME) == 0)
        return rdm_fabric_open(attributes, fid, context);
    struct fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &fid_ops}, .ops = &fabric_ops};
    pthread_mutex_init(&fabric->lock, NULL);
    list_init(&fabric->listeners);
    list_init(&fabric->arrivals);
    *fid = &fabric->fid;
    return 0;
}
