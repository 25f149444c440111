#ifndef MRC_ENGINE_TOTALS_H
#define MRC_ENGINE_TOTALS_H

#include "engine/engine.h"

/* Adds nothing for a connection that was never established. */
void mrc_totals_add(struct mrc_totals *totals, const struct mrc_conn *connection);

#endif
