/* The specification's endpoint operations, which belong to no connection: EV probes and port status. */
#ifndef MRC_ENGINE_ENDPOINT_OPS_H
#define MRC_ENGINE_ENDPOINT_OPS_H

#include "engine/state.h"

/* Returns a bit for each other shard that must see the request too. */
uint32_t mrc_endpoint_ops_handle(struct mrc_engine *engine, const struct mrc_packet *request, size_t size,
                                 const struct mrc_datagram *datagram);

/* Tells the peer which of our ports are out of use, when that changes and for as long as any is. */
void mrc_endpoint_ops_refresh_port_status(struct mrc_conn *connection);

/* The same from the peer, in a set-up packet. */
void mrc_endpoint_ops_handle_port_status(struct mrc_conn *connection, const struct mrc_setup *setup);

static inline uint32_t mrc_other_shards(const struct mrc_config *config) {
    return ((1U << config->shard_count) - 1) & ~(1U << config->shard);
}

#endif
