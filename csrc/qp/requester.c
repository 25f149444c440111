#include "qp/requester.h"

#include "path/health.h"
#include "path/select.h"
#include "path/timing.h"
#include "util/psn.h"

enum {
    MIN_SPLIT = 16384, /* below this, a second system call costs more than a second plane saves */
    PATH_MEMORY = 512, /* packets over which a path's loss is judged */
    PLANE_MEMORY = 8192,
    FILL_BYTES = 256 * 1024, /* a few bursts, so that a large write takes no memory of its own */
    MAX_FILL_BYTES = 256 * 1024 * 1024
};

/* The packets of one burst, chosen before any is built so that the last can ask for an acknowledgement. */
struct selection {
    uint64_t psns[MRC_MAX_BURST];
    uint64_t messages[MRC_MAX_BURST];
    uint64_t allowance; /* nominal bytes */
    size_t count, resent, size, stride;
    bool closed;
    bool timed; /* the first asks too, so that the two arrivals give the link's rate */
};

void mrc_requester_init(struct mrc_requester *requester, struct mrc_qp *qp, struct mrc_peer_budget *budget,
                        uint32_t first_psn, uint8_t mpr, uint32_t immediate_limit) {
    MRC_ASSERT(qp->protection && budget);
    uint64_t first = mrc_psn_first(first_psn);
    *requester = (struct mrc_requester){.qp = qp,
                                        .paths = &qp->paths,
                                        .budget = budget,
                                        .first_message = 1,
                                        .next_message = 1,
                                        .end_message = 1,
                                        .acked = first,
                                        .sacked = first,
                                        .next = first,
                                        .end = first,
                                        .recorded_from = first,
                                        .known_arrived = first,
                                        .window = (uint64_t)mpr * MRC_MPR_UNIT,
                                        .immediate_limit = immediate_limit,
                                        .loss_due = MRC_NEVER};
}

static void end_excuse(struct mrc_requester *requester) {
    if (!requester->excused)
        return;
    requester->budget->excused -= requester->excused;
    requester->excused = 0;
}

void mrc_requester_excuse(struct mrc_requester *requester) {
    end_excuse(requester);
    for (unsigned index = 0; index < requester->paths->plane_count; index++)
        requester->excused += requester->paths->planes[index].in_flight;
    requester->budget->excused += requester->excused;
}

void mrc_requester_free(struct mrc_requester *requester) {
    end_excuse(requester);
    for (unsigned index = 0; requester->paths && index < requester->paths->plane_count; index++) {
        struct mrc_plane *plane = &requester->paths->planes[index];
        MRC_ASSERT(requester->budget->in_flight >= plane->in_flight);
        requester->budget->in_flight -= plane->in_flight;
        plane->in_flight = plane->flight.count = 0;
    }
    mrc_ring_free(&requester->messages);
    mrc_ring_free(&requester->packets);
    *requester = (struct mrc_requester){0};
}

void mrc_requester_trim(struct mrc_requester *requester) {
    if (requester->first_message != requester->end_message)
        return;
    mrc_ring_free(&requester->messages);
    mrc_ring_free(&requester->packets);
    requester->recorded_from = requester->next;
    requester->history = 0;
}

bool mrc_requester_push(struct mrc_requester *requester, const struct mrc_message *message) {
    if (!mrc_ring_reserve(&requester->messages, sizeof *message, requester->end_message,
                          requester->end_message - requester->first_message + 1))
        return false;
    MRC_ASSERT(message->size <= MRC_MAX_MESSAGE && message->head_size <= MRC_MAX_HEAD);
    MRC_ASSERT(requester->immediates + message->has_immediate <= requester->immediate_limit);
    if (mrc_requester_is_idle(requester))
        requester->progress_at = requester->paths->context->now;
    struct mrc_message *queued = mrc_requester_message(requester, requester->end_message++);
    *queued = *message;
    queued->payload = requester->paths->payload;
    uint64_t packets = mrc_max(1, (message->size + queued->payload - 1U) / queued->payload);
    queued->first_psn = requester->end;
    queued->end_psn = requester->end += packets;
    queued->rqmsn = message->has_immediate ? ++requester->rqmsn : 0;
    requester->immediates += message->has_immediate;
    requester->unsent_bytes += message->size + packets * mrc_nominal_size(0);
    return true;
}

struct mrc_message *mrc_requester_pop(struct mrc_requester *requester, uint64_t psn) {
    if (requester->first_message == requester->end_message)
        return NULL;
    struct mrc_message *message = mrc_requester_message(requester, requester->first_message);
    if (message->end_psn > psn)
        return NULL;
    requester->first_message++;
    requester->immediates -= message->has_immediate;
    return message;
}

static void append(struct mrc_requester *requester, struct mrc_packet_list *list, uint32_t psn) {
    if (list->count++)
        mrc_requester_packet(requester, list->last)->next = psn;
    else
        list->first = psn;
    mrc_requester_packet(requester, psn)->previous = list->last;
    list->last = psn;
}

void mrc_requester_unlist(struct mrc_requester *requester, uint32_t psn) {
    const struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    struct mrc_packet_list *list = &requester->lost;
    if (sent->state == MRC_IN_FLIGHT) {
        struct mrc_plane *plane = &requester->paths->planes[sent->plane];
        MRC_ASSERT(plane->in_flight >= mrc_nominal_size(sent->payload_size));
        end_excuse(requester);
        plane->in_flight -= mrc_nominal_size(sent->payload_size);
        requester->budget->in_flight -= mrc_nominal_size(sent->payload_size);
        list = &plane->flight;
    }
    MRC_ASSERT(sent->state != MRC_ARRIVED && list->count > 0);
    list->count--;
    if (list->first == psn)
        list->first = sent->next;
    else if (list->last == psn)
        list->last = sent->previous;
    else {
        mrc_requester_packet(requester, sent->previous)->next = sent->next;
        mrc_requester_packet(requester, sent->next)->previous = sent->previous;
    }
}

void mrc_requester_requeue(struct mrc_requester *requester, uint32_t psn) {
    MRC_ASSERT(mrc_requester_packet(requester, psn)->state == MRC_IN_FLIGHT);
    mrc_requester_unlist(requester, psn);
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    sent->state = MRC_LOST;
    sent->resend = true;
    append(requester, &requester->lost, psn);
}

static uint32_t payload_size(const struct mrc_message *message, uint64_t psn) {
    MRC_ASSERT(psn >= message->first_psn && psn < message->end_psn);
    return (uint32_t)mrc_min(message->payload, message->size - (psn - message->first_psn) * message->payload);
}

/* A plane that joins others already at work may be far slower, so it first carries just enough to time it. */
static bool is_on_trial(const struct mrc_paths *paths, const struct mrc_plane *plane) {
    if (plane->tried)
        return false;
    for (unsigned index = 0; index < paths->plane_count; index++)
        if (paths->planes[index].cc.common.rate > 0 && paths->planes[index].state == MRC_PLANE_UP)
            return true;
    return false;
}

/* A quarter of the window keeps several paths and acknowledgements under way at once. */
static uint64_t quantum(const struct mrc_requester *requester, const struct mrc_plane *plane) {
    const struct mrc_cc *cc = &plane->cc.common;
    double share = cc->window / 4, paced = cc->pacing_rate * (double)mrc_pacer_slice(cc);
    if (cc->pacing_rate > 0)
        share = mrc_least(share, mrc_most(paced, cc->rationed || cc->jostled ? 0 : cc->mtu));
    if (is_on_trial(requester->paths, plane))
        share = 2 * cc->mtu;
    else if (cc->wants_link_rate)
        share =
            mrc_most(share, mrc_least(2 * (cc->jostled ? (double)mrc_nominal_size(plane->payload) : cc->mtu),
                                      cc->window / 2));
    return mrc_min(mrc_min((uint64_t)share, mrc_peer_budget_limit(requester->budget) / 4),
                   MRC_TRANSMIT_CAPACITY);
}

/* The size of the next burst. */
static uint64_t allowance(const struct mrc_requester *requester, const struct mrc_plane *plane,
                          uint64_t waiting, unsigned planes) {
    return mrc_min(quantum(requester, plane), mrc_max(MIN_SPLIT, waiting / planes));
}

/* Whatever is in flight has been overtaken, so it only awaits its verdict, and no answer is on its way. */
static bool is_empty(const struct mrc_requester *requester, const struct mrc_plane *plane) {
    return !plane->flight.count ||
           mrc_requester_packet(requester, plane->flight.last)->stamp < plane->newest_delivered;
}

static bool has_room(const struct mrc_requester *requester, const struct mrc_plane *plane, uint32_t size) {
    uint64_t needed = mrc_max(quantum(requester, plane), mrc_nominal_size(size)) / 2;
    return mrc_plane_ready_at(plane) <= requester->paths->context->now &&
           (is_empty(requester, plane) || ((double)(plane->in_flight + needed) <= plane->cc.common.window &&
                                           !is_on_trial(requester->paths, plane)));
}

/* The plane with room on which a burst would arrive first, unless the others would be done with all that is
 * `waiting` by then. Idle planes of like delay take turns. */
static struct mrc_plane *choose_plane(struct mrc_requester *requester, uint32_t size, uint64_t waiting,
                                      unsigned avoid, unsigned *usable) {
    struct mrc_paths *paths = requester->paths;
    struct mrc_plane *best = NULL;
    double best_arrival = 0;
    uint32_t candidates = 0, resting = 0;
    for (unsigned step = 1; step <= paths->plane_count; step++) {
        unsigned index = (paths->cursor + step) % paths->plane_count;
        struct mrc_plane *plane = &paths->planes[index];
        if (!mrc_paths_usable(paths, plane) || plane->payload < size)
            continue;
        ++*usable;
        candidates |= (uint32_t)(plane->suspect_until <= paths->context->now) << index;
        resting |= (uint32_t)(plane->rested_until > paths->context->now) << index;
    }
    if (candidates & ~resting)
        candidates &= ~resting;
    for (unsigned step = 1; step <= paths->plane_count; step++) {
        unsigned index = (paths->cursor + step) % paths->plane_count;
        struct mrc_plane *plane = &paths->planes[index];
        if (!(candidates >> index & 1) || !has_room(requester, plane, size))
            continue;
        uint64_t target = mrc_cc_target(&plane->cc.common);
        uint64_t base = plane->delay.base_rtt - plane->delay.base_rtt % (target / 2 + 1);
        double arrival = (double)(base + (index == avoid ? target : 0)) +
                         (double)plane->in_flight / plane->cc.common.window * (double)target;
        if (best && arrival >= best_arrival)
            continue;
        uint64_t burst =
            mrc_clamp(allowance(requester, plane, waiting, *usable), mrc_nominal_size(size), waiting);
        if (!mrc_paths_would_lag(paths, plane, candidates, burst, waiting) ||
            mrc_paths_retry(paths, plane, candidates, waiting)) {
            best = plane;
            best_arrival = arrival;
        }
    }
    return best;
}

/* GSO needs packets of one size, of which only the last may be shorter. */
static bool admit(const struct mrc_requester *requester, const struct mrc_plane *plane,
                  struct selection *selection, uint64_t number, uint64_t psn) {
    const struct mrc_message *message = mrc_requester_message(requester, number);
    uint32_t payload = payload_size(message, psn);
    size_t size = mrc_write_packet_size(requester->qp->protection, payload,
                                        message->has_immediate && psn + 1 == message->end_psn);
    uint64_t nominal = mrc_nominal_size(payload);
    if (selection->count == 0)
        selection->stride = size;
    else if (selection->closed || size > selection->stride ||
             selection->size + size > MRC_TRANSMIT_CAPACITY ||
             selection->count >= requester->paths->context->config.burst ||
             nominal / 2 > selection->allowance || payload > plane->payload)
        return false;
    MRC_ASSERT(selection->count < MRC_MAX_BURST);
    selection->closed = size < selection->stride || payload > plane->payload;
    selection->allowance = mrc_sub_sat(selection->allowance, nominal);
    selection->size += size;
    selection->messages[selection->count] = number;
    selection->psns[selection->count++] = psn;
    return true;
}

static uint64_t widen(uint64_t floor, uint32_t low_bits) {
    return floor + (uint32_t)(low_bits - (uint32_t)floor);
}

static bool is_in_window(const struct mrc_requester *requester, uint32_t psn) {
    return widen(requester->sacked, psn) < requester->sacked + requester->window;
}

/* Resends beyond a window that has shrunk wait behind the others. False if there are no others. */
static bool defer_resends(struct mrc_requester *requester) {
    for (uint32_t left = requester->lost.count; left; left--) {
        uint32_t psn = requester->lost.first;
        if (is_in_window(requester, psn))
            return true;
        mrc_requester_unlist(requester, psn);
        append(requester, &requester->lost, psn);
    }
    return false;
}

static void select_packets(const struct mrc_requester *requester, const struct mrc_plane *plane,
                           struct selection *selection) {
    uint32_t lost = requester->lost.first;
    for (; selection->resent < requester->lost.count; selection->resent++) {
        const struct mrc_sent *sent = mrc_requester_packet(requester, lost);
        if (!is_in_window(requester, lost) ||
            !admit(requester, plane, selection, widen(requester->first_message, sent->message),
                   widen(requester->sacked, lost)))
            return;
        lost = sent->next;
    }
    const struct mrc_dscp *dscp = &requester->paths->context->config.dscp;
    if (selection->count && dscp->retransmit != dscp->data)
        return;
    uint64_t limit = mrc_min(requester->end, requester->sacked + requester->window);
    uint64_t number = requester->next_message;
    for (uint64_t psn = requester->next; psn < limit && admit(requester, plane, selection, number, psn);
         psn++)
        number += psn + 1 == mrc_requester_message(requester, number)->end_psn;
}

static void describe(const struct mrc_requester *requester, struct mrc_burst *burst,
                     const struct selection *selection, size_t index) {
    uint64_t psn = selection->psns[index];
    const struct mrc_message *message = mrc_requester_message(requester, selection->messages[index]);
    const struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    uint64_t offset = (psn - message->first_psn) * message->payload;
    bool first = offset == 0, last = psn + 1 == message->end_psn;
    int opcode = !last ? (first ? MRC_WRITE_FIRST : MRC_WRITE_MIDDLE)
                       : (first ? MRC_WRITE_ONLY : MRC_WRITE_LAST) + message->has_immediate;
    /* Built in place: copying it would wait for each of its small stores. */
    struct mrc_planned *planned = mrc_burst_extend(burst);
    planned->packet =
        (struct mrc_packet){.opcode = (uint8_t)opcode,
                            .ack_request = index + 1 == selection->count || (index == 0 && selection->timed),
                            .retransmit = sent->resend,
                            .dqp = requester->qp->peer_id,
                            .psn = (uint32_t)psn & MRC_PSN_MASK,
                            .write = {.va = message->va + offset,
                                      .key = message->key,
                                      .message_size = message->size,
                                      .immediate = message->immediate,
                                      .payload_size = sent->payload_size,
                                      .rqmsn = message->rqmsn,
                                      .msn = (uint16_t)selection->messages[index]}};
    MRC_ASSERT(offset + sent->payload_size <= message->size && (first || offset >= message->head_size));
    /* The head is shorter than any payload, so only a first packet has part of it. */
    planned->packet.write.payload = first ? message->body : message->body + (offset - message->head_size);
    if (first && message->head_size)
        memcpy(planned->head, message->head, planned->head_size = message->head_size);
}

/* Adds a packet to the counters, or with a `sign` of -1 takes it off again. */
static void count(struct mrc_qp *qp, const struct mrc_sent *sent, int sign) {
    struct mrc_paths *paths = &qp->paths;
    struct mrc_plane_stats *plane = &paths->planes[sent->plane].counters;
    uint64_t one = (uint64_t)sign;
    paths->paths[sent->ev].sent += one;
    plane->packets_sent += one;
    plane->bytes_sent += one * sent->payload_size;
    qp->stats.packets_sent += one;
    if (sent->resend) {
        plane->packets_resent += one;
        qp->stats.packets_resent += one;
    } else {
        qp->stats.bytes_sent += one * sent->payload_size;
    }
}

static void put_in_flight(struct mrc_requester *requester, uint32_t psn) {
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    struct mrc_plane *plane = &requester->paths->planes[sent->plane];
    sent->stamp = mrc_paths_stamp(requester->paths);
    sent->state = MRC_IN_FLIGHT;
    append(requester, &plane->flight, psn);
    plane->in_flight += mrc_nominal_size(sent->payload_size);
    requester->budget->in_flight += mrc_nominal_size(sent->payload_size);
}

static void record(struct mrc_requester *requester, struct mrc_plane *plane, int ev,
                   const struct selection *selection, size_t index) {
    MRC_ASSERT(index < selection->resent || selection->psns[index] == requester->next);
    uint64_t psn = selection->psns[index];
    struct mrc_sent *sent = mrc_requester_packet(requester, psn);
    if (index < selection->resent) {
        mrc_requester_unlist(requester, (uint32_t)psn);
        sent->ambiguous = sent->resend;
        sent->sampled = sent->missing = sent->overtaken = false;
    } else {
        const struct mrc_message *message = mrc_requester_message(requester, selection->messages[index]);
        *sent = (struct mrc_sent){.message = (uint32_t)selection->messages[index],
                                  .payload_size = (uint16_t)payload_size(message, psn)};
        requester->next_message += ++requester->next == message->end_psn;
        requester->unsent_bytes -= mrc_nominal_size(sent->payload_size);
    }
    sent->plane = (uint8_t)mrc_plane_index(requester->paths, plane);
    sent->ev = (uint16_t)ev;
    sent->place = (uint8_t)index;
    put_in_flight(requester, (uint32_t)psn);
    count(requester->qp, sent, 1);
}

static void age_loss_counts(struct mrc_plane *plane, struct mrc_path *path, size_t sent) {
    path->recent_sent += (uint16_t)sent;
    if (path->recent_sent > PATH_MEMORY) {
        path->recent_sent /= 2;
        path->recent_lost /= 2;
    }
    plane->recent_sent += (uint32_t)sent;
    if (plane->recent_sent > PLANE_MEMORY) {
        plane->recent_sent /= 2;
        plane->recent_lost /= 2;
    }
}

/* A plane that looks far gets no data while nearer ones suffice, and so no sample that could correct a slow
 * first impression. An occasional probe gives it one. */
static void probe_passed_over(struct mrc_paths *paths, const struct mrc_plane *chosen) {
    for (unsigned index = 0; index < paths->plane_count; index++) {
        struct mrc_plane *plane = &paths->planes[index];
        bool looks_far = plane->delay.base_rtt > chosen->delay.base_rtt ||
                         plane->response.smoothed > chosen->response.smoothed;
        if (plane->in_flight || !looks_far || plane->state != MRC_PLANE_UP)
            continue;
        uint64_t interval = 8 * (plane->delay.base_rtt + mrc_plane_granularity(paths, plane));
        if (paths->context->now > mrc_max(plane->newest_delivered, plane->tail_probed_at) + interval) {
            plane->tail_probed_at = paths->context->now;
            mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
        }
    }
}

static void report_sent(const struct mrc_requester *requester, const struct mrc_plane *chosen) {
    bool exhausted = !mrc_requester_has_work(requester);
    struct mrc_context *context = requester->qp->context;
    if (!exhausted)
        mrc_company_join(&context->sending, context, requester->qp->id);
    for (unsigned index = 0; index < requester->paths->plane_count; index++) {
        struct mrc_plane *plane = &requester->paths->planes[index];
        if (plane == chosen || exhausted)
            plane->cc.common.ops->sent(&plane->cc.common, plane->in_flight, exhausted);
    }
}

bool mrc_requester_wants_data(const struct mrc_requester *requester) {
    return requester->unsent_bytes < FILL_BYTES ||
           requester->unsent_bytes < mrc_min(mrc_paths_horizon(requester->paths), MAX_FILL_BYTES);
}

bool mrc_requester_plan(struct mrc_requester *requester, struct mrc_burst *burst) {
    struct mrc_paths *paths = requester->paths;
    if (requester->excused || !mrc_requester_has_work(requester) ||
        (requester->lost.count && !defer_resends(requester)))
        return false;
    const struct mrc_sent *lost =
        requester->lost.count ? mrc_requester_packet(requester, requester->lost.first) : NULL;
    uint32_t size =
        lost ? lost->payload_size
             : payload_size(mrc_requester_message(requester, requester->next_message), requester->next);
    unsigned usable = 0;
    uint64_t waiting = requester->unsent_bytes + requester->lost.count * mrc_nominal_size(size);
    struct mrc_plane *plane =
        choose_plane(requester, size, waiting, lost ? lost->plane : MRC_NO_PLANE, &usable);
    if (!usable) /* none carries it whole any more, so the engine will cut it into fragments */
        plane = choose_plane(requester, 0, waiting, MRC_NO_PLANE, &usable);
    if (!plane)
        return false;
    int ev = mrc_paths_data_ev(paths, plane, lost ? lost->ev : MRC_NO_EV);
    MRC_ASSERT(ev != MRC_NO_EV);

    struct selection selection;
    selection.count = selection.resent = selection.size = 0;
    selection.allowance = allowance(requester, plane, waiting, usable);
    selection.timed = plane->cc.common.wants_link_rate;
    select_packets(requester, plane, &selection);
    if (!mrc_ring_reserve(
            &requester->packets, sizeof(struct mrc_sent), requester->next,
            mrc_max(requester->next + selection.count - requester->sacked, requester->history))) {
        requester->out_of_memory = true;
        return false;
    }

    const struct mrc_dscp *dscp = &paths->context->config.dscp;
    paths->cursor = (uint8_t)mrc_plane_index(paths, plane);
    plane->chosen_at = paths->context->now;
    plane->charged_probes = 0;
    mrc_qp_begin(requester->qp, burst, paths->cursor, ev,
                 (uint8_t)((lost ? dscp->retransmit : dscp->data) << 2 | MRC_ECN_ECT0));
    for (size_t index = 0; index < selection.count; index++) {
        record(requester, plane, ev, &selection, index);
        describe(requester, burst, &selection, index);
    }
    MRC_ASSERT(burst->count > 0 && requester->next <= requester->end);
    burst->has_data = true;
    burst->first_stamp = paths->last_stamp + 1 - burst->count;
    age_loss_counts(plane, &paths->paths[ev], selection.count);
    probe_passed_over(paths, plane);
    mrc_pacer_charge(&plane->pacer, &plane->cc.common, paths->context->now,
                     selection.size + selection.count * MRC_NOMINAL_OVERHEAD);
    plane->pacer.holding = mrc_requester_has_work(requester) &&
                           (double)(plane->in_flight + quantum(requester, plane)) <= plane->cc.common.window;
    report_sent(requester, plane);
    paths->active_at = paths->context->now;
    return true;
}

/* The record of a burst's packet, unless feedback has dealt with it since the burst was planned. */
static struct mrc_sent *still_in_flight(const struct mrc_requester *requester, const struct mrc_burst *burst,
                                        size_t index, uint32_t *psn) {
    uint64_t whole = mrc_psn_extend(requester->sacked, burst->packets[index].packet.psn);
    if (whole < requester->sacked || whole >= requester->next)
        return NULL;
    struct mrc_sent *sent = mrc_requester_packet(requester, whole);
    *psn = (uint32_t)whole;
    return sent->state == MRC_IN_FLIGHT && sent->stamp == burst->first_stamp + index ? sent : NULL;
}

void mrc_requester_take_back(struct mrc_requester *requester, const struct mrc_burst *burst) {
    MRC_ASSERT(burst->has_data && burst->connection == requester->qp->id);
    for (size_t index = 0; index < burst->count; index++) {
        uint32_t psn;
        struct mrc_sent *sent = still_in_flight(requester, burst, index, &psn);
        if (!sent)
            continue;
        bool resend = sent->resend;
        count(requester->qp, sent, -1);
        mrc_requester_requeue(requester, psn);
        sent->resend = resend;
    }
}

void mrc_requester_restamp(struct mrc_requester *requester, const struct mrc_burst *burst) {
    for (size_t index = 0; index < burst->count; index++) {
        uint32_t psn;
        struct mrc_sent *sent = still_in_flight(requester, burst, index, &psn);
        if (!sent)
            continue;
        /* A plane's list stays in the order of its stamps. */
        mrc_requester_unlist(requester, psn);
        put_in_flight(requester, psn);
        sent->sampled = true;
    }
}

const char *mrc_requester_audit(const struct mrc_requester *requester) {
    if (!requester->paths)
        return NULL;
    uint64_t bytes[MRC_MAX_PLANES] = {0}, packets[MRC_MAX_PLANES] = {0}, lost = 0, arrived = 0;
    for (uint64_t psn = requester->sacked; psn < requester->next; psn++) {
        const struct mrc_sent *sent = mrc_requester_packet(requester, psn);
        lost += sent->state == MRC_LOST;
        arrived += sent->state == MRC_ARRIVED;
        if (sent->state == MRC_IN_FLIGHT) {
            packets[sent->plane]++;
            bytes[sent->plane] += mrc_nominal_size(sent->payload_size);
        }
    }
    for (unsigned index = 0; index < requester->paths->plane_count; index++) {
        const struct mrc_plane *plane = &requester->paths->planes[index];
        if (plane->in_flight != bytes[index] || plane->flight.count != packets[index])
            return "a plane's packets in flight";
    }
    if (lost != requester->lost.count)
        return "the packets to resend";
    if (requester->known_arrived != requester->sacked + arrived)
        return "the packets known to have arrived";
    if (requester->acked > requester->sacked || requester->next > requester->end)
        return "the order of sequence numbers";
    return requester->immediates > requester->immediate_limit ? "the WriteIMM limit" : NULL;
}
