/* Which local addresses to dial a peer's addresses from. */
#ifndef MRC_DIAL_H
#define MRC_DIAL_H

#include "io/endpoint.h"

struct mrc_dial {
    struct mrc_route routes[MRC_MAX_PLANES];
    uint16_t ports[MRC_MAX_PLANES];
    size_t count;
    int error; /* why the last address had no route */
};

/* The caller holds the endpoint's lock. */
void mrc_dial_plan(struct mrc_dial *dial, const struct mrc_endpoint *endpoint,
                   const struct mrc_address *addresses, const uint16_t *ports, size_t count);

#endif
