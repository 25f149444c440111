/* A group's ranks, by host. */
#ifndef MRC_COLL_TOPOLOGY_H
#define MRC_COLL_TOPOLOGY_H

#include "util/base.h"

#include <mrc/group.h>

/* Ranks that are all on one host count as a host each: with no link to spare, one level is best. */
struct mrc_topology {
    uint32_t rank, size, hosts;
    uint32_t widest;                   /* the most ranks on a host */
    uint16_t host_of[MRC_MAX_RANKS];   /* hosts are numbered by their lowest ranks */
    uint16_t order[MRC_MAX_RANKS];     /* by host, and then by rank */
    uint16_t first[MRC_MAX_RANKS + 1]; /* each host's start in `order` */
    bool one_host;
};

void mrc_topology_init(struct mrc_topology *topology, uint32_t rank, const struct mrc_member *members,
                       uint32_t size);

static inline uint32_t mrc_ranks_on(const struct mrc_topology *topology, uint32_t host) {
    return (uint32_t)(topology->first[host + 1] - topology->first[host]);
}

static inline uint32_t mrc_rank_at(const struct mrc_topology *topology, uint32_t host, uint32_t index) {
    return topology->order[topology->first[host] + index];
}

static inline bool mrc_is_near(const struct mrc_topology *topology, uint32_t rank) {
    return topology->one_host || topology->host_of[rank] == topology->host_of[topology->rank];
}

#endif
