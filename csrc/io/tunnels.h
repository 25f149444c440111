/* Which local devices are tunnels. */
#ifndef MRC_TUNNELS_H
#define MRC_TUNNELS_H

#include "core/context.h"

/* Lists tunnels and the devices stacked on them, as far as they fit. 0 or an errno. */
int mrc_tunnels_scan(struct mrc_tunnels *tunnels);

#endif
