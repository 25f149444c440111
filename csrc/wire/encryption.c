/* Encrypts all but the BTH, which steers the packet and is all that a trim leaves. */
#include "wire/packet.h"

static void seal(struct mrc_envelope *envelope, uint8_t *packet, size_t size, size_t filled,
                 const uint8_t *body, size_t body_size) {
    mrc_put16(packet + MRC_PARTITION_OFFSET, MRC_PARTITION_SEALED);
    mrc_sealer_seal(envelope->sealer,
                    &(struct mrc_plaintext){.packet = packet,
                                            .clear_size = MRC_BTH_SIZE,
                                            .head_size = filled - MRC_BTH_SIZE,
                                            .body = body,
                                            .body_size = body_size,
                                            .padding = size - MRC_SEAL_SIZE - filled - body_size});
}

static enum mrc_verdict open_sealed(struct mrc_envelope *envelope, uint8_t *packet, size_t size) {
    return mrc_session_open(envelope->session, packet, MRC_BTH_SIZE, size);
}

const struct mrc_protection mrc_encryption = {.overhead = MRC_SEAL_SIZE, .seal = seal, .open = open_sealed};
