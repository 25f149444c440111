#include "runtime/turn.h"

#include <sched.h>

static const uint64_t LONGEST_TIMER_DELAY = 2 * MRC_MILLISECOND;
static const uint64_t REST_AFTER = MRC_SECOND;

static bool finish_turn(struct mrc_worker *worker, bool more) {
    if (worker->closed)
        return false;
    uint64_t shared = mrc_engine_poll_local(worker->engine);
    if (shared)
        worker->heard_at = mrc_worker_tick(worker);
    if (shared >= MRC_BULK_SIZE)
        worker->bulk_at = worker->now;
    /* What is still in the socket may be the very answer that a timer is waiting for. */
    uint64_t now = worker->now;
    if ((!more && !worker->lane->sending) || now - worker->timers_ran_at > LONGEST_TIMER_DELAY) {
        worker->timers_ran_at = now;
        mrc_engine_run_timers(worker->engine);
    }
    if (now - worker->bulk_at > REST_AFTER)
        mrc_lane_rest(worker->lane);
    more |= mrc_turn_transmit(worker, MRC_BURSTS_PER_TURN);
    /* Another thread is in the middle of a turn, and may need this core to finish it. */
    if (!worker->closed && (worker->lane->receiving || worker->lane->sending)) {
        mrc_worker_step_out(worker);
        sched_yield();
        mrc_worker_step_in(worker);
    }
    return more;
}

bool mrc_turn(struct mrc_worker *worker) {
    return finish_turn(worker, mrc_turn_receive(worker, worker->lane));
}

bool mrc_turn_before_reply(struct mrc_worker *worker) {
    uint64_t heard_at = worker->heard_at;
    bool more = mrc_turn_receive(worker, worker->lane);
    bool is_quiet = !more && !worker->closed && worker->now - worker->bulk_at > MRC_MILLISECOND;
    worker->owes_acks = is_quiet && worker->heard_at != heard_at && mrc_engine_has_finished(worker->engine) &&
                        mrc_engine_has_answers(worker->engine);
    return !worker->owes_acks && finish_turn(worker, more);
}
