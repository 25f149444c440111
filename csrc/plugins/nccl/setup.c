/* Listening, connecting and accepting. None may block, so NCCL repeats the last two until they give a comm.
 */
#include "plugin.h"

#include <endian.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct listener {
    struct link link;
    uintptr_t context;
    uint32_t id; /* big-endian, as hellos have it */
};

/* The endpoint's limit on connections bounds `dials` and `arrivals`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link listeners = EMPTY_LIST(listeners), dials = EMPTY_LIST(dials),
                   arrivals = EMPTY_LIST(arrivals);
static uint32_t last_listener;

int net_listen(void *context, int device, void *handle, void **listener) {
    (void)device;
    struct listener *made = malloc(sizeof *made);
    if (!(*listener = made))
        return WARN(NCCL_SYSTEM_ERROR, "out of memory");
    pthread_mutex_lock(&lock);
    *made = (struct listener){.context = (uintptr_t)context, .id = htobe32(++last_listener)};
    list_append(&listeners, made);
    handle_write(handle, last_listener);
    pthread_mutex_unlock(&lock);
    return NCCL_SUCCESS;
}

static int find_or_dial(uintptr_t context, const struct destination *to, struct comm **comm) {
    FOR_EACH(struct comm, each, &dials) {
        if (memcmp(&each->hello, &to->hello, sizeof to->hello) == 0) {
            *comm = each;
            return NCCL_SUCCESS;
        }
    }
    struct comm *made = calloc(1, sizeof *made);
    if (!made)
        return WARN(NCCL_SYSTEM_ERROR, "out of memory");
    made->context = context;
    made->hello = to->hello;
    if (mrc_connect_with_secret(process.job.endpoint, to->address, to->secret[0] ? to->secret : NULL,
                                (int64_t)process.job.info.peer_timeout_ns, &made->connection, NULL, 0,
                                NULL) ||
        mrc_send(made->connection, &made->hello, sizeof made->hello, TAG_HELLO, NULL, 0, &made->greeting)) {
        int result = WARN(NCCL_SYSTEM_ERROR, "%s", mrc_last_error());
        comm_abort(made);
        return result;
    }
    list_append(&dials, *comm = made);
    return NCCL_SUCCESS;
}

int net_connect(void *context, int device, void *handle, void **comm, void **offload) {
    (void)device, (void)offload;
    struct destination destination;
    struct comm *dial = NULL;
    *comm = NULL;
    int result = handle_read(handle, &destination);
    if (result != NCCL_SUCCESS)
        return result;
    pthread_mutex_lock(&lock);
    result = find_or_dial((uintptr_t)context, &destination, &dial);
    int status = dial ? mrc_wait(&dial->greeting, 0) : MRC_PENDING;
    if (status != MRC_PENDING)
        remque(dial);
    pthread_mutex_unlock(&lock);
    if (status == MRC_OK) {
        *comm = dial;
    } else if (status != MRC_PENDING) {
        result = comm_explain(dial, &dial->greeting);
        comm_abort(dial);
    }
    return result;
}

static int take_arrivals(void) {
    mrc_connection *connection;
    int status;
    while ((status = mrc_accept(process.job.endpoint, 0, &connection)) == MRC_OK) {
        struct comm *comm = calloc(1, sizeof *comm);
        if (!comm ||
            mrc_recv(connection, &comm->hello, sizeof comm->hello, TAG_HELLO, 0, NULL, 0, &comm->greeting)) {
            mrc_abort(connection);
            mrc_connection_release(connection);
            free(comm);
            return WARN(NCCL_SYSTEM_ERROR, "out of memory");
        }
        comm->connection = connection;
        list_append(&arrivals, comm);
    }
    return status == MRC_PENDING ? NCCL_SUCCESS : WARN(NCCL_SYSTEM_ERROR, "%s", mrc_last_error());
}

static bool is_for(const struct comm *comm, const struct listener *listener) {
    return status_of(&comm->greeting) == MRC_OK && comm->hello.listener == listener->id;
}

/* Their diallers then fail, rather than wait for ever. */
static void refuse_strays(void) {
    FOR_EACH(struct comm, comm, &arrivals) {
        bool wanted = status_of(&comm->greeting) == MRC_PENDING;
        FOR_EACH(struct listener, listener, &listeners) {
            wanted |= is_for(comm, listener);
        }
        if (!wanted) {
            remque(comm);
            comm_abort(comm);
        }
    }
}

int net_accept(void *listener, void **comm, void **offload) {
    (void)offload;
    *comm = NULL;
    poll_endpoint(0); /* NCCL spins on this, and may keep the engine's own thread off a busy CPU */
    pthread_mutex_lock(&lock);
    int result = take_arrivals();
    FOR_EACH(struct comm, each, &arrivals) {
        if (result == NCCL_SUCCESS && is_for(each, listener)) {
            remque(*comm = each);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return result;
}

int net_close_listener(void *listener) {
    pthread_mutex_lock(&lock);
    remque(listener);
    free(listener);
    take_arrivals();
    refuse_strays();
    pthread_mutex_unlock(&lock);
    return NCCL_SUCCESS;
}

/* When NCCL aborts during set-up, it closes neither its listeners nor the dials that it has begun. */
void abandon_setup(uintptr_t context) {
    pthread_mutex_lock(&lock);
    FOR_EACH(struct comm, dial, &dials) {
        if (dial->context == context) {
            remque(dial);
            comm_abort(dial);
        }
    }
    FOR_EACH(struct listener, listener, &listeners) {
        if (listener->context == context) {
            remque(listener);
            free(listener);
        }
    }
    take_arrivals();
    refuse_strays();
    pthread_mutex_unlock(&lock);
}
