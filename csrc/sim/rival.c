/* A bulk TCP CUBIC flow, as far as a queue can tell: a window of packets that are acknowledged one by one.
 * It resends nothing, and takes a gap for a loss. */
#include "sim/network.h"
#include "util/bytes.h"

#include <math.h>
#include <stdlib.h>

enum {
    INITIAL_WINDOW = 10,
    ACK_SIZE = 24 /* what TCP's header has beyond UDP's */
};

static const uint64_t TIMEOUT = 400 * MRC_MILLISECOND * MRC_SIM_NANOSECOND;
static const double BETA = 0.7, CUBIC = 0.4;

static void emit(struct mrc_sim *sim, const struct mrc_sim_rival *rival, bool forward, uint64_t number) {
    struct mrc_sim_packet *packet = malloc(sizeof *packet + sizeof number);
    if (!packet) {
        mrc_sim_stop(sim, MRC_SIM_NO_MEMORY);
        return;
    }
    uint16_t size = (uint16_t)(forward ? sim->config.mtu - mrc_sim_ip_size(sim, 0) : ACK_SIZE);
    *packet = (struct mrc_sim_packet){.source = forward ? rival->source : rival->target,
                                      .target = forward ? rival->target : rival->source,
                                      .size = size,
                                      .zeros = (uint16_t)(size - sizeof number),
                                      .plane = rival->plane,
                                      .rival = (uint8_t)(rival - sim->rivals + 1)};
    mrc_put64(packet->data, number);
    mrc_sim_port_accept(sim, mrc_sim_port_at(sim, MRC_SIM_HOST_TO_LEAF, rival->plane, packet->source),
                        packet);
}

static void fill_window(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    while ((double)(rival->next - rival->expected) < rival->window && sim->now < rival->until)
        emit(sim, rival, true, rival->next++);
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

void mrc_sim_rival_accept(struct mrc_sim *sim, struct mrc_sim_packet *packet) {
    struct mrc_sim_rival *rival = &sim->rivals[packet->rival - 1];
    uint64_t number = mrc_get64(packet->data);
    if (packet->target == rival->target) {
        rival->delivered += packet->size - ACK_SIZE;
        emit(sim, rival, false, number);
    } else if (number >= rival->expected) {
        if (number > rival->expected && number > rival->recovered)
            back_off(sim, rival);
        else if (number >= rival->recovered)
            grow(sim, rival);
        rival->expected = number + 1;
        rival->heard = true;
        fill_window(sim, rival);
    }
    free(packet);
}

void mrc_sim_rival_wake(struct mrc_sim *sim, struct mrc_sim_rival *rival) {
    if (!rival->heard && rival->next) {
        back_off(sim, rival);
        rival->expected = rival->next;
    }
    rival->heard = false;
    fill_window(sim, rival);
    if (sim->now < rival->until)
        mrc_sim_schedule(sim, sim->now + TIMEOUT, MRC_SIM_RIVAL_WAKES, rival);
}

void mrc_sim_add_rival(struct mrc_sim *sim, uint32_t source, uint32_t target, uint8_t plane, uint64_t from_ns,
                       uint64_t until_ns) {
    MRC_ASSERT(sim->rival_count < MRC_SIM_MAX_RIVALS && source != target);
    struct mrc_sim_rival *rival = &sim->rivals[sim->rival_count++];
    *rival = (struct mrc_sim_rival){.source = source,
                                    .target = target,
                                    .plane = plane,
                                    .until = until_ns * MRC_SIM_NANOSECOND,
                                    .window = INITIAL_WINDOW};
    mrc_sim_schedule(sim, mrc_max(sim->now, from_ns * MRC_SIM_NANOSECOND), MRC_SIM_RIVAL_WAKES, rival);
}

uint64_t mrc_sim_rival_bytes(const struct mrc_sim *sim, uint32_t rival) {
    return sim->rivals[rival].delivered;
}
