/* NCCL's interface for net plugins, in versions 8 and 11. Only the order and the types of members matter. */
#ifndef MRC_PLUGINS_NCCL_INTERFACE_H
#define MRC_PLUGINS_NCCL_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

enum nccl_result {
    NCCL_SUCCESS = 0,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INTERNAL_ERROR = 3,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6
};

enum {
    NCCL_HANDLE_SIZE = 128,
    NCCL_MAX_REQUESTS = 32, /* that a comm must hold */
    NCCL_HOST_MEMORY = 1,
    NCCL_LOG_WARN = 2,
    NCCL_LOG_INFO = 3,
    NCCL_SUBSYSTEM_INIT = 1,
    NCCL_SUBSYSTEM_NET = 16
};

typedef void nccl_logger(int level, unsigned long subsystems, const char *file, int line, const char *format,
                         ...);

struct nccl_properties_v8 {
    const char *name, *pci_path;
    uint64_t guid;
    int memory_kinds, registration_is_global, megabits, port;
    float latency_us;
    int max_comms, max_grouped_receives, offload, offload_version;
};

struct nccl_properties_v11 {
    const char *name, *pci_path;
    uint64_t guid;
    int memory_kinds, registration_is_global, needs_flush, megabits, port;
    float latency_us;
    int max_comms, max_grouped_receives, offload, offload_version;
    int member_count, members[4];
    size_t max_p2p_size, max_collective_size;
    int max_multi_request;
};

/* The untyped members are calls that NCCL makes only if they are there, or only for GPU memory. */
struct nccl_net_v8 {
    const char *name;
    int (*init)(nccl_logger *logger);
    int (*count_devices)(int *count);
    int (*get_properties)(int device, struct nccl_properties_v8 *properties);
    int (*listen)(int device, void *handle, void **listener);
    int (*connect)(int device, void *handle, void **comm, void **offload);
    int (*accept)(void *listener, void **comm, void **offload);
    int (*register_memory)(void *comm, void *data, size_t size, int kind, void **region);
    void *register_dma_buf;
    int (*deregister_memory)(void *comm, void *region);
    int (*send)(void *comm, void *data, int size, int tag, void *region, void **request);
    int (*receive)(void *comm, int count, void **data, int *sizes, int *tags, void **regions, void **request);
    int (*flush)(void *comm, int count, void **data, int *sizes, void **regions, void **request);
    int (*test)(void *request, int *done, int *size);
    int (*close_send)(void *comm);
    int (*close_receive)(void *comm);
    int (*close_listener)(void *listener);
    void *get_device_region, *receive_consumed;
};

struct nccl_net_v11 {
    const char *name;
    int (*init)(void **context, uint64_t communicator, void *config, nccl_logger *logger, void *profiler);
    int (*count_devices)(int *count);
    int (*get_properties)(int device, struct nccl_properties_v11 *properties);
    int (*listen)(void *context, int device, void *handle, void **listener);
    int (*connect)(void *context, int device, void *handle, void **comm, void **offload);
    int (*accept)(void *listener, void **comm, void **offload);
    int (*register_memory)(void *comm, void *data, size_t size, int kind, void **region);
    void *register_dma_buf;
    int (*deregister_memory)(void *comm, void *region);
    int (*send)(void *comm, void *data, size_t size, int tag, void *region, void *profile, void **request);
    int (*receive)(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                   void **profiles, void **request);
    int (*flush)(void *comm, int count, void **data, int *sizes, void **regions, void **request);
    int (*test)(void *request, int *done, int *size);
    int (*close_send)(void *comm);
    int (*close_receive)(void *comm);
    int (*close_listener)(void *listener);
    void *get_device_region, *receive_consumed, *merge_devices;
    int (*finalize)(void *context);
    void *set_attributes;
};

#endif
