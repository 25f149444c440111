/* The ports and marks that get a plane's packets through the firewalls, translators and filters on its way.
 *
 * The specification sends from an EV's port to the peer's own. Where that is blocked, packets go from our own
 * port to the peer's EV ports, through pinholes that its packets have opened; or failing that, between the
 * two own ports. */
#ifndef MRC_PATH_BINDING_H
#define MRC_PATH_BINDING_H

#include "path/context.h"

enum {
    MRC_MAX_PINHOLES = 64
};

/* What has been seen to pass. */
struct mrc_capabilities {
    uint64_t dscps; /* a bit for each code point */
    bool spraying, ecn;
    bool translated; /* though not unchanged */
};

struct mrc_pinholes {
    uint16_t ports[MRC_MAX_PINHOLES];
    uint64_t open, refreshed; /* a bit for each */
};

struct mrc_binding {
    struct mrc_capabilities passes;
    struct mrc_pinholes *pinholes; /* NULL unless they are in use */
    uint16_t port;                 /* the peer's own, as it looks from here */
};

/* `traffic_class` without the marks that would get it dropped. */
static inline uint8_t mrc_binding_class(const struct mrc_binding *binding, uint8_t traffic_class) {
    uint8_t dscp = binding->passes.dscps >> (traffic_class >> 2) & 1 ? traffic_class & ~3 : 0;
    return dscp | (binding->passes.ecn ? traffic_class & 3 : 0);
}

/* Sets the ports for an EV. `turn` tells it from the other EVs of its plane. */
static inline void mrc_binding_address(const struct mrc_binding *binding, const struct mrc_context *context,
                                       int ev, unsigned turn, struct mrc_transmit *transmit) {
    mrc_transmit_from(transmit, context, binding->passes.spraying ? ev : -1);
    transmit->destination_port = binding->port;
    if (binding->passes.spraying || !binding->pinholes || !binding->pinholes->open)
        return;
    uint64_t open = binding->pinholes->open, later = open & UINT64_MAX << turn % MRC_MAX_PINHOLES;
    transmit->destination_port = binding->pinholes->ports[__builtin_ctzll(later ? later : open)];
}

/* Whether the entropy that the peer reflects is our EV's. */
static inline bool mrc_binding_shows_ev(const struct mrc_binding *binding) {
    return binding->passes.spraying && !binding->passes.translated;
}

#endif
