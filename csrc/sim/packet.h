/* A simulated UDP datagram, and queues of them. */
#ifndef MRC_SIM_PACKET_H
#define MRC_SIM_PACKET_H

#include "util/base.h"

enum {
    MRC_SIM_HEAD_SIZE = 44 /* what trimming leaves: the longest headers of a write, and an ICRC's room */
};

/* A payload of zeros is not stored, so that a cluster's worth of packets in flight fits in memory. */
struct mrc_sim_packet {
    struct mrc_sim_packet *next;
    uint64_t arrived_at;
    uint32_t source, target, flow_label, spine;
    uint16_t source_port, size;
    uint16_t zeros; /* bytes left out of `data` after the head */
    uint16_t damaged_byte;
    uint8_t damage; /* the bits to flip there */
    uint8_t plane, hop, traffic_class;
    uint8_t rival; /* 1 + the index of the TCP flow that it belongs to; or 0 */
    uint8_t data[];
};

/* Zeroed, it is empty. */
struct mrc_sim_queue {
    struct mrc_sim_packet *first, *last;
    uint64_t bytes; /* counted by its owner */
};

/* Both give NULL if out of memory, and otherwise something to free(). */
struct mrc_sim_packet *mrc_sim_packet_pack(const struct mrc_sim_packet *envelope, const uint8_t *data,
                                           size_t size);
struct mrc_sim_packet *mrc_sim_packet_copy(const struct mrc_sim_packet *packet);

/* Writes `packet->size` bytes. */
void mrc_sim_packet_unpack(const struct mrc_sim_packet *packet, uint8_t *data);

/* The packet must be longer than its head. */
void mrc_sim_packet_trim(struct mrc_sim_packet *packet);

void mrc_sim_queue_push(struct mrc_sim_queue *queue, struct mrc_sim_packet *packet);

/* NULL if it is empty. */
struct mrc_sim_packet *mrc_sim_queue_pop(struct mrc_sim_queue *queue);
void mrc_sim_queue_free(struct mrc_sim_queue *queue);

#endif
