/* What NCCL loads: start-up, the one device, and the tables of calls. */
#include "plugin.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    DEFAULT_MEGABITS = 10000, /* as NCCL assumes of a socket's interface */
    MAX_MESSAGE = 1 << 30     /* `test` reports a size as an int */
};

struct process process;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *last_context; /* only ever counted, so that NCCL may finalize one twice */
static int megabits;

/* NCCL_PROTO is rules such as "LL,Simple;allreduce:^LL", and a list after ^ allows all that it leaves out. */
static bool allows_ll128(const char *rules) {
    for (const char *end; *rules; rules = end + (*end != 0)) {
        end = strchrnul(rules, ';');
        const char *colon = memchr(rules, ':', (size_t)(end - rules)), *list = colon ? colon + 1 : rules;
        const char *named = strcasestr(list, "LL128");
        if ((named && named < end) != (list[strspn(list, " ")] == '^'))
            return true;
    }
    return false;
}

static int megabits_of(const char *interface) {
    char path[64], text[16] = "";
    snprintf(path, sizeof path, "/sys/class/net/%s/speed", interface);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    long speed = file >= 0 && read(file, text, sizeof text - 1) > 0 ? strtol(text, NULL, 10) : 0;
    if (file >= 0)
        close(file);
    return speed > 0 ? (int)speed : 0;
}

static void describe_device(void) {
    const struct job_endpoint *job = &process.job;
    char names[MRC_MAX_NICS * MRC_INTERFACE_SIZE] = "", *end = names;
    for (size_t index = 0; index < job->device_count; index++) {
        megabits += megabits_of(job->interfaces[index].name);
        end += sprintf(end, "%s%s", index ? "," : "", job->interfaces[index].name);
    }
    megabits = megabits ? megabits : DEFAULT_MEGABITS;
    process.log(NCCL_LOG_INFO, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET, __func__, __LINE__,
                "NET/" NET_NAME " : mrc %s on UDP port %u of %s, with %s", mrc_version(), job->info.port,
                names, process.shares_key ? "a key of its own" : "MRC_SECRET");
}

/* The endpoint lasts as long as the process, and the plugin is linked never to be unloaded. */
static int start(void) {
    char secret[KEY_TEXT_SIZE];
    const char *given = getenv("MRC_SECRET");
    process.shares_key = !given;
    if (process.shares_key && getrandom(process.key, KEY_SIZE, 0) != KEY_SIZE)
        return WARN(NCCL_SYSTEM_ERROR, "cannot read the system's random source");
    key_to_secret(process.key, secret);
    if (!job_endpoint_open(&process.job, 0, given ? given : secret, false))
        return WARN(NCCL_SYSTEM_ERROR, "%s", process.job.error);
    if (mrc_cq_create(process.job.endpoint, &process.closes) != MRC_OK) {
        int result = WARN(NCCL_SYSTEM_ERROR, "%s", mrc_last_error());
        mrc_endpoint_release(process.job.endpoint);
        return result;
    }
    atexit(await_closes);
    describe_device();
    return NCCL_SUCCESS;
}

static int init(void **context, uint64_t communicator, void *config, nccl_logger *logger, void *profiler) {
    (void)communicator, (void)config, (void)profiler;
    const char *protocols = getenv("NCCL_PROTO");
    int result = NCCL_SUCCESS;
    pthread_mutex_lock(&lock);
    process.log = logger;
    /* The GPU would take a flag's arrival for that of the 128 bytes around it. */
    if (protocols && allows_ll128(protocols))
        result = WARN(NCCL_INVALID_USAGE, "NCCL_PROTO allows LL128, which is unsafe without GPUDirect; unset "
                                          "it, or choose from LL and Simple");
    else if (!process.closes)
        result = start();
    *context = result == NCCL_SUCCESS ? ++last_context : NULL;
    pthread_mutex_unlock(&lock);
    return result;
}

static int finalize(void *context) {
    if (context) {
        abandon_setup((uintptr_t)context);
        await_closes();
    }
    return NCCL_SUCCESS;
}

/* Shown several, NCCL would pin each channel to one, and lose it with that plane. */
static int count_devices(int *count) {
    *count = 1;
    return NCCL_SUCCESS;
}

#define PROPERTIES                                                                                           \
    .name = NET_NAME, .memory_kinds = NCCL_HOST_MEMORY, .megabits = megabits,                                \
    .max_comms = MRC_MAX_CONNECTIONS, .max_grouped_receives = 1

static int get_properties(int device, struct nccl_properties_v11 *properties) {
    *properties = (struct nccl_properties_v11){PROPERTIES,
                                               .member_count = 1,
                                               .members = {device},
                                               .max_p2p_size = MAX_MESSAGE,
                                               .max_collective_size = MAX_MESSAGE,
                                               .max_multi_request = 1};
    return NCCL_SUCCESS;
}

static int flush(void *comm, int count, void **data, int *sizes, void **regions, void **request) {
    (void)comm, (void)count, (void)data, (void)sizes, (void)regions;
    *request = NULL; /* host memory needs none */
    return NCCL_SUCCESS;
}

static int init_v8(nccl_logger *logger) {
    return init(&(void *){0}, 0, NULL, logger, NULL);
}

static int get_properties_v8(int device, struct nccl_properties_v8 *properties) {
    (void)device;
    *properties = (struct nccl_properties_v8){PROPERTIES};
    return NCCL_SUCCESS;
}

static int listen_v8(int device, void *handle, void **listener) {
    return net_listen(NULL, device, handle, listener);
}

static int connect_v8(int device, void *handle, void **comm, void **offload) {
    return net_connect(NULL, device, handle, comm, offload);
}

static int send_v8(void *comm, void *data, int size, int tag, void *region, void **request) {
    return comm_send(comm, data, (size_t)size, tag, region, NULL, request);
}

static int receive_v8(void *comm, int count, void **data, int *sizes, int *tags, void **regions,
                      void **request) {
    return comm_receive(comm, count, data, &(size_t){(size_t)sizes[0]}, tags, regions, NULL, request);
}

#define IN_BOTH_VERSIONS                                                                                     \
    .name = NET_NAME, .count_devices = count_devices, .accept = net_accept,                                  \
    .register_memory = comm_register, .deregister_memory = comm_deregister, .flush = flush,                  \
    .test = comm_test, .close_send = comm_close, .close_receive = comm_close,                                \
    .close_listener = net_close_listener

#pragma GCC visibility push(default)
struct nccl_net_v8 ncclNetPlugin_v8 = {
    IN_BOTH_VERSIONS,     .init = init_v8,       .get_properties = get_properties_v8,
    .listen = listen_v8,  .connect = connect_v8, .send = send_v8,
    .receive = receive_v8};
struct nccl_net_v11 ncclNetPlugin_v11 = {
    IN_BOTH_VERSIONS,       .init = init,      .get_properties = get_properties, .listen = net_listen,
    .connect = net_connect, .send = comm_send, .receive = comm_receive,          .finalize = finalize};
#pragma GCC visibility pop
