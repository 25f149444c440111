/* An endpoint's statistics as JSON, for the control socket and for telemetry. */
#ifndef MRC_RUNTIME_SNAPSHOT_H
#define MRC_RUNTIME_SNAPSHOT_H

#include "runtime/json.h"

struct mrc_listing {
    size_t connections, paths;
    const uint32_t *first;
    size_t first_count;
};

/* Writes the members that mrc_endpoint_snapshot gives. MRC_OK or MRC_E_MEMORY. */
int mrc_snapshot_write(struct mrc_json *json, struct mrc_endpoint *endpoint, struct mrc_listing listing);

#endif
