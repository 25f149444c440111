#include "core/receiver.h"

#include "core/health.h"

enum {
    SACK_THRESHOLD = 65536, /* bytes per plane; our own senders ask sooner, at the end of each burst */
    LONG_MESSAGE = 256 * 1024,
    PROBE_REPLY_WORDS = 32,
    REPORTS_PER_SWEEP = 32,
    ACK_REPEATS = 3
};

static uint64_t *word_of(uint64_t *bitmap, uint64_t psn) {
    return &bitmap[psn / MRC_SACK_BITS % MRC_WINDOW_WORDS];
}

static uint64_t bit_of(uint64_t psn) {
    return UINT64_C(1) << psn % MRC_SACK_BITS;
}

static bool is_placed(struct mrc_receiver *receiver, uint64_t psn) {
    return psn < receiver->expected || (psn < receiver->end && *word_of(receiver->placed, psn) & bit_of(psn));
}

void mrc_receiver_init(struct mrc_receiver *receiver, struct mrc_paths *paths, uint32_t first_psn) {
    receiver->paths = paths;
    receiver->expected = receiver->end = mrc_psn_first(first_psn);
    receiver->refused = MRC_NEVER;
    receiver->rqmsn = 1;
    receiver->between_messages = true;
}

static struct mrc_trigger trigger_for(struct mrc_receiver *receiver, const struct mrc_packet *packet,
                                      uint64_t number, const struct mrc_arrival *arrival) {
    const struct mrc_datagram *datagram = arrival->datagram;
    receiver->last_route = datagram->route;
    return (struct mrc_trigger){.number = number,
                                .arrived_at = datagram->arrived_at,
                                .entropy = mrc_entropy(datagram->source_port, datagram->flow_label),
                                .plane = (uint8_t)arrival->plane,
                                .retransmit = packet->retransmit,
                                .marked = (datagram->traffic_class & 3) == MRC_ECN_CE};
}

static void request_report(struct mrc_receiver *receiver, const struct mrc_packet *packet, uint64_t psn,
                           const struct mrc_arrival *arrival, bool urgent) {
    struct mrc_report *report = &receiver->reports[arrival->plane];
    if (urgent || !report->urgent)
        report->trigger = trigger_for(receiver, packet, psn, arrival);
    report->urgent |= urgent;
    receiver->due |= 1U << arrival->plane;
}

/* Past the limit a word goes unreported for now. The count of packets out of order tells the sender so. */
static void note_word(struct mrc_report *report, uint64_t psn) {
    uint64_t word = psn / MRC_SACK_BITS;
    for (unsigned index = report->word_count; index-- > 0;)
        if (report->words[index] == word)
            return;
    report->word_count -= report->word_count == MRC_REPORT_WORDS;
    report->words[report->word_count++] = word;
}

uint64_t mrc_receiver_admit(struct mrc_receiver *receiver, const struct mrc_packet *packet,
                            const struct mrc_arrival *arrival) {
    struct mrc_paths *paths = receiver->paths;
    uint64_t psn = mrc_psn_extend(receiver->expected, packet->psn);
    if (psn >= receiver->expected + (uint64_t)paths->context->config.mpr * MRC_MPR_UNIT ||
        psn >= receiver->refused)
        return 0;
    if (is_placed(receiver, psn)) {
        paths->totals.duplicates++;
        receiver->acks_owed = ACK_REPEATS;
        note_word(&receiver->reports[arrival->plane], psn);
        request_report(receiver, packet, psn, arrival, !packet->retransmit);
        return 0;
    }
    if (mrc_opcode_has_immediate(packet->opcode) &&
        ((uint16_t)(packet->write.rqmsn - receiver->rqmsn) >= MRC_IMMEDIATE_LIMIT ||
         receiver->stash[packet->write.rqmsn % MRC_IMMEDIATE_LIMIT].psn)) {
        mrc_receiver_refuse(receiver, psn, arrival, MRC_SYNDROME_INVALID_REQUEST);
        return 0;
    }
    return psn;
}

void mrc_receiver_refuse(struct mrc_receiver *receiver, uint64_t psn, const struct mrc_arrival *arrival,
                         enum mrc_syndrome syndrome) {
    receiver->last_route = arrival->datagram->route;
    receiver->refused = psn;
    receiver->syndrome = (uint8_t)syndrome;
}

/* Moves past what is placed, clearing the bits for their next lap. True if that completes a message. */
static bool advance(struct mrc_receiver *receiver) {
    uint32_t messages = receiver->messages;
    for (;; receiver->expected++, receiver->out_of_order--) {
        uint64_t bit = bit_of(receiver->expected), *placed = word_of(receiver->placed, receiver->expected);
        if (!(*placed & bit))
            return receiver->messages != messages;
        uint64_t *ends = word_of(receiver->message_ends, receiver->expected);
        receiver->between_messages = *ends & bit;
        receiver->messages += receiver->between_messages;
        *placed &= ~bit;
        *ends &= ~bit;
    }
}

void mrc_receiver_placed(struct mrc_receiver *receiver, const struct mrc_packet *packet, uint64_t psn,
                         const struct mrc_arrival *arrival) {
    struct mrc_paths *paths = receiver->paths;
    const struct mrc_write_fields *write = &packet->write;
    bool has_immediate = mrc_opcode_has_immediate(packet->opcode);
    if (has_immediate)
        receiver->stash[write->rqmsn % MRC_IMMEDIATE_LIMIT] =
            (struct mrc_immediate){.psn = psn,
                                   .va = write->va + write->payload_size - write->message_size,
                                   .key = write->key,
                                   .size = write->message_size,
                                   .value = write->immediate};
    bool fills_hole = is_placed(receiver, psn + 1);
    *word_of(receiver->placed, psn) |= bit_of(psn);
    if (mrc_opcode_ends_message(packet->opcode))
        *word_of(receiver->message_ends, psn) |= bit_of(psn);
    receiver->end = mrc_max(receiver->end, psn + 1);
    receiver->out_of_order++;
    receiver->nominal_bytes +=
        mrc_write_packet_size(write->payload_size, has_immediate) + MRC_NOMINAL_OVERHEAD;
    paths->context->long_message_packets +=
        write->message_size >= LONG_MESSAGE && !mrc_opcode_ends_message(packet->opcode);
    paths->totals.packets_received++;
    paths->totals.bytes_received += write->payload_size;
    if (arrival->plane != MRC_NO_PLANE) {
        paths->planes[arrival->plane].stats.packets_received++;
        paths->planes[arrival->plane].stats.bytes_received += write->payload_size;
    } else {
        arrival->early->packets++;
        arrival->early->bytes += write->payload_size;
    }

    struct mrc_report *report = &receiver->reports[arrival->plane];
    bool completes = psn == receiver->expected && advance(receiver);
    if (completes)
        receiver->acks_owed = ACK_REPEATS;
    if (psn >= receiver->expected)
        note_word(report, psn);
    report->bytes += mrc_max(write->payload_size, MRC_KIB);
    bool marked = (arrival->datagram->traffic_class & 3) == MRC_ECN_CE;
    if (packet->ack_request || packet->retransmit || marked || fills_hole || completes ||
        report->bytes > SACK_THRESHOLD)
        request_report(receiver, packet, psn, arrival, marked);
}

bool mrc_receiver_next_immediate(struct mrc_receiver *receiver, struct mrc_immediate *immediate) {
    struct mrc_immediate *oldest = &receiver->stash[receiver->rqmsn % MRC_IMMEDIATE_LIMIT];
    if (!oldest->psn || oldest->psn >= receiver->expected)
        return false;
    *immediate = *oldest;
    oldest->psn = 0;
    receiver->rqmsn++;
    return true;
}

void mrc_receiver_probed(struct mrc_receiver *receiver, const struct mrc_packet *packet,
                         const struct mrc_arrival *arrival) {
    /* After a pause there may be more than fit. The newest tells the sender most. */
    receiver->probe_count -= receiver->probe_count == MRC_QUEUED_PROBES;
    receiver->probes[receiver->probe_count++] = trigger_for(receiver, packet, packet->probe_id, arrival);
}

void mrc_receiver_trimmed(struct mrc_receiver *receiver, const struct mrc_packet *packet,
                          const struct mrc_arrival *arrival, enum mrc_nack_reason reason) {
    uint64_t psn = mrc_psn_extend(receiver->expected, packet->psn);
    receiver->paths->totals.trimmed_packets++;
    if (is_placed(receiver, psn) || receiver->nack_count == MRC_QUEUED_NACKS)
        return;
    struct mrc_trigger *nack = &receiver->nacks[receiver->nack_count++];
    *nack = trigger_for(receiver, packet, psn, arrival);
    nack->reason = (uint8_t)reason;
}

static struct mrc_packet answer_to(const struct mrc_receiver *receiver, enum mrc_opcode opcode,
                                   const struct mrc_trigger *trigger) {
    const struct mrc_paths *paths = receiver->paths;
    uint64_t service = mrc_excess(paths->context->now, trigger->arrived_at) / MRC_TICK_NS;
    return (struct mrc_packet){.opcode = (uint8_t)opcode,
                               .retransmit = trigger->retransmit,
                               .timestamp = (uint16_t)mrc_min(service, MRC_MAX_TICKS),
                               .dqp = paths->peer_id,
                               .sqp = paths->id,
                               .psn = (uint32_t)(receiver->expected - 1) & MRC_PSN_MASK};
}

static struct mrc_packet sack_for(const struct mrc_receiver *receiver, const struct mrc_trigger *trigger,
                                  bool answers_probe) {
    const struct mrc_context *context = receiver->paths->context;
    int64_t offset = (int64_t)(trigger->number - (receiver->expected - 1));
    struct mrc_packet packet = answer_to(receiver, MRC_SACK, trigger);
    /* A very late duplicate is too far back to name, and must not pass for a newer packet. */
    packet.sack = (struct mrc_sack_fields){
        .entropy = offset < INT16_MIN && !answers_probe ? 0 : trigger->entropy,
        .received_units = (uint32_t)((receiver->nominal_bytes + 255) / 256) & MRC_PSN_MASK,
        .trigger_offset = (int16_t)(answers_probe        ? (int64_t)trigger->number
                                    : offset < INT16_MIN ? INT16_MIN
                                                         : offset),
        .out_of_order = (uint16_t)receiver->out_of_order,
        .mark = trigger->marked ? MRC_MARK_SKIP_ONCE : MRC_MARK_NONE,
        .mpr = context->mpr,
        .penalty = context->penalty,
        .answers_probe = answers_probe,
        .restore_window = context->restores_windows};
    return packet;
}

/* False if the word holds nothing beyond the cumulative mark. */
static bool set_bitmap(struct mrc_receiver *receiver, struct mrc_packet *sack, uint64_t word) {
    uint64_t base = word * MRC_SACK_BITS;
    if (base + MRC_SACK_BITS <= receiver->expected || !*word_of(receiver->placed, base))
        return false;
    uint64_t behind = base < receiver->expected ? bit_of(receiver->expected) - 1 : 0;
    sack->sack.bitmap = *word_of(receiver->placed, base) | behind;
    sack->sack.bitmap_offset = (int16_t)(base - (receiver->expected - 1));
    return true;
}

static bool has_word(const struct mrc_report *report, uint64_t word) {
    for (unsigned index = 0; report && index < report->word_count; index++)
        if (report->words[index] == word)
            return true;
    return false;
}

static void append_ack(struct mrc_receiver *receiver, struct mrc_transmit *transmit, struct mrc_icrc *icrc) {
    receiver->acks_owed--;
    struct mrc_packet ack = {.opcode = MRC_ACK,
                             .dqp = receiver->paths->peer_id,
                             .psn = (uint32_t)(receiver->expected - 1) & MRC_PSN_MASK,
                             .ack = {.syndrome = MRC_SYNDROME_ACK, .msn = receiver->messages}};
    mrc_wire_append_control(transmit, icrc, &ack);
}

/* One SACK for each word that the report names, and for `repairs` more in rotation, which make up for lost
 * SACKs. They leave as one GSO burst, with the transport ACK as its shorter tail. */
static void append_sacks(struct mrc_receiver *receiver, struct mrc_transmit *transmit,
                         const struct mrc_trigger *trigger, const struct mrc_report *report,
                         unsigned repairs) {
    mrc_paths_address_reply(receiver->paths, transmit, trigger->plane, &receiver->last_route, !report);
    struct mrc_icrc icrc = mrc_icrc_outgoing(transmit);
    struct mrc_packet sack = sack_for(receiver, trigger, !report);
    for (unsigned index = 0; report && index < report->word_count; index++)
        if (set_bitmap(receiver, &sack, report->words[index]))
            mrc_wire_append_control(transmit, &icrc, &sack);
    uint64_t first = receiver->expected / MRC_SACK_BITS, last = (receiver->end - 1) / MRC_SACK_BITS;
    for (uint64_t step = first; receiver->out_of_order && repairs && step <= last; step++) {
        if (++receiver->repair_word < first || receiver->repair_word > last)
            receiver->repair_word = first;
        if (!has_word(report, receiver->repair_word) && set_bitmap(receiver, &sack, receiver->repair_word)) {
            mrc_wire_append_control(transmit, &icrc, &sack);
            repairs--;
        }
    }
    if (transmit->size == 0) {
        sack.sack.bitmap_offset = 1;
        sack.sack.bitmap = 0;
        for (uint64_t bit = 1; receiver->out_of_order && bit < MRC_SACK_BITS; bit++)
            sack.sack.bitmap |= (uint64_t)is_placed(receiver, receiver->expected + bit) << bit;
        mrc_wire_append_control(transmit, &icrc, &sack);
    }
    if (receiver->acks_owed)
        append_ack(receiver, transmit, &icrc);
}

static void append_nacks(struct mrc_receiver *receiver, struct mrc_transmit *transmit) {
    size_t count = mrc_min(receiver->nack_count, MRC_MAX_BURST);
    mrc_paths_address_reply(receiver->paths, transmit, receiver->nacks[0].plane, &receiver->last_route,
                            false);
    struct mrc_icrc icrc = mrc_icrc_outgoing(transmit);
    for (size_t index = 0; index < count; index++) {
        const struct mrc_trigger *trigger = &receiver->nacks[index];
        struct mrc_packet nack = answer_to(receiver, MRC_NACK, trigger);
        nack.psn = (uint32_t)trigger->number & MRC_PSN_MASK;
        nack.nack.entropy = trigger->entropy;
        nack.nack.reason = trigger->reason;
        mrc_wire_append_control(transmit, &icrc, &nack);
    }
    receiver->nack_count -= (uint8_t)count;
    memmove(receiver->nacks, receiver->nacks + count, receiver->nack_count * sizeof *receiver->nacks);
}

static void append_nak(struct mrc_receiver *receiver, struct mrc_transmit *transmit) {
    mrc_paths_address_reply(receiver->paths, transmit, MRC_NO_PLANE, &receiver->last_route, false);
    struct mrc_icrc icrc = mrc_icrc_outgoing(transmit);
    struct mrc_packet nak = {.opcode = MRC_ACK,
                             .dqp = receiver->paths->peer_id,
                             .psn = (uint32_t)receiver->refused & MRC_PSN_MASK,
                             .ack = {.syndrome = receiver->syndrome, .msn = receiver->messages}};
    mrc_wire_append_control(transmit, &icrc, &nak);
}

static void close_report(struct mrc_receiver *receiver) {
    struct mrc_paths *paths = receiver->paths;
    struct mrc_report *report = &receiver->reports[__builtin_ctz(receiver->due)];
    receiver->due &= receiver->due - 1;
    report->bytes = report->word_count = 0;
    report->urgent = false;
    paths->active_at = paths->context->now;
    if (++receiver->reports_sent % REPORTS_PER_SWEEP == 0 && paths->plane_count)
        mrc_health_sweep(paths,
                         &paths->planes[receiver->reports_sent / REPORTS_PER_SWEEP % paths->plane_count]);
}

static void append_report(struct mrc_receiver *receiver, struct mrc_transmit *transmit) {
    const struct mrc_report *report = &receiver->reports[__builtin_ctz(receiver->due)];
    append_sacks(receiver, transmit, &report->trigger, report, 2);
    close_report(receiver);
}

bool mrc_receiver_transmit(struct mrc_receiver *receiver, struct mrc_transmit *transmit) {
    if (mrc_receiver_has_refused(receiver))
        append_nak(receiver, transmit);
    else if (receiver->nack_count)
        append_nacks(receiver, transmit);
    else if (receiver->due)
        append_report(receiver, transmit);
    else if (receiver->probe_count) {
        receiver->acks_owed = (uint8_t)mrc_max(receiver->acks_owed, 1);
        append_sacks(receiver, transmit, &receiver->probes[--receiver->probe_count], NULL, PROBE_REPLY_WORDS);
    } else
        return false;
    return true;
}
