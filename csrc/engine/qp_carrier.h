/* The carrier that sprays messages over a queue pair. */
#ifndef MRC_ENGINE_QP_CARRIER_H
#define MRC_ENGINE_QP_CARRIER_H

#include "ops/carrier.h"

/* For the `carrier` of a connection. */
extern const struct mrc_carrier_ops mrc_qp_carrier;

#endif
