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
    MRC_RECORD_NOTICE = 9,
    MRC_RECORD_RELEASED = 10,
    MRC_RECORD_BATCH = 11,
    MRC_RECORD_PAYLOAD = 12,
    MRC_RECORD_TAKEN = 13,
    MRC_RECORD_WITHDRAW = 14,
    MRC_RECORD_STOP_READ = 15,
    MRC_RECORD_LOCAL = 16
};

enum {
    MRC_DOORBELL_KEY = 0, /* an empty write has the peer look at shared memory */
    MRC_MAILBOX_KEY = 1,
    MRC_FIRST_WINDOW = 4 << 20,
    MRC_MAX_WINDOW = 32 << 20,
    MRC_MAILBOX_SEGMENT = 512 * 1024, /* no record straddles two */
    MRC_MAX_SEGMENTS = MRC_MAX_WINDOW / MRC_MAILBOX_SEGMENT,
    MRC_RECORD_SIZE = 24,
    MRC_ENTRY_PREFIX = 4,
    MRC_MAX_BATCH = MRC_ENTRY_PREFIX + 8 + MRC_MAX_EAGER,
    MRC_MAX_RECORD = MRC_RECORD_SIZE + MRC_MAX_BATCH,
    MRC_NOTICE_UNIT = 64,    /* a notification counts once more for each so many bytes that it carries */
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

/* An entry of a batch is its type, the size of its body and a record. A message's has only the subject. */
static inline uint32_t mrc_entry_head_size(enum mrc_record_type type) {
    return type == MRC_RECORD_EAGER || type == MRC_RECORD_PAYLOAD ? 8 : MRC_RECORD_SIZE;
}

static inline uint32_t mrc_entry_size(const struct mrc_record *record) {
    return MRC_ENTRY_PREFIX + mrc_entry_head_size(record->type) + record->body_size;
}

/* Returns where the body goes. */
static inline uint8_t *mrc_entry_encode(const struct mrc_record *record, uint8_t *entry) {
    uint8_t head[MRC_RECORD_SIZE];
    uint32_t head_size = mrc_entry_head_size(record->type);
    mrc_put24(entry, (uint8_t)record->type, record->body_size);
    mrc_record_encode(record, head);
    return (uint8_t *)memcpy(entry + MRC_ENTRY_PREFIX, head, head_size) + head_size;
}

/* Takes the first entry off a batch's body. False if it is cut short. */
static inline bool mrc_entry_take(struct mrc_record *batch, struct mrc_record *record) {
    if (batch->body_size < MRC_ENTRY_PREFIX)
        return false;
    const uint8_t *entry = batch->body;
    uint8_t head[MRC_RECORD_SIZE] = {0};
    uint32_t head_size = mrc_entry_head_size(entry[0]), body_size = mrc_get24(entry);
    uint32_t size = MRC_ENTRY_PREFIX + head_size + body_size;
    if (size > batch->body_size)
        return false;
    *record = mrc_record_decode(entry[0], memcpy(head, entry + MRC_ENTRY_PREFIX, head_size), sizeof head);
    record->body = entry + MRC_ENTRY_PREFIX + head_size;
    record->body_size = body_size;
    batch->body += size;
    batch->body_size -= size;
    return true;
}

#endif
