/* Calls the plugin as NCCL does, with both ends in one process. The argument names a scenario. */
#include "nccl/interface.h"

#include <assert.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern struct nccl_net_v8 ncclNetPlugin_v8;
extern struct nccl_net_v11 ncclNetPlugin_v11;
#define V8 ncclNetPlugin_v8
#define V11 ncclNetPlugin_v11

enum {
    LARGE = 32 << 20
};

struct pair {
    void *sender, *receiver;
};

static void say(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
}

static struct pair join(void) {
    struct pair pair = {0};
    char handle[NCCL_HANDLE_SIZE];
    void *listener;
    assert(!V8.listen(0, handle, &listener));
    while (!pair.sender || !pair.receiver)
        assert((pair.sender || !V8.connect(0, handle, &pair.sender, NULL)) &&
               (pair.receiver || !V8.accept(listener, &pair.receiver, NULL)));
    assert(!V8.close_listener(listener));
    return pair;
}

static void part(struct pair pair) {
    assert(!V8.close_send(pair.sender) && !V8.close_receive(pair.receiver));
}

static void *send_(void *comm, void *data, int size) {
    void *request = (void *)1;
    assert(!V8.send(comm, data, size, 7, data, &request));
    return request;
}

static void *receive(void *comm, void *data, int size) {
    void *request = (void *)1; /* as for LL */
    assert(!V8.receive(comm, 1, &data, &size, &(int){7}, &data, &request));
    return request;
}

/* The size, or minus the error. */
static int finish(void *request) {
    int done = 0, size = -1, result = 0;
    while (!done && !result)
        result = V8.test(request, &done, &size);
    return result ? -result : size;
}

/* Messages of every size match receives in order, and a full comm says "later". */
void order(void) {
    static char sent[NCCL_MAX_REQUESTS][1 << 18], got[NCCL_MAX_REQUESTS][1 << 18];
    void *sends[NCCL_MAX_REQUESTS], *receives[NCCL_MAX_REQUESTS];
    int sizes[] = {1 << 18, 0, 1, 65536, 65537, 0, 4096};
    struct pair pair = join(), other = join();
    void *bystander = receive(other.receiver, got, 1);
    for (int index = 0; index < NCCL_MAX_REQUESTS; index++) {
        memset(sent[index], index + 1, sizeof *sent);
        assert((sends[index] = send_(pair.sender, sent[index], sizes[index % 7])));
    }
    assert(!send_(pair.sender, sent, 1));
    for (int index = 0; index < NCCL_MAX_REQUESTS; index++)
        assert((receives[index] = receive(pair.receiver, got[index], sizeof *got)));
    assert(!receive(pair.receiver, got, 1));
    for (int index = NCCL_MAX_REQUESTS; index--;) {
        int size = sizes[index % 7];
        assert(finish(receives[index]) == size && finish(sends[index]) == size);
        assert(!memcmp(got[index], sent[index], size) && (size == sizeof *got || !got[index][size]));
    }
    part(pair);
    void *last = send_(other.sender, "x", 1);
    for (int done = 0; !done;)
        assert(!V8.test(last, &done, NULL));
    assert(finish(bystander) == 1);
    part(other);
}

void too_large(void) {
    static char data[16], spare[1 << 20];
    struct pair pair = join();
    send_(pair.sender, data, 9);
    assert(finish(receive(pair.receiver, data, 8)) == -NCCL_INVALID_USAGE);
    assert(finish(send_(pair.sender, spare, sizeof spare)) < 0);
    part(pair);
}

/* As ncclCommAbort: deregister, free, and only then close. The other end must fail. */
static void abort_one(bool sender) {
    struct pair pair = join();
    char *data[] = {calloc(1, LARGE), calloc(1, LARGE)};
    void *requests[] = {receive(pair.receiver, data[0], LARGE),
                        send_(pair.sender, memset(data[1], 1, LARGE), LARGE)};
    while (!((volatile char *)data[0])[0])
        assert(!V8.test(requests[0], &(int){0}, NULL));
    assert(!V8.deregister_memory(sender ? pair.sender : pair.receiver, data[sender]));
    free(data[sender]);
    assert(finish(requests[!sender]) == -NCCL_REMOTE_ERROR);
    part(pair);
    free(data[!sender]);
}

void aborts(void) {
    abort_one(true);
    abort_one(false);
}

void closed_sender(void) {
    char data[4];
    struct pair pair = join();
    assert(finish(send_(pair.sender, "bye", 4)) == 4 && !V8.close_send(pair.sender));
    assert(finish(receive(pair.receiver, data, 4)) == 4 && !strcmp(data, "bye"));
    assert(finish(receive(pair.receiver, data, 4)) == -NCCL_REMOTE_ERROR && !V8.close_receive(pair.receiver));
}

/* One communicator's end frees its half-made comms, fails their peers, and leaves the rest alone. */
void abandoned(void) {
    void *first, *second, *listener, *comm = NULL;
    char handle[NCCL_HANDLE_SIZE];
    struct pair pair = join();
    assert(!V11.init(&first, 1, NULL, say, NULL) && !V11.init(&second, 2, NULL, say, NULL));
    assert(!V11.listen(first, 0, handle, &listener));
    while (!comm)
        assert(!V11.connect(second, 0, handle, &comm, NULL));
    assert(!V11.connect(first, 0, handle, &(void *){0}, NULL));
    assert(!V11.finalize(first) && !V11.finalize(first) && !V11.finalize(NULL));
    assert(finish(send_(comm, handle, 1 << 6)) == -NCCL_REMOTE_ERROR && !V11.close_send(comm));
    assert(finish(send_(pair.sender, handle, 1)) == 1);
    part(pair);
}

void foreign_handle(void) {
    void *comm;
    assert(V8.connect(0, (char[NCCL_HANDLE_SIZE]){2}, &comm, NULL) == NCCL_INVALID_USAGE && !comm);
}

int main(int count, char **words) {
    setlinebuf(stdout);
    if (V8.init(say))
        return 2;
    if (count > 1)
        ((void (*)(void))dlsym(RTLD_DEFAULT, words[1]))();
    return 0;
}
