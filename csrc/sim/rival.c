/* A bulk TCP flow, as far as a queue can tell: a window of packets that are acknowledged one by one.
 * It resends nothing, and takes a gap for a loss. */
#include "sim/network.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    INITIAL_WINDOW = 10,
    ACK_SIZE = 24 /* what TCP's header has beyond UDP's */
};

_Static_assert(sizeof(struct mrc_bbr_stamp) <= ACK_SIZE, "an acknowledgement holds its stamp");

static const uint64_t TIMEOUT = 400 * MRC_MILLISECOND * MRC_SIM_NANOSECOND;
static const double BETA = 0.7, CUBIC = 0.4;

static void emit(struct mrc_sim *sim, const struct mrc_sim_rival *rival, bool forward,
                 const struct mrc_bbr_stamp *stamp) {
    struct mrc_sim_packet *packet = malloc(sizeof *packet + sizeof *stamp);
    if (!packet) {
        mrc_sim_stop(sim, MRC_SIM_NO_MEMORY);
        return;
    }
    uint16_t size = (uint16_t)(forward ? sim->config.mtu - mrc_sim_ip_size(sim, 0) : ACK_SIZE);
    *packet = (struct mrc_sim_packet){.source = forward ? rival->source : rival->target,
                                      .target = forward ? rival->target : rival->source,
                                      .size = size,
                                      .zeros = (uint16_t)(size - sizeof *stamp),
                                      .plane = rival->plane,
                                      .rival = (uint8_t)(rival - sim->rivals + 1)};
    memcpy(packet->data, stamp, sizeof *stamp);
    mrc_sim_port_accept(sim, mrc_sim_port_at(sim, MRC_SIM_HOST_TO_LEAF, rival->plane, packet->source),
                        packet);
}

static bool send_next(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    if ((double)(rival->next - rival->expected) >= rival->window || sim->now >= rival->until)
        return false;
    const struct mrc_bbr *bbr = &rival->bbr;
    emit(sim, rival, true,
         &(struct mrc_bbr_stamp){.sent_at = sim->now,
                                 .delivered_at = bbr->delivered ? bbr->delivered_at : sim->now,
                                 .number = (uint32_t)rival->next++,
                                 .delivered = bbr->delivered});
    return true;
}

static void fill_window(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    while (send_next(sim, rival)) {
    }
}

static void back_off(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    rival->plateau = rival->window < rival->plateau ? rival->window * (1 + BETA) / 2 : rival->window;
    rival->reno = rival->window = fmax(2, rival->window * BETA);
    rival->recovered = rival->next;
    rival->cut_at = sim->now;
}

static void grow(const struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    if (!rival->cut_at) {
        rival->window++;
        return;
    }
    double past = (double)(sim->now - rival->cut_at) / 1e12 - cbrt(rival->plateau * (1 - BETA) / CUBIC);
    rival->reno += 3 * (1 - BETA) / (1 + BETA) / rival->window;
    double wanted = fmax(rival->plateau + CUBIC * past * past * past, rival->reno);
    rival->window += fmin(fmax(wanted - rival->window, 0) / rival->window, 0.5);
}

static void acked(struct mrc_sim *sim, struct mrc_sim_rival *rival, const struct mrc_bbr_stamp *stamp) {
    uint64_t number = stamp->number;
    bool gap = number > rival->expected, late = number < rival->expected;
    rival->expected = mrc_max(rival->expected, number + 1);
    rival->heard_at = sim->now;
    if (rival->is_bbr) {
        mrc_bbr_acked(&rival->bbr, sim->now, stamp, (double)(rival->next - rival->expected));
        rival->window = mrc_bbr_window(&rival->bbr, sim->now);
        return;
    }
    if (gap && number > rival->recovered)
        back_off(sim, rival);
    else if (!late && number >= rival->recovered)
        grow(sim, rival);
    fill_window(sim, rival);
}

void mrc_sim_rival_accept(struct mrc_sim *sim, struct mrc_sim_packet *packet) {
    struct mrc_sim_rival *rival = &sim->rivals[packet->rival - 1];
    struct mrc_bbr_stamp stamp;
    memcpy(&stamp, packet->data, sizeof stamp);
    if (packet->target == rival->target) {
        rival->delivered += packet->size - ACK_SIZE;
        emit(sim, rival, false, &stamp);
    } else {
        acked(sim, rival, &stamp);
    }
    free(packet);
}

/* CUBIC wakes only to look for a timeout. BBR wakes for each packet, which paces it. */
void mrc_sim_rival_wake(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    if (!rival->next)
        rival->heard_at = sim->now;
    if (sim->now - rival->heard_at >= TIMEOUT + 2 * rival->bbr.min_rtt) {
        if (!rival->is_bbr)
            back_off(sim, rival);
        rival->expected = rival->next;
        rival->heard_at = sim->now;
    }
    uint64_t gap = rival->is_bbr ? TIMEOUT / 1000 : TIMEOUT;
    if (rival->bbr.delivered) {
        send_next(sim, rival);
        gap = mrc_bbr_gap(&rival->bbr);
    } else {
        fill_window(sim, rival);
    }
    if (sim->now < rival->until)
        mrc_sim_schedule(sim, sim->now + gap, MRC_SIM_RIVAL_WAKES, rival);
}

void mrc_sim_add_rival(struct mrc_sim *sim, uint32_t source, uint32_t target, uint8_t plane, uint64_t from_ns,
                       uint64_t until_ns, bool bbr) {
    MRC_ASSERT(sim->rival_count < MRC_SIM_MAX_RIVALS && source != target);
    struct mrc_sim_rival *rival = &sim->rivals[sim->rival_count++];
    *rival = (struct mrc_sim_rival){.source = source,
                                    .target = target,
                                    .plane = plane,
                                    .is_bbr = bbr,
                                    .until = until_ns * MRC_SIM_NANOSECOND,
                                    .window = INITIAL_WINDOW};
    mrc_sim_schedule(sim, mrc_max(sim->now, from_ns * MRC_SIM_NANOSECOND), MRC_SIM_RIVAL_WAKES, rival);
}

uint64_t mrc_sim_rival_bytes(const struct mrc_sim *sim, uint32_t rival) {
    return sim->rivals[rival].delivered;
}
