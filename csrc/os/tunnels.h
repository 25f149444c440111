/* Which local devices are tunnels. */
#ifndef MRC_OS_TUNNELS_H
#define MRC_OS_TUNNELS_H

#include "config.h"

/* Lists tunnels and the devices stacked on them, as far as they fit. 0 or an errno. */
int mrc_tunnels_scan(struct mrc_tunnels *tunnels);

#endif
