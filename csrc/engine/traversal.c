#include "engine/traversal.h"

#include "engine/candidates.h"
#include "engine/ping.h"
#include "util/address.h"

#include <stdlib.h>

enum {
    TRIALS = 4 /* rounds in which other pings pass, before something counts as blocked */
};

static const uint64_t REOPENING = 50 * MRC_MILLISECOND;

/* Code point 0 is no mark, so it always passes. */
static uint64_t missing_dscps(const struct mrc_conn *connection, const struct mrc_capabilities *passes) {
    const struct mrc_dscp *dscp = &connection->engine->context.config.dscp;
    uint64_t used =
        UINT64_C(1) << dscp->data | UINT64_C(1) << dscp->retransmit | UINT64_C(1) << dscp->control;
    return used & ~(passes->dscps | 1);
}

bool mrc_traversal_is_complete(const struct mrc_conn *connection, const struct mrc_capabilities *passes) {
    return passes->spraying && passes->ecn && !missing_dscps(connection, passes);
}

void mrc_traversal_drop_pinholes(struct mrc_candidate *candidate) {
    free(candidate->binding.pinholes);
    candidate->binding.pinholes = NULL;
}

void mrc_traversal_restart(struct mrc_candidate *candidate) {
    candidate->seen = (struct mrc_capabilities){0};
    candidate->trials = TRIALS;
    candidate->heard_in_round = candidate->tried_everything = false;
    if (candidate->binding.pinholes)
        *candidate->binding.pinholes = (struct mrc_pinholes){0};
}

static void try_dscps(struct mrc_conn *connection, const struct mrc_candidate *candidate, uint64_t dscps,
                      bool sprayed, bool retry) {
    for (; dscps; dscps &= dscps - 1)
        mrc_ping_send(connection, candidate,
                      (struct mrc_ping){.flags = sprayed ? MRC_PING_SPRAYED : 0,
                                        .traffic_class = (uint8_t)(__builtin_ctzll(dscps) << 2)},
                      retry);
}

void mrc_traversal_try_everything(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    uint8_t data = connection->engine->context.config.dscp.data;
    candidate->tried_everything = true;
    try_dscps(connection, candidate, missing_dscps(connection, &candidate->seen) & ~(UINT64_C(1) << data),
              true, false);
    mrc_ping_send(connection, candidate,
                  (struct mrc_ping){.payload = candidate->plane == MRC_NO_PLANE ? candidate->max_payload : 0,
                                    .flags = MRC_PING_SPRAYED,
                                    .traffic_class = (uint8_t)(data << 2 | MRC_ECN_ECT0)},
                  false);
}

static void ask_for_pinholes(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    if (!candidate->binding.pinholes)
        candidate->binding.pinholes = calloc(1, sizeof *candidate->binding.pinholes);
    mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = MRC_PING_WANTS_PINHOLES}, false);
    /* Through some that are open too, in case the path between the own ports is dead. */
    uint64_t open = candidate->binding.pinholes ? candidate->binding.pinholes->open : 0;
    for (unsigned copies = 0; open && copies < 2; copies++) {
        uint64_t later = open & UINT64_MAX
                                    << mrc_random_next(&connection->engine->context.shuffle_state) % 64;
        mrc_ping_send(connection, candidate,
                      (struct mrc_ping){.flags = MRC_PING_WANTS_PINHOLES | MRC_PING_TO_PINHOLE,
                                        .pinhole = (uint8_t)__builtin_ctzll(later ? later : open)},
                      false);
    }
}

void mrc_traversal_try_each(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    const struct mrc_capabilities *seen = &candidate->seen;
    if (candidate->trials && candidate->heard_in_round && --candidate->trials == 0)
        candidate->binding.passes = *seen;
    candidate->heard_in_round = false;
    if (candidate->trials || !candidate->binding.passes.spraying) {
        bool asks = !candidate->binding.passes.spraying &&
                    !(candidate->binding.pinholes && candidate->binding.pinholes->open) &&
                    candidate->plane != MRC_NO_PLANE && candidate->quick_rounds;
        if (asks)
            ask_for_pinholes(connection, candidate);
        else if (candidate->trials)
            mrc_ping_send(connection, candidate, (struct mrc_ping){0}, true);
    }
    /* Two, since any one EV may be on a dead path. */
    for (unsigned copies = candidate->trials ? 2 : 1; !seen->spraying && copies; copies--)
        mrc_ping_send(connection, candidate, (struct mrc_ping){.flags = MRC_PING_SPRAYED}, true);
    if (!seen->ecn)
        mrc_ping_send(
            connection, candidate,
            (struct mrc_ping){.flags = seen->spraying ? MRC_PING_SPRAYED : 0, .traffic_class = MRC_ECN_ECT0},
            true);
    try_dscps(connection, candidate, missing_dscps(connection, seen), seen->spraying, true);
}

static void add(struct mrc_capabilities *passes, const struct mrc_ping *pong) {
    passes->dscps |= UINT64_C(1) << (pong->traffic_class >> 2);
    passes->ecn |= (pong->traffic_class & 3) != 0;
    passes->spraying |= (pong->flags & MRC_PING_SPRAYED) != 0;
    passes->translated |= (pong->flags & MRC_PING_TRANSLATED) != 0;
}

void mrc_traversal_note_pong(struct mrc_conn *connection, struct mrc_candidate *candidate,
                             const struct mrc_ping *pong) {
    if (pong->flags & MRC_PING_TO_PINHOLE && !(pong->flags & MRC_PING_TO_NEW_ADDRESS)) {
        candidate->binding.pinholes->open |= UINT64_C(1) << pong->pinhole;
        candidate->binding.pinholes->refreshed |= UINT64_C(1) << pong->pinhole;
    }
    candidate->heard_in_round = true;
    add(&candidate->seen, pong);
    add(&candidate->binding.passes, pong);
    if (mrc_traversal_is_complete(connection, &candidate->seen)) {
        candidate->binding.passes = candidate->seen;
        candidate->trials = 0;
    }
}

static void note_pinhole(struct mrc_conn *connection, struct mrc_candidate *candidate, uint8_t pinhole,
                         uint16_t port, uint8_t flags) {
    struct mrc_pinholes *pinholes = candidate->binding.pinholes;
    uint64_t bit = UINT64_C(1) << pinhole;
    if (pinholes->ports[pinhole] == port && pinholes->open & bit) {
        pinholes->refreshed |= bit;
        return;
    }
    pinholes->ports[pinhole] = port;
    pinholes->open &= ~bit;
    mrc_ping_send(connection, candidate,
                  (struct mrc_ping){.flags = flags | MRC_PING_TO_PINHOLE, .pinhole = pinhole}, false);
}

static void open_pinholes(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    uint64_t now = mrc_conn_now(connection);
    if (candidate->opened_pinholes_at && now - candidate->opened_pinholes_at < REOPENING)
        return;
    candidate->opened_pinholes_at = now;
    for (unsigned pinhole = 0; pinhole < MRC_MAX_PINHOLES; pinhole++)
        mrc_ping_send(connection, candidate,
                      (struct mrc_ping){.flags = MRC_PING_OPENS_PINHOLE, .pinhole = (uint8_t)pinhole}, false);
}

void mrc_traversal_note_ping(struct mrc_conn *connection, struct mrc_candidate *candidate,
                             const struct mrc_ping *ping, const struct mrc_datagram *datagram) {
    if (!candidate->answered || !mrc_address_equal(&candidate->route.remote, &datagram->route.remote))
        return;
    if (ping->flags & MRC_PING_WANTS_PINHOLES &&
        (candidate->binding.passes.spraying || candidate->plane == MRC_NO_PLANE || candidate->trials))
        open_pinholes(connection, candidate);
    /* The same flow serves each of our uplinks. */
    MRC_EACH_CANDIDATE(twin, &connection->discovery) {
        const struct mrc_pinholes *pinholes = twin->binding.pinholes;
        if (!pinholes || !mrc_route_same_ends(&twin->route, &candidate->route) ||
            !mrc_address_equal(&twin->peer_address, &candidate->peer_address))
            continue;
        if (ping->flags & MRC_PING_OPENS_PINHOLE && ping->pinhole < MRC_MAX_PINHOLES)
            note_pinhole(connection, twin, ping->pinhole, datagram->source_port, 0);
        else if (ping->flags & MRC_PING_SPRAYED && !pinholes->open) /* our asking may not have got through */
            note_pinhole(connection, twin, datagram->source_port % MRC_MAX_PINHOLES, datagram->source_port,
                         MRC_PING_WANTS_PINHOLES);
    }
}

void mrc_traversal_renew_pinholes(struct mrc_conn *connection, struct mrc_candidate *candidate) {
    struct mrc_pinholes *pinholes = candidate->binding.pinholes;
    if (candidate->binding.passes.spraying) {
        mrc_traversal_drop_pinholes(candidate);
        return;
    }
    if (pinholes) {
        pinholes->open &= pinholes->refreshed;
        pinholes->refreshed = 0;
    }
    ask_for_pinholes(connection, candidate);
}
