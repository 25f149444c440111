/* The last part of a turn: from the engine to the sockets. */
#include "os/guard.h"
#include "runtime/turn.h"

#include <sched.h>

enum {
    PROBES_PER_TURN = 256
};

static const uint64_t SLOW_SEND = 400 * MRC_MICROSECOND;

static void seal(void *argument) {
    struct mrc_burst *burst = argument;
    mrc_burst_seal(burst, burst->transmit.data);
}

/* A burst that is spliced takes several calls, between which no other may come on its socket. */
static enum mrc_send_result send_sealed(struct mrc_worker *worker, struct mrc_udp_sender *sender,
                                        struct mrc_splicer *splicer, const struct mrc_transmit *transmit) {
    if (transmit->ev < 0)
        return mrc_udp_send(sender, worker->socket, transmit);
    atomic_bool *busy = &worker->endpoint->ev_busy[transmit->ev];
    int socket = worker->endpoint->sockets.ev_sockets[transmit->ev];
    while (atomic_exchange_explicit(busy, true, memory_order_acquire))
        sched_yield();
    enum mrc_send_result result = splicer && mrc_splicer_send(splicer, sender, socket, transmit)
                                      ? MRC_SENT
                                      : mrc_udp_send(sender, socket, transmit);
    atomic_store_explicit(busy, false, memory_order_release);
    return result;
}

static enum mrc_send_outcome judge(struct mrc_worker *worker, struct mrc_burst *burst,
                                   enum mrc_send_result result, uint64_t duration) {
    static const enum mrc_send_outcome outcomes[] = {[MRC_SENT] = MRC_SEND_DONE,
                                                     [MRC_SENT_UNSEGMENTED] = MRC_SEND_DONE,
                                                     [MRC_UNSENT_FILTERED] = MRC_SEND_DROPPED,
                                                     [MRC_UNSENT_BLOCKED] = MRC_SEND_BLOCKED,
                                                     [MRC_UNSENT_UNREACHABLE] = MRC_SEND_UNREACHABLE,
                                                     [MRC_UNSENT_TOO_BIG] = MRC_SEND_TOO_BIG};
    burst->error = worker->sender.last_error;
    if (result == MRC_SENT_UNSEGMENTED)
        mrc_engine_log(worker->engine, (struct mrc_log_entry){.kind = MRC_EVENT_GSO_REFUSED,
                                                              .route = burst->transmit.route,
                                                              .connection = burst->connection,
                                                              .plane = burst->plane,
                                                              .detail = (uint16_t)burst->error});
    if (burst->transmit.size >= MRC_BULK_SIZE)
        worker->bulk_at = worker->now;
    return outcomes[result] == MRC_SEND_DONE && duration > SLOW_SEND ? MRC_SEND_DELAYED : outcomes[result];
}

static enum mrc_send_outcome send_locked(struct mrc_worker *worker, struct mrc_burst *burst) {
    uint64_t planned_at = worker->now;
    burst->transmit.data = worker->staging;
    if (!mrc_guard_run(seal, burst))
        return MRC_SEND_FAULT;
    enum mrc_send_result result = send_sealed(worker, &worker->sender, NULL, &burst->transmit);
    return judge(worker, burst, result, mrc_worker_tick(worker) - planned_at);
}

static enum mrc_send_outcome send_unlocked(struct mrc_worker *worker, struct mrc_lane *lane,
                                           struct mrc_burst *burst) {
    uint8_t *slot = worker->endpoint->splices ? mrc_lane_take_slot(lane, worker->engine, burst) : NULL;
    uint64_t planned_at = worker->now;
    struct mrc_udp_sender sender = worker->sender;
    sender.errors = sender.unsegmented_sends = 0;
    burst->transmit.data = slot ? slot : lane->staging;
    lane->sending = true;
    lane->sealing = true;
    mrc_worker_step_out(worker);
    bool sealed = mrc_guard_run(seal, burst);
    lane->sealing = false;
    enum mrc_send_result result =
        sealed ? send_sealed(worker, &sender, slot ? &lane->splicer : NULL, &burst->transmit) : MRC_SENT;
    mrc_worker_step_in(worker);
    lane->sending = false;
    sender.unsegmented_sends = worker->sender.unsegmented_sends += sender.unsegmented_sends;
    if (sender.errors) { /* which is when it learns anything */
        sender.errors += worker->sender.errors;
        worker->sender = sender;
    }
    return sealed ? judge(worker, burst, result, worker->now - planned_at) : MRC_SEND_FAULT;
}

/* Giving up the lock reports what has finished, so not before every answer has left; data comes after those.
 */
static bool is_worth_unlocking(const struct mrc_worker *worker, const struct mrc_burst *burst) {
    if (burst->has_data)
        return burst->count * burst->packets[0].packet.write.payload_size >= MRC_BULK_SIZE / 2;
    return burst->protection && !burst->confirms &&
           worker->now - worker->bulk_received_at < MRC_MILLISECOND &&
           !mrc_engine_has_finished(worker->engine);
}

/* Acknowledgements have no limit here, so they have left before the application hears of what they are for.
 */
bool mrc_turn_send(struct mrc_worker *worker, struct mrc_lane *lane, unsigned bursts) {
    struct mrc_burst burst;
    worker->held_bytes = worker->held_posts = 0;
    for (unsigned probes = 0; bursts && probes < PROBES_PER_TURN;) {
        mrc_engine_flush(worker->engine);
        if (worker->closed)
            return false;
        bool replies = worker->owes_acks && !lane->sending && mrc_engine_plan_data(worker->engine, &burst);
        worker->owes_acks = false;
        /* Data that overtook the burst in the lane would make that look lost, if its thread were held up. */
        if (!replies && !(lane->sending ? mrc_engine_plan_control : mrc_engine_plan)(worker->engine, &burst))
            return lane->sending;
        bool unlocks = !lane->sending && is_worth_unlocking(worker, &burst);
        enum mrc_send_outcome outcome =
            unlocks ? send_unlocked(worker, lane, &burst) : send_locked(worker, &burst);
        mrc_engine_sent(worker->engine, &burst, outcome);
        bursts -= burst.has_data;
        probes += burst.protection && burst.packets[0].packet.opcode == MRC_PROBE;
    }
    return true;
}
