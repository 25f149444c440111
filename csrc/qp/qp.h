/* A queue pair: what a connection's requester and responder share. */
#ifndef MRC_QP_QP_H
#define MRC_QP_QP_H

#include "path/paths.h"
#include "wire/burst.h"

struct mrc_qp {
    struct mrc_context *context;
    const struct mrc_protection *protection;
    uint32_t id, peer_id;
    struct mrc_binding binding; /* of the handshake, for what has no plane */
    struct mrc_connection_stats stats;
    struct mrc_paths paths;
};

/* Starts an empty burst on a plane and EV. */
void mrc_qp_begin(const struct mrc_qp *qp, struct mrc_burst *burst, unsigned plane, int ev,
                  uint8_t traffic_class);

/* The same, for the answer to what arrived on `plane` by `route`. */
void mrc_qp_begin_reply(struct mrc_qp *qp, struct mrc_burst *burst, unsigned plane,
                        const struct mrc_route *route, bool answers_probe);

bool mrc_qp_plan_probe(struct mrc_qp *qp, struct mrc_burst *burst);

#endif
