#include "qp/recovery.h"

#include "path/health.h"
#include "path/select.h"
#include "path/timing.h"
#include "util/psn.h"

enum {
    RETREADS = 8,
    MAX_RETREADS = 64,
    SILENT_PEER_GAP = 8, /* between probes, in units of the granularity */
    CLUSTER = 4,         /* losses in a row that chance rarely explains */
    PROMPT_PROBES = 4    /* sent before backing off */
};

static const uint64_t LONGEST_REST = 10 * MRC_SECOND;

/* Something has come `lateness` after its verdict would fall, so later verdicts wait that long and more. */
static void note_reordering(struct mrc_requester *requester, struct mrc_plane *plane, uint64_t lateness) {
    uint64_t granularity = mrc_plane_granularity(requester->paths, plane);
    uint64_t most = mrc_max(8 * granularity, 2 * plane->rtt.smoothed);
    uint64_t wanted = mrc_clamp(lateness + lateness / 4, granularity / 4, most);
    if (2 * wanted > plane->reorder_window)
        plane->reordered_at = requester->paths->context->now;
    plane->reorder_window = mrc_max(plane->reorder_window, wanted);
}

static void forget_reordering(const struct mrc_context *context, struct mrc_plane *plane) {
    if (!plane->reorder_window || context->now - plane->reordered_at <= 250 * context->config.granularity_ns)
        return;
    plane->reordered_at = context->now;
    bool small = plane->reorder_window <= context->config.granularity_ns / 4;
    plane->reorder_window = small ? 0 : plane->reorder_window / 4 * 3;
}

/* Reordering has been taken for loss. */
static void note_spurious_loss(struct mrc_requester *requester, struct mrc_sent *sent) {
    if (!sent->blamed)
        return;
    sent->blamed = false;
    requester->qp->stats.spurious_losses++;
    struct mrc_plane *plane = &requester->paths->planes[sent->blamed_plane];
    plane->cc.common.ops->acquit(&plane->cc.common, requester->paths->context->now,
                                 mrc_nominal_size(sent->payload_size));
    uint64_t age = requester->paths->context->now - mrc_min(sent->stamp, requester->paths->context->now);
    /* Once it has been resent, its stamp is about the time of the verdict. */
    note_reordering(requester, plane,
                    sent->state == MRC_LOST ? mrc_sub_sat(age, plane->response.smoothed) : age);
}

static void note_arrival(struct mrc_requester *requester, uint64_t psn) {
    MRC_ASSERT(psn >= requester->sacked && psn < requester->next);
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    if (sent->state == MRC_ARRIVED)
        return;
    struct mrc_paths *paths = requester->paths;
    struct mrc_plane *plane = &paths->planes[sent->plane];
    struct mrc_path *path = &paths->paths[sent->ev];
    if (sent->state == MRC_LOST)
        note_spurious_loss(requester, sent);
    else if (sent->overtaken && !sent->ambiguous)
        note_reordering(requester, plane,
                        mrc_sub_sat(paths->context->now, sent->stamp + plane->response.smoothed));
    mrc_requester_unlist(requester, (uint32_t)psn);
    sent->state = MRC_ARRIVED;
    requester->known_arrived++;
    MRC_ASSERT(requester->known_arrived <= requester->next);
    requester->progress_at = paths->context->now;
    requester->budget->delivered += sent->payload_size;
    path->acknowledged++;
    if (2 * sent->payload_size > plane->payload)
        plane->large_losses = 0;
    plane->tail_probes = 0;
    plane->tried = true;
    plane->unreported_bytes += mrc_nominal_size(sent->payload_size);
    plane->unreported_packets++;
    mrc_health_earn_probes(paths);
    plane->counters.bytes_acknowledged += sent->payload_size;
    requester->qp->stats.bytes_acknowledged += sent->payload_size;
    if (!sent->ambiguous)
        mrc_health_delivered(paths, plane, path, sent->stamp);
}

static void advance(struct mrc_requester *requester, uint64_t sacked) {
    MRC_ASSERT(sacked <= requester->next);
    for (; requester->sacked < sacked; requester->sacked++)
        note_arrival(requester, requester->sacked);
    requester->has_feedback = true;
}

bool mrc_recovery_confirm(struct mrc_requester *requester, uint32_t psn) {
    uint64_t confirmed = mrc_psn_extend(requester->sacked, psn) + 1;
    if (confirmed > requester->next || confirmed < requester->acked)
        return false;
    advance(requester, confirmed);
    if (confirmed > requester->acked) {
        requester->acked = confirmed;
        requester->confirm_probes = 0;
        requester->progress_at = requester->paths->context->now;
    }
    return true;
}

static bool is_outstanding(const struct mrc_requester *requester, uint64_t psn) {
    return psn >= requester->sacked && psn < requester->next;
}

static void apply_bitmap(struct mrc_requester *requester, uint64_t base, uint64_t bitmap) {
    for (uint64_t bits = bitmap; bits; bits &= bits - 1) {
        uint64_t psn = base + (uint64_t)__builtin_ctzll(bits);
        if (is_outstanding(requester, psn))
            note_arrival(requester, psn);
    }
}

/* Needed only while some SACK is unaccounted for: otherwise whatever is not known to have arrived is a hole.
 */
static void mark_holes(struct mrc_requester *requester, uint64_t base, uint64_t bitmap) {
    for (uint64_t bits = ~bitmap; bits; bits &= bits - 1) {
        uint64_t psn = base + (uint64_t)__builtin_ctzll(bits);
        if (!is_outstanding(requester, psn))
            continue;
        struct mrc_sent *sent = mrc_requester_packet(requester, psn);
        sent->missing |= sent->stamp < requester->paths->paths[sent->ev].newest_delivered;
    }
}

/* Returns the network's part of the round trip, or 0 if the responder's part was too long to report. */
static uint64_t sample_rtt(struct mrc_qp *qp, struct mrc_plane *plane, struct mrc_path *path, uint64_t stamp,
                           uint16_t service_ticks, uint64_t arrived_at) {
    uint64_t noise = mrc_plane_granularity(&qp->paths, plane), whole = mrc_sub_sat(arrived_at, stamp);
    uint64_t rtt = mrc_sub_sat(whole, (uint64_t)service_ticks * MRC_TICK_NS);
    mrc_rtt_add(&plane->response, whole, noise);
    if (service_ticks == MRC_MAX_TICKS || rtt == 0)
        return 0;
    mrc_rtt_add(&plane->rtt, rtt, noise);
    path->rtt_ns = path->rtt_ns ? (3 * path->rtt_ns + rtt) / 4 : rtt;
    mrc_histogram_add(&path->rtt_histogram, rtt);
    mrc_histogram_add(&plane->counters.rtt_histogram, rtt);
    mrc_histogram_add(&qp->stats.rtt_histogram, rtt);
    return rtt;
}

static bool echoes(const struct mrc_requester *requester, const struct mrc_sent *sent, uint32_t entropy,
                   bool retransmit) {
    return retransmit == sent->resend &&
           (mrc_entropy_port(entropy) == requester->paths->context->config.evs[sent->ev].source_port ||
            (entropy && !mrc_binding_shows_ev(requester->paths->planes[sent->plane].binding)));
}

/* The packets of one burst leave together, so the gap between their arrivals is the bottleneck's doing. */
static double time_burst(struct mrc_plane *plane, const struct mrc_sent *sent, uint32_t arrival_us) {
    uint64_t packets = sent->stamp - plane->timed_stamp;
    int32_t gap = (int32_t)(arrival_us - plane->timed_arrival);
    plane->timed_stamp = sent->stamp;
    plane->timed_arrival = arrival_us;
    if (packets > sent->place || gap <= 0)
        return 0;
    /* Those that it has overtaken were not in its way. */
    packets = mrc_min(packets, plane->unreported_packets);
    return (double)(packets * mrc_nominal_size(sent->payload_size)) / ((double)gap * MRC_MICROSECOND);
}

static struct mrc_cc_feedback gather_feedback(struct mrc_qp *qp, const struct mrc_sent *sent,
                                              const struct mrc_packet *packet, uint64_t arrived_at) {
    struct mrc_plane *plane = &qp->paths.planes[sent->plane];
    const struct mrc_sack_fields *sack = &packet->sack;
    uint64_t rtt =
        sample_rtt(qp, plane, &qp->paths.paths[sent->ev], sent->stamp, packet->timestamp, arrived_at);
    struct mrc_cc_feedback feedback = {
        .now = qp->context->now,
        .sent_at = sent->stamp,
        .bytes = plane->unreported_bytes,
        .packets = plane->unreported_packets,
        .in_flight = plane->in_flight,
        .rtt = rtt,
        .lag = (uint64_t)packet->timestamp * MRC_TICK_NS + mrc_sub_sat(qp->context->now, arrived_at),
        .response = plane->response.smoothed,
        .penalty = sack->penalty,
        .marked = sack->mark == MRC_MARK_SKIP_ONCE,
        .crowded = sack->crowded || qp->context->now < qp->context->sending.shared_until,
        .restore = sack->restore_window};
    if (rtt && sack->timed) {
        uint32_t way = sack->arrival_us - (uint32_t)(sent->stamp / MRC_MICROSECOND);
        feedback.queue = mrc_delay_add_timed(&plane->delay, rtt, way);
        feedback.link_rate = time_burst(plane, sent, sack->arrival_us);
    } else if (rtt) {
        feedback.queue = mrc_delay_add(&plane->delay, rtt);
    }
    plane->unreported_bytes = plane->unreported_packets = 0;
    return feedback;
}

/* The packet that caused a SACK is the one that its delay and mark describe. */
static void follow_trigger(struct mrc_requester *requester, const struct mrc_packet *packet, uint64_t psn,
                           uint64_t arrived_at) {
    struct mrc_paths *paths = requester->paths;
    if (psn >= requester->next || psn < requester->recorded_from)
        return;
    if (requester->next - psn > requester->packets.capacity) {
        /* A faster plane told of its arrival long ago. Without longer records, this one gets no feedback. */
        requester->history = mrc_min(requester->next - psn, 2 * requester->packets.capacity);
        return;
    }
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    if (sent->stamp == 0)
        return; /* its record was overwritten before the ring grew */
    if (is_outstanding(requester, psn))
        note_arrival(requester, psn);
    if (sent->resend && !packet->retransmit)
        note_spurious_loss(requester, sent);
    if (sent->sampled || !echoes(requester, sent, packet->sack.entropy, packet->retransmit))
        return;
    sent->sampled = true;
    struct mrc_plane *plane = &paths->planes[sent->plane];
    struct mrc_path *path = &paths->paths[sent->ev];
    mrc_health_delivered(paths, plane, path, sent->stamp);
    struct mrc_cc_feedback feedback = gather_feedback(requester->qp, sent, packet, arrived_at);
    mrc_controller_acked(&plane->cc, &feedback);
    mrc_peer_budget_measure(requester->budget, feedback.now, plane->rtt.smoothed, feedback.penalty);
    if (feedback.queue > paths->context->config.granularity_ns / 4)
        paths->context->queued_at = feedback.now;
    path->marked += feedback.marked;
    plane->counters.packets_marked += feedback.marked;
    if (feedback.marked || packet->sack.mark == MRC_MARK_ALWAYS_SKIP)
        mrc_health_skip(paths, sent->ev, !feedback.marked);
    else if ((plane->retreads &&
              (double)feedback.queue <=
                  mrc_most((double)mrc_cc_target(&plane->cc.common) / 2, plane->cc.common.queue_delay)) ||
             (feedback.rtt && mrc_cc_is_quick(&plane->cc.common, feedback.queue)))
        mrc_paths_recycle(plane, sent->ev);
    plane->retreads -= plane->retreads > 0;
}

static void follow_probe(struct mrc_qp *qp, const struct mrc_packet *packet, uint64_t arrived_at) {
    struct mrc_paths *paths = &qp->paths;
    uint16_t ev;
    uint64_t stamp =
        mrc_health_probe_answered(paths, (uint16_t)packet->sack.trigger_offset, packet->sack.mark, &ev);
    struct mrc_path *path = &paths->paths[stamp ? ev : 0];
    if (!stamp || path->plane == MRC_NO_PLANE)
        return;
    struct mrc_plane *plane = &paths->planes[path->plane];
    uint64_t rtt = sample_rtt(qp, plane, path, stamp, packet->timestamp, arrived_at);
    if (plane->retreads)
        mrc_paths_recycle(plane, ev);
    if (rtt && stamp + rtt < plane->appeal_until)
        plane->rested_until = plane->appeal_until = 0;
    /* A plane whose first samples were slow is passed over for data, so only probes can clear its name. */
    if (rtt && !plane->in_flight)
        mrc_delay_add(&plane->delay, rtt);
}

void mrc_recovery_sack(struct mrc_requester *requester, const struct mrc_packet *packet,
                       uint64_t arrived_at) {
    MRC_ASSERT(packet->opcode == MRC_SACK);
    const struct mrc_sack_fields *sack = &packet->sack;
    uint64_t cack = mrc_psn_extend(requester->sacked, packet->psn);
    uint64_t arrived = cack + 1 + sack->out_of_order, base = cack + (uint64_t)(int64_t)sack->bitmap_offset;
    if (arrived > requester->next)
        return;
    requester->budget->unanswered = 0;
    if (cack >= requester->sacked && sack->mpr)
        requester->window = (uint64_t)sack->mpr * MRC_MPR_UNIT;
    advance(requester, cack + 1);
    apply_bitmap(requester, base, sack->bitmap);
    if (sack->answers_probe)
        follow_probe(requester->qp, packet, arrived_at);
    else
        follow_trigger(requester, packet, cack + (uint64_t)(int64_t)sack->trigger_offset, arrived_at);
    if (arrived >= requester->reported_arrived) {
        requester->reported_arrived = arrived;
        if (requester->known_arrived < arrived)
            mark_holes(requester, base, sack->bitmap);
    }
}

static void report_loss(struct mrc_plane *plane, const struct mrc_sent *sent, uint64_t now,
                        enum mrc_loss_kind kind) {
    mrc_controller_lost(&plane->cc, &(struct mrc_cc_loss){.now = now,
                                                          .sent_at = sent->stamp,
                                                          .bytes = mrc_nominal_size(sent->payload_size),
                                                          .in_flight = plane->in_flight,
                                                          .kind = kind});
}

void mrc_recovery_nack(struct mrc_requester *requester, const struct mrc_packet *packet) {
    uint64_t psn = mrc_psn_extend(requester->sacked, packet->psn);
    if (!is_outstanding(requester, psn))
        return;
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    if (sent->state != MRC_IN_FLIGHT || !echoes(requester, sent, packet->nack.entropy, packet->retransmit))
        return;
    struct mrc_plane *plane = &requester->paths->planes[sent->plane];
    mrc_requester_requeue(requester, (uint32_t)psn);
    plane->silent_bursts = plane->tail_probes = 0;
    uint8_t reason = packet->nack.reason;
    if (reason != MRC_NACK_TRIMMED && reason != MRC_NACK_TRIMMED_LAST_HOP)
        return;
    plane->counters.packets_trimmed++;
    report_loss(plane, sent, requester->paths->context->now, MRC_LOSS_TRIMMED);
    if (reason == MRC_NACK_TRIMMED)
        mrc_health_skip(requester->paths, sent->ev, false);
}

static void condemn(struct mrc_requester *requester, struct mrc_plane *plane, uint32_t psn, unsigned run) {
    struct mrc_paths *paths = requester->paths;
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    MRC_ASSERT(sent->state == MRC_IN_FLIGHT && &paths->planes[sent->plane] == plane);
    mrc_requester_requeue(requester, psn);
    sent->blamed = true;
    sent->blamed_plane = sent->plane;
    plane->tail_probes = 0;
    plane->large_losses += sent->payload_size > MRC_MIN_PAYLOAD && plane->large_losses < UINT8_MAX;
    plane->counters.packets_lost++;
    requester->qp->stats.packets_lost++;
    bool heavy = plane->recent_sent > 64 && plane->recent_lost > plane->recent_sent / 5;
    enum mrc_loss_kind kind = run >= CLUSTER || heavy ? MRC_LOSS_CLUSTERED : MRC_LOSS_ISOLATED;
    /* To learn whether the path or the rate is at fault, the next bursts take paths that have just worked. */
    if (paths->paths[sent->ev].newest_delivered + 2 * mrc_plane_pto(paths, plane) < sent->stamp) {
        kind = MRC_LOSS_UNTRIED;
        plane->retreads = (uint8_t)mrc_min(plane->retreads + (run == 1 ? RETREADS : 0), MAX_RETREADS);
    }
    report_loss(plane, sent, paths->context->now, kind);
    mrc_health_lost(paths, plane, sent->ev, sent->stamp, plane->cc.common.overflowing);
}

/* Some SACK went missing, and a probe's answer repeats what it said. */
static void probe_for_lost_sack(struct mrc_requester *requester, const struct mrc_plane *plane) {
    uint64_t now = requester->paths->context->now,
             due = requester->queried_at + mrc_plane_pto(requester->paths, plane);
    if (now >= due) {
        requester->queried_at = now;
        mrc_health_probe_elsewhere(requester->paths, plane);
    }
}

/* Only an answer to something sent from `due` on can settle it, and the data may have stalled by then. */
static void await_witness(struct mrc_requester *requester, const struct mrc_plane *plane, uint64_t due) {
    if (requester->paths->context->now < due)
        requester->loss_due = mrc_min(requester->loss_due, due);
    else if (requester->queried_at < due) {
        requester->queried_at = requester->paths->context->now;
        mrc_health_probe_elsewhere(requester->paths, plane);
    }
}

static void find_losses(struct mrc_requester *requester, struct mrc_plane *plane) {
    struct mrc_paths *paths = requester->paths;
    uint64_t now = paths->context->now, granularity = mrc_plane_granularity(requester->paths, plane);
    uint64_t slack = 4 * plane->rtt.variation + granularity / 4 + plane->reorder_window;
    bool fully_informed = requester->known_arrived >= requester->reported_arrived;
    uint64_t previous_stamp = 0;
    unsigned run = 0;
    uint32_t next = plane->flight.first;
    for (uint32_t left = plane->flight.count; left && !plane->evacuate; left--) {
        uint32_t psn = next;
        struct mrc_sent *sent = mrc_requester_packet(requester, psn);
        next = sent->next;
        if (sent->stamp > plane->newest_delivered) {
            /* Only other planes have overtaken it, and this one's queue may simply have grown. */
            uint64_t due = sent->stamp + mrc_rtt_expected(&plane->rtt) +
                           (plane->silent_bursts ? granularity / 2 : slack + granularity / 2);
            if (sent->stamp > paths->newest_delivered)
                return;
            if (paths->reported_until < due) {
                await_witness(requester, plane, due);
                return;
            }
        } else if (sent->stamp > paths->paths[sent->ev].newest_delivered || plane->reorder_window) {
            /* Overtaken by another path. On its own path, which is a FIFO, no wait is needed. */
            uint64_t due = sent->stamp + mrc_rtt_expected(&plane->response) + slack;
            if (now < due) {
                sent->overtaken |= sent->stamp < paths->paths[sent->ev].newest_delivered;
                requester->loss_due = mrc_min(requester->loss_due, due);
                continue;
            }
        }
        if (!fully_informed && !sent->missing) {
            if (now >= sent->stamp + mrc_plane_pto(requester->paths, plane))
                probe_for_lost_sack(requester, plane);
            continue;
        }
        run = sent->stamp == previous_stamp + 1 ? run + 1 : 1;
        previous_stamp = sent->stamp;
        condemn(requester, plane, psn, run);
    }
}

/* A plane that is far slower than it seemed can hold everything up while another stands idle. Its packets are
 * then sent again there, and it is rested, for longer each time, unless a probe at once passes it quickly:
 * then they were lost, or a host had paused. */
static void relieve_laggard(struct mrc_requester *requester, struct mrc_plane *plane) {
    struct mrc_paths *paths = requester->paths;
    if (!plane->flight.count || mrc_requester_has_work(requester))
        return;
    uint64_t now = paths->context->now, stamp = mrc_requester_packet(requester, plane->flight.first)->stamp;
    for (const struct mrc_plane *other = paths->planes; other < paths->planes + paths->plane_count; other++) {
        if (other->in_flight || other->state != MRC_PLANE_UP || other->newest_delivered < stamp ||
            other->rested_until > now || other->payload < plane->payload)
            continue;
        uint64_t patience = 2 * plane->delay.base_rtt + 4 * mrc_plane_pto(paths, other) +
                            4 * paths->context->config.granularity_ns;
        if (now < stamp + patience) {
            requester->loss_due = mrc_min(requester->loss_due, stamp + patience);
            continue;
        }
        plane->lags = now < plane->rested_until + LONGEST_REST ? (uint8_t)mrc_min(plane->lags + 1U, 8) : 1;
        plane->rested_until = now + mrc_min(patience << 2 * plane->lags, LONGEST_REST);
        plane->appeal_until = now + patience / 4;
        mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
        plane->evacuate = true;
        return;
    }
}

static void evacuate(struct mrc_requester *requester, struct mrc_plane *plane) {
    plane->evacuate = false;
    while (plane->flight.count)
        mrc_requester_requeue(requester, plane->flight.first);
}

static uint64_t probe_interval(const struct mrc_paths *paths, const struct mrc_plane *plane, unsigned sent) {
    return mrc_plane_backoff(paths, plane, (unsigned)mrc_sub_sat(sent, PROMPT_PROBES));
}

static uint64_t tail_probe_due(const struct mrc_requester *requester, const struct mrc_plane *plane) {
    if (!plane->flight.count)
        return MRC_NEVER;
    uint64_t since =
        mrc_max(mrc_requester_packet(requester, plane->flight.first)->stamp, plane->tail_probed_at);
    uint64_t due = since + probe_interval(requester->paths, plane, plane->tail_probes);
    if (plane->tail_probes)
        due = mrc_max(due, plane->tail_held_until);
    return plane->cc.common.rationed ? mrc_max(due, plane->pacer.ready_at) : due;
}

/* Everything has arrived, but the transport ACK that alone completes it has not. */
static uint64_t confirm_probe_due(const struct mrc_requester *requester) {
    const struct mrc_paths *paths = requester->paths;
    if (requester->sacked != requester->next || requester->first_message == requester->next_message ||
        mrc_requester_message(requester, requester->first_message)->end_psn <= requester->acked)
        return MRC_NEVER;
    return mrc_max(requester->progress_at, requester->queried_at) +
           probe_interval(paths, &paths->planes[paths->cursor], requester->confirm_probes);
}

/* A connection's first probe is its own affair: all that it had in flight may simply have been lost. */
static bool may_probe(const struct mrc_requester *requester, unsigned sent) {
    const struct mrc_context *context = requester->paths->context;
    return !sent || mrc_peer_budget_spend_probe(requester->budget, context->now,
                                                SILENT_PEER_GAP * context->config.granularity_ns);
}

static void probe_tail(struct mrc_requester *requester, struct mrc_plane *plane) {
    struct mrc_paths *paths = requester->paths;
    /* An answer on the packet's own path settles its fate at once. The other covers a dead path. */
    mrc_health_probe(paths, mrc_requester_packet(requester, plane->flight.first)->ev);
    if (plane->tail_probes)
        mrc_health_probe_elsewhere(paths, plane);
    if (plane->tail_probes > 1) /* every other plane may be dead too */
        mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
    if (plane->tail_probes > 1 && !plane->cc.common.rationed) /* or most of this one's paths */
        mrc_health_search(paths, plane);
}

static void probe_tails(struct mrc_requester *requester) {
    struct mrc_paths *paths = requester->paths;
    uint64_t now = paths->context->now;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (now < tail_probe_due(requester, plane))
            continue;
        if (!may_probe(requester, plane->tail_probes)) {
            /* It backs off no further, so that it soon notices when the peer has answered another. */
            plane->tail_probes = (uint8_t)mrc_min(plane->tail_probes, PROMPT_PROBES);
            plane->tail_probed_at = paths->active_at = now;
            plane->tail_held_until = now + SILENT_PEER_GAP * paths->context->config.granularity_ns;
            continue;
        }
        probe_tail(requester, plane);
        plane->tail_probes += plane->tail_probes < UINT8_MAX;
        plane->tail_probed_at = paths->active_at = now;
    }
    if (now >= confirm_probe_due(requester)) {
        if (may_probe(requester, requester->confirm_probes))
            mrc_health_probe_elsewhere(paths, NULL);
        requester->confirm_probes += requester->confirm_probes < UINT8_MAX;
        requester->queried_at = paths->active_at = now;
    }
}

void mrc_recovery_run(struct mrc_requester *requester) {
    MRC_ASSERT(requester->acked <= requester->sacked && requester->sacked <= requester->next);
    struct mrc_paths *paths = requester->paths;
    uint64_t now = paths->context->now;
    bool looks = requester->has_feedback || now >= requester->loss_due;
    if (looks) {
        requester->has_feedback = false;
        requester->loss_due = MRC_NEVER;
    }
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (looks) {
            forget_reordering(paths->context, plane);
            find_losses(requester, plane);
            relieve_laggard(requester, plane);
        }
        if (plane->evacuate)
            evacuate(requester, plane);
    }
    probe_tails(requester);
}

uint64_t mrc_recovery_deadline(const struct mrc_requester *requester) {
    const struct mrc_paths *paths = requester->paths;
    uint64_t deadline = mrc_min(requester->loss_due, confirm_probe_due(requester));
    for (unsigned index = 0; index < paths->plane_count; index++) {
        const struct mrc_plane *plane = &paths->planes[index];
        deadline = mrc_min(deadline, tail_probe_due(requester, plane));
        uint64_t ready_at = mrc_plane_ready_at(plane);
        if (ready_at > paths->context->now && mrc_requester_has_work(requester))
            deadline = mrc_min(deadline, ready_at);
    }
    return deadline;
}
