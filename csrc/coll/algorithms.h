/* Each writes this rank's steps for the builder's call, in a group of two ranks or more. No source overlaps a
 * target unless it is the same bytes for the same rank, and what stays on this rank is copied elsewhere. */
#ifndef MRC_COLL_ALGORITHMS_H
#define MRC_COLL_ALGORITHMS_H

#include "coll/schedule.h"

typedef void mrc_algorithm(struct mrc_builder *builder);

/* trees.c: about log2(ranks) steps. A barrier is an all_reduce of nothing. */
mrc_algorithm mrc_doubling_all_reduce, mrc_doubling_reduce_scatter, mrc_tree_broadcast, mrc_tree_reduce,
    mrc_tree_gather, mrc_tree_scatter, mrc_bruck_all_gather, mrc_bruck_all_to_all;

/* rings.c: no host sends more than it must, and each receiver has one sender on other hosts. */
mrc_algorithm mrc_ring_all_reduce, mrc_ring_reduce_scatter, mrc_ring_all_gather, mrc_chain_broadcast,
    mrc_chain_reduce, mrc_direct_exchange;

#endif
