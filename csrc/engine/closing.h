/* Closing gracefully, letting go of a connection, and accounting for the work that an ending abandons. */
#ifndef MRC_ENGINE_CLOSING_H
#define MRC_ENGINE_CLOSING_H

#include "engine/state.h"

/* Ends a live connection that is closing, or that both ends have let go of, once it is time. */
void mrc_closing_run(struct mrc_conn *connection);
uint64_t mrc_closing_deadline(const struct mrc_conn *connection);

#endif
