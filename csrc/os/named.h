/* The NICs that a user has named one by one, and so expects to be planes. */
#ifndef MRC_OS_NAMED_H
#define MRC_OS_NAMED_H

#include "os/interfaces.h"

/* Sets `named` in one slot for each. One that is absent or has no address gets a slot that is `gone`, under a
 * device number that no real one has. */
void mrc_interfaces_mark_named(struct mrc_interfaces *interfaces, const struct mrc_selection *selection);

#endif
