#include "sim/packet.h"

#include <stdlib.h>

enum {
    TAIL_SIZE = 4 /* the checksum */
};

static size_t count_zeros(const uint8_t *data, size_t size) {
    if (size <= MRC_SIM_HEAD_SIZE + TAIL_SIZE)
        return 0;
    const uint8_t *body = data + MRC_SIM_HEAD_SIZE;
    size_t length = size - MRC_SIM_HEAD_SIZE - TAIL_SIZE;
    return body[0] == 0 && memcmp(body, body + 1, length - 1) == 0 ? length : 0;
}

struct mrc_sim_packet *mrc_sim_packet_pack(const struct mrc_sim_packet *envelope, const uint8_t *data,
                                           size_t size) {
    size_t zeros = count_zeros(data, size);
    struct mrc_sim_packet *packet = malloc(sizeof *packet + size - zeros);
    if (!packet)
        return NULL;
    *packet = *envelope;
    packet->size = (uint16_t)size;
    packet->zeros = (uint16_t)zeros;
    memcpy(packet->data, data, size - zeros);
    if (zeros)
        memcpy(packet->data + MRC_SIM_HEAD_SIZE, data + size - TAIL_SIZE, TAIL_SIZE);
    return packet;
}

struct mrc_sim_packet *mrc_sim_packet_copy(const struct mrc_sim_packet *packet) {
    size_t size = sizeof *packet + packet->size - packet->zeros;
    struct mrc_sim_packet *copy = malloc(size);
    return copy ? memcpy(copy, packet, size) : NULL;
}

void mrc_sim_packet_unpack(const struct mrc_sim_packet *packet, uint8_t *data) {
    memcpy(data, packet->data, packet->size - packet->zeros);
    if (packet->zeros) {
        memset(data + MRC_SIM_HEAD_SIZE, 0, packet->zeros);
        memcpy(data + packet->size - TAIL_SIZE, packet->data + MRC_SIM_HEAD_SIZE, TAIL_SIZE);
    }
    if (packet->damaged_byte < packet->size)
        data[packet->damaged_byte] ^= packet->damage;
}

void mrc_sim_packet_trim(struct mrc_sim_packet *packet) {
    packet->size = MRC_SIM_HEAD_SIZE;
    packet->zeros = 0;
}

void mrc_sim_queue_push(struct mrc_sim_queue *queue, struct mrc_sim_packet *packet) {
    packet->next = NULL;
    if (queue->first)
        queue->last->next = packet;
    else
        queue->first = packet;
    queue->last = packet;
}

struct mrc_sim_packet *mrc_sim_queue_pop(struct mrc_sim_queue *queue) {
    struct mrc_sim_packet *packet = queue->first;
    if (packet)
        queue->first = packet->next;
    return packet;
}

void mrc_sim_queue_free(struct mrc_sim_queue *queue) {
    for (struct mrc_sim_packet *packet; (packet = mrc_sim_queue_pop(queue));)
        free(packet);
    queue->bytes = 0;
}
