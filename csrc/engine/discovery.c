#include "engine/discovery.h"

#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/control_queue.h"
#include "path/health.h"
#include "util/address.h"
#include "util/siphash.h"

enum {
    GRACE_ROUNDS = 4, /* how long better pairs get to answer */
    QUICK_ROUNDS = 12,
    SHORTFALLS = 3,
    DOUBTFUL_LOSSES = 6,
    BYTES_BEFORE_PAIR = 10
};

static const uint64_t PING_LIFETIME = 4 * MRC_SECOND;

/* Hides a ping's time from all who do not receive at that address, so that a peer cannot forge the answer for
 * a third host and have data sent there. */
static uint64_t time_mask(const struct mrc_conn *connection, const struct mrc_address *remote) {
    uint64_t words[] = {mrc_get64(remote->bytes), mrc_get64(remote->bytes + 8), connection->tag};
    return mrc_siphash(connection->engine->cookie_key, words, sizeof words / sizeof *words);
}

void mrc_discovery_ping(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint8_t attempt,
                        uint16_t payload) {
    if (candidate->nic != MRC_NO_NIC && !connection->engine->context.nics[candidate->nic].up)
        return;
    uint8_t body[MRC_PING_SIZE] = {[BYTES_BEFORE_PAIR] =
                                       (uint8_t)(candidate - connection->discovery.candidates)};
    mrc_put64(body, mrc_conn_now(connection) ^ time_mask(connection, &candidate->route.remote));
    mrc_put16(body + 8, payload);
    mrc_control_send_to_peer(
        connection,
        (struct mrc_setup){.type = MRC_SETUP_PING,
                           .attempt = attempt,
                           .body = body,
                           .body_size = sizeof body,
                           .padded_size =
                               payload ? mrc_write_packet_size(connection->qp.protection, payload, true) : 0},
        &candidate->route);
}

static void ping_size(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint16_t payload) {
    mrc_discovery_ping(connection, candidate, mrc_spraying_attempt(connection->discovery.attempt++), payload);
}

/* An address that has never answered gets small pings only. */
static void probe(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    if (!candidate->answered) {
        mrc_discovery_ping(connection, candidate, connection->discovery.rounds, 0);
        return;
    }
    /* The size that passed once may pass no more, and nothing smaller is being tried. */
    if (++candidate->unanswered_probes > DOUBTFUL_LOSSES)
        candidate->payload = candidate->shortfalls = candidate->unanswered_probes = 0;
    ping_size(connection, candidate, candidate->max_payload);
    for (uint16_t payload = candidate->max_payload; payload >= mrc_max(candidate->payload, MRC_MIN_PAYLOAD);
         payload /= 2)
        ping_size(connection, candidate, payload);
}

/* Loss alone never shrinks packets: that takes smaller ones passing, time after time, where larger ones fail.
 */
static bool is_measured(const struct mrc_candidate *candidate) {
    return candidate->payload >= candidate->max_payload || candidate->shortfalls >= SHORTFALLS;
}

static bool needs_probing(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    return !is_measured(candidate) && (candidate->doubted || mrc_candidate_is_wanted(connection, candidate));
}

static void adopt(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    struct mrc_paths *paths = &connection->qp.paths;
    candidate->plane = paths->plane_count;
    struct mrc_plane *plane =
        mrc_paths_add_plane(paths, &candidate->route, candidate->nic, candidate->peer_port_number,
                            candidate->payload, candidate->rtt);
    plane->max_payload = candidate->max_payload;
    plane->counters.packets_received = candidate->early.packets;
    plane->counters.bytes_received = candidate->early.bytes;
    if (candidate->payload < candidate->max_payload)
        mrc_paths_log(paths, MRC_EVENT_PAYLOAD_REDUCED, candidate->plane, candidate->payload);
    if (connection->established)
        mrc_paths_log(paths, MRC_EVENT_PLANE_UP, candidate->plane, 0);
}

/* Takes the measured pairs in order of rank. Until the rounds settle, none passes over a better one. */
static void choose_planes(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    bool settled = discovery->rounds > GRACE_ROUNDS, waiting = false;
    for (unsigned rank = 0; rank < MRC_RANK_NONE && (settled || !waiting); rank++)
        for (unsigned index = 0; index < discovery->count; index++) {
            struct mrc_candidate *candidate = &discovery->candidates[index];
            waiting |= settled && candidate->doubted;
            if (candidate->rank != rank || !mrc_candidate_is_wanted(connection, candidate))
                continue;
            if (is_measured(candidate))
                adopt(connection, candidate);
            else
                waiting |=
                    candidate->nic == MRC_NO_NIC || connection->engine->context.nics[candidate->nic].up;
        }
    if (connection->qp.paths.plane_count == 0 || (waiting && !settled))
        return;
    if (!waiting || discovery->rounds >= QUICK_ROUNDS)
        discovery->round_at = MRC_NEVER;
    if (connection->phase == MRC_DISCOVERING)
        mrc_conn_establish(connection);
}

void mrc_discovery_run_timers(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    uint64_t now = mrc_conn_now(connection);
    if (now < discovery->round_at)
        return;
    for (unsigned index = 0; index < discovery->count; index++) {
        struct mrc_candidate *candidate = &discovery->candidates[index];
        bool dialled_family =
            mrc_address_is_v4(&candidate->route.remote) == mrc_address_is_v4(&connection->route.remote);
        if (needs_probing(connection, candidate) && (dialled_family || discovery->rounds > 0))
            probe(connection, candidate);
    }
    uint64_t interval = mrc_max(4 * connection->engine->context.config.granularity_ns,
                                2 * mrc_min(connection->handshake.rtt, 250 * MRC_MILLISECOND));
    discovery->round_at =
        now + (discovery->rounds < QUICK_ROUNDS ? interval : mrc_max(interval, MRC_SECOND / 4));
    discovery->rounds = discovery->rounds == UINT8_MAX ? QUICK_ROUNDS : (uint8_t)(discovery->rounds + 1);
    choose_planes(connection);
}

void mrc_discovery_start(struct mrc_conn *connection) {
    mrc_candidates_update(connection);
    connection->discovery.rounds = 0;
    connection->discovery.round_at = mrc_conn_now(connection);
    mrc_conn_mark_dirty(connection);
}

/* Probes that pass where data does not may mean that the path's MTU has shrunk. */
static void doubt_sizes(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    for (unsigned index = 0; index < discovery->count; index++) {
        struct mrc_candidate *candidate = &discovery->candidates[index];
        if (candidate->plane == MRC_NO_PLANE ||
            connection->qp.paths.planes[candidate->plane].large_losses < DOUBTFUL_LOSSES)
            continue;
        connection->qp.paths.planes[candidate->plane].large_losses = 0;
        if (!candidate->doubted)
            candidate->payload = candidate->shortfalls = 0;
        candidate->doubted = true;
        discovery->rounds = GRACE_ROUNDS + 1;
        discovery->round_at = mrc_conn_now(connection);
    }
}

void mrc_discovery_retry(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    doubt_sizes(connection);
    if (discovery->round_at != MRC_NEVER)
        return;
    for (unsigned step = 0; step < discovery->count; step++) {
        discovery->cursor = (uint8_t)((discovery->cursor + 1) % discovery->count);
        struct mrc_candidate *candidate = &discovery->candidates[discovery->cursor];
        if (needs_probing(connection, candidate)) {
            /* At random: in turn, with two pairs to try, one would always get the endpoint's own port. */
            uint64_t sprays = mrc_random_next(&connection->engine->context.shuffle_state) & 1;
            discovery->rounds = (uint8_t)(QUICK_ROUNDS + sprays);
            probe(connection, candidate);
            return;
        }
        if (candidate->plane != MRC_NO_PLANE && candidate->payload < candidate->max_payload) {
            ping_size(connection, candidate, (uint16_t)(2 * candidate->payload));
            return;
        }
    }
}

void mrc_discovery_handle_ping(struct mrc_conn *connection, const struct mrc_setup *ping,
                               const struct mrc_datagram *datagram) {
    struct mrc_candidate *candidate = mrc_candidates_find(&connection->discovery, &datagram->route);
    if (!candidate && !(candidate = mrc_candidates_learn(connection, &datagram->route)))
        return;
    if (!candidate->verified && connection->discovery.round_at == MRC_NEVER &&
        mrc_candidate_is_wanted(connection, candidate))
        probe(connection, candidate);
    candidate->verified = true;
    mrc_control_send_to_peer(
        connection,
        (struct mrc_setup){
            .type = MRC_SETUP_PONG, .attempt = ping->attempt, .body = ping->body, .body_size = MRC_PING_SIZE},
        &datagram->route);
}

void mrc_discovery_handle_pong(struct mrc_conn *connection, const struct mrc_setup *pong,
                               const struct mrc_datagram *datagram) {
    struct mrc_candidate *candidate = mrc_candidates_find(&connection->discovery, &datagram->route);
    uint64_t sent_at = mrc_get64(pong->body) ^ time_mask(connection, &datagram->route.remote);
    uint16_t payload = mrc_get16(pong->body + 8);
    if (!candidate || mrc_conn_now(connection) - sent_at > PING_LIFETIME ||
        payload > candidate->max_payload || (payload & (payload - 1)) != 0 ||
        (payload && payload < MRC_MIN_PAYLOAD))
        return;
    uint64_t rtt = mrc_clamp(mrc_sub_sat(datagram->arrived_at, sent_at), 1, MRC_SECOND);
    candidate->rtt = candidate->answered ? mrc_min(candidate->rtt, rtt) : rtt;
    if (!candidate->answered && mrc_candidate_is_wanted(connection, candidate))
        ping_size(connection, candidate, candidate->max_payload);
    candidate->answered = candidate->verified = true;
    bool larger = payload > candidate->payload;
    if (payload)
        candidate->unanswered_probes = 0;
    if (larger) {
        candidate->payload = payload;
        candidate->shortfalls = 0;
    }
    candidate->shortfalls += payload && payload == candidate->payload && candidate->shortfalls < SHORTFALLS;
    if (candidate->plane == MRC_NO_PLANE) {
        choose_planes(connection);
        return;
    }
    struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
    if (candidate->doubted ? is_measured(candidate) : larger) {
        candidate->doubted = false;
        mrc_paths_set_payload(&connection->qp.paths, plane, candidate->payload);
    }
    /* An idle connection sends no probes, so this is how its planes come back. */
    if (!mrc_health_is_active(&connection->qp.paths)) {
        plane->peer_down_until = 0;
        mrc_health_revive(&connection->qp.paths, plane);
    }
}
