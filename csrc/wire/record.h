/* The records that peers write into each other's mailboxes. docs/protocol.md has the format. */
#ifndef MRC_WIRE_RECORD_H
#define MRC_WIRE_RECORD_H

#include "util/bytes.h"

enum mrc_record_type {
    MRC_RECORD_EAGER = 1,
    MRC_RECORD_RTS = 2,
    MRC_RECORD_CTS = 3,
    MRC_RECORD_READ = 4,
    MRC_RECORD_LOOKUP = 5,
    MRC_RECORD_FOUND = 6,
    MRC_RECORD_REGIONS_CHANGED = 7,
    MRC_RECORD_CREDIT = 8,
    MRC_RECORD_NOTIFY_SIZE = 9,
    MRC_RECORD_RELEASED = 10
};

enum {
    MRC_MAILBOX_KEY = 1,
    MRC_MAILBOX_SIZE = 512 * 1024,
    MRC_RECORD_SIZE = 24,
    MRC_EAGER_OVERHEAD = 64, /* charged per message, so that empty ones are bounded too */
    MRC_BLOCK_PAIR_SIZE = 16,
    MRC_MAX_READ_BLOCKS = 2048, /* per record */
    MRC_MAX_READS = 256,        /* records that await their answer */
    MRC_RENDEZVOUS_DONE = 0,
    MRC_RENDEZVOUS_REFUSED = 1
};

struct mrc_record {
    enum mrc_record_type type;
    uint64_t subject, size;
    uint32_t id, key;
    const uint8_t *body;
    uint32_t body_size;
};

static inline void mrc_record_encode(const struct mrc_record *record, uint8_t *head) {
    mrc_put64(head, record->subject);
    mrc_put64(head + 8, record->size);
    mrc_put32(head + 16, record->id);
    mrc_put32(head + 20, record->key);
}

/* `size` is at least MRC_RECORD_SIZE. */
static inline struct mrc_record mrc_record_decode(uint32_t type, const uint8_t *data, uint32_t size) {
    return (struct mrc_record){.type = (enum mrc_record_type)type,
                               .subject = mrc_get64(data),
                               .size = mrc_get64(data + 8),
                               .id = mrc_get32(data + 16),
                               .key = mrc_get32(data + 20),
                               .body = data + MRC_RECORD_SIZE,
                               .body_size = size - MRC_RECORD_SIZE};
}

#endif
