/* Sending and receiving bursts, with the quirks of Linux's UDP sockets. */
#ifndef MRC_OS_UDP_H
#define MRC_OS_UDP_H

#include "wire/datagram.h"

#include <netinet/in.h>
#include <sys/socket.h>

enum {
    MRC_RECEIVE_BATCH = 32,
    MRC_DATAGRAM_CAPACITY = 65536, /* a shorter buffer would lose the rest of a GRO burst */
    MRC_CONTROL_CAPACITY = 256
};

union mrc_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

enum mrc_send_result {
    MRC_SENT,             /* or lost in a way that only the peer's silence will show */
    MRC_SENT_UNSEGMENTED, /* the device has just been found to refuse GSO */
    MRC_UNSENT_FILTERED,  /* by a firewall, or for a full conntrack table */
    MRC_UNSENT_BLOCKED,
    MRC_UNSENT_UNREACHABLE,
    MRC_UNSENT_TOO_BIG
};

/* What has been learnt about sending from this host. */
struct mrc_udp_sender {
    int family;
    bool segments, labels;
    uint32_t unsegmented_devices[MRC_MAX_NICS];
    uint8_t unsegmented_count;
    int last_error;
    uint64_t errors, unsegmented_sends;
};

struct mrc_udp_receiver {
    struct mmsghdr messages[MRC_RECEIVE_BATCH];
    struct iovec vectors[MRC_RECEIVE_BATCH];
    union mrc_socket_address sources[MRC_RECEIVE_BATCH];
    _Alignas(struct cmsghdr) uint8_t controls[MRC_RECEIVE_BATCH][MRC_CONTROL_CAPACITY];
    uint8_t *buffers;
    unsigned batch, used;
    uint32_t kernel_drops; /* the socket's own count, if the latest batch showed it; else 0 */
    uint32_t truncated;    /* of the latest batch */
    uint64_t wall_clock;
};

/* `family` is the socket's. False if it cannot reach such an address. */
bool mrc_socket_address_set(union mrc_socket_address *socket_address, socklen_t *size, int family,
                            const struct mrc_address *address, uint16_t port);

/* False if it is not an IP address. `port` may be NULL. */
bool mrc_socket_address_get(const struct sockaddr *socket_address, struct mrc_address *address,
                            uint16_t *port);

enum mrc_send_result mrc_udp_send(struct mrc_udp_sender *sender, int socket,
                                  const struct mrc_transmit *transmit);

/* Addresses a burst whose bytes follow by other calls. False if that cannot be done, or fails. */
bool mrc_udp_cork(const struct mrc_udp_sender *sender, int socket, const struct mrc_transmit *transmit);

/* `receiver` is zeroed. False if out of memory. */
bool mrc_udp_receiver_init(struct mrc_udp_receiver *receiver);
void mrc_udp_receiver_free(struct mrc_udp_receiver *receiver);

/* Reads a batch without blocking, and says whether more may be waiting. */
unsigned mrc_udp_receive(struct mrc_udp_receiver *receiver, int socket, bool *more);

/* False if that message of the batch is unusable. */
bool mrc_udp_datagram(struct mrc_udp_receiver *receiver, unsigned index, uint64_t now,
                      struct mrc_datagram *datagram);

/* How full the socket's receive buffer is, from 0 to 1. */
double mrc_udp_fullness(int socket);

/* Takes one entry off the error queue; false if it is empty. If it came by ICMP, `size` becomes that of the
 * quoted payload and `error` its errno; otherwise `size` becomes 0. */
bool mrc_udp_take_error(int socket, uint8_t *quoted, size_t *size, int *error);

#endif
