#include "engine/pieces.h"

#include <stdlib.h>

enum {
    SMALLEST_STEP = 208,
    ASSEMBLIES = 16, /* packets whose pieces may arrive interleaved */
    LARGEST_PACKET = MRC_MAX_PAYLOAD + MRC_WRITE_OVERHEAD + MRC_IMMEDIATE_SIZE
};

struct mrc_assembly {
    uint32_t psn;
    uint32_t seen; /* a bit for each piece, by its offset */
    uint16_t filled, size, source_port;
    uint8_t data[LARGEST_PACKET];
};

void mrc_pieces_split(const struct mrc_connection *connection, struct mrc_transmit *transmit) {
    size_t stride = mrc_write_packet_size(connection->paths.planes[transmit->plane].stats.payload, true);
    size_t size = transmit->size, step = stride - MRC_SETUP_OVERHEAD - MRC_PIECE_HEADER_SIZE;
    if (transmit->stride <= stride)
        return;
    uint8_t packet[LARGEST_PACKET], body[LARGEST_PACKET];
    MRC_ASSERT(size <= sizeof packet);
    memcpy(packet, transmit->data, size);
    struct mrc_setup piece = {.type = MRC_PIECE,
                              .dqp = connection->paths.peer_id,
                              .sqp = connection->paths.id,
                              .destination_tag = connection->peer_tag,
                              .source_tag = connection->tag,
                              .body = body};
    struct mrc_transmit one = *transmit;
    for (size_t offset = 0; offset < size; offset += step, one.data += one.size) {
        size_t length = mrc_min(step, size - offset);
        mrc_put24(body, 0, mrc_get24(packet + 8));
        mrc_put16(body + 4, (uint16_t)offset);
        mrc_put16(body + 6, (uint16_t)size);
        memcpy(body + MRC_PIECE_HEADER_SIZE, packet + offset, length);
        piece.body_size = MRC_PIECE_HEADER_SIZE + length;
        mrc_setup_encode(&one, &piece, connection->engine->context.config.port);
    }
    transmit->size = (size_t)(one.data - transmit->data);
    transmit->stride = stride;
}

/* If a piece is missing, the packet is lost like any other. A resend from another port has another ICRC, so
 * it starts afresh. */
uint8_t *mrc_pieces_join(struct mrc_connection *connection, const struct mrc_setup *piece, size_t *size) {
    if (!connection->assemblies &&
        !(connection->assemblies = calloc(ASSEMBLIES, sizeof *connection->assemblies)))
        return NULL;
    uint32_t psn = mrc_get24(piece->body);
    uint16_t offset = mrc_get16(piece->body + 4), whole = mrc_get16(piece->body + 6);
    size_t length = piece->body_size - MRC_PIECE_HEADER_SIZE;
    struct mrc_assembly *assembly = &connection->assemblies[psn % ASSEMBLIES];
    if (whole < MRC_WRITE_OVERHEAD || whole > LARGEST_PACKET || !mrc_fits(offset, length, whole))
        return NULL;
    if (assembly->psn != psn || assembly->size != whole || assembly->source_port != piece->source_port ||
        assembly->filled >= whole) {
        assembly->psn = psn;
        assembly->size = whole;
        assembly->source_port = piece->source_port;
        assembly->seen = assembly->filled = 0;
    }
    uint32_t bit = 1U << offset / SMALLEST_STEP;
    if (assembly->seen & bit)
        return NULL;
    assembly->seen |= bit;
    assembly->filled += (uint16_t)length;
    memcpy(assembly->data + offset, piece->body + MRC_PIECE_HEADER_SIZE, length);
    *size = whole;
    return assembly->filled == whole && mrc_opcode_is_write(assembly->data[0]) ? assembly->data : NULL;
}

void mrc_pieces_free(struct mrc_connection *connection) {
    free(connection->assemblies);
    connection->assemblies = NULL;
}
