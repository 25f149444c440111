/* Telling the peer our addresses, and keeping each end's list of the other's up to date. */
#ifndef MRC_ENGINE_ADDRESSES_H
#define MRC_ENGINE_ADDRESSES_H

#include "engine/state.h"

/* Whether a connection that was made by `handshake` could use this address. */
bool mrc_address_suits(const struct mrc_address *address, const struct mrc_route *handshake);

void mrc_addresses_list(const struct mrc_conn *connection, struct mrc_addresses *addresses);

/* NULL if it is not in the list. */
const struct mrc_advertised_address *mrc_addresses_find(const struct mrc_addresses *addresses,
                                                        const struct mrc_address *address);

/* Once. A peer that misses it shows so in its pings, and is told again. */
void mrc_addresses_send(struct mrc_conn *connection, const struct mrc_candidate *candidate);

/* Returns whether the peer's list has changed. */
bool mrc_addresses_handle(struct mrc_conn *connection, const struct mrc_setup *setup);

#endif
