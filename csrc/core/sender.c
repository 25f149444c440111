#include "core/sender.h"

#include "core/health.h"

enum {
    MIN_SPLIT = 16384, /* below this, a second system call costs more than a second plane saves */
    PATH_MEMORY = 512, /* packets over which a path's loss is judged */
    PLANE_MEMORY = 8192
};

/* The packets of one burst, chosen before any is built so that the last can ask for an acknowledgement. */
struct burst {
    uint64_t psns[MRC_MAX_BURST];
    uint64_t messages[MRC_MAX_BURST];
    uint64_t allowance; /* nominal bytes */
    size_t count, resent, size, stride;
    bool closed;
};

void mrc_sender_init(struct mrc_sender *sender, struct mrc_paths *paths, struct mrc_budget *budget,
                     uint32_t first_psn, uint8_t mpr, uint32_t immediate_limit) {
    uint64_t first = mrc_psn_first(first_psn);
    *sender = (struct mrc_sender){.paths = paths,
                                  .budget = budget,
                                  .first_message = 1,
                                  .next_message = 1,
                                  .end_message = 1,
                                  .confirmed = first,
                                  .unacknowledged = first,
                                  .next = first,
                                  .end = first,
                                  .recorded_from = first,
                                  .known_arrived = first,
                                  .window = (uint64_t)mpr * MRC_MPR_UNIT,
                                  .immediate_limit = immediate_limit,
                                  .loss_due = MRC_NEVER};
}

void mrc_sender_free(struct mrc_sender *sender) {
    for (unsigned index = 0; sender->paths && index < sender->paths->plane_count; index++) {
        struct mrc_plane *plane = &sender->paths->planes[index];
        sender->budget->in_flight -= plane->stats.in_flight;
        plane->stats.in_flight = plane->flight.count = 0;
    }
    mrc_ring_free(&sender->messages);
    mrc_ring_free(&sender->packets);
    *sender = (struct mrc_sender){0};
}

void mrc_sender_trim(struct mrc_sender *sender) {
    if (sender->first_message != sender->end_message)
        return;
    mrc_ring_free(&sender->messages);
    mrc_ring_free(&sender->packets);
    sender->recorded_from = sender->next;
    sender->history = 0;
}

bool mrc_sender_push(struct mrc_sender *sender, const struct mrc_message *message) {
    if (!mrc_ring_reserve(&sender->messages, sizeof *message, sender->end_message,
                          sender->end_message - sender->first_message + 1))
        return false;
    if (mrc_sender_is_idle(sender))
        sender->progress_at = sender->paths->context->now;
    struct mrc_message *queued = mrc_sender_message(sender, sender->end_message++);
    *queued = *message;
    queued->payload = sender->paths->payload;
    uint64_t packets = mrc_max(1, (message->size + queued->payload - 1U) / queued->payload);
    queued->first_psn = sender->end;
    queued->end_psn = sender->end += packets;
    queued->rqmsn = message->has_immediate ? ++sender->rqmsn : 0;
    sender->immediates += message->has_immediate;
    sender->unsent_bytes += message->size + packets * mrc_nominal_size(0);
    return true;
}

struct mrc_message *mrc_sender_pop(struct mrc_sender *sender, bool any) {
    if (sender->first_message == sender->end_message)
        return NULL;
    struct mrc_message *message = mrc_sender_message(sender, sender->first_message);
    if (!any && message->end_psn > sender->confirmed)
        return NULL;
    sender->first_message++;
    sender->immediates -= message->has_immediate;
    return message;
}

static void append(struct mrc_sender *sender, struct mrc_packet_list *list, uint32_t psn) {
    if (list->count++)
        mrc_sender_packet(sender, list->last)->next = psn;
    else
        list->first = psn;
    mrc_sender_packet(sender, psn)->previous = list->last;
    list->last = psn;
}

void mrc_sender_unlist(struct mrc_sender *sender, uint32_t psn) {
    const struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    struct mrc_packet_list *list = &sender->lost;
    if (sent->state == MRC_IN_FLIGHT) {
        struct mrc_plane *plane = &sender->paths->planes[sent->plane];
        plane->stats.in_flight -= mrc_nominal_size(sent->payload_size);
        sender->budget->in_flight -= mrc_nominal_size(sent->payload_size);
        list = &plane->flight;
    }
    list->count--;
    if (list->first == psn)
        list->first = sent->next;
    else if (list->last == psn)
        list->last = sent->previous;
    else {
        mrc_sender_packet(sender, sent->previous)->next = sent->next;
        mrc_sender_packet(sender, sent->next)->previous = sent->previous;
    }
}

void mrc_sender_requeue(struct mrc_sender *sender, uint32_t psn) {
    mrc_sender_unlist(sender, psn);
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    sent->state = MRC_LOST;
    sent->resend = true;
    append(sender, &sender->lost, psn);
}

static uint32_t payload_size(const struct mrc_message *message, uint64_t psn) {
    return (uint32_t)mrc_min(message->payload, message->size - (psn - message->first_psn) * message->payload);
}

/* A quarter of the window keeps several paths and acknowledgements under way at once. */
static uint64_t quantum(const struct mrc_sender *sender, const struct mrc_plane *plane) {
    uint64_t share = mrc_min((uint64_t)plane->nscc.window / 4, mrc_budget_limit(sender->budget) / 4);
    return mrc_min(share, MRC_TRANSMIT_CAPACITY);
}

/* The plane with room on which a burst would arrive first. Idle planes of like delay take turns. */
static struct mrc_plane *choose_plane(struct mrc_sender *sender, uint32_t size, unsigned avoid,
                                      unsigned *usable) {
    struct mrc_paths *paths = sender->paths;
    struct mrc_plane *best = NULL;
    double best_arrival = 0;
    for (unsigned step = 1; step <= paths->plane_count; step++) {
        unsigned index = (paths->cursor + step) % paths->plane_count;
        struct mrc_plane *plane = &paths->planes[index];
        if (!mrc_paths_usable(paths, plane) || plane->stats.payload < size)
            continue;
        ++*usable;
        uint64_t in_flight = plane->stats.in_flight, target = mrc_nscc_target(&plane->nscc);
        uint64_t needed = mrc_max(quantum(sender, plane), mrc_nominal_size(size)) / 2;
        if (plane->blocked_until > paths->context->now ||
            (in_flight && (double)(in_flight + needed) > plane->nscc.window))
            continue;
        uint64_t base = plane->nscc.base_rtt - plane->nscc.base_rtt % (target / 2 + 1);
        double arrival = (double)(base + (index == avoid ? target : 0)) +
                         (double)in_flight / plane->nscc.window * (double)target;
        if (!best || arrival < best_arrival) {
            best = plane;
            best_arrival = arrival;
        }
    }
    return best;
}

/* GSO needs packets of one size, of which only the last may be shorter. */
static bool admit(const struct mrc_sender *sender, const struct mrc_plane *plane, struct burst *burst,
                  uint64_t number, uint64_t psn) {
    const struct mrc_message *message = mrc_sender_message(sender, number);
    uint32_t payload = payload_size(message, psn);
    size_t size = mrc_write_packet_size(payload, message->has_immediate && psn + 1 == message->end_psn);
    uint64_t nominal = mrc_nominal_size(payload);
    if (burst->count == 0)
        burst->stride = size;
    else if (burst->closed || size > burst->stride || burst->size + size > MRC_TRANSMIT_CAPACITY ||
             burst->count >= sender->paths->context->config.burst || nominal / 2 > burst->allowance ||
             payload > plane->stats.payload)
        return false;
    burst->closed = size < burst->stride || payload > plane->stats.payload;
    burst->allowance = mrc_excess(burst->allowance, nominal);
    burst->size += size;
    burst->messages[burst->count] = number;
    burst->psns[burst->count++] = psn;
    return true;
}

static uint64_t widen(uint64_t floor, uint32_t low_bits) {
    return floor + (uint32_t)(low_bits - (uint32_t)floor);
}

static void plan(const struct mrc_sender *sender, const struct mrc_plane *plane, struct burst *burst) {
    uint32_t lost = sender->lost.first;
    for (; burst->resent < sender->lost.count; burst->resent++) {
        const struct mrc_sent *sent = mrc_sender_packet(sender, lost);
        if (!admit(sender, plane, burst, widen(sender->first_message, sent->message),
                   widen(sender->unacknowledged, lost)))
            return;
        lost = sent->next;
    }
    const struct mrc_dscp *dscp = &sender->paths->context->config.dscp;
    if (burst->count && dscp->retransmit != dscp->data)
        return;
    uint64_t limit = mrc_min(sender->end, sender->unacknowledged + sender->window);
    uint64_t number = sender->next_message;
    for (uint64_t psn = sender->next; psn < limit && admit(sender, plane, burst, number, psn); psn++)
        number += psn + 1 == mrc_sender_message(sender, number)->end_psn;
}

static void build(const struct mrc_sender *sender, struct mrc_transmit *transmit, struct mrc_icrc *icrc,
                  const struct burst *burst, size_t index) {
    uint64_t psn = burst->psns[index];
    const struct mrc_message *message = mrc_sender_message(sender, burst->messages[index]);
    const struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    uint64_t offset = (psn - message->first_psn) * message->payload;
    bool first = offset == 0, last = psn + 1 == message->end_psn;
    int opcode = !last ? (first ? MRC_WRITE_FIRST : MRC_WRITE_MIDDLE)
                       : (first ? MRC_WRITE_ONLY : MRC_WRITE_LAST) + message->has_immediate;
    struct mrc_packet packet = {.opcode = (uint8_t)opcode,
                                .ack_request = index + 1 == burst->count,
                                .retransmit = sent->resend,
                                .dqp = sender->paths->peer_id,
                                .psn = (uint32_t)psn & MRC_PSN_MASK,
                                .write = {.va = message->va + offset,
                                          .key = message->key,
                                          .message_size = message->size,
                                          .immediate = message->immediate,
                                          .payload_size = sent->payload_size,
                                          .rqmsn = message->rqmsn,
                                          .msn = (uint16_t)burst->messages[index]}};
    /* The head is shorter than any payload, so only a first packet has part of it. */
    const uint8_t *body = first ? message->body : message->body + (offset - message->head_size);
    mrc_wire_append_write(transmit, icrc, &packet, message->head, first ? message->head_size : 0, body);
}

/* Adds a packet to the counters, or with a `sign` of -1 takes it off again. */
static void count(struct mrc_paths *paths, const struct mrc_sent *sent, int sign) {
    struct mrc_plane_stats *plane = &paths->planes[sent->plane].stats;
    uint64_t one = (uint64_t)sign;
    paths->paths[sent->ev].sent += one;
    plane->packets_sent += one;
    plane->bytes_sent += one * sent->payload_size;
    paths->totals.packets_sent += one;
    if (sent->resend) {
        plane->packets_resent += one;
        paths->totals.packets_resent += one;
    } else {
        paths->totals.bytes_sent += one * sent->payload_size;
    }
}

static void record(struct mrc_sender *sender, struct mrc_plane *plane, int ev, const struct burst *burst,
                   size_t index) {
    uint64_t psn = burst->psns[index];
    struct mrc_sent *sent = mrc_sender_packet(sender, psn);
    if (index < burst->resent) {
        mrc_sender_unlist(sender, (uint32_t)psn);
        sent->ambiguous = sent->resend;
        sent->sampled = sent->missing = false;
    } else {
        const struct mrc_message *message = mrc_sender_message(sender, burst->messages[index]);
        *sent = (struct mrc_sent){.message = (uint32_t)burst->messages[index],
                                  .payload_size = (uint16_t)payload_size(message, psn)};
        sender->next_message += ++sender->next == message->end_psn;
        sender->unsent_bytes -= mrc_nominal_size(sent->payload_size);
    }
    sent->stamp = mrc_paths_stamp(sender->paths);
    sent->state = MRC_IN_FLIGHT;
    sent->plane = (uint8_t)mrc_plane_index(sender->paths, plane);
    sent->ev = (uint16_t)ev;
    append(sender, &plane->flight, (uint32_t)psn);
    plane->stats.in_flight += mrc_nominal_size(sent->payload_size);
    sender->budget->in_flight += mrc_nominal_size(sent->payload_size);
    count(sender->paths, sent, 1);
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
        if (plane->stats.in_flight || plane->nscc.base_rtt <= chosen->nscc.base_rtt ||
            plane->stats.state != MRC_PLANE_UP)
            continue;
        uint64_t interval = 8 * (plane->nscc.base_rtt + mrc_nscc_target(&plane->nscc));
        if (paths->context->now > mrc_max(plane->newest_delivered, plane->tail_probed_at) + interval) {
            plane->tail_probed_at = paths->context->now;
            mrc_health_probe(paths, mrc_paths_next_ev(paths, plane, MRC_NO_EV));
        }
    }
}

bool mrc_sender_transmit(struct mrc_sender *sender, struct mrc_transmit *transmit) {
    struct mrc_paths *paths = sender->paths;
    if (!mrc_sender_has_work(sender))
        return false;
    const struct mrc_sent *lost = sender->lost.count ? mrc_sender_packet(sender, sender->lost.first) : NULL;
    uint32_t size = lost ? lost->payload_size
                         : payload_size(mrc_sender_message(sender, sender->next_message), sender->next);
    unsigned usable = 0;
    struct mrc_plane *plane = choose_plane(sender, size, lost ? lost->plane : MRC_NO_PLANE, &usable);
    if (!usable) /* none carries it whole any more, so the engine will cut it into pieces */
        plane = choose_plane(sender, 0, MRC_NO_PLANE, &usable);
    if (!plane)
        return false;
    int ev = mrc_paths_data_ev(paths, plane, lost ? lost->ev : MRC_NO_EV);
    MRC_ASSERT(ev != MRC_NO_EV);

    struct burst burst;
    burst.count = burst.resent = burst.size = 0;
    uint64_t waiting = sender->unsent_bytes + sender->lost.count * mrc_nominal_size(size);
    burst.allowance = mrc_min(quantum(sender, plane), mrc_max(MIN_SPLIT, waiting / usable));
    plan(sender, plane, &burst);
    if (!mrc_ring_reserve(&sender->packets, sizeof(struct mrc_sent), sender->next,
                          mrc_max(sender->next + burst.count - sender->unacknowledged, sender->history))) {
        sender->out_of_memory = true;
        return false;
    }

    const struct mrc_dscp *dscp = &paths->context->config.dscp;
    paths->cursor = (uint8_t)mrc_plane_index(paths, plane);
    mrc_paths_address(paths, transmit, paths->cursor, ev,
                      (uint8_t)((lost ? dscp->retransmit : dscp->data) << 2 | MRC_ECN_ECT0));
    struct mrc_icrc icrc = mrc_icrc_outgoing(transmit);
    for (size_t index = 0; index < burst.count; index++) {
        record(sender, plane, ev, &burst, index);
        build(sender, transmit, &icrc, &burst, index);
    }
    transmit->data_packets = (uint16_t)burst.count;
    age_loss_counts(plane, &paths->paths[ev], burst.count);
    probe_passed_over(paths, plane);
    mrc_nscc_sent(&plane->nscc, plane->stats.in_flight);
    paths->active_at = paths->context->now;
    return true;
}

static uint32_t first_of_last_burst(const struct mrc_sender *sender, const struct mrc_transmit *transmit) {
    uint32_t psn = sender->paths->planes[transmit->plane].flight.last;
    for (unsigned index = 1; index < transmit->data_packets; index++)
        psn = mrc_sender_packet(sender, psn)->previous;
    return psn;
}

void mrc_sender_take_back(struct mrc_sender *sender, const struct mrc_transmit *transmit) {
    uint32_t psn = first_of_last_burst(sender, transmit);
    for (unsigned index = 0; index < transmit->data_packets; index++) {
        struct mrc_sent *sent = mrc_sender_packet(sender, psn);
        uint32_t next = sent->next;
        bool resend = sent->resend;
        count(sender->paths, sent, -1);
        mrc_sender_requeue(sender, psn);
        sent->resend = resend;
        psn = next;
    }
}

void mrc_sender_restamp(struct mrc_sender *sender, const struct mrc_transmit *transmit) {
    uint32_t psn = first_of_last_burst(sender, transmit);
    for (unsigned index = 0; index < transmit->data_packets; index++) {
        struct mrc_sent *sent = mrc_sender_packet(sender, psn);
        sent->stamp = mrc_paths_stamp(sender->paths);
        sent->sampled = true;
        psn = sent->next;
    }
}

const char *mrc_sender_audit(const struct mrc_sender *sender) {
    if (!sender->paths)
        return NULL;
    uint64_t bytes[MRC_MAX_PLANES] = {0}, packets[MRC_MAX_PLANES] = {0}, lost = 0, arrived = 0;
    for (uint64_t psn = sender->unacknowledged; psn < sender->next; psn++) {
        const struct mrc_sent *sent = mrc_sender_packet(sender, psn);
        lost += sent->state == MRC_LOST;
        arrived += sent->state == MRC_ARRIVED;
        if (sent->state == MRC_IN_FLIGHT) {
            packets[sent->plane]++;
            bytes[sent->plane] += mrc_nominal_size(sent->payload_size);
        }
    }
    for (unsigned index = 0; index < sender->paths->plane_count; index++) {
        const struct mrc_plane *plane = &sender->paths->planes[index];
        if (plane->stats.in_flight != bytes[index] || plane->flight.count != packets[index])
            return "a plane's packets in flight";
    }
    if (lost != sender->lost.count)
        return "the packets to resend";
    if (sender->known_arrived != sender->unacknowledged + arrived)
        return "the packets known to have arrived";
    if (sender->confirmed > sender->unacknowledged || sender->next > sender->end)
        return "the order of sequence numbers";
    return sender->immediates > sender->immediate_limit ? "the WriteIMM limit" : NULL;
}
