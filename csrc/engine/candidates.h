/* Which pairs of addresses are worth trying as planes, and in what order. */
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
    MRC_RANK_NONE
};

/* The slot of the NIC with this address, or MRC_NO_NIC. */
unsigned mrc_nic_slot(const struct mrc_context *context, const struct mrc_address *address);

/* Whether the endpoint may use this local address. */
bool mrc_may_use(const struct mrc_context *context, const struct mrc_address *address);

/* Whether the route's device, or the one that has its local address, is a tunnel. */
bool mrc_route_is_tunnel(const struct mrc_context *context, const struct mrc_route *route);

/* Adds our addresses to an offer for a peer reached by `route`. */
void mrc_params_add_addresses(struct mrc_params *params, const struct mrc_context *context,
                              const struct mrc_route *route);

/* Adds the pairs that are not listed yet, and brings the rest up to date with the local NICs. */
void mrc_candidates_update(struct mrc_conn *connection);

struct mrc_candidate *mrc_candidates_find(struct mrc_discovery *discovery, const struct mrc_route *route);

/* Lists a pair by which the peer has reached us, although its offer did not suggest it. NULL if it may not be
 * used, or there is no room. */
struct mrc_candidate *mrc_candidates_learn(struct mrc_conn *connection, const struct mrc_route *route);

/* Whether it would add a plane that no chosen pair already is. */
bool mrc_candidate_is_wanted(const struct mrc_conn *connection, const struct mrc_candidate *candidate);

#endif
