/* Shared memory as sealed memfds, and doorbells as abstract Unix sockets, which a network namespace has to
 * itself. A mapping keeps no descriptor, so an engine needs one however many peers it has. */
#ifndef MRC_OS_SHM_H
#define MRC_OS_SHM_H

#include "wire/shared.h"

struct mrc_shm {
    struct mrc_sharing sharing;
    int socket; /* readable when the doorbell has rung; or -1 */
};

/* NULL, with no socket, where the system does not allow it. */
struct mrc_sharing *mrc_shm_open(struct mrc_shm *shm);

#endif
