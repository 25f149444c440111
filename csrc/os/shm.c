#include "os/shm.h"

#include "os/stream.h"
#include "os/system.h"
#include "util/bytes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>

/* A doorbell is the socket's name, which anyone can list, and then a password. */
enum {
    NAME_SIZE = 8,
    BOOT_ID_SIZE = 36,
    MAX_MAPPINGS = 16384, /* a quarter of what Linux allows a process */
    SPACE_SHARE = 16,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};

struct chime {
    uint8_t password[MRC_DOORBELL_SIZE - NAME_SIZE];
    uint64_t token;
};

union rights {
    struct cmsghdr header;
    uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

static atomic_uint mappings; /* of this process */

static int socket_of(const struct mrc_sharing *sharing) {
    return MRC_CONTAINER(sharing, struct mrc_shm, sharing)->socket;
}

static socklen_t name(struct sockaddr_un *address, const uint8_t *doorbell) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "mrc-doorbell-%016" PRIx64,
                          mrc_get64(doorbell));
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static bool deliver(struct mrc_sharing *sharing, const uint8_t *doorbell, uint64_t token, int descriptor) {
    struct sockaddr_un address;
    struct chime chime = {.token = token};
    union rights rights = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(chime.password, doorbell + NAME_SIZE, sizeof chime.password);
    memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_name = &address,
                             .msg_namelen = name(&address, doorbell),
                             .msg_iov = &(struct iovec){&chime, sizeof chime},
                             .msg_iovlen = 1,
                             .msg_control = descriptor < 0 ? NULL : &rights,
                             .msg_controllen = descriptor < 0 ? 0 : sizeof rights};
    return sendmsg(socket_of(sharing), &message, MSG_NOSIGNAL) > 0;
}

static bool ring(struct mrc_sharing *sharing, const uint8_t *doorbell, uint64_t token) {
    return deliver(sharing, doorbell, token, -1);
}

static void unmap(struct mrc_shared *memory) {
    munmap(memory, sizeof *memory);
    mappings--;
}

/* Connections work without rings, so under `ulimit -v` those get only a small share of what is free. */
static bool may_map(void) {
    struct rlimit limit;
    size_t count = mappings + 1, wanted = SPACE_SHARE * count * sizeof(struct mrc_shared);
    if (count > MAX_MAPPINGS || getrlimit(RLIMIT_AS, &limit))
        return false;
    if (limit.rlim_cur == RLIM_INFINITY)
        return true;
    char pages[32] = "";
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    bool known = read(file, pages, sizeof pages - 1) > 0;
    mrc_close_descriptor(&file);
    return known && strtoull(pages, NULL, 10) * (size_t)getpagesize() + wanted <= limit.rlim_cur;
}

static struct mrc_shared *map(int descriptor) {
    size_t size = sizeof(struct mrc_shared);
    void *memory =
        may_map() ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    mappings++;
    return memory;
}

static struct mrc_shared *create(struct mrc_sharing *sharing, const uint8_t *doorbell, uint64_t token) {
    struct rlimit limit; /* past it, sizing the file would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < sizeof(struct mrc_shared))
        return NULL;
    int descriptor = memfd_create("mrc-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool sized = descriptor >= 0 && !ftruncate(descriptor, sizeof(struct mrc_shared)) &&
                 !fcntl(descriptor, F_ADD_SEALS, SEALS);
    struct mrc_shared *memory = sized ? map(descriptor) : NULL;
    if (memory && !deliver(sharing, doorbell, token, descriptor)) {
        unmap(memory);
        memory = NULL;
    }
    mrc_close_descriptor(&descriptor);
    return memory;
}

/* Anything else could raise SIGBUS: by shrinking, or as huge pages by running out. */
static bool is_safe(int descriptor) {
    struct stat file;
    struct statfs system;
    int seals = fcntl(descriptor, F_GET_SEALS);
    return seals >= 0 && (seals & SEALS) == SEALS && !fstat(descriptor, &file) &&
           file.st_size == sizeof(struct mrc_shared) && !fstatfs(descriptor, &system) &&
           system.f_type == TMPFS_MAGIC;
}

static bool answer(struct mrc_sharing *sharing, uint64_t *token, struct mrc_shared **memory) {
    struct chime chime = {0};
    union rights rights;
    /* Room for exactly one descriptor, so the kernel drops any more. */
    struct msghdr message = {.msg_iov = &(struct iovec){&chime, sizeof chime},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    if (recvmsg(socket_of(sharing), &message, MSG_CMSG_CLOEXEC) < 0)
        return false;
    int descriptor = -1;
    if (message.msg_controllen >= CMSG_LEN(sizeof(int)) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(&rights.header), sizeof descriptor);
    *token = chime.token;
    *memory = descriptor >= 0 && is_safe(descriptor) ? map(descriptor) : NULL;
    mrc_close_descriptor(&descriptor);
    return true;
}

static void free_pages(uint8_t *pages) {
    madvise(pages, MRC_SHARED_RING, MADV_REMOVE);
}

/* This boot, and the calling thread's network namespace. */
static bool identify_host(uint8_t *host) {
    struct stat space;
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = read(file, host, BOOT_ID_SIZE) == BOOT_ID_SIZE && !stat("/proc/thread-self/ns/net", &space);
    mrc_close_descriptor(&file);
    if (known)
        mrc_put64(host + BOOT_ID_SIZE, space.st_ino);
    return known;
}

/* The kernel then drops what lacks the password, so a stranger can neither fill the socket nor wake us. */
static bool demand_password(int socket, const uint8_t *password) {
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mrc_get32(password), 0, 3),
                                  BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mrc_get32(password + 4), 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, sizeof(struct chime)),
                                  BPF_STMT(BPF_RET | BPF_K, 0)};
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    return !setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

struct mrc_sharing *mrc_shm_open(struct mrc_shm *shm) {
    struct mrc_sharing *sharing = &shm->sharing;
    struct sockaddr_un address;
    *sharing = (struct mrc_sharing){.create = create,
                                    .ring = ring,
                                    .answer = answer,
                                    .stream = mrc_stream,
                                    .fill = mrc_stream_if_quicker,
                                    .free_pages = free_pages,
                                    .unmap = unmap};
    shm->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (shm->socket >= 0 && identify_host(sharing->host) &&
        mrc_fill_random(sharing->doorbell, sizeof sharing->doorbell) &&
        demand_password(shm->socket, sharing->doorbell + NAME_SIZE) &&
        !bind(shm->socket, (struct sockaddr *)&address, name(&address, sharing->doorbell)))
        return sharing;
    mrc_close_descriptor(&shm->socket);
    return NULL;
}
