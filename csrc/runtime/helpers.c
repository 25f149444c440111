#include "runtime/helpers.h"

#include "runtime/turn.h"

enum {
    BUSY_TURNS = 4 /* in a row, for each helper */
};

static const uint64_t VISIT = 200 * MRC_MICROSECOND; /* before a helper looks after its own engine */

void mrc_helpers_recruit(struct mrc_worker *worker, bool work_remains) {
    struct mrc_endpoint *endpoint = worker->endpoint;
    worker->busy_turns = work_remains && worker->now - worker->bulk_at < VISIT ? worker->busy_turns + 1 : 0;
    if (worker->busy_turns < BUSY_TURNS || worker->closed)
        return;
    worker->busy_turns = 0;
    for (unsigned step = 1; step < mrc_min(endpoint->worker_count, endpoint->cpu_count); step++) {
        struct mrc_worker *helper = endpoint->workers[(worker->index + step) % endpoint->worker_count];
        struct mrc_worker *nobody = NULL;
        if (!helper->helps && atomic_compare_exchange_strong(&helper->helps, &nobody, worker)) {
            mrc_signal_set(helper->kick);
            return;
        }
    }
}

void mrc_helpers_help(struct mrc_worker *helper) {
    struct mrc_worker *worker = helper->helps;
    if (!helper->spare_lane && !(helper->spare_lane = mrc_lane_create())) {
        helper->helps = NULL;
        return;
    }
    struct mrc_lane *lane = helper->spare_lane;
    bool work_remains = true;
    mrc_worker_enter(worker);
    worker->visitors[helper->index] = lane;
    for (uint64_t until = worker->now + VISIT; work_remains && !worker->closed && worker->now < until;) {
        work_remains = mrc_turn_receive(worker, lane);
        work_remains |= mrc_turn_send(worker, lane, MRC_BURSTS_PER_TURN);
        mrc_worker_publish(worker);
    }
    worker->visitors[helper->index] = NULL;
    helper->helped_at = worker->now;
    if (!work_remains || worker->closed)
        helper->helps = NULL;
    mrc_worker_leave(worker);
}
