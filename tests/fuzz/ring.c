/* Two engines on one host, whose shared memory can change at any time. The dialler is either real, or gives
 * way to a forger of frames. */
#include "engine/local_peers.h"
#include "ops/ring_carrier.h"
#include "rig.h"

#include <sys/mman.h>

static struct doorbell {
    struct mrc_sharing sharing;
    struct letter {
        uint64_t token;
        struct mrc_shared *memory;
    } letters[10];
    size_t count;
    bool is_full;
} doorbells[2];

static struct mrc_shared *memory; /* between pages that fault */
static unsigned mappings;

static bool leave(const uint8_t *name, struct letter letter) {
    struct doorbell *doorbell = &doorbells[name[0] % 2];
    if (doorbell->is_full || doorbell->count == COUNT(doorbell->letters))
        return false;
    doorbell->letters[doorbell->count++] = letter;
    return true;
}

static struct mrc_shared *create(struct mrc_sharing *sharing, const uint8_t *name, uint64_t token) {
    (void)sharing;
    if (mappings || !leave(name, (struct letter){token, memory}))
        return NULL;
    madvise(memory, sizeof *memory, MADV_DONTNEED);
    mappings = 2;
    return memory;
}

static bool ring_bell(struct mrc_sharing *sharing, const uint8_t *name, uint64_t token) {
    (void)sharing;
    return leave(name, (struct letter){token, NULL});
}

static bool answer(struct mrc_sharing *sharing, uint64_t *token, struct mrc_shared **sent) {
    struct doorbell *doorbell = MRC_CONTAINER(sharing, struct doorbell, sharing);
    if (!doorbell->count)
        return false;
    *token = doorbell->letters->token;
    *sent = doorbell->letters->memory;
    memmove(doorbell->letters, doorbell->letters + 1, --doorbell->count * sizeof *doorbell->letters);
    return true;
}

static bool stream(void *to, const void *from, size_t size) {
    return memcpy(to, from, size);
}

static bool fill(struct mrc_fill_costs *costs, void *to, const void *from, size_t size) {
    size_t offset = (size_t)((uint8_t *)to - *memory->rings);
    (void)costs;
    CHECK(offset < sizeof memory->rings && offset % MRC_SHARED_RING + size <= MRC_SHARED_RING);
    return memcpy(to, from, size);
}

static void free_pages(uint8_t *ring) {
    madvise(ring, MRC_SHARED_RING, MADV_DONTNEED);
}

static void unmap(struct mrc_shared *mapped) {
    CHECK(mapped == memory && mappings--);
}

static void jam_doorbell(struct side *side) {
    doorbells[host_of(side)].is_full = take(1) & 1;
}

static void knock(const struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (connection && connection->channel.ring)
        ring_bell(NULL, doorbells[host_of(side)].sharing.doorbell, connection->channel.ring->token);
}

static void add_frame(const struct side *side, struct mrc_frame frame, const uint8_t *payload, size_t size) {
    unsigned peer = !host_of(side);
    uint64_t produced = memory->ends[peer].produced;
    uint64_t offset = produced / MRC_FRAME_UNIT * MRC_FRAME_UNIT % MRC_SHARED_RING;
    uint64_t units = 1 + (frame.size + UINT64_C(0) + MRC_FRAME_UNIT - 1) / MRC_FRAME_UNIT;
    memcpy(memory->rings[peer] + offset, &frame, sizeof frame);
    if (size && offset + MRC_FRAME_UNIT + size <= MRC_SHARED_RING)
        memcpy(memory->rings[peer] + offset + MRC_FRAME_UNIT, payload, size);
    memory->ends[peer].produced =
        produced + (frame.kind == MRC_FRAME_WRAP ? MRC_SHARED_RING - offset : units * MRC_FRAME_UNIT);
    knock(side);
}

static void forge_record_frame(struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint8_t payload[MRC_MAX_PAYLOAD] = {0};
    uint32_t size = MRC_RECORD_SIZE + take(1) % 64;
    uint32_t type = take_whole_record(&connection->channel, payload, size - MRC_RECORD_SIZE);
    add_frame(side,
              (struct mrc_frame){take_near(0), MRC_FRAME_LAST_IMMEDIATE, MRC_MAILBOX_KEY, size,
                                 (uint32_t)take_near(size), type},
              payload, size);
}

static void forge_data_frame(struct side *side) {
    const struct mrc_conn *connection = victim(side);
    if (!connection)
        return;
    uint64_t choice = take(1);
    struct mrc_frame frame = {.kind = (uint32_t)take_near(choice % 4), .immediate = choice / 4 % 2};
    frame.key = choice & 8 ? take_key(&connection->channel.rendezvous, MRC_MAILBOX_KEY)
                           : (uint32_t)take_near(key_of(1));
    frame.size = (uint32_t)take_near(take(1));
    frame.message_size = (uint32_t)take_near(choice & 16 ? MRC_MAX_MESSAGE : frame.size);
    frame.va = take_near(choice & 32 ? REGION_SIZE - frame.size : 0);
    add_frame(side, frame, NULL, 0);
}

static void forge_counts(struct side *side) {
    struct mrc_shared_end *own = &memory->ends[host_of(side)], *peer = &memory->ends[!host_of(side)];
    peer->consumed = take_near(own->produced);
    peer->produced = take_near(peer->produced);
    peer->awake = own->awake = take(1) & 1;
    knock(side);
}

/* Near the end of what this side has yet to read. */
static void scribble(struct side *side) {
    unsigned peer = !host_of(side);
    uint64_t at = memory->ends[peer].produced - MRC_FRAME_UNIT * (1 + take(1) % 4) + take(1) % 32;
    memory->rings[peer][at % MRC_SHARED_RING] = (uint8_t)take(1);
}

/* As after long use, so that the next frames meet the end of the ring, or of the counts. */
static void age(uint64_t position) {
    for (struct side *side = rig.sides; side < rig.sides + 2; side++) {
        struct mrc_ring_carrier *ring = side->connection->channel.ring;
        CHECK(ring && ring->state == MRC_RING_OPEN && ring->first == ring->end);
        ring->produced = ring->announced = ring->confirmed = ring->consumed = position;
        memory->ends[host_of(side)].produced = memory->ends[host_of(side)].consumed = position;
    }
}

/* The rig's hosts differ, so for a moment the dialler is shown its own address as the peer's. */
static void offer(struct mrc_conn *connection) {
    struct mrc_address remote = connection->route.remote;
    connection->route.remote = connection->route.local;
    mrc_local_offer(connection);
    connection->route.remote = remote;
}

static move *const real[] = {post,
                             post,
                             post,
                             post,
                             post,
                             post,
                             cancel,
                             deliver_all,
                             pass_time,
                             scribble,
                             settle,
                             forge_counts,
                             toggle_region,
                             jam_doorbell,
                             forge_record,
                             starve,
                             close_connection};
static move *const forged[] = {forge_record_frame,
                               forge_record_frame,
                               forge_record_frame,
                               forge_data_frame,
                               forge_counts,
                               post,
                               post,
                               post,
                               cancel,
                               pass_time,
                               toggle_region,
                               forge_record,
                               close_connection};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!memory) {
        uint8_t *area = mmap(NULL, 3 * sizeof *memory, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memory = (void *)(area + sizeof *memory);
        CHECK(mprotect(memory, sizeof *memory, PROT_READ | PROT_WRITE) == 0);
    }
    for (uint8_t host = 0; host < 2; host++) {
        doorbells[host] = (struct doorbell){
            .sharing = {{0}, {host}, create, ring_bell, answer, stream, fill, free_pages, unmap}};
        sharings[host] = &doorbells[host].sharing;
    }
    input_start(data, size);
    uint64_t choice = take(1);
    rig_establish();
    offer(rig.sides[DIALLER].connection);
    /* Now and then the moves begin while the memory is still being offered. */
    for (unsigned round = 0; choice % 8 && round < 8; round++) {
        rig.now += MRC_MILLISECOND;
        mrc_engine_set_time(rig.sides[DIALLER].engine, rig.now);
        mrc_engine_set_time(rig.sides[LISTENER].engine, rig.now);
        rig_flush();
        deliver_all(NULL);
    }
    if (choice % 8 > 3)
        age((choice & 8 ? 0 : MRC_SHARED_RING) - MRC_FRAME_UNIT * (1 + take(1)));
    rig.listener_only = choice & 16;
    rig_play(rig.listener_only ? forged : real, rig.listener_only ? COUNT(forged) : COUNT(real));
    for (struct doorbell *doorbell = doorbells; doorbell < doorbells + 2; doorbell++)
        while (doorbell->count)
            mappings -= doorbell->letters[--doorbell->count].memory != NULL;
    CHECK(mappings == 0);
    return 0;
}
