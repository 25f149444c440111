#include "ops/ring_carrier.h"

#include "ops/send_queue.h"

#include <stdlib.h>

enum {
    FILL_BYTES = 256 * 1024,
    IMMEDIATES = 256,
    STEP = 512 * 1024,
    FRAME_COST = 512,  /* in a step, besides its bytes */
    SMALL = 4096,      /* a message that starts an empty ring afresh, to stay in a few warm pages */
    NETWORK_BELLS = 64 /* unconfirmed */
};

static const struct mrc_carrier_ops ring_ops;

static struct mrc_ring_carrier *ring_of(const struct mrc_carrier *carrier) {
    return MRC_CONTAINER(carrier, struct mrc_ring_carrier, carrier);
}

static struct mrc_local *local_of(const struct mrc_ring_carrier *ring) {
    return &ring->channel->shared->local;
}

static struct mrc_shared_end *ours(const struct mrc_ring_carrier *ring) {
    return &ring->memory->ends[ring->token & 1];
}

static struct mrc_shared_end *theirs(const struct mrc_ring_carrier *ring) {
    return &ring->memory->ends[~ring->token & 1];
}

static struct mrc_message *message_at(const struct mrc_ring_carrier *ring, uint64_t number) {
    return mrc_ring_at(&ring->messages, sizeof(struct mrc_message), number);
}

static uint64_t frame_span(uint64_t size) {
    return MRC_FRAME_UNIT + (size + MRC_FRAME_UNIT - 1) / MRC_FRAME_UNIT * MRC_FRAME_UNIT;
}

struct mrc_ring_carrier *mrc_ring_carrier_create(struct mrc_channel *channel, uint64_t token) {
    MRC_ASSERT(!channel->ring);
    struct mrc_table *rings = &channel->shared->local.rings;
    struct mrc_ring_carrier *ring = mrc_table_find(rings, token) ? NULL : malloc(sizeof *ring);
    if (!ring || !mrc_table_insert(rings, token, ring)) {
        free(ring);
        return NULL;
    }
    *ring = (struct mrc_ring_carrier){
        .carrier.ops = &ring_ops, .network = channel->carrier, .channel = channel, .token = token};
    channel->carrier = &ring->carrier;
    return channel->ring = ring;
}

static void set_awake(struct mrc_ring_carrier *ring, bool awake) {
    local_of(ring)->awake_count += (uint32_t)awake - (uint32_t)ring->awake;
    ring->awake = awake;
}

void mrc_ring_carrier_destroy(struct mrc_ring_carrier *ring) {
    MRC_ASSERT(ring->first == ring->end);
    struct mrc_local *local = local_of(ring);
    set_awake(ring, false);
    mrc_table_remove(&local->rings, ring->token);
    if (!local->rings.count)
        mrc_table_free(&local->rings);
    mrc_unlink(&ring->polled);
    mrc_unlink(&ring->offering);
    if (ring->memory)
        local->sharing->unmap(ring->memory);
    ring->channel->carrier = ring->network;
    ring->channel->ring = NULL;
    mrc_ring_free(&ring->messages);
    free(ring);
}

static void keep_polling(struct mrc_ring_carrier *ring) {
    ring->active_at = *ring->channel->shared->now;
    if (!mrc_linked(&ring->polled))
        mrc_link_before(&local_of(ring)->polled, &ring->polled);
}

void mrc_ring_carrier_wake(struct mrc_ring_carrier *ring) {
    if (ring->state == MRC_RING_OFFERED)
        return;
    keep_polling(ring);
    set_awake(ring, true);
}

/* The doorbell is full, or gone with its process. The network is reliable, and finds that out. */
static void ring_by_network(struct mrc_ring_carrier *ring) {
    ring->owes_bell = ring->network_bells == NETWORK_BELLS;
    if (ring->owes_bell)
        return;
    if (ring->network->ops->push(ring->network, &(struct mrc_message){.key = MRC_DOORBELL_KEY}))
        ring->network_bells++;
    else
        mrc_channel_fail(ring->channel, MRC_END_MEMORY);
}

/* With the fence in `rest`, either the peer sees our counts or we see that it rests. */
static void announce(struct mrc_ring_carrier *ring) {
    struct mrc_sharing *sharing = local_of(ring)->sharing;
    ring->announced = ring->produced;
    atomic_store_explicit(&ours(ring)->produced, ring->produced, memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
    if (!atomic_load_explicit(&theirs(ring)->awake, memory_order_relaxed) &&
        !atomic_exchange(&theirs(ring)->awake, 1) && !sharing->ring(sharing, ring->doorbell, ring->token ^ 1))
        ring_by_network(ring);
}

static bool copy_in(struct mrc_ring_carrier *ring, const struct mrc_message *message, uint8_t *to,
                    uint32_t size) {
    uint32_t from_head = (uint32_t)mrc_min(mrc_sub_sat(message->head_size, ring->copied), size);
    if (from_head)
        memcpy(to, message->head + ring->copied, from_head);
    return size == from_head ||
           local_of(ring)->sharing->fill(&ring->costs, to + from_head,
                                         message->body + (ring->copied + from_head - message->head_size),
                                         size - from_head);
}

/* False if there is no room for a frame. */
static bool produce_frame(struct mrc_ring_carrier *ring) {
    struct mrc_message *message = message_at(ring, ring->next);
    uint64_t offset = ring->produced % MRC_SHARED_RING, to_end = MRC_SHARED_RING - offset;
    uint64_t room = MRC_SHARED_RING - (ring->produced - ring->confirmed);
    uint8_t *place = ring->memory->rings[ring->token & 1] + offset;
    if (room <= MRC_FRAME_UNIT)
        return false;
    if (to_end == MRC_FRAME_UNIT ||
        (room == MRC_SHARED_RING && offset >= MRC_SHARED_PAGE && message->size <= SMALL)) {
        memcpy(place, &(struct mrc_frame){.kind = MRC_FRAME_WRAP}, sizeof(struct mrc_frame));
        ring->produced += to_end;
        return true;
    }
    uint32_t size = (uint32_t)mrc_min(mrc_min(message->size - ring->copied, MRC_MAX_FRAME),
                                      mrc_min(room, to_end) - MRC_FRAME_UNIT);
    if (!copy_in(ring, message, place + MRC_FRAME_UNIT, size)) {
        mrc_channel_fail(ring->channel, MRC_END_FAULT);
        return false;
    }
    bool last = ring->copied + size == message->size;
    struct mrc_frame frame = {.va = message->va + ring->copied,
                              .kind = last ? MRC_FRAME_LAST + message->has_immediate : MRC_FRAME_MIDDLE,
                              .key = message->key,
                              .size = size,
                              .message_size = message->size,
                              .immediate = message->immediate};
    memcpy(place, &frame, sizeof frame);
    ring->produced += frame_span(size);
    ring->copied = last ? 0 : ring->copied + size;
    ring->uncopied -= size + (last ? MRC_FRAME_UNIT : 0);
    ring->next += last;
    message->end_psn = ring->produced;
    ring->channel->stats->bytes_sent += size;
    return true;
}

/* `confirmed` stands still meanwhile, so one ring's worth bounds this. */
static void produce(struct mrc_ring_carrier *ring) {
    while (ring->next != ring->end && !ring->channel->failure && produce_frame(ring))
        if (ring->produced - ring->announced >= MRC_MAX_FRAME)
            announce(ring);
}

/* Returns the frame's span, or 0 if it has failed the channel. */
static uint64_t consume_frame(struct mrc_ring_carrier *ring, uint64_t available) {
    struct mrc_channel *channel = ring->channel;
    uint64_t offset = ring->consumed % MRC_SHARED_RING, to_end = MRC_SHARED_RING - offset;
    const uint8_t *place = ring->memory->rings[~ring->token & 1] + offset;
    const struct mrc_frame frame = *(const volatile struct mrc_frame *)place;
    uint64_t span = frame.kind == MRC_FRAME_WRAP ? to_end : frame_span(frame.size);
    if (frame.kind > MRC_FRAME_WRAP || frame.size > MRC_MAX_FRAME || span > mrc_min(available, to_end)) {
        mrc_channel_fail(channel, MRC_END_PROTOCOL);
        return 0;
    }
    if (frame.kind == MRC_FRAME_WRAP)
        return span;
    mrc_copier *copy =
        frame.message_size == MRC_MAX_MESSAGE ? local_of(ring)->sharing->stream : channel->shared->copy;
    if (!mrc_channel_sink(channel, frame.key, frame.va, place + MRC_FRAME_UNIT, frame.size) &&
        !mrc_channel_place_by(channel, copy, frame.key, frame.va, place + MRC_FRAME_UNIT, frame.size)) {
        mrc_channel_fail(channel, MRC_END_ACCESS);
        return 0;
    }
    channel->stats->bytes_received += frame.size;
    ring->in_message = frame.kind == MRC_FRAME_MIDDLE;
    if (frame.kind == MRC_FRAME_LAST_IMMEDIATE)
        mrc_channel_deliver(channel, &(struct mrc_immediate){.va = frame.va + frame.size - frame.message_size,
                                                             .key = frame.key,
                                                             .size = frame.message_size,
                                                             .value = frame.immediate});
    return span;
}

/* The count is stored before the application can hear of a message, which may be the last thing it does. */
static void consume(struct mrc_ring_carrier *ring) {
    uint64_t produced = atomic_load_explicit(&theirs(ring)->produced, memory_order_acquire);
    uint64_t stored = ring->consumed;
    if (produced - ring->consumed > MRC_SHARED_RING)
        mrc_channel_fail(ring->channel, MRC_END_PROTOCOL);
    for (uint64_t cost = 0; ring->consumed != produced && cost < STEP && !ring->channel->failure;) {
        uint64_t span = consume_frame(ring, produced - ring->consumed);
        ring->consumed += span;
        cost += mrc_min(span, MRC_MAX_FRAME) + FRAME_COST;
        if (ring->consumed - stored >= MRC_MAX_FRAME)
            atomic_store_explicit(&ours(ring)->consumed, stored = ring->consumed, memory_order_release);
    }
    if (ring->consumed != stored)
        atomic_store_explicit(&ours(ring)->consumed, ring->consumed, memory_order_release);
}

static void read_confirmation(struct mrc_ring_carrier *ring) {
    uint64_t consumed = atomic_load_explicit(&theirs(ring)->consumed, memory_order_acquire);
    if (consumed - ring->confirmed > ring->produced - ring->confirmed || consumed % MRC_FRAME_UNIT) {
        mrc_channel_fail(ring->channel, MRC_END_PROTOCOL);
    } else if (consumed != ring->confirmed) {
        ring->confirmed = consumed;
        ring->progress_at = *ring->channel->shared->now;
        ring->stalled_for = 0;
    }
}

uint64_t mrc_ring_carrier_poll(struct mrc_ring_carrier *ring) {
    MRC_ASSERT(ring->state != MRC_RING_OFFERED);
    uint64_t confirmed = ring->confirmed, consumed = ring->consumed;
    if (!atomic_load_explicit(&ours(ring)->awake, memory_order_relaxed))
        atomic_store_explicit(&ours(ring)->awake, 1, memory_order_relaxed);
    set_awake(ring, true);
    consume(ring);
    read_confirmation(ring);
    if (ring->confirmed == confirmed && ring->consumed == consumed)
        return 0;
    mrc_send_queue_retire(ring->channel);
    produce(ring);
    if (ring->consumed != consumed || ring->produced != ring->announced)
        announce(ring);
    keep_polling(ring);
    return ring->confirmed - confirmed + ring->consumed - consumed;
}

void mrc_ring_carrier_rest(struct mrc_ring_carrier *ring) {
    if (!ring->awake)
        return;
    atomic_store_explicit(&ours(ring)->awake, 0, memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst);
    set_awake(ring,
              atomic_load_explicit(&theirs(ring)->produced, memory_order_relaxed) != ring->consumed ||
                  atomic_load_explicit(&theirs(ring)->consumed, memory_order_relaxed) != ring->confirmed);
}

void mrc_ring_carrier_trim(struct mrc_ring_carrier *ring) {
    if (ring->first != ring->end || ring->freed == ring->produced)
        return;
    mrc_ring_free(&ring->messages);
    local_of(ring)->sharing->free_pages(ring->memory->rings[ring->token & 1]);
    ring->freed = ring->produced;
}

static struct mrc_carrier_room room(const struct mrc_carrier *carrier) {
    const struct mrc_ring_carrier *ring = ring_of(carrier);
    if (ring->state < MRC_RING_DRAINING)
        return ring->network->ops->room(ring->network);
    bool open = ring->state == MRC_RING_OPEN;
    return (struct mrc_carrier_room){.wants_data = open && ring->uncopied < FILL_BYTES,
                                     .immediates = open ? IMMEDIATES - ring->immediates : 0};
}

static bool push(struct mrc_carrier *carrier, const struct mrc_message *message) {
    struct mrc_ring_carrier *ring = ring_of(carrier);
    if (ring->state != MRC_RING_OPEN)
        return ring->network->ops->push(ring->network, message);
    if (!mrc_ring_reserve(&ring->messages, sizeof *message, ring->end, ring->end - ring->first + 1))
        return false;
    if (ring->first == ring->end)
        ring->progress_at = *ring->channel->shared->now;
    *message_at(ring, ring->end++) = *message;
    ring->uncopied += message->size + MRC_FRAME_UNIT;
    ring->immediates += message->has_immediate;
    produce(ring);
    return true;
}

static void open_if_drained(struct mrc_ring_carrier *ring) {
    if (ring->state == MRC_RING_DRAINING && !ring->network->ops->peek(ring->network, 0)) {
        ring->state = MRC_RING_OPEN;
        ring->channel->stats->shared_memory = true;
    }
}

static void flush(struct mrc_carrier *carrier) {
    struct mrc_ring_carrier *ring = ring_of(carrier);
    if (ring->state == MRC_RING_JOINING && mrc_list_empty(&ring->channel->send_queue.control)) {
        ring->state = MRC_RING_DRAINING;
        open_if_drained(ring);
    }
    if (ring->owes_bell)
        ring_by_network(ring);
    if (ring->produced != ring->announced)
        announce(ring);
    if (ring->first != ring->end && !mrc_linked(&ring->polled) &&
        ring->progress_at == *ring->channel->shared->now)
        keep_polling(ring); /* it has just been given work, whose answer may come quicker than a doorbell */
}

static struct mrc_message *pop(struct mrc_carrier *carrier, enum mrc_pop which) {
    struct mrc_ring_carrier *ring = ring_of(carrier);
    struct mrc_message *message;
    while ((message = ring->network->ops->pop(ring->network, which))) {
        if (message->key != MRC_DOORBELL_KEY)
            return message;
        ring->network_bells--;
    }
    if (which == MRC_POP_CONFIRMED)
        open_if_drained(ring);
    if (ring->first == ring->end)
        return NULL;
    if (which == MRC_POP_ARRIVED)
        read_confirmation(ring);
    message = message_at(ring, ring->first);
    bool confirmed = ring->first < ring->next && message->end_psn <= ring->confirmed;
    if (!confirmed && which != MRC_POP_ANY)
        return NULL;
    ring->first++;
    ring->immediates -= message->has_immediate;
    ring->channel->stats->bytes_acknowledged += confirmed ? message->size : 0;
    return message;
}

static struct mrc_message *peek(const struct mrc_carrier *carrier, uint64_t index) {
    const struct mrc_ring_carrier *ring = ring_of(carrier);
    if (ring->state != MRC_RING_OPEN)
        return ring->network->ops->peek(ring->network, index);
    return index < ring->end - ring->first ? message_at(ring, ring->first + index) : NULL;
}

static uint64_t progress_at(const struct mrc_carrier *carrier) {
    const struct mrc_ring_carrier *ring = ring_of(carrier);
    return ring->state == MRC_RING_OPEN ? ring->progress_at : ring->network->ops->progress_at(ring->network);
}

static uint64_t round_trip(const struct mrc_carrier *carrier) {
    const struct mrc_ring_carrier *ring = ring_of(carrier);
    return ring->state == MRC_RING_OPEN ? 0 : ring->network->ops->round_trip(ring->network);
}

static const struct mrc_carrier_ops ring_ops = {room, push, pop, peek, progress_at, round_trip, flush};
