#include "runtime/turn.h"

#include <sched.h>

static const uint64_t LONGEST_TIMER_DELAY = 2 * MRC_MILLISECOND;
static const uint64_t REST_AFTER = MRC_SECOND;

bool mrc_turn(struct mrc_worker *worker) {
    bool more = mrc_turn_receive(worker, worker->lane);
    if (worker->closed)
        return false;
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
