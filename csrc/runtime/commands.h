/* What the control socket can be asked: one line of JSON, answered by another. */
#ifndef MRC_RUNTIME_COMMANDS_H
#define MRC_RUNTIME_COMMANDS_H

#include "runtime/text.h"

/* Each returns a line for `free`, or NULL if out of memory. */
char *mrc_command_answer(struct mrc_endpoint *endpoint, struct mrc_word line);
char *mrc_command_refusal(const char *reason);

#endif
