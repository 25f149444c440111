#include "core/recovery.h"

#include "core/health.h"

enum {
    CLUSTER = 4,      /* losses in a row that chance rarely explains */
    PROMPT_PROBES = 4 /* sent before backing off */
};

/* Reordering has been taken for loss, so later verdicts wait longer. */
static void note_spurious_loss(struct mrc_sender *sender, struct mrc_sent *sent) {
    if (!sent->blamed)
        return;
    sent->blamed = false;
    sender->paths->totals.spurious_losses++;
    const struct mrc_plane *plane = &sender->paths->planes[sent->plane];
    uint64_t now = sender->paths->context->now, target = mrc_nscc_target(&plane->nscc);
    if (now - sender->reordered_at < plane->rtt.smoothed + sender->reorder_window)
        return;
    sender->reordered_at = now;
    sender->reorder_window =
        mrc_min(sender->reorder_window + mrc_max(sender->reorder_window / 2, target / 4), 8 * target);
}

static void note_arrival(struct mrc_sender *sender, uint64_t psn) {
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    if (sent->state == MRC_ARRIVED)
        return;
    struct mrc_paths *paths = sender->paths;
    struct mrc_plane *plane = &paths->planes[sent->plane];
    struct mrc_path *path = &paths->paths[sent->ev];
    if (sent->state == MRC_LOST)
        note_spurious_loss(sender, sent);
    mrc_sender_unlist(sender, (uint32_t)psn);
    sent->state = MRC_ARRIVED;
    sender->known_arrived++;
    sender->progress_at = paths->context->now;
    sender->budget->delivered += sent->payload_size;
    path->acknowledged++;
    if (2 * sent->payload_size > plane->stats.payload)
        plane->large_losses = 0;
    plane->tail_probes = 0;
    plane->unreported_bytes += mrc_nominal_size(sent->payload_size);
    plane->stats.bytes_acknowledged += sent->payload_size;
    paths->totals.bytes_acknowledged += sent->payload_size;
    if (!sent->ambiguous)
        mrc_health_delivered(paths, plane, path, sent->stamp);
}

static void advance(struct mrc_sender *sender, uint64_t unacknowledged) {
    for (; sender->unacknowledged < unacknowledged; sender->unacknowledged++)
        note_arrival(sender, sender->unacknowledged);
    sender->has_news = true;
}

bool mrc_recovery_confirm(struct mrc_sender *sender, uint32_t psn) {
    uint64_t confirmed = mrc_psn_extend(sender->unacknowledged, psn) + 1;
    if (confirmed > sender->next || confirmed < sender->confirmed)
        return false;
    advance(sender, confirmed);
    if (confirmed > sender->confirmed) {
        sender->confirmed = confirmed;
        sender->confirm_probes = 0;
        sender->progress_at = sender->paths->context->now;
    }
    return true;
}

static bool is_outstanding(const struct mrc_sender *sender, uint64_t psn) {
    return psn >= sender->unacknowledged && psn < sender->next;
}

static void apply_bitmap(struct mrc_sender *sender, uint64_t base, uint64_t bitmap) {
    for (uint64_t bits = bitmap; bits; bits &= bits - 1) {
        uint64_t psn = base + (uint64_t)__builtin_ctzll(bits);
        if (is_outstanding(sender, psn))
            note_arrival(sender, psn);
    }
}

/* Needed only while some SACK is unaccounted for: otherwise whatever is not known to have arrived is a hole.
 */
static void mark_holes(struct mrc_sender *sender, uint64_t base, uint64_t bitmap) {
    for (uint64_t bits = ~bitmap; bits; bits &= bits - 1) {
        uint64_t psn = base + (uint64_t)__builtin_ctzll(bits);
        if (!is_outstanding(sender, psn))
            continue;
        struct mrc_sent *sent = mrc_sender_packet(sender, psn);
        sent->missing |= sent->stamp < sender->paths->paths[sent->ev].newest_delivered;
    }
}

/* Returns the network's part of the round trip, or 0 if the responder's part was too long to report. */
static uint64_t sample_rtt(struct mrc_paths *paths, struct mrc_plane *plane, struct mrc_path *path,
                           uint64_t stamp, uint16_t service_ticks, uint64_t arrived_at) {
    uint64_t noise = mrc_nscc_target(&plane->nscc), whole = mrc_excess(arrived_at, stamp);
    uint64_t rtt = mrc_excess(whole, (uint64_t)service_ticks * MRC_TICK_NS);
    mrc_rtt_add(&plane->response, whole, noise);
    if (service_ticks == MRC_MAX_TICKS || rtt == 0)
        return 0;
    mrc_rtt_add(&plane->rtt, rtt, noise);
    path->rtt_ns = path->rtt_ns ? (3 * path->rtt_ns + rtt) / 4 : rtt;
    mrc_histogram_add(&path->rtt_histogram, rtt);
    mrc_histogram_add(&plane->stats.rtt_histogram, rtt);
    mrc_histogram_add(&paths->totals.rtt_histogram, rtt);
    return rtt;
}

static bool echoes(const struct mrc_sender *sender, const struct mrc_sent *sent, uint32_t entropy,
                   bool retransmit) {
    return retransmit == sent->resend &&
           mrc_entropy_port(entropy) == sender->paths->context->config.evs[sent->ev].source_port;
}

/* The packet that caused a SACK is the one that its delay and mark describe. */
static void follow_trigger(struct mrc_sender *sender, const struct mrc_packet *packet, uint64_t psn,
                           uint64_t arrived_at) {
    struct mrc_paths *paths = sender->paths;
    if (psn >= sender->next || psn < sender->recorded_from)
        return;
    if (sender->next - psn > sender->packets.capacity) {
        /* A faster plane told of its arrival long ago. Without longer records, this one gets no feedback. */
        sender->history = mrc_min(sender->next - psn, 2 * sender->packets.capacity);
        return;
    }
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    if (sent->stamp == 0)
        return; /* its record was overwritten before the ring grew */
    if (is_outstanding(sender, psn))
        note_arrival(sender, psn);
    if (sent->resend && !packet->retransmit)
        note_spurious_loss(sender, sent);
    if (sent->sampled || !echoes(sender, sent, packet->sack.entropy, packet->retransmit))
        return;
    sent->sampled = true;
    struct mrc_plane *plane = &paths->planes[sent->plane];
    struct mrc_path *path = &paths->paths[sent->ev];
    /* A packet that its own path has reordered says nothing of the queue. */
    bool straggler = sent->stamp < path->newest_delivered && !packet->sack.mark &&
                     path->newest_delivered - sent->stamp < MRC_MAX_BURST && sender->reorder_window;
    mrc_health_delivered(paths, plane, path, sent->stamp);
    if (straggler)
        return;
    struct mrc_nscc_feedback feedback = {
        .now = paths->context->now,
        .bytes = mrc_min(plane->unreported_bytes, (uint64_t)plane->nscc.window),
        .in_flight = plane->stats.in_flight,
        .rtt = sample_rtt(paths, plane, path, sent->stamp, packet->timestamp, arrived_at),
        .penalty = packet->sack.penalty,
        .marked = packet->sack.mark == MRC_MARK_SKIP_ONCE,
        .restore = packet->sack.restore_window};
    plane->unreported_bytes = 0;
    mrc_nscc_acknowledged(&plane->nscc, &feedback);
    mrc_budget_measure(sender->budget, feedback.now, plane->nscc.base_rtt, feedback.penalty);
    path->marked += feedback.marked;
    plane->stats.packets_marked += feedback.marked;
    if (feedback.marked || packet->sack.mark == MRC_MARK_ALWAYS_SKIP)
        mrc_health_skip(paths, sent->ev, !feedback.marked);
    else if (feedback.rtt && mrc_nscc_is_quick(&plane->nscc, feedback.rtt))
        mrc_paths_recycle(plane, sent->ev);
}

static void follow_probe(struct mrc_paths *paths, const struct mrc_packet *packet, uint64_t arrived_at) {
    uint16_t ev;
    uint64_t stamp = mrc_health_probe_answered(paths, (uint16_t)packet->sack.trigger_offset,
                                               packet->sack.mark == MRC_MARK_SKIP_ONCE, &ev);
    struct mrc_path *path = &paths->paths[stamp ? ev : 0];
    if (!stamp || path->plane == MRC_NO_PLANE)
        return;
    struct mrc_plane *plane = &paths->planes[path->plane];
    uint64_t rtt = sample_rtt(paths, plane, path, stamp, packet->timestamp, arrived_at);
    /* A plane whose first samples were slow is passed over for data, so only probes can clear its name. */
    if (rtt && !plane->stats.in_flight)
        plane->nscc.base_rtt = mrc_min(plane->nscc.base_rtt, rtt);
}

void mrc_recovery_sack(struct mrc_sender *sender, const struct mrc_packet *packet, uint64_t arrived_at) {
    const struct mrc_sack_fields *sack = &packet->sack;
    uint64_t cack = mrc_psn_extend(sender->unacknowledged, packet->psn);
    uint64_t arrived = cack + 1 + sack->out_of_order, base = cack + (uint64_t)(int64_t)sack->bitmap_offset;
    if (arrived > sender->next)
        return;
    if (cack >= sender->unacknowledged && sack->mpr)
        sender->window = (uint64_t)sack->mpr * MRC_MPR_UNIT;
    advance(sender, cack + 1);
    apply_bitmap(sender, base, sack->bitmap);
    if (sack->answers_probe)
        follow_probe(sender->paths, packet, arrived_at);
    else
        follow_trigger(sender, packet, cack + (uint64_t)(int64_t)sack->trigger_offset, arrived_at);
    if (arrived >= sender->reported_arrived) {
        sender->reported_arrived = arrived;
        if (sender->known_arrived < arrived)
            mark_holes(sender, base, sack->bitmap);
    }
}

void mrc_recovery_nack(struct mrc_sender *sender, const struct mrc_packet *packet) {
    uint64_t psn = mrc_psn_extend(sender->unacknowledged, packet->psn);
    if (!is_outstanding(sender, psn))
        return;
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    if (sent->state != MRC_IN_FLIGHT || !echoes(sender, sent, packet->nack.entropy, packet->retransmit))
        return;
    struct mrc_plane *plane = &sender->paths->planes[sent->plane];
    mrc_sender_requeue(sender, (uint32_t)psn);
    plane->silent_bursts = plane->tail_probes = 0;
    uint8_t reason = packet->nack.reason;
    if (reason != MRC_NACK_TRIMMED && reason != MRC_NACK_TRIMMED_LAST_HOP)
        return;
    plane->stats.packets_trimmed++;
    mrc_nscc_lost(&plane->nscc, sender->paths->context->now, sent->stamp,
                  mrc_nominal_size(sent->payload_size), plane->stats.in_flight, MRC_LOSS_TRIMMED);
    if (reason == MRC_NACK_TRIMMED)
        mrc_health_skip(sender->paths, sent->ev, false);
}

static void condemn(struct mrc_sender *sender, struct mrc_plane *plane, uint32_t psn, unsigned run) {
    struct mrc_paths *paths = sender->paths;
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    mrc_sender_requeue(sender, psn);
    sent->blamed = true;
    plane->tail_probes = 0;
    plane->large_losses += sent->payload_size > MRC_MIN_PAYLOAD && plane->large_losses < UINT8_MAX;
    plane->stats.packets_lost++;
    paths->totals.packets_lost++;
    bool heavy = plane->recent_sent > 64 && plane->recent_lost > plane->recent_sent / 5;
    enum mrc_loss_kind kind = MRC_LOSS_ISOLATED;
    if (run >= CLUSTER || heavy)
        kind = sent->stamp > paths->paths[sent->ev].newest_delivered ? MRC_LOSS_SILENT : MRC_LOSS_CLUSTERED;
    mrc_nscc_lost(&plane->nscc, paths->context->now, sent->stamp, mrc_nominal_size(sent->payload_size),
                  plane->stats.in_flight, kind);
    mrc_health_lost(paths, plane, sent->ev, sent->stamp,
                    plane->nscc.average_delay > 2 * (double)mrc_nscc_target(&plane->nscc));
}

/* Some SACK went missing, and a probe's answer repeats what it said. */
static void ask_again(struct mrc_sender *sender, const struct mrc_plane *plane) {
    uint64_t now = sender->paths->context->now, due = sender->asked_at + mrc_plane_patience(plane);
    if (now >= due) {
        sender->asked_at = now;
        mrc_health_probe_elsewhere(sender->paths, plane);
    }
}

static void find_losses(struct mrc_sender *sender, struct mrc_plane *plane) {
    struct mrc_paths *paths = sender->paths;
    uint64_t now = paths->context->now, target = mrc_nscc_target(&plane->nscc);
    uint64_t slack = 4 * plane->rtt.variation + target / 4 + sender->reorder_window;
    bool fully_informed = sender->known_arrived >= sender->reported_arrived;
    uint64_t previous_stamp = 0;
    unsigned run = 0;
    uint32_t next = plane->flight.first;
    for (uint32_t left = plane->flight.count; left && !plane->evacuate; left--) {
        uint32_t psn = next;
        const struct mrc_sent *sent = mrc_sender_packet(sender, psn);
        next = sent->next;
        if (sent->stamp > plane->newest_delivered) {
            /* Only other planes have overtaken it, and this one's queue may simply have grown. */
            if (sent->stamp > paths->newest_delivered ||
                paths->reported_until < sent->stamp + mrc_rtt_expected(&plane->rtt) + slack + target)
                return;
        } else if (sent->stamp > paths->paths[sent->ev].newest_delivered || sender->reorder_window) {
            /* Overtaken by another path. On its own path, which is a FIFO, no wait is needed. */
            uint64_t due = sent->stamp + mrc_rtt_expected(&plane->response) + slack;
            if (now < due) {
                sender->loss_due = mrc_min(sender->loss_due, due);
                continue;
            }
        }
        if (!fully_informed && !sent->missing) {
            if (now >= sent->stamp + mrc_plane_patience(plane))
                ask_again(sender, plane);
            continue;
        }
        run = sent->stamp == previous_stamp + 1 ? run + 1 : 1;
        previous_stamp = sent->stamp;
        condemn(sender, plane, psn, run);
    }
}

static void evacuate(struct mrc_sender *sender, struct mrc_plane *plane) {
    plane->evacuate = false;
    while (plane->flight.count)
        mrc_sender_requeue(sender, plane->flight.first);
}

static uint64_t probe_interval(const struct mrc_plane *plane, unsigned sent) {
    return mrc_plane_backoff(plane, (unsigned)mrc_excess(sent, PROMPT_PROBES));
}

static uint64_t tail_probe_due(const struct mrc_sender *sender, const struct mrc_plane *plane) {
    if (!plane->flight.count)
        return MRC_NEVER;
    uint64_t since = mrc_max(mrc_sender_packet(sender, plane->flight.first)->stamp, plane->tail_probed_at);
    return since + probe_interval(plane, plane->tail_probes);
}

/* Everything has arrived, but the transport ACK that alone completes it has not. */
static uint64_t confirm_probe_due(const struct mrc_sender *sender) {
    const struct mrc_paths *paths = sender->paths;
    if (sender->unacknowledged != sender->next || sender->first_message == sender->next_message ||
        mrc_sender_message(sender, sender->first_message)->end_psn <= sender->confirmed)
        return MRC_NEVER;
    return mrc_max(sender->progress_at, sender->asked_at) +
           probe_interval(&paths->planes[paths->cursor], sender->confirm_probes);
}

static void probe_tails(struct mrc_sender *sender) {
    struct mrc_paths *paths = sender->paths;
    uint64_t now = paths->context->now;
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (now < tail_probe_due(sender, plane))
            continue;
        /* An answer on the packet's own path settles its fate at once. The other covers a dead path. */
        mrc_health_probe(paths, mrc_sender_packet(sender, plane->flight.first)->ev);
        if (plane->tail_probes)
            mrc_health_probe_elsewhere(paths, plane);
        if (plane->tail_probes > 1) /* every other plane may be dead too */
            mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
        plane->tail_probes += plane->tail_probes < UINT8_MAX;
        plane->tail_probed_at = paths->active_at = now;
    }
    if (now >= confirm_probe_due(sender)) {
        mrc_health_probe_elsewhere(paths, NULL);
        sender->confirm_probes += sender->confirm_probes < UINT8_MAX;
        sender->asked_at = paths->active_at = now;
    }
}

void mrc_recovery_run(struct mrc_sender *sender) {
    struct mrc_paths *paths = sender->paths;
    uint64_t now = paths->context->now;
    bool looks = sender->has_news || now >= sender->loss_due;
    if (looks) {
        sender->has_news = false;
        sender->loss_due = MRC_NEVER;
        if (sender->reorder_window &&
            now - sender->reordered_at > 250 * paths->context->config.congestion.target_delay_ns) {
            sender->reordered_at = now;
            bool small = sender->reorder_window <= paths->context->config.congestion.target_delay_ns / 4;
            sender->reorder_window = small ? 0 : sender->reorder_window / 4 * 3;
        }
    }
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        if (looks)
            find_losses(sender, plane);
        if (plane->evacuate)
            evacuate(sender, plane);
    }
    probe_tails(sender);
}

uint64_t mrc_recovery_deadline(const struct mrc_sender *sender) {
    const struct mrc_paths *paths = sender->paths;
    uint64_t deadline = mrc_min(sender->loss_due, confirm_probe_due(sender));
    for (unsigned index = 0; index < paths->plane_count; index++) {
        const struct mrc_plane *plane = &paths->planes[index];
        deadline = mrc_min(deadline, tail_probe_due(sender, plane));
        if (plane->blocked_until > paths->context->now)
            deadline = mrc_min(deadline, plane->blocked_until);
    }
    return deadline;
}
