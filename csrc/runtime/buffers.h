/* Checks the buffers that a verb is given, and makes them an operation's memory. */
#ifndef MRC_RUNTIME_BUFFERS_H
#define MRC_RUNTIME_BUFFERS_H

#include "engine/engine.h"

/* The operation has its kind. Whatever this returns, the caller frees any `pieces`. */
int mrc_set_buffers(struct mrc_op *op, const struct mrc_buffer *buffers, size_t count);

#endif
