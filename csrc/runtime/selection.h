/* Reads a list of interfaces as people write it: NCCL's prefixes, = and ^, and globs, addresses and subnets.
 */
#ifndef MRC_RUNTIME_SELECTION_H
#define MRC_RUNTIME_SELECTION_H

#include "os/selector.h"
#include "runtime/text.h"

/* Checks it against this host. A whole name means only that interface; but NCCL's users mean it as a prefix
 * too, so `as_variable` refuses one that could be either. MRC_OK, MRC_E_INVALID or MRC_E_SYSTEM. */
int mrc_selection_parse(struct mrc_selection *selection, struct mrc_word list, bool as_variable);

/* Whether an exclusion matches nothing, and is not one of those that people list just in case. */
bool mrc_selector_is_suspect(const struct mrc_selector *entry);

/* Fails, and lists the names that this host has. */
int mrc_fail_no_interface(const char *name);

#endif
