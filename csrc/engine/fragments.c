#include "engine/fragments.h"

#include <stdlib.h>

enum {
    SMALLEST_STEP = 208,
    ASSEMBLIES = 16 /* packets whose fragments may arrive interleaved */
};

struct mrc_assembly {
    uint32_t psn;
    uint32_t ports;
    uint16_t filled, size;
    uint16_t lengths[MRC_MAX_PACKET / SMALLEST_STEP + 1]; /* of each fragment so far, by its offset */
    uint8_t data[MRC_MAX_PACKET];
};

/* If a fragment is missing, the packet is lost like any other. A resend between other ports has another ICRC,
 * so it starts afresh, as does one that is cut differently. */
uint8_t *mrc_fragments_join(struct mrc_conn *connection, const struct mrc_setup *fragment, size_t *size) {
    if (!connection->assemblies &&
        !(connection->assemblies = calloc(ASSEMBLIES, sizeof *connection->assemblies)))
        return NULL;
    uint32_t psn = mrc_get24(fragment->body);
    uint16_t offset = mrc_get16(fragment->body + 4), whole = mrc_get16(fragment->body + 6);
    uint32_t ports = (uint32_t)fragment->source_port << 16 | fragment->destination_port;
    size_t length = fragment->body_size - MRC_FRAGMENT_HEADER_SIZE;
    struct mrc_assembly *assembly = &connection->assemblies[psn % ASSEMBLIES];
    if (whole < MRC_WRITE_OVERHEAD || whole > MRC_MAX_PACKET || !mrc_fits(offset, length, whole))
        return NULL;
    uint16_t *known = &assembly->lengths[offset / SMALLEST_STEP];
    if (assembly->psn != psn || assembly->size != whole || assembly->ports != ports ||
        assembly->filled >= whole || (*known && *known != length)) {
        assembly->psn = psn;
        assembly->size = whole;
        assembly->ports = ports;
        assembly->filled = 0;
        memset(assembly->lengths, 0, sizeof assembly->lengths);
    }
    if (*known)
        return NULL;
    *known = (uint16_t)length;
    assembly->filled += (uint16_t)length;
    memcpy(assembly->data + offset, fragment->body + MRC_FRAGMENT_HEADER_SIZE, length);
    *size = whole;
    return assembly->filled == whole && mrc_opcode_is_write(assembly->data[0]) ? assembly->data : NULL;
}

void mrc_fragments_free(struct mrc_conn *connection) {
    free(connection->assemblies);
    connection->assemblies = NULL;
}
