/* A bare UDP loop with no protocol: what a datapath can carry when all it does is a CRC at each end and a
 * copy into place. Nothing is acknowledged or resent, and only the bytes that arrive count. */
#ifndef BARE_H
#define BARE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HEADER_SIZE = 32, /* starts with the payload's offset; with the CRC, as long as mrc's own framing */
    CRC_SIZE = 4,
    BURST_BYTES = 65536,
    SOURCE_PORTS = 128,
    WAIT_MS = 20
};

struct loop {
    const char *interface;
    struct sockaddr_in sender, receiver;
    uint8_t sender_mac[6], receiver_mac[6];
    int receive_buffer;
    size_t payload, packet_size, burst_size; /* all in bytes */
    uint8_t *memory;
    uint64_t next_offset, placed;
};

/* A way to move packets. `send` and `receive` do a bounded piece of work, waiting WAIT_MS at most. */
struct datapath {
    const char *name;
    void (*open_sender)(struct loop *);
    void (*send)(struct loop *);
    void (*open_receiver)(struct loop *);
    void (*receive)(struct loop *);
};

/* Each program links one file that defines this, ending with a NULL name. */
extern const struct datapath datapaths[];

/* Returns `result` unless it is negative. Then it names the step and errno, and exits as "refused". */
int need(long result, const char *step);

/* Writes the next packet, or the next burst of them. */
void build_packet(struct loop *loop, uint8_t *packet);
void build_burst(struct loop *loop, uint8_t *burst);

/* Checks a packet and copies its payload into place. The first `split` bytes are at `packet`, the others at
 * `rest`; neither the header nor the CRC may be divided. */
void place_split(struct loop *loop, const uint8_t *packet, size_t split, const uint8_t *rest);
void place_burst(struct loop *loop, const uint8_t *burst, size_t size);

/* UDP sockets with GSO, each on a source port of its own, and one with GRO. */
void open_gso_sockets(const struct loop *loop, int sockets[SOURCE_PORTS]);
int open_gro_socket(const struct loop *loop);

#endif
