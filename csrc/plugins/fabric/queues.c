/* Completion queues, event queues, and waiting for either. */
#include "provider.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

static bool has_news(const struct queue *queue) {
    return list_first(&queue->entries) || queue->broken || queue->interrupted;
}

void queue_wake(struct queue *queue) {
    if (queue->signal >= 0 && !queue->signalled)
        queue->signalled = eventfd_write(queue->signal, 1) == 0;
}

void queue_add(struct queue *queue, void *entry) {
    list_append(&queue->entries, entry);
    queue_wake(queue);
}

static void drop(const struct queue *queue, void *entry) {
    if (queue->fid.fclass == FI_CLASS_EQ)
        fi_freeinfo(((struct event *)entry)->info);
    remque(entry);
    free(entry);
}

void queue_forget(struct queue *events, fid_t fid) {
    FOR_EACH(struct event, event, &events->entries) {
        if (event->fid == fid)
            drop(events, event);
    }
}

/* A busy queue is read without a turn of the engine for each entry. */
static void *next_entry(struct queue *queue) {
    if (!list_first(&queue->entries) && queue->fid.fclass == FI_CLASS_EQ)
        take_arrivals(queue->fabric);
    if (!list_first(&queue->entries))
        fabric_progress(queue->fabric);
    return list_first(&queue->entries);
}

/* ---- Waiting ---- */

static bool watch(int set, int descriptor) {
    return epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static void close_descriptors(struct queue *queue) {
    if (queue->signal >= 0)
        close(queue->signal);
    if (queue->readable >= 0)
        close(queue->readable);
    queue->signal = queue->readable = -1;
}

static int make_readable(struct queue *queue) {
    struct fabric *fabric = queue->fabric;
    int error = fabric_start(fabric, 0);
    if (error || queue->readable >= 0)
        return error;
    queue->signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    queue->readable = epoll_create1(EPOLL_CLOEXEC);
    if (!watch(queue->readable, queue->signal) || !watch(queue->readable, mrc_cq_fd(fabric->completions)) ||
        (queue->fid.fclass == FI_CLASS_EQ &&
         !watch(queue->readable, mrc_endpoint_accept_fd(fabric->job.endpoint)))) {
        close_descriptors(queue);
        return -FI_EMFILE;
    }
    return 0;
}

/* 0 if the caller may sleep on the descriptor. */
static int prepare_to_sleep(struct queue *queue) {
    next_entry(queue);
    if (has_news(queue))
        return -FI_EAGAIN;
    if (queue->signalled)
        eventfd_read(queue->signal, &(eventfd_t){0});
    queue->signalled = false;
    return 0;
}

int try_wait(struct fid_fabric *fid, struct fid **queues, int count) {
    struct fabric *fabric = (struct fabric *)fid;
    int result = 0;
    lock(fabric);
    for (int index = 0; index < count && !result; index++) {
        struct queue *queue = (struct queue *)queues[index];
        if (queue->fid.fclass != FI_CLASS_CQ && queue->fid.fclass != FI_CLASS_EQ)
            return unlock(fabric, -FI_EINVAL);
        result = prepare_to_sleep(queue);
        queue->interrupted = false;
    }
    return unlock(fabric, result);
}

static int64_t now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int64_t deadline_after(int timeout_ms) {
    return timeout_ms < 0 ? -1 : now_ms() + timeout_ms;
}

/* 0 if the queue is worth reading again. */
static int await(struct queue *queue, int64_t deadline) {
    int64_t left = deadline < 0 ? -1 : deadline - now_ms();
    lock(queue->fabric);
    int error = make_readable(queue);
    bool sleeps = !error && !prepare_to_sleep(queue);
    if (!error && (queue->interrupted || (deadline >= 0 && left <= 0)))
        error = -FI_EAGAIN;
    queue->interrupted = false;
    unlock(queue->fabric, 0);
    if (sleeps && !error && poll(&(struct pollfd){.fd = queue->readable, .events = POLLIN}, 1, (int)left) < 0)
        return errno == EINTR ? -FI_EAGAIN : -errno;
    return error;
}

/* ---- Either kind ---- */

static int queue_control(struct fid *fid, int command, void *argument) {
    struct queue *queue = (struct queue *)fid;
    if (command == FI_GETWAITOBJ) {
        *(enum fi_wait_obj *)argument = FI_WAIT_FD;
        return 0;
    }
    if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    lock(queue->fabric);
    int error = make_readable(queue);
    *(int *)argument = queue->readable;
    return unlock(queue->fabric, error);
}

static int queue_close(struct fid *fid) {
    struct queue *queue = (struct queue *)fid;
    struct fabric *fabric = queue->fabric;
    lock(fabric);
    if (queue->users)
        return unlock(fabric, -FI_EBUSY);
    FOR_EACH(struct link, entry, &queue->entries) {
        drop(queue, entry);
    }
    close_descriptors(queue);
    --*(queue->domain ? &queue->domain->users : &fabric->users);
    free(queue);
    return unlock(fabric, 0);
}

static const char *explain(void *queue, int status, const void *data, char *text, size_t size) {
    (void)queue, (void)data;
    if (text)
        snprintf(text, size, "%s", mrc_strerror(status));
    return mrc_strerror(status);
}

static struct fi_ops fid_ops = FID_OPS(queue_close, UNSUPPORTED, queue_control);

static int queue_open(struct fabric *fabric, struct domain *domain, enum fi_wait_obj wait, void *context,
                      struct queue **opened) {
    if (wait != FI_WAIT_NONE && wait != FI_WAIT_UNSPEC && wait != FI_WAIT_FD)
        return -FI_ENOSYS;
    struct queue *queue = *opened = malloc(sizeof *queue);
    if (!queue)
        return -FI_ENOMEM;
    *queue = (struct queue){.fid = {domain ? FI_CLASS_CQ : FI_CLASS_EQ, context, &fid_ops},
                            .fabric = fabric,
                            .domain = domain,
                            .signal = -1,
                            .readable = -1};
    list_init(&queue->entries);
    lock(fabric);
    ++*(domain ? &domain->users : &fabric->users);
    return unlock(fabric, 0);
}

/* ---- Completions. Every format is a prefix of an error's entry. ---- */

static ssize_t cq_read_from(struct fid_cq *cq, void *entries, size_t capacity, fi_addr_t *sources) {
    struct queue *queue = (struct queue *)cq;
    int count = 0;
    lock(queue->fabric);
    struct op *op = next_entry(queue);
    for (; op && !op->entry.err && (size_t)count < capacity; op = list_first(&queue->entries)) {
        if (sources)
            sources[count] = FI_ADDR_NOTAVAIL;
        memcpy((char *)entries + count++ * queue->entry_size, &op->entry, queue->entry_size);
        drop(queue, op);
    }
    if (count || op)
        return unlock(queue->fabric, count || !op->entry.err ? count : -FI_EAVAIL);
    int error = queue->broken ?: FI_EAGAIN;
    queue->broken = 0;
    return unlock(queue->fabric, -error);
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t capacity) {
    return cq_read_from(cq, entries, capacity, NULL);
}

static ssize_t cq_read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    (void)flags;
    struct queue *queue = (struct queue *)cq;
    lock(queue->fabric);
    struct op *op = list_first(&queue->entries);
    if (!op || !op->entry.err)
        return unlock(queue->fabric, -FI_EAGAIN);
    memcpy(entry, &op->entry, offsetof(struct fi_cq_err_entry, err_data));
    if (!entry->err_data_size)
        entry->err_data = NULL;
    entry->err_data_size = 0;
    drop(queue, op);
    return unlock(queue->fabric, 1);
}

static ssize_t cq_wait_from(struct fid_cq *cq, void *entries, size_t capacity, fi_addr_t *sources,
                            const void *condition, int timeout_ms) {
    (void)condition;
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t result;
    while ((result = cq_read_from(cq, entries, capacity, sources)) == -FI_EAGAIN &&
           !(result = await((struct queue *)cq, deadline)))
        continue;
    return result;
}

static ssize_t cq_wait(struct fid_cq *cq, void *entries, size_t capacity, const void *condition,
                       int timeout_ms) {
    return cq_wait_from(cq, entries, capacity, NULL, condition, timeout_ms);
}

static int cq_signal(struct fid_cq *cq) {
    struct queue *queue = (struct queue *)cq;
    lock(queue->fabric);
    queue->interrupted = true;
    queue_wake(queue);
    return unlock(queue->fabric, 0);
}

static struct fi_ops_cq cq_ops = {sizeof cq_ops, cq_read,      cq_read_from, cq_read_error,
                                  cq_wait,       cq_wait_from, cq_signal,    (void *)explain};

int cq_open(struct fid_domain *fid, struct fi_cq_attr *attributes, struct fid_cq **cq, void *context) {
    static const size_t sizes[] = {[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
                                   [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
                                   [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
                                   [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
                                   [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
    struct domain *domain = (struct domain *)fid;
    struct queue *queue;
    if (attributes->format >= sizeof sizes / sizeof *sizes)
        return -FI_EINVAL;
    int error = queue_open(domain->fabric, domain, attributes->wait_obj, context, &queue);
    if (error)
        return error;
    queue->entry_size = sizes[attributes->format];
    queue->cq.ops = &cq_ops;
    *cq = &queue->cq;
    return 0;
}

/* ---- Events ---- */

static ssize_t eq_read(struct fid_eq *eq, uint32_t *type, void *entry, size_t size, uint64_t flags) {
    struct queue *queue = (struct queue *)eq;
    lock(queue->fabric);
    struct event *event = next_entry(queue);
    if (!event || event->error)
        return unlock(queue->fabric, event ? -FI_EAVAIL : -FI_EAGAIN);
    size_t head = event->fid ? sizeof(struct fi_eq_cm_entry) : 0;
    if (size < (head ?: event->size))
        return unlock(queue->fabric, -FI_ETOOSMALL);
    size_t data_size = event->size < size - head ? event->size : size - head;
    memcpy(entry, &(struct fi_eq_cm_entry){.fid = event->fid, .info = event->info}, head);
    memcpy((char *)entry + head, event->data, data_size);
    *type = event->type;
    if (!(flags & FI_PEEK)) {
        event->info = NULL;
        drop(queue, event);
    }
    return unlock(queue->fabric, (int)(head + data_size));
}

static ssize_t eq_read_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags) {
    struct queue *queue = (struct queue *)eq;
    lock(queue->fabric);
    struct event *event = list_first(&queue->entries);
    if (!event || !event->error)
        return unlock(queue->fabric, -FI_EAGAIN);
    size_t room = entry->err_data_size ?: sizeof queue->error_data,
           size = event->size < room ? event->size : room;
    void *data = entry->err_data_size ? entry->err_data : queue->error_data;
    *entry = (struct fi_eq_err_entry){.fid = event->fid,
                                      .context = event->fid->context,
                                      .err = event->error,
                                      .prov_errno = event->status,
                                      .err_data = memcpy(data, event->data, size),
                                      .err_data_size = size};
    if (!(flags & FI_PEEK))
        drop(queue, event);
    return unlock(queue->fabric, sizeof *entry);
}

static ssize_t eq_write(struct fid_eq *eq, uint32_t type, const void *entry, size_t size, uint64_t flags) {
    (void)flags;
    struct queue *queue = (struct queue *)eq;
    struct event *event = size > MAX_CM_DATA ? NULL : malloc(sizeof *event);
    if (!event)
        return size > MAX_CM_DATA ? -FI_EINVAL : -FI_ENOMEM;
    *event = (struct event){.type = type, .size = size};
    memcpy(event->data, entry, size);
    lock(queue->fabric);
    queue_add(queue, event);
    return unlock(queue->fabric, (int)size);
}

static ssize_t eq_wait(struct fid_eq *eq, uint32_t *type, void *entry, size_t size, int timeout_ms,
                       uint64_t flags) {
    int64_t deadline = deadline_after(timeout_ms);
    ssize_t result;
    while ((result = eq_read(eq, type, entry, size, flags)) == -FI_EAGAIN &&
           !(result = await((struct queue *)eq, deadline)))
        continue;
    return result;
}

static struct fi_ops_eq eq_ops = {sizeof eq_ops, eq_read, eq_read_error, eq_write, eq_wait, (void *)explain};

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **eq, void *context) {
    struct queue *queue;
    int error = queue_open((struct fabric *)fabric, NULL, attributes->wait_obj, context, &queue);
    if (error)
        return error;
    queue->eq.ops = &eq_ops;
    *eq = &queue->eq;
    return 0;
}
