#include "runtime/turn.h"

static const uint64_t LONGEST_TIMER_DELAY = 2 * MRC_MILLISECOND;
static const uint64_t REST_AFTER = MRC_SECOND;

bool mrc_turn(struct mrc_worker *worker) {
    bool more = mrc_turn_receive(worker, worker->lane);
    if (worker->closed)
        return false;
    /* What is still in the socket may be the very answer that a timer is waiting for. */
    uint64_t now = worker->now;
    if (!more || now - worker->timers_ran_at > LONGEST_TIMER_DELAY) {
        worker->timers_ran_at = now;
        mrc_engine_run_timers(worker->engine);
    }
    if (now - worker->bulk_at > REST_AFTER)
        mrc_lane_rest(worker->lane);
    return mrc_turn_transmit(worker, MRC_BURSTS_PER_TURN) || more;
}
