/* With several threads, those whose own engines are idle take turns of one that cannot keep up. That is how a
 * single connection uses more than one core. */
#ifndef MRC_RUNTIME_HELPERS_H
#define MRC_RUNTIME_HELPERS_H

#include "runtime/worker.h"

/* After each turn of its own, under its lock. */
void mrc_helpers_recruit(struct mrc_worker *worker, bool work_remains);

/* For a worker's thread, which holds no lock. Helps for a short while, and stays enlisted if work remains. */
void mrc_helpers_help(struct mrc_worker *helper);

#endif
