/* An endpoint's sockets: one on its own port for each engine thread, and one for each EV. All peers share
 * them, so their number does not grow with connections. */
#ifndef MRC_OS_SOCKETS_H
#define MRC_OS_SOCKETS_H

#include "os/settings.h"

struct mrc_sockets {
    int family; /* AF_INET6, for both families, unless the kernel lacks it */
    int listeners[MRC_MAX_THREADS];
    int ev_sockets[MRC_MAX_EVS];

    /* A VRF delivers only to a socket that is bound to it. */
    uint32_t vrfs[MRC_MAX_PLANES];
    int vrf_listeners[MRC_MAX_PLANES][MRC_MAX_THREADS];

    /* For each thread, an epoll set of its share of those two kinds, which seldom receive. */
    int others[MRC_MAX_THREADS];
    uint32_t receive_buffer, send_buffer; /* as granted */
    bool segments;
};

/* What an event of `others` carries. */
union mrc_other_socket {
    uint64_t packed;
    struct {
        int socket;
        uint16_t ev_port; /* 0 for the endpoint's own port */
    };
};

void mrc_sockets_init(struct mrc_sockets *sockets);

/* Fills in the settings' ports. Returns 0 or an errno; close them either way. */
int mrc_sockets_open(struct mrc_sockets *sockets, struct mrc_settings *settings);
void mrc_sockets_close(struct mrc_sockets *sockets);

/* Listens in a VRF too, unless it does already. 0 or an errno. */
int mrc_sockets_join_vrf(struct mrc_sockets *sockets, const struct mrc_settings *settings, uint32_t vrf);

/* How many EVs this host and process can spare the ports and descriptors for. */
unsigned mrc_sockets_affordable(void);

#endif
