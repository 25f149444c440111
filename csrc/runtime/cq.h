/* Completion queues. Room is reserved when work is posted, so that finishing it cannot fail. */
#ifndef MRC_RUNTIME_CQ_H
#define MRC_RUNTIME_CQ_H

#include "runtime/endpoint.h"

/* Checks that it is this endpoint's queue, too. */
int mrc_cq_reserve(mrc_cq *cq, const struct mrc_endpoint *endpoint);

/* Uses up a reservation; with NULL, for nothing. If the queue `owns_data`, it frees a message that nobody
 * takes. */
void mrc_cq_complete(mrc_cq *cq, const struct mrc_result *outcome, bool owns_data);

/* Whether no operation is going to complete on it. */
bool mrc_cq_is_idle(mrc_cq *cq);

#endif
