#include "coll/topology.h"

static uint64_t host_digest(const struct mrc_member *member) {
    const char *text = member->host ? member->host : member->address;
    size_t size = member->host ? strlen(text) : strcspn(text, text[0] == '[' ? "]" : ":,#");
    uint64_t digest = 0;
    while (size--)
        digest = mrc_mix(digest + (uint8_t)*text++);
    return digest;
}

void mrc_topology_init(struct mrc_topology *topology, uint32_t rank, const struct mrc_member *members,
                       uint32_t size) {
    MRC_ASSERT(rank < size && size <= MRC_MAX_RANKS);
    *topology = (struct mrc_topology){.rank = rank, .size = size};
    uint64_t digests[MRC_MAX_RANKS] = {0};
    for (uint32_t each = 0; each < size; each++) {
        uint64_t digest = host_digest(&members[each]);
        uint16_t host = 0;
        while (host < topology->hosts && digests[host] != digest)
            host++;
        digests[host] = digest;
        topology->hosts += host == topology->hosts;
        topology->host_of[each] = host;
    }
    if ((topology->one_host = topology->hosts == 1))
        for (topology->hosts = 0; topology->hosts < size; topology->hosts++)
            topology->host_of[topology->hosts] = (uint16_t)topology->hosts;

    uint16_t counts[MRC_MAX_RANKS] = {0};
    for (uint32_t each = 0; each < size; each++)
        counts[topology->host_of[each]]++;
    for (uint32_t host = 0; host < topology->hosts; host++) {
        topology->first[host + 1] = (uint16_t)(topology->first[host] + counts[host]);
        topology->widest = (uint32_t)mrc_max(topology->widest, counts[host]);
    }
    for (uint32_t each = 0; each < size; each++) {
        uint32_t host = topology->host_of[each];
        topology->order[topology->first[host + 1] - counts[host]--] = (uint16_t)each;
    }
}
