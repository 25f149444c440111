/* Which local NIC a packet belongs to, whether it may be used, and the way out for one. */
#ifndef MRC_ENGINE_ROUTING_H
#define MRC_ENGINE_ROUTING_H

#include "engine/state.h"

/* The slot of the NIC with this address, or MRC_NO_NIC. */
unsigned mrc_nic_slot(const struct mrc_context *context, const struct mrc_address *address);

/* The slot of the route's device, with its local address if the device has that. Or MRC_NO_NIC. */
unsigned mrc_route_slot(const struct mrc_context *context, const struct mrc_route *route);

/* A number that the slots of one NIC share. Each loopback address counts as a NIC of its own. */
uint8_t mrc_nic_number(const struct mrc_context *context, unsigned slot);

/* Whether the endpoint may use this device and local address, in either direction. */
bool mrc_may_use(const struct mrc_context *context, const struct mrc_route *route);

/* Whether the route's device, or the one that has its local address, is a tunnel. */
bool mrc_route_is_tunnel(const struct mrc_context *context, const struct mrc_route *route);

/* Completes a route that must leave by `pin`, or with 0 by any device. Returns 0 or an errno, which is EXDEV
 * if the way leads outside the endpoint's interfaces. A failure leaves the route as it was. */
int mrc_route_resolve(const struct mrc_engine *engine, struct mrc_route *route, uint32_t pin);

/* The ways to answer a datagram: by the routing table as TCP would, and by the device that it came in on.
 * Returns how many different ones there are. */
unsigned mrc_routes_back(const struct mrc_engine *engine, const struct mrc_route *arrival,
                         struct mrc_route routes[2]);

#endif
