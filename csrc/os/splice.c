#include "os/splice.h"

#include "os/system.h"

#include <fcntl.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <sys/uio.h>

static const size_t RING_SIZE = (size_t)MRC_STAGING_SLOTS * MRC_DATAGRAM_CAPACITY;

void mrc_splicer_init(struct mrc_splicer *splicer) {
    *splicer = (struct mrc_splicer){.pipe = {-1, -1}};
}

bool mrc_splicer_open(struct mrc_splicer *splicer) {
    if (splicer->refused)
        return false;
    if (splicer->pipe[0] < 0) {
        if (pipe2(splicer->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
            return false;
        /* A user with many pipes gets small ones. */
        splicer->refused = fcntl(splicer->pipe[0], F_GETPIPE_SZ) < MRC_DATAGRAM_CAPACITY;
    }
    if (!splicer->slots && !splicer->refused) {
        void *slots = mmap(NULL, RING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (slots == MAP_FAILED)
            return false;
        madvise(slots, RING_SIZE, MADV_DONTFORK);
        madvise(slots, RING_SIZE, MADV_HUGEPAGE); /* the kernel then takes a slot in one piece, not sixteen */
        splicer->slots = slots;
    }
    return !splicer->refused;
}

static void close_pipe(struct mrc_splicer *splicer) {
    mrc_close_descriptor(&splicer->pipe[0]);
    mrc_close_descriptor(&splicer->pipe[1]);
}

void mrc_splicer_close(struct mrc_splicer *splicer) {
    close_pipe(splicer);
    if (splicer->slots)
        munmap(splicer->slots, RING_SIZE);
    splicer->slots = NULL;
}

/* Mapping over it works for locked memory too, where MADV_DONTNEED does not. */
void mrc_splicer_renew(struct mrc_splicer *splicer, unsigned slot) {
    uint8_t *pages = mrc_splicer_slot(splicer, slot);
    splicer->refused |= mmap(pages, MRC_DATAGRAM_CAPACITY, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED;
    madvise(pages, MRC_DATAGRAM_CAPACITY, MADV_DONTFORK);
}

bool mrc_splicer_send(struct mrc_splicer *splicer, const struct mrc_udp_sender *sender, int socket,
                      const struct mrc_transmit *transmit) {
    ssize_t size = (ssize_t)transmit->size;
    ssize_t lent = vmsplice(splicer->pipe[1], &(struct iovec){transmit->data, transmit->size}, 1, 0);
    bool corked = lent == size && mrc_udp_cork(sender, socket, transmit);
    ssize_t sent =
        corked ? splice(splicer->pipe[0], NULL, socket, NULL, transmit->size, SPLICE_F_NONBLOCK) : 0;
    if (sent == size)
        return true;
    splicer->refused =
        lent != size || (corked && (sent >= 0 || errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP));
    if (corked)
        setsockopt(socket, SOL_UDP, UDP_CORK, &(int){0}, sizeof(int));
    close_pipe(splicer); /* with what is left in it */
    return false;
}
