#include "qp/responder.h"

#include "path/health.h"
#include "util/psn.h"

enum {
    SACK_THRESHOLD = 65536, /* bytes per plane; our own senders ask sooner, at the end of each burst */
    LONG_MESSAGE = 256 * 1024,
    PROBE_REPLY_WORDS = 32,
    REPORTS_PER_SWEEP = 32,
    LONE_PROBES = 4, /* in a row, beyond which the answers may not be getting through */
    ACK_REPEATS = 3
};

static uint64_t *word_of(uint64_t *bitmap, uint64_t psn) {
    return &bitmap[psn / MRC_SACK_BITS % MRC_WINDOW_WORDS];
}

static uint64_t bit_of(uint64_t psn) {
    return UINT64_C(1) << psn % MRC_SACK_BITS;
}

static bool is_placed(struct mrc_responder *responder, uint64_t psn) {
    return psn < responder->expected ||
           (psn < responder->end && *word_of(responder->placed, psn) & bit_of(psn));
}

void mrc_responder_init(struct mrc_responder *responder, struct mrc_qp *qp, uint32_t first_psn) {
    responder->qp = qp;
    responder->expected = responder->end = mrc_psn_first(first_psn);
    responder->refused = MRC_NEVER;
    responder->rqmsn = 1;
    responder->clock_offset = -(uint32_t)(qp->context->now / MRC_MICROSECOND);
    responder->between_messages = true;
}

static struct mrc_trigger trigger_for(struct mrc_responder *responder, const struct mrc_packet *packet,
                                      uint64_t number, const struct mrc_arrival *arrival) {
    const struct mrc_datagram *datagram = arrival->datagram;
    responder->last_route = datagram->route;
    return (struct mrc_trigger){.number = number,
                                .arrived_at = datagram->arrived_at,
                                .entropy = mrc_entropy(datagram->source_port, datagram->flow_label),
                                .plane = (uint8_t)arrival->plane,
                                .timestamp = packet->timestamp,
                                .stamped = packet->stamped,
                                .private_stamp = packet->private_stamp,
                                .retransmit = packet->retransmit,
                                .marked = (datagram->traffic_class & 3) == MRC_ECN_CE};
}

static void request_report(struct mrc_responder *responder, const struct mrc_packet *packet, uint64_t psn,
                           const struct mrc_arrival *arrival, bool urgent) {
    MRC_ASSERT(arrival->plane <= MRC_NO_PLANE);
    struct mrc_report *report = &responder->reports[arrival->plane];
    if (urgent || !report->urgent)
        report->trigger = trigger_for(responder, packet, psn, arrival);
    report->urgent |= urgent;
    responder->due |= 1U << arrival->plane;
}

/* Past the limit a word goes unreported for now. The count of packets out of order tells the sender so. */
static void note_word(struct mrc_report *report, uint64_t psn) {
    MRC_ASSERT(report->word_count <= MRC_REPORT_WORDS);
    uint64_t word = psn / MRC_SACK_BITS;
    for (unsigned index = report->word_count; index-- > 0;)
        if (report->words[index] == word)
            return;
    report->word_count -= report->word_count == MRC_REPORT_WORDS;
    report->words[report->word_count++] = word;
}

uint64_t mrc_responder_admit(struct mrc_responder *responder, const struct mrc_packet *packet,
                             const struct mrc_arrival *arrival) {
    MRC_ASSERT(mrc_opcode_is_write(packet->opcode) && responder->expected <= responder->end);
    struct mrc_qp *qp = responder->qp;
    uint64_t psn = mrc_psn_extend(responder->expected, packet->psn);
    if (psn >= responder->expected + (uint64_t)qp->context->config.mpr * MRC_MPR_UNIT ||
        psn >= responder->refused)
        return 0;
    if (is_placed(responder, psn)) {
        qp->stats.duplicates++;
        responder->acks_owed = ACK_REPEATS;
        note_word(&responder->reports[arrival->plane], psn);
        request_report(responder, packet, psn, arrival, !packet->retransmit);
        return 0;
    }
    bool overflows_stash = mrc_opcode_has_immediate(packet->opcode) &&
                           ((uint16_t)(packet->write.rqmsn - responder->rqmsn) >= MRC_IMMEDIATE_LIMIT ||
                            responder->stash[packet->write.rqmsn % MRC_IMMEDIATE_LIMIT].psn);
    if (overflows_stash || !mrc_write_has_valid_length(packet)) {
        mrc_responder_refuse(responder, psn, arrival, MRC_SYNDROME_INVALID_REQUEST);
        return 0;
    }
    return psn;
}

void mrc_responder_refuse(struct mrc_responder *responder, uint64_t psn, const struct mrc_arrival *arrival,
                          enum mrc_syndrome syndrome) {
    responder->last_route = arrival->datagram->route;
    MRC_ASSERT(psn >= responder->expected);
    responder->refused = psn;
    responder->syndrome = (uint8_t)syndrome;
}

/* Moves past what is placed, clearing the bits for their next lap. True if that completes a message. */
static bool advance(struct mrc_responder *responder) {
    uint32_t messages = responder->messages;
    for (;; responder->expected++, responder->out_of_order--) {
        uint64_t bit = bit_of(responder->expected), *placed = word_of(responder->placed, responder->expected);
        if (!(*placed & bit))
            return responder->messages != messages;
        uint64_t *ends = word_of(responder->message_ends, responder->expected);
        responder->between_messages = *ends & bit;
        responder->messages += responder->between_messages;
        *placed &= ~bit;
        *ends &= ~bit;
    }
}

void mrc_responder_placed(struct mrc_responder *responder, const struct mrc_packet *packet, uint64_t psn,
                          const struct mrc_arrival *arrival) {
    struct mrc_qp *qp = responder->qp;
    const struct mrc_write_fields *write = &packet->write;
    bool has_immediate = mrc_opcode_has_immediate(packet->opcode);
    if (has_immediate)
        responder->stash[write->rqmsn % MRC_IMMEDIATE_LIMIT] =
            (struct mrc_immediate){.psn = psn,
                                   .va = write->va + write->payload_size - write->message_size,
                                   .key = write->key,
                                   .size = write->message_size,
                                   .value = write->immediate};
    MRC_ASSERT(!is_placed(responder, psn) && psn < responder->refused);
    bool fills_hole = is_placed(responder, psn + 1);
    *word_of(responder->placed, psn) |= bit_of(psn);
    if (mrc_opcode_ends_message(packet->opcode))
        *word_of(responder->message_ends, psn) |= bit_of(psn);
    responder->end = mrc_max(responder->end, psn + 1);
    responder->out_of_order++;
    responder->nominal_bytes +=
        mrc_write_packet_size(qp->protection, write->payload_size, has_immediate) + MRC_NOMINAL_OVERHEAD;
    qp->context->long_message_packets +=
        write->message_size >= LONG_MESSAGE && !mrc_opcode_ends_message(packet->opcode);
    mrc_health_earn_probes(&qp->paths);
    responder->lone_probes = 0;
    qp->stats.packets_received++;
    qp->stats.bytes_received += write->payload_size;
    if (arrival->plane != MRC_NO_PLANE) {
        qp->paths.planes[arrival->plane].counters.packets_received++;
        qp->paths.planes[arrival->plane].counters.bytes_received += write->payload_size;
    } else {
        arrival->early->packets++;
        arrival->early->bytes += write->payload_size;
    }

    struct mrc_report *report = &responder->reports[arrival->plane];
    bool completes = psn == responder->expected && advance(responder);
    if (completes)
        responder->acks_owed = ACK_REPEATS;
    if (psn >= responder->expected)
        note_word(report, psn);
    report->bytes += mrc_max(write->payload_size, MRC_KIB);
    bool marked = (arrival->datagram->traffic_class & 3) == MRC_ECN_CE;
    if (packet->ack_request || packet->retransmit || marked || fills_hole || completes ||
        report->bytes > SACK_THRESHOLD)
        request_report(responder, packet, psn, arrival, marked);
}

bool mrc_responder_next_immediate(struct mrc_responder *responder, struct mrc_immediate *immediate) {
    struct mrc_immediate *oldest = &responder->stash[responder->rqmsn % MRC_IMMEDIATE_LIMIT];
    if (!oldest->psn || oldest->psn >= responder->expected)
        return false;
    *immediate = *oldest;
    oldest->psn = 0;
    responder->rqmsn++;
    return true;
}

void mrc_responder_probed(struct mrc_responder *responder, const struct mrc_packet *packet,
                          const struct mrc_arrival *arrival) {
    /* A sender that keeps asking, and sends nothing else, may not be getting the answers. */
    struct mrc_paths *paths = &responder->qp->paths;
    responder->lone_probes += responder->lone_probes < UINT8_MAX;
    if (responder->lone_probes > LONE_PROBES && arrival->plane != MRC_NO_PLANE &&
        (responder->out_of_order || !responder->between_messages)) {
        paths->active_at = paths->context->now;
        mrc_health_search(paths, &paths->planes[arrival->plane]);
    }
    /* After a pause there may be more than fit. The newest tells the sender most. */
    responder->probe_count -= responder->probe_count == MRC_QUEUED_PROBES;
    responder->probes[responder->probe_count++] = trigger_for(responder, packet, packet->probe_id, arrival);
}

void mrc_responder_trimmed(struct mrc_responder *responder, const struct mrc_packet *packet,
                           const struct mrc_arrival *arrival, enum mrc_nack_reason reason) {
    uint64_t psn = mrc_psn_extend(responder->expected, packet->psn);
    responder->qp->stats.trimmed_packets++;
    if (is_placed(responder, psn) || responder->nack_count == MRC_QUEUED_NACKS)
        return;
    struct mrc_trigger *nack = &responder->nacks[responder->nack_count++];
    *nack = trigger_for(responder, packet, psn, arrival);
    nack->reason = (uint8_t)reason;
}

static struct mrc_packet answer_to(const struct mrc_responder *responder, enum mrc_opcode opcode,
                                   const struct mrc_trigger *trigger) {
    const struct mrc_qp *qp = responder->qp;
    uint64_t service = mrc_sub_sat(qp->context->now, trigger->arrived_at) / MRC_TICK_NS;
    return (struct mrc_packet){.opcode = (uint8_t)opcode,
                               .retransmit = trigger->retransmit,
                               .timestamp =
                                   (uint16_t)(!trigger->stamped        ? mrc_min(service, MRC_MAX_TICKS)
                                              : trigger->private_stamp ? trigger->timestamp
                                                                       : trigger->timestamp + service),
                               .dqp = qp->peer_id,
                               .sqp = qp->id,
                               .psn = (uint32_t)(responder->expected - 1) & MRC_PSN_MASK};
}

static struct mrc_packet sack_for(const struct mrc_responder *responder, const struct mrc_trigger *trigger,
                                  bool answers_probe) {
    const struct mrc_context *context = responder->qp->context;
    int64_t offset = (int64_t)(trigger->number - (responder->expected - 1));
    struct mrc_packet packet = answer_to(responder, MRC_SACK, trigger);
    /* A very late duplicate is too far back to name, and must not pass for a newer packet. */
    packet.sack = (struct mrc_sack_fields){
        .entropy = offset < INT16_MIN && !answers_probe ? 0 : trigger->entropy,
        .received_units = (uint32_t)((responder->nominal_bytes + 255) / 256) & MRC_PSN_MASK,
        .trigger_offset = (int16_t)(answers_probe        ? (int64_t)trigger->number
                                    : offset < INT16_MIN ? INT16_MIN
                                                         : offset),
        .arrival_us = (uint32_t)(trigger->arrived_at / MRC_MICROSECOND) + responder->clock_offset,
        .crowded = context->now < context->receiving.shared_until,
        .timed = !context->config.congestion.link_rate,
        .out_of_order = (uint16_t)responder->out_of_order,
        .mark = trigger->marked ? MRC_MARK_SKIP_ONCE : MRC_MARK_NONE,
        .mpr = context->mpr,
        .penalty = context->penalty,
        .answers_probe = answers_probe,
        .restore_window = context->restores_windows};
    return packet;
}

/* False if the word holds nothing beyond the cumulative mark. */
static bool set_bitmap(struct mrc_responder *responder, struct mrc_packet *sack, uint64_t word) {
    uint64_t base = word * MRC_SACK_BITS;
    if (base + MRC_SACK_BITS <= responder->expected || !*word_of(responder->placed, base))
        return false;
    uint64_t behind = base < responder->expected ? bit_of(responder->expected) - 1 : 0;
    sack->sack.bitmap = *word_of(responder->placed, base) | behind;
    sack->sack.bitmap_offset = (int16_t)(base - (responder->expected - 1));
    return true;
}

static bool has_word(const struct mrc_report *report, uint64_t word) {
    for (unsigned index = 0; report && index < report->word_count; index++)
        if (report->words[index] == word)
            return true;
    return false;
}

static void append_ack(struct mrc_responder *responder, struct mrc_burst *burst) {
    MRC_ASSERT(responder->acks_owed > 0);
    responder->acks_owed--;
    struct mrc_packet ack = {.opcode = MRC_ACK,
                             .dqp = responder->qp->peer_id,
                             .psn = (uint32_t)(responder->expected - 1) & MRC_PSN_MASK,
                             .ack = {.syndrome = MRC_SYNDROME_ACK, .msn = responder->messages}};
    mrc_burst_add(burst, &ack);
}

/* One SACK for each word that the report names, and for `repairs` more in rotation, which make up for lost
 * SACKs. They leave as one GSO burst, with the transport ACK as its shorter tail. */
static void append_sacks(struct mrc_responder *responder, struct mrc_burst *burst,
                         const struct mrc_trigger *trigger, const struct mrc_report *report,
                         unsigned repairs) {
    mrc_qp_begin_reply(responder->qp, burst, trigger->plane, &responder->last_route, !report);
    struct mrc_packet sack = sack_for(responder, trigger, !report);
    for (unsigned index = 0; report && index < report->word_count; index++)
        if (set_bitmap(responder, &sack, report->words[index]))
            mrc_burst_add(burst, &sack);
    uint64_t first = responder->expected / MRC_SACK_BITS, last = (responder->end - 1) / MRC_SACK_BITS;
    for (uint64_t step = first; responder->out_of_order && repairs && step <= last; step++) {
        if (++responder->repair_word < first || responder->repair_word > last)
            responder->repair_word = first;
        if (!has_word(report, responder->repair_word) &&
            set_bitmap(responder, &sack, responder->repair_word)) {
            mrc_burst_add(burst, &sack);
            repairs--;
        }
    }
    if (burst->count == 0) {
        sack.sack.bitmap_offset = 1;
        sack.sack.bitmap = 0;
        for (uint64_t bit = 1; responder->out_of_order && bit < MRC_SACK_BITS; bit++)
            sack.sack.bitmap |= (uint64_t)is_placed(responder, responder->expected + bit) << bit;
        mrc_burst_add(burst, &sack);
    }
    if (responder->acks_owed)
        append_ack(responder, burst);
}

static void append_nacks(struct mrc_responder *responder, struct mrc_burst *burst) {
    MRC_ASSERT(responder->nack_count > 0 && responder->nack_count <= MRC_QUEUED_NACKS);
    size_t count = mrc_min(responder->nack_count, MRC_MAX_BURST);
    mrc_qp_begin_reply(responder->qp, burst, responder->nacks[0].plane, &responder->last_route, false);
    for (size_t index = 0; index < count; index++) {
        const struct mrc_trigger *trigger = &responder->nacks[index];
        struct mrc_packet nack = answer_to(responder, MRC_NACK, trigger);
        nack.psn = (uint32_t)trigger->number & MRC_PSN_MASK;
        nack.nack.entropy = trigger->entropy;
        nack.nack.reason = trigger->reason;
        mrc_burst_add(burst, &nack);
    }
    responder->nack_count -= (uint8_t)count;
    memmove(responder->nacks, responder->nacks + count, responder->nack_count * sizeof *responder->nacks);
}

static void append_nak(struct mrc_responder *responder, struct mrc_burst *burst) {
    mrc_qp_begin_reply(responder->qp, burst, MRC_NO_PLANE, &responder->last_route, false);
    struct mrc_packet nak = {.opcode = MRC_ACK,
                             .dqp = responder->qp->peer_id,
                             .psn = (uint32_t)responder->refused & MRC_PSN_MASK,
                             .ack = {.syndrome = responder->syndrome, .msn = responder->messages}};
    mrc_burst_add(burst, &nak);
}

static void close_report(struct mrc_responder *responder) {
    MRC_ASSERT(responder->due);
    struct mrc_qp *qp = responder->qp;
    struct mrc_report *report = &responder->reports[__builtin_ctz(responder->due)];
    responder->due &= responder->due - 1;
    if (report->bytes > MRC_KIB || !responder->between_messages)
        mrc_company_join(&qp->context->receiving, qp->context, qp->id);
    report->bytes = report->word_count = 0;
    report->urgent = false;
    qp->paths.active_at = qp->context->now;
    if (++responder->reports_sent % REPORTS_PER_SWEEP == 0 && qp->paths.plane_count)
        mrc_health_sweep(
            &qp->paths,
            &qp->paths.planes[responder->reports_sent / REPORTS_PER_SWEEP % qp->paths.plane_count]);
}

static void append_report(struct mrc_responder *responder, struct mrc_burst *burst) {
    const struct mrc_report *report = &responder->reports[__builtin_ctz(responder->due)];
    append_sacks(responder, burst, &report->trigger, report, 2);
    close_report(responder);
}

bool mrc_responder_plan(struct mrc_responder *responder, struct mrc_burst *burst) {
    if (mrc_responder_has_refused(responder))
        append_nak(responder, burst);
    else if (responder->nack_count)
        append_nacks(responder, burst);
    else if (responder->due)
        append_report(responder, burst);
    else if (responder->probe_count) {
        responder->acks_owed = (uint8_t)mrc_max(responder->acks_owed, 1);
        append_sacks(responder, burst, &responder->probes[--responder->probe_count], NULL, PROBE_REPLY_WORDS);
    } else
        return false;
    return true;
}
