#include "engine/discovery.h"

#include "engine/addresses.h"
#include "engine/candidates.h"
#include "engine/connection.h"
#include "engine/payload.h"
#include "engine/ping.h"
#include "engine/planes.h"
#include "engine/traversal.h"
#include "path/health.h"

#include <errno.h>

enum {
    GRACE_ROUNDS = 4, /* how long better candidates get to answer */
    QUICK_ROUNDS = 12,
    DOUBTFUL_LOSSES = 6,
    UNPACED_ROUNDS = 8, /* of measuring doubted planes, for each peer; one more comes each second */
    SHARED_STALLS = 8   /* times as long, while the peer's other connections get through */
};

static const uint64_t FAR = 50 * MRC_MILLISECOND; /* a round trip that is worth more pings to save */
static const uint64_t STALL = 80 * MRC_MILLISECOND;
static const uint64_t SAME_TROUBLE = MRC_SECOND;
static const uint64_t MAINTENANCE = MRC_SECOND;

static bool is_handshake(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    return mrc_route_same_ends(&candidate->route, &connection->route);
}

static void try_everything(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    mrc_traversal_try_everything(connection, candidate);
    if (connection->handshake.rtt > FAR && candidate->plane == MRC_NO_PLANE)
        mrc_ping_send(connection, candidate, (struct mrc_ping){.payload = candidate->max_payload}, false);
}

/* Congestion loses large packets too, and a round costs three of them. So once the peer's allowance is spent,
 * rounds take no more than half of what the plane may send. */
static bool may_measure_doubted(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    const struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
    const struct mrc_cc *cc = &plane->cc.common;
    uint64_t now = mrc_conn_now(connection), *spent_until = &connection->peer->measuring_spent_until;
    double rate = cc->pacing_rate > 0 ? cc->pacing_rate : cc->window / (double)(plane->rtt.smoothed + 1);
    if (*spent_until < now + UNPACED_ROUNDS * MRC_SECOND)
        *spent_until = mrc_max(*spent_until, now) + MRC_SECOND;
    else if (now - candidate->measured_at <
             mrc_clamp((uint64_t)(6 * candidate->max_payload / rate), STALL, MRC_SECOND))
        return false;
    candidate->measured_at = now;
    return true;
}

static void measure(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    if (candidate->doubted && !may_measure_doubted(connection, candidate))
        return;
    /* The size that passed once may pass no more, and nothing smaller is being tried. */
    if ((candidate->doubted || candidate->plane == MRC_NO_PLANE) &&
        ++candidate->unanswered_probes > DOUBTFUL_LOSSES)
        candidate->payload = candidate->shortfalls = candidate->unanswered_probes = 0;
    uint16_t sizes[MRC_MAX_PAYLOAD / MRC_MIN_PAYLOAD], count = 0;
    sizes[count++] = candidate->max_payload;
    for (uint16_t payload = candidate->max_payload; payload >= mrc_max(candidate->payload, MRC_MIN_PAYLOAD);
         payload = mrc_smaller_payload(connection, &candidate->route, payload))
        sizes[count++] = payload;
    /* The largest go first, unless they may have filled a short queue and left no room for those that fit. */
    bool rising = candidate->unanswered_probes && candidate->unanswered_probes % 2 == 0;
    for (unsigned index = 0; index < count; index++)
        mrc_ping_as_data(connection, candidate, sizes[rising ? count - 1 - index : index], true);
}

/* An address that has never answered gets small pings only, unless the handshake has validated it. */
static void probe(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    bool retry = candidate->probed;
    candidate->probed = true;
    if (candidate->plane == MRC_NO_PLANE) {
        mrc_candidate_resolve(connection, candidate);
        if (!candidate->routable || !mrc_planes_want(connection, candidate))
            return;
    }
    if (!candidate->answered) {
        mrc_ping_send(connection, candidate, (struct mrc_ping){0}, retry);
        if (retry && (candidate->quick_rounds % 2 || candidate->rank <= MRC_RANK_LIKELY))
            mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = MRC_PING_SPRAYED}, retry);
        if (retry || !is_handshake(connection, candidate))
            return;
        mrc_traversal_restart(candidate);
    }
    if (!candidate->tried_everything) {
        try_everything(connection, candidate);
        if (candidate->plane == MRC_NO_PLANE)
            return;
    } else if (candidate->trials) {
        mrc_traversal_try_each(connection, candidate);
    }
    if (!mrc_candidate_is_measured(candidate))
        measure(connection, candidate);
}

static bool needs_probing(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    if (candidate->plane != MRC_NO_PLANE)
        return candidate->trials || (candidate->doubted && !mrc_candidate_is_measured(candidate));
    /* Which NIC an unpinned one leaves by is not known until the routing table is asked. */
    return candidate->listed && !(candidate->routable && mrc_candidate_is_measured(candidate)) &&
           ((!candidate->probed && !candidate->pin) || mrc_planes_want(connection, candidate));
}

static void choose_planes(struct mrc_conn *connection) {
    bool settled = connection->discovery.rounds > GRACE_ROUNDS;
    bool awaited = mrc_planes_choose(connection, settled);
    if (connection->phase == MRC_DISCOVERING && connection->qp.paths.plane_count && (settled || !awaited))
        mrc_conn_establish(connection);
}

static uint64_t round_interval(const struct mrc_conn *connection) {
    return mrc_max(4 * connection->engine->context.config.granularity_ns,
                   2 * mrc_min(connection->handshake.rtt, 250 * MRC_MILLISECOND));
}

static void hurry(struct mrc_conn *connection, struct mrc_candidate *candidate, uint64_t delay) {
    struct mrc_discovery *discovery = &connection->discovery;
    candidate->quick_rounds = QUICK_ROUNDS;
    discovery->round_at = mrc_min(discovery->round_at, mrc_conn_now(connection) + delay);
}

static void begin_rounds(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    discovery->stale = false;
    discovery->rounds = 0;
    mrc_candidates_update(connection);
    mrc_paths_refresh(&connection->qp.paths);
    MRC_EACH_CANDIDATE(candidate, discovery) {
        hurry(connection, candidate, 0);
        candidate->probed = false;
        if (discovery->generation != connection->engine->generation && candidate->plane != MRC_NO_PLANE &&
            !mrc_candidate_is_down(connection, candidate))
            mrc_addresses_send(connection, candidate);
    }
    discovery->generation = connection->engine->generation;
}

/* The first round spares those that will most likely not be needed. */
static bool goes_first(const struct mrc_conn *connection, const struct mrc_candidate *candidate) {
    if (candidate->rank != MRC_RANK_UNPINNED)
        return candidate->rank <= MRC_RANK_LIKELY && candidate->rank != MRC_RANK_MATCHED_OTHER_FAMILY;
    MRC_EACH_CANDIDATE(other, &connection->discovery)
        if (other != candidate && other->routable && is_handshake(connection, other))
            return false;
    return true;
}

void mrc_discovery_run_timers(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    if (mrc_conn_now(connection) < discovery->round_at)
        return;
    if (discovery->stale)
        begin_rounds(connection);
    bool goes_on = false, has_planes = connection->qp.paths.plane_count;
    MRC_EACH_CANDIDATE(candidate, discovery) {
        bool due = candidate->quick_rounds || !has_planes;
        if (due && needs_probing(connection, candidate) &&
            (discovery->rounds || goes_first(connection, candidate)))
            probe(connection, candidate);
        candidate->quick_rounds -= candidate->quick_rounds > 0;
    }
    discovery->rounds += discovery->rounds < UINT8_MAX;
    choose_planes(connection);
    MRC_EACH_CANDIDATE(candidate, discovery)
        goes_on |= candidate->quick_rounds &&
                   (needs_probing(connection, candidate) || mrc_planes_want(connection, candidate));
    uint64_t interval = round_interval(connection);
    discovery->round_at = MRC_NEVER;
    if (goes_on)
        discovery->round_at = mrc_conn_book_retry(connection, interval, MRC_RETRY_QUICK);
    else if (!connection->qp.paths.plane_count || connection->phase == MRC_DISCOVERING)
        discovery->round_at =
            mrc_conn_book_retry(connection, mrc_max(interval, MRC_SECOND / 4), MRC_RETRY_SLOW);
    else
        discovery->rounds = UINT8_MAX;
}

void mrc_discovery_start(struct mrc_conn *connection) {
    connection->discovery.round_at = connection->discovery.maintained_at = mrc_conn_now(connection);
    begin_rounds(connection);
    mrc_conn_mark_dirty(connection);
}

void mrc_discovery_restart(struct mrc_conn *connection) {
    connection->discovery.stale = true;
    connection->discovery.round_at = mrc_conn_now(connection);
    mrc_conn_mark_dirty(connection);
}

static void review_stranding(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    bool stranded = true;
    MRC_EACH_CANDIDATE(candidate, discovery)
        stranded &= candidate->plane == MRC_NO_PLANE || mrc_planes_has_failed(connection, candidate);
    if (stranded && !discovery->stranded) {
        /* What answered long ago may have failed with the rest. */
        MRC_EACH_CANDIDATE(candidate, discovery)
            if (candidate->plane == MRC_NO_PLANE) {
                candidate->payload = candidate->shortfalls = 0;
                candidate->answered = false;
            }
        mrc_discovery_restart(connection);
    }
    discovery->stranded = stranded;
}

void mrc_discovery_check(struct mrc_conn *connection, struct mrc_candidate *candidate, bool stalled) {
    uint64_t since = mrc_conn_now(connection) - candidate->checked_at, rtt = candidate->rtt;
    if (since >= STALL + 2 * rtt) {
        bool lasts = candidate->checked_at && since < SAME_TROUBLE + 4 * rtt;
        bool only_pings_pass = lasts && candidate->heard_since_check;
        if (only_pings_pass && candidate->plane != MRC_NO_PLANE)
            mrc_health_reconsider(&connection->qp.paths, &connection->qp.paths.planes[candidate->plane]);
        if (only_pings_pass && !candidate->trials) {
            mrc_traversal_restart(candidate);
            hurry(connection, candidate, 0);
        }
        candidate->misses += lasts && !candidate->heard_since_check && candidate->misses < UINT8_MAX;
        candidate->heard_since_check = false;
        candidate->checked_at = mrc_conn_now(connection);
        int error = mrc_candidate_is_down(connection, candidate)
                        ? ENETDOWN
                        : mrc_candidate_resolve(connection, candidate);
        if (error)
            connection->liveness.send_error = error;
        review_stranding(connection);
    }
    uint8_t flags = stalled ? MRC_PING_STALLED : 0;
    mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = flags}, true);
    /* Even if spraying has seemed blocked: that may have been loss, and the own ports' path may be dead. */
    mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = flags | MRC_PING_SPRAYED}, true);
    if (!candidate->binding.passes.spraying && !candidate->binding.pinholes)
        mrc_traversal_renew_pinholes(connection, candidate);
}

/* Probes that pass where data does not may mean that the path's MTU has shrunk. Data that passes ends that
 * doubt. */
static void review_size(struct mrc_conn *connection, struct mrc_candidate *candidate,
                        const struct mrc_plane *plane) {
    bool doubtful = plane->large_losses >= DOUBTFUL_LOSSES;
    if (doubtful && !candidate->doubted) {
        candidate->payload = candidate->shortfalls = 0;
        candidate->measured_at = mrc_conn_now(connection);
        hurry(connection, candidate, 0);
    } else if (!doubtful && candidate->doubted) {
        candidate->payload = plane->payload;
        candidate->shortfalls = UINT8_MAX;
    }
    candidate->doubted = doubtful;
}

/* What stalls one connection for long, such as a translator's new port, stalls all of its peer's. */
static bool is_stalled(const struct mrc_conn *connection, const struct mrc_candidate *candidate,
                       const struct mrc_plane *plane) {
    const struct mrc_requester *requester = &connection->requester;
    const struct mrc_cc *cc = &plane->cc.common;
    uint64_t now = mrc_conn_now(connection);
    uint64_t gap = cc->pacing_rate > 0 ? (uint64_t)(cc->mtu / cc->pacing_rate) : 0;
    uint64_t patience = STALL + 4 * mrc_max(candidate->rtt, plane->rtt.smoothed) + 2 * gap;
    if (now - connection->peer->progress_at < 2 * patience &&
        connection->peer->progress_at > requester->progress_at)
        patience *= SHARED_STALLS;
    return !mrc_requester_is_idle(requester) && now - requester->progress_at > patience;
}

static void check_planes(struct mrc_conn *connection) {
    connection->peer->progress_at = mrc_max(connection->peer->progress_at, connection->requester.progress_at);
    MRC_EACH_CANDIDATE(candidate, &connection->discovery) {
        if (candidate->plane == MRC_NO_PLANE)
            continue;
        struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
        if (is_stalled(connection, candidate, plane) ||
            (plane->state == MRC_PLANE_SILENT && mrc_health_is_active(&connection->qp.paths)))
            mrc_discovery_check(connection, candidate, true);
        review_size(connection, candidate, plane);
    }
    review_stranding(connection);
}

static bool retry(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    if (needs_probing(connection, candidate)) {
        probe(connection, candidate);
        return candidate->routable;
    }
    if (candidate->plane == MRC_NO_PLANE) {
        /* It was measured when nothing wanted it, so it has to show that it still works. */
        if (mrc_planes_want(connection, candidate))
            mrc_ping_as_data(connection, candidate, candidate->payload, true);
        return false;
    }
    if (candidate->payload >= candidate->max_payload)
        return false;
    uint16_t larger = candidate->max_payload;
    while (mrc_smaller_payload(connection, &candidate->route, larger) > candidate->payload)
        larger = mrc_smaller_payload(connection, &candidate->route, larger);
    mrc_ping_as_data(connection, candidate, larger, false);
    return true;
}

/* The unlikely ones take turns of their own, so that they do not hold up a plane's return. */
static void retry_next(struct mrc_conn *connection, bool likely) {
    struct mrc_discovery *discovery = &connection->discovery;
    uint8_t *cursor = &discovery->cursors[likely];
    for (unsigned step = 0; step < discovery->count; step++) {
        *cursor = (uint8_t)((*cursor + 1) % discovery->count);
        struct mrc_candidate *candidate = &discovery->candidates[*cursor];
        if ((candidate->rank <= MRC_RANK_LIKELY || candidate->verified) == likely &&
            retry(connection, candidate))
            return;
    }
}

/* A busy connection sends no keepalives, but its firewalls still have to remember the flows between the own
 * ports, which only the dialler may be able to open. */
static void maintain(struct mrc_conn *connection, bool active) {
    connection->discovery.maintained_at = mrc_conn_now(connection);
    MRC_EACH_CANDIDATE(candidate, &connection->discovery) {
        bool is_plane = candidate->plane != MRC_NO_PLANE;
        if (!active && !candidate->misses) {
            mrc_traversal_drop_pinholes(candidate);
            continue;
        }
        if (connection->dialled && (is_plane || candidate->peer_uses))
            mrc_ping_send(connection, candidate, (struct mrc_ping){0}, false);
        if (!is_plane)
            continue;
        mrc_candidate_resolve(connection, candidate);
        mrc_traversal_renew_pinholes(connection, candidate);
        if (!mrc_traversal_is_complete(connection, &candidate->binding.passes) && !candidate->trials)
            mrc_traversal_try_each(connection, candidate);
    }
    retry_next(connection, false);
}

void mrc_discovery_tick(struct mrc_conn *connection) {
    struct mrc_discovery *discovery = &connection->discovery;
    bool active = mrc_health_is_active(&connection->qp.paths);
    check_planes(connection);
    if (discovery->round_at == MRC_NEVER)
        retry_next(connection, true);
    if (mrc_conn_now(connection) - discovery->maintained_at >= MAINTENANCE + 2 * connection->handshake.rtt)
        maintain(connection, active);
    MRC_EACH_CANDIDATE(candidate, discovery)
        if (active && candidate->plane != MRC_NO_PLANE && !candidate->binding.pinholes)
            mrc_traversal_renew_pinholes(connection, candidate);
}

void mrc_discovery_handle_ping(struct mrc_conn *connection, const struct mrc_setup *setup,
                               const struct mrc_datagram *datagram) {
    struct mrc_ping ping = mrc_ping_decode(setup->body);
    struct mrc_candidate *candidate = mrc_ping_answer(connection, setup, &ping, datagram);
    if (!candidate)
        return;
    mrc_traversal_note_ping(connection, candidate, &ping, datagram);
    if (candidate->answered && ping.generation != connection->engine->generation && !ping.flags)
        mrc_addresses_send(connection, candidate);
    MRC_EACH_CANDIDATE(twin, &connection->discovery) {
        if (!mrc_candidate_joins(twin, &datagram->route, &setup->source))
            continue;
        /* A firewall may have dropped our pings until this one opened the way. */
        bool is_news = !twin->verified || (twin->probed && !twin->quick_rounds && !ping.flags);
        twin->verified |= mrc_address_equal(&twin->route.remote, &datagram->route.remote);
        if (is_news && !twin->answered && mrc_planes_want(connection, twin)) {
            probe(connection, twin);
            hurry(connection, twin, round_interval(connection));
        }
        if (ping.flags & MRC_PING_STALLED && twin->plane != MRC_NO_PLANE)
            mrc_discovery_check(connection, twin, false);
    }
}

static void move(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    candidate->route.remote = candidate->new_address;
    candidate->binding.port = candidate->new_port;
    candidate->new_port = 0;
    mrc_candidate_resolve(connection, candidate);
    mrc_traversal_restart(candidate);
    hurry(connection, candidate, 0);
}

static void note_size(struct mrc_conn *connection, struct mrc_candidate *candidate, uint16_t payload) {
    bool larger = payload > candidate->payload;
    candidate->unanswered_probes = 0;
    if (larger) {
        candidate->payload = payload;
        candidate->shortfalls = 0;
    }
    candidate->shortfalls += payload == candidate->payload && candidate->shortfalls < UINT8_MAX;
    if (candidate->plane != MRC_NO_PLANE &&
        (candidate->doubted ? mrc_candidate_is_measured(candidate) : larger)) {
        struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
        candidate->doubted = false;
        plane->large_losses = 0;
        mrc_paths_set_payload(&connection->qp.paths, plane, candidate->payload);
    }
}

static bool is_possible_payload(const struct mrc_conn *connection, const struct mrc_candidate *candidate,
                                uint16_t payload) {
    uint16_t possible = candidate->max_payload;
    while (possible > payload && possible > MRC_MIN_PAYLOAD)
        possible = mrc_smaller_payload(connection, &candidate->route, possible);
    return possible == payload;
}

void mrc_discovery_handle_pong(struct mrc_conn *connection, const struct mrc_setup *setup,
                               const struct mrc_datagram *datagram) {
    struct mrc_ping pong = mrc_ping_decode(setup->body);
    uint64_t sent_at;
    struct mrc_candidate *candidate = mrc_ping_match(connection, &pong, &sent_at);
    if (!candidate || pong.port_number > MRC_MAX_NICS)
        return;
    uint64_t rtt = mrc_clamp(mrc_sub_sat(datagram->arrived_at, sent_at), 1, MRC_LONGEST_RTT);
    bool is_first = !candidate->answered;
    if (pong.flags & MRC_PING_TO_NEW_ADDRESS)
        move(connection, candidate);
    else if (is_first && !(candidate->tried_everything && candidate->trials))
        mrc_traversal_restart(candidate);
    mrc_traversal_note_pong(connection, candidate, &pong);
    candidate->rtt = is_first ? rtt : mrc_min(candidate->rtt, rtt);
    /* The handshake's own sample may have had a pause in it. */
    if (is_handshake(connection, candidate))
        connection->handshake.rtt = mrc_min(connection->handshake.rtt, rtt);
    candidate->answered = candidate->verified = candidate->heard_since_check = true;
    candidate->misses = 0;
    candidate->remote_device = pong.device;
    candidate->peer_port_number = pong.port_number;
    /* A retry is answered twice, and must count once. */
    if (pong.payload && is_possible_payload(connection, candidate, pong.payload) &&
        (pong.payload != candidate->payload || sent_at != candidate->sized_at)) {
        candidate->sized_at = pong.payload >= candidate->payload ? sent_at : candidate->sized_at;
        note_size(connection, candidate, pong.payload);
    }
    if (pong.generation != connection->engine->generation && !pong.flags)
        mrc_addresses_send(connection, candidate);
    if (candidate->plane == MRC_NO_PLANE) {
        if (is_first && mrc_planes_want(connection, candidate)) {
            if (!candidate->tried_everything)
                try_everything(connection, candidate);
            hurry(connection, candidate, round_interval(connection));
        }
        choose_planes(connection);
        return;
    }
    struct mrc_plane *plane = &connection->qp.paths.planes[candidate->plane];
    plane->peer_port_number = pong.port_number;
    connection->discovery.stranded = false;
    /* An idle connection sends no probes, so this is how its planes come back. */
    if (!mrc_health_is_active(&connection->qp.paths)) {
        plane->peer_down_until = 0;
        mrc_health_revive(&connection->qp.paths, plane);
    }
}

void mrc_discovery_free(struct mrc_conn *connection) {
    MRC_EACH_CANDIDATE(candidate, &connection->discovery)
        mrc_traversal_drop_pinholes(candidate);
}
