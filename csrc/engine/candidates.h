/* Which ways between the two hosts are worth trying as planes, and in what order. */
#ifndef MRC_ENGINE_CANDIDATES_H
#define MRC_ENGINE_CANDIDATES_H

#include "engine/state.h"

/* Best first. A matched pair joins the nth local and nth remote NIC of its kind. */
enum mrc_rank {
    MRC_RANK_MATCHED, /* in one subnet */
    MRC_RANK_MATCHED_OTHER_FAMILY,
    MRC_RANK_HANDSHAKE,
    MRC_RANK_LIKELY, /* in one subnet but not matched, or routed and matched */
    MRC_RANK_ROUTED,
    MRC_RANK_ROUTED_OTHER_FAMILY,
    MRC_RANK_UNPINNED, /* it goes where the routing table says, as TCP would */
    MRC_RANK_NONE
};

/* Adds those that are not listed yet, and brings the rest up to date with both ends' addresses. */
void mrc_candidates_update(struct mrc_conn *connection);

/* Lists a way by which the peer has reached us. NULL if there is no way back, or no room. */
struct mrc_candidate *mrc_candidates_learn(struct mrc_conn *connection, const struct mrc_route *arrival,
                                           const struct mrc_address *peer_address, uint16_t port);

/* The verified one by which a datagram may have come, and if possible a plane; or NULL. */
struct mrc_candidate *mrc_candidates_find(struct mrc_discovery *discovery, const struct mrc_route *arrival);

struct mrc_candidate *mrc_candidate_of_plane(struct mrc_discovery *discovery, unsigned plane);

/* Whether it is between the same two ends as the peer's packet from `peer_address`. */
bool mrc_candidate_joins(const struct mrc_candidate *candidate, const struct mrc_route *arrival,
                         const struct mrc_address *peer_address);

/* Asks the routing table again. Returns 0 or an errno. */
int mrc_candidate_resolve(struct mrc_conn *connection, struct mrc_candidate *candidate);

/* Passes its route and sizes on to its plane, if it has one. */
void mrc_candidate_update_plane(struct mrc_conn *connection, struct mrc_candidate *candidate);

static inline bool mrc_candidate_is_down(const struct mrc_conn *connection,
                                         const struct mrc_candidate *candidate) {
    return candidate->nic != MRC_NO_NIC && !connection->engine->context.nics[candidate->nic].up;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `candidate`
#define MRC_EACH_CANDIDATE(candidate, discovery)                                                             \
    for (struct mrc_candidate *candidate = (struct mrc_candidate *)(discovery)->candidates;                  \
         candidate < (discovery)->candidates + (discovery)->count; candidate++)
// NOLINTEND(bugprone-macro-parentheses)

#endif
