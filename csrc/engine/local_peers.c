/* The memory goes only to a doorbell that the peer has named over the connection, on a host and in a network
 * namespace that it has shown to be ours. Nobody else can have that name while the peer lives, and nothing is
 * read or written until the peer, alive still, has said over the connection that the memory came. */
#include "engine/local_peers.h"

#include "engine/connection.h"
#include "ops/ring_carrier.h"
#include "ops/send_queue.h"
#include "util/address.h"

enum {
    OPEN_OFFERS = 8, /* a doorbell holds 10 datagrams, unless the host has raised that */
    ANSWERS_PER_POLL = 64,
    BYTES_PER_POLL = 2 << 20,
    INTRODUCTION_SIZE = MRC_DOORBELL_SIZE + MRC_HOST_ID_SIZE
};

enum step {
    OFFER,  /* from the dialler, whose token is the subject */
    SENT,   /* the memory is at its doorbell */
    JOINED, /* it has that */
    REFUSED
};

static const uint64_t OFFER_PATIENCE = MRC_SECOND; /* then it no longer holds up others */
static const uint64_t POLLED_FOR = 500 * MRC_MICROSECOND;
static const uint64_t TICK = 100 * MRC_MILLISECOND;
static const uint64_t IDLE = 500 * MRC_MILLISECOND;

static struct mrc_conn *connection_of(const struct mrc_ring_carrier *ring) {
    return MRC_CONN_OF(ring->channel, channel);
}

static void tell(struct mrc_channel *channel, enum step step, uint64_t token) {
    const struct mrc_sharing *sharing = channel->shared->local.sharing;
    uint8_t body[INTRODUCTION_SIZE];
    struct mrc_record record = {.type = MRC_RECORD_LOCAL, .subject = token, .id = step, .body = body};
    if (step == OFFER || step == SENT) {
        memcpy(body, sharing->doorbell, MRC_DOORBELL_SIZE);
        memcpy(body + MRC_DOORBELL_SIZE, sharing->host, MRC_HOST_ID_SIZE);
        record.body_size = sizeof body;
        channel->shared->local.introduced = true;
    }
    mrc_send_queue_control(channel, &record);
    mrc_conn_mark_dirty(MRC_CONN_OF(channel, channel));
}

static void send_offers(struct mrc_local *local, uint64_t now) {
    unsigned open = 0;
    MRC_EACH(link, &local->offering) {
        struct mrc_ring_carrier *ring = MRC_CONTAINER(link, struct mrc_ring_carrier, offering);
        if (!ring->active_at) {
            ring->active_at = now;
            tell(ring->channel, OFFER, ring->token);
        }
        if (now - ring->active_at > OFFER_PATIENCE)
            mrc_unlink(link);
        else if (++open == OPEN_OFFERS)
            return;
    }
}

static bool is_own_address(const struct mrc_conn *connection) {
    const struct mrc_address *remote = &connection->route.remote;
    const struct mrc_nic *nics = connection->engine->context.nics;
    for (const struct mrc_nic *nic = nics; nic < nics + MRC_MAX_NICS; nic++)
        if (nic->device && mrc_address_equal(&nic->address, remote))
            return true;
    return mrc_address_is_loopback(remote) || mrc_address_equal(remote, &connection->route.local);
}

void mrc_local_offer(struct mrc_conn *connection) {
    struct mrc_engine *engine = connection->engine;
    struct mrc_local *local = &engine->channels.local;
    uint64_t token;
    if (!local->sharing || !connection->dialled || !is_own_address(connection))
        return;
    engine->hooks.random(engine->hooks.owner, &token, sizeof token);
    struct mrc_ring_carrier *ring = mrc_ring_carrier_create(&connection->channel, token & ~UINT64_C(1));
    if (ring)
        mrc_link_before(&local->offering, &ring->offering);
    send_offers(local, engine->context.now);
}

static void answer_doorbell(struct mrc_local *local) {
    uint64_t token;
    struct mrc_shared *memory;
    for (unsigned count = 0;
         count < ANSWERS_PER_POLL && local->sharing->answer(local->sharing, &token, &memory); count++) {
        struct mrc_ring_carrier *ring = mrc_table_find(&local->rings, token);
        if (ring && !ring->memory)
            ring->memory = memory;
        else if (memory)
            local->sharing->unmap(memory);
        else if (ring)
            mrc_ring_carrier_wake(ring);
    }
}

static bool is_neighbour(const struct mrc_sharing *sharing, const struct mrc_record *record) {
    return record->body_size >= INTRODUCTION_SIZE &&
           !memcmp(record->body + MRC_DOORBELL_SIZE, sharing->host, MRC_HOST_ID_SIZE);
}

/* False if the connection is to stay on the network. */
static bool send_memory(struct mrc_channel *channel, const struct mrc_record *offer) {
    struct mrc_sharing *sharing = channel->shared->local.sharing;
    struct mrc_ring_carrier *ring =
        is_neighbour(sharing, offer) ? mrc_ring_carrier_create(channel, offer->subject | 1) : NULL;
    if (!ring || !(ring->memory = sharing->create(sharing, offer->body, ring->token ^ 1)))
        return false;
    memcpy(ring->doorbell, offer->body, MRC_DOORBELL_SIZE);
    tell(channel, SENT, 0);
    return true;
}

static void join(struct mrc_ring_carrier *ring) {
    mrc_unlink(&ring->offering);
    ring->state = MRC_RING_JOINING;
    mrc_ring_carrier_wake(ring);
}

static bool take_memory(struct mrc_ring_carrier *ring, const struct mrc_record *sent) {
    struct mrc_local *local = &ring->channel->shared->local;
    answer_doorbell(local);
    if (!ring->memory || !is_neighbour(local->sharing, sent))
        return false;
    memcpy(ring->doorbell, sent->body, MRC_DOORBELL_SIZE);
    tell(ring->channel, JOINED, 0);
    join(ring);
    return true;
}

static void handle(struct mrc_channel *channel, const struct mrc_record *record) {
    struct mrc_ring_carrier *ring = channel->ring;
    bool dialled = MRC_CONN_OF(channel, channel)->dialled, shares;
    if (ring ? ring->state != MRC_RING_OFFERED : dialled || record->id != OFFER || channel->was_offered_ring)
        return;
    channel->was_offered_ring = true;
    if (!ring)
        shares = channel->shared->local.sharing && send_memory(channel, record);
    else if (dialled)
        shares = record->id == SENT && take_memory(ring, record);
    else if ((shares = record->id == JOINED))
        join(ring);
    if (!shares && channel->ring)
        mrc_ring_carrier_destroy(channel->ring);
    if (!shares && record->id != REFUSED)
        tell(channel, REFUSED, 0);
}

void mrc_engine_share_memory(struct mrc_engine *engine, struct mrc_sharing *sharing) {
    struct mrc_local *local = &engine->channels.local;
    MRC_ASSERT(mrc_list_empty(&engine->members));
    *local = (struct mrc_local){.sharing = sharing, .handle = handle, .rings.salt = engine->peers.salt};
    mrc_list_init(&local->polled);
    mrc_list_init(&local->offering);
}

/* A pause of this process counts as little, since the peer may have been paused with it. */
static void tick(struct mrc_engine *engine) {
    struct mrc_local *local = &engine->channels.local;
    uint64_t now = engine->context.now, timeout = engine->context.config.peer_timeout_ns;
    uint64_t elapsed = mrc_min(now - local->ticked_at, timeout / 2);
    uint32_t cursor = 0;
    local->ticked_at = now;
    for (struct mrc_ring_carrier *ring; (ring = mrc_table_next(&local->rings, &cursor));) {
        if (ring->first != ring->end) {
            ring->stalled_for += mrc_min(elapsed, now - ring->progress_at);
            if (ring->stalled_for > 2 * timeout)
                mrc_ring_carrier_wake(ring);
        } else if (now - ring->progress_at > IDLE) {
            mrc_ring_carrier_trim(ring);
        }
    }
}

static uint64_t poll_ring(struct mrc_engine *engine, struct mrc_ring_carrier *ring) {
    struct mrc_conn *connection = connection_of(ring);
    uint64_t bytes = mrc_ring_carrier_poll(ring);
    if (ring->stalled_for > 2 * engine->context.config.peer_timeout_ns)
        mrc_channel_fail(ring->channel, MRC_END_STALLED);
    if (ring->channel->failure) {
        mrc_conn_end(connection, ring->channel->failure, MRC_END_TELLING);
    } else if (bytes) {
        mrc_conn_mark_dirty(connection);
    } else if (engine->context.now - ring->active_at > POLLED_FOR) {
        mrc_ring_carrier_rest(ring);
        if (!ring->awake)
            mrc_unlink(&ring->polled);
    }
    return bytes;
}

uint64_t mrc_engine_poll_local(struct mrc_engine *engine) {
    struct mrc_local *local = &engine->channels.local;
    uint64_t bytes = 0;
    if (!local->introduced)
        return 0;
    answer_doorbell(local);
    send_offers(local, engine->context.now);
    if (engine->context.now - local->ticked_at > TICK)
        tick(engine);
    if (!mrc_list_empty(&local->polled))
        mrc_engine_fence(engine); /* a record in a ring may free what a packet is being copied to */
    MRC_EACH(link, &local->polled) {
        if (bytes >= BYTES_PER_POLL) { /* the next poll starts here */
            mrc_unlink(&local->polled);
            mrc_link_before(link, &local->polled);
            break;
        }
        bytes += poll_ring(engine, MRC_CONTAINER(link, struct mrc_ring_carrier, polled));
    }
    return bytes;
}

bool mrc_engine_rest(struct mrc_engine *engine) {
    struct mrc_local *local = &engine->channels.local;
    if (local->awake_count)
        MRC_EACH(link, &local->polled)
            mrc_ring_carrier_rest(MRC_CONTAINER(link, struct mrc_ring_carrier, polled));
    return !local->awake_count;
}
