#include "qp/qp.h"

#include "path/health.h"
#include "path/select.h"

enum {
    MAX_CHARGED_PROBES = 8 /* between two bursts, each as half a packet */
};

void mrc_qp_begin(const struct mrc_qp *qp, struct mrc_burst *burst, unsigned plane, int ev,
                  uint8_t traffic_class) {
    MRC_ASSERT(plane < qp->paths.plane_count || plane == MRC_NO_PLANE);
    MRC_ASSERT(ev >= MRC_NO_EV && ev < qp->context->config.ev_count);
    const struct mrc_binding *binding = &qp->binding;
    unsigned turn = 0;
    if (plane != MRC_NO_PLANE) {
        burst->transmit.route = qp->paths.planes[plane].route;
        binding = qp->paths.planes[plane].binding;
        turn = (unsigned)ev / qp->paths.plane_count; /* EVs are dealt to the planes in turn */
    }
    mrc_binding_address(binding, qp->context, ev, turn, &burst->transmit);
    burst->transmit.traffic_class = mrc_binding_class(binding, traffic_class);
    burst->translated = binding->passes.translated;
    burst->protection = qp->protection;
    burst->connection = qp->id;
    burst->plane = (uint8_t)plane;
    burst->has_data = false;
    burst->count = burst->fragments.stride = 0;
}

void mrc_qp_begin_reply(struct mrc_qp *qp, struct mrc_burst *burst, unsigned plane,
                        const struct mrc_route *route, bool answers_probe) {
    struct mrc_paths *paths = &qp->paths;
    plane = mrc_paths_reply_plane(paths, plane, answers_probe);
    int ev =
        plane == MRC_NO_PLANE ? MRC_NO_EV : mrc_paths_reply_ev(paths, &paths->planes[plane], answers_probe);
    burst->transmit.route = *route;
    mrc_qp_begin(qp, burst, plane, ev, (uint8_t)(qp->context->config.dscp.control << 2));
}

bool mrc_qp_plan_probe(struct mrc_qp *qp, struct mrc_burst *burst) {
    struct mrc_packet probe = {.opcode = MRC_PROBE, .dqp = qp->peer_id, .sqp = qp->id};
    int ev = mrc_health_next_probe(&qp->paths, &probe.probe_id);
    if (ev == MRC_NO_EV)
        return false;
    qp->stats.probes_sent++;
    struct mrc_plane *plane = &qp->paths.planes[qp->paths.paths[ev].plane];
    /* A policer may count packets rather than bytes. The debt is bounded, or probes could shut data out. */
    if (plane->cc.common.rationed && plane->charged_probes < MAX_CHARGED_PROBES) {
        plane->charged_probes++;
        mrc_pacer_charge(&plane->pacer, &plane->cc.common, qp->context->now,
                         mrc_nominal_size(plane->payload) / 2);
    }
    /* In the data class, so that it stays behind the packets that it asks about. */
    mrc_qp_begin(qp, burst, qp->paths.paths[ev].plane, ev,
                 (uint8_t)(qp->context->config.dscp.data << 2 | MRC_ECN_ECT0));
    mrc_burst_add(burst, &probe);
    return true;
}
