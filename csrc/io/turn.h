/* One bounded turn of a shard: receive, run timers, transmit. The caller holds the shard's lock. */
#ifndef MRC_TURN_H
#define MRC_TURN_H

#include "io/endpoint.h"

/* Both return whether more can be done at once. */
bool mrc_turn(struct mrc_shard *shard);
bool mrc_turn_transmit(struct mrc_shard *shard, unsigned bursts);

/* Takes the ICMP errors off one of the endpoint's sockets, for whichever shards they concern. */
void mrc_turn_read_errors(struct mrc_shard *shard, int socket);

void mrc_turn_drop_forwarded(struct mrc_shard *shard);

static inline uint64_t mrc_shard_time(struct mrc_shard *shard) {
    return mrc_engine_context(shard->engine)->now;
}

#endif
