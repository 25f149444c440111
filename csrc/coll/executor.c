/* Runs the schedules of a communicator's collectives, one after another. */
#include "coll/comm.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t current_tag(const struct mrc_comm *comm) {
    return comm->history[comm->begun % MRC_REMEMBERED_CALLS].tag;
}

static size_t capacity_of(const struct mrc_comm *comm, struct mrc_operand operand) {
    return operand.size * (operand.slot ? comm->schedule.reduction.growth : 1);
}

/* A partial sum's length says whether it is wide. */
static void check_size(struct mrc_comm *comm, const struct mrc_step *step, uint64_t size) {
    struct mrc_words why, activity;
    if (size == step->to.size || size == capacity_of(comm, step->to)) {
        if (step->to.slot)
            step->to.data[-1] = size != step->to.size;
        return;
    }
    mrc_say(&why, 0, "mismatched calls: in %s, %s sent %" PRIu64 " bytes where %s expected %zu",
            mrc_comm_activity(comm, &activity), comm->links[step->peer].name, size, mrc_comm_own_name(comm),
            step->to.size);
    mrc_comm_fail(comm, MRC_E_MISMATCH, MRC_NO_RANK, why.text);
}

static void transferred(struct mrc_hub_op *op) {
    struct mrc_comm *comm = op->conn->comm;
    const struct mrc_step *step = MRC_CONTAINER(op, struct mrc_comm_transfer, op)->step;
    bool sent = step->kind == MRC_STEP_SEND;
    struct mrc_words why, activity;
    comm->progress_at = comm->hub->now;
    if (comm->status != MRC_OK || (sent && op->status == MRC_OK))
        return;
    if (op->status == MRC_OK || op->status == MRC_E_TOO_SMALL) {
        check_size(comm, step, op->size);
    } else if (sent && op->status == MRC_E_PEER_LOST && !mrc_call_is_rooted(mrc_comm_current(comm))) {
        /* The peer may have finished and exited, with its acknowledgement lost. If it died before it had done
         * its part, a receive fails, here or on a rank that will say so. */
        op->status = MRC_OK;
    } else if (op->status == MRC_E_PEER_LOST || op->status == MRC_E_CLOSED) {
        comm->culprit = comm->culprit == MRC_NO_RANK ? step->peer : comm->culprit;
    } else {
        mrc_say(&why, 0, "%s failed with %s: %s", mrc_comm_activity(comm, &activity),
                comm->links[step->peer].name, op->words ? op->words : "out of memory");
        mrc_comm_fail(comm, MRC_E_FAILED, MRC_NO_RANK, why.text);
    }
}

static bool start_transfer(struct mrc_comm *comm, unsigned lane, const struct mrc_step *step) {
    if (!mrc_comm_reach(comm, step->peer))
        return false;
    struct mrc_hub *hub = comm->hub;
    struct mrc_hub_conn *conn = comm->links[step->peer].conn;
    if (!conn) {
        comm->culprit = step->peer;
        return false;
    }
    struct mrc_comm_transfer *transfer = &comm->lanes[lane].transfers[step->transfer];
    struct mrc_hub_op *op = mrc_hub_start(&transfer->op, conn, transferred);
    transfer->step = step;
    if (step->kind == MRC_STEP_RECEIVE) {
        if (mrc_adder_init(&comm->lanes[lane].adder, &comm->schedule, lane, comm->lanes[lane].next))
            op->sink = &comm->lanes[lane].adder.sink;
        hub->driver->receive(hub->owner, op, step->to.data, capacity_of(comm, step->to),
                             current_tag(comm) ^ lane);
        return true;
    }
    struct mrc_operand from = step->from[0];
    size_t size = from.slot && from.data[-1] ? capacity_of(comm, from) : from.size;
    comm->messages_sent++;
    comm->bytes_sent += size;
    comm->bytes_sent_away += mrc_is_near(&comm->topology, step->peer) ? 0 : size;
    hub->driver->send(hub->owner, op, from.data, size, current_tag(comm) ^ lane);
    return true;
}

/* Returns whether the lane has finished. */
static bool advance(struct mrc_comm *comm, unsigned index, size_t *budget) {
    struct mrc_comm_lane *lane = &comm->lanes[index];
    const struct mrc_lane *plan = &comm->schedule.lanes[index];
    for (; lane->next < plan->count; lane->next++) {
        const struct mrc_step *step = &plan->steps[lane->next];
        if (step->kind == MRC_STEP_WAIT) {
            if (lane->transfers[step->transfer].op.status != MRC_OK)
                return false;
        } else if (step->kind == MRC_STEP_SEND || step->kind == MRC_STEP_RECEIVE) {
            if (!start_transfer(comm, index, step))
                return false;
        } else if (*budget == 0) {
            comm->stirred = true;
            return false;
        } else {
            size_t done = lane->adder.step == step ? lane->adder.sink.taken : 0;
            lane->adder.step = NULL;
            mrc_step_compute(&comm->schedule, step, done, comm->topology.size);
            comm->bytes_added_on_arrival += done;
            *budget = mrc_sub_sat(*budget, step->to.size - done);
            comm->progress_at = comm->hub->now;
        }
    }
    return true;
}

static bool advance_all(struct mrc_comm *comm, size_t *budget) {
    bool finished = advance(comm, MRC_PROLOGUE, budget);
    if (!finished)
        return false;
    for (unsigned lane = 0; lane < MRC_LANES; lane++)
        finished &= advance(comm, lane, budget);
    return finished && advance(comm, MRC_EPILOGUE, budget);
}

static void begin(struct mrc_comm *comm, struct mrc_call *call) {
    struct mrc_words why, activity;
    comm->begun_at = comm->progress_at = comm->hub->now;
    mrc_comm_begin(comm, call);
    if (!mrc_call_plan(call, &comm->topology, &comm->schedule)) {
        mrc_say(&why, 0, "%s failed on %s: out of memory", mrc_comm_activity(comm, &activity),
                mrc_comm_own_name(comm));
        mrc_comm_fail(comm, MRC_E_FAILED, MRC_NO_RANK, why.text);
    }
    /* All the links that it will need are made together. */
    for (unsigned lane = 0; lane < MRC_ALL_LANES; lane++) {
        const struct mrc_lane *plan = &comm->schedule.lanes[lane];
        comm->lanes[lane].next = 0;
        for (size_t index = 0; index < plan->count; index++)
            if (plan->steps[index].kind == MRC_STEP_SEND || plan->steps[index].kind == MRC_STEP_RECEIVE)
                mrc_comm_reach(comm, plan->steps[index].peer);
    }
}

/* Its sends are over too, since the process may end next. */
static void finish(struct mrc_comm *comm) {
    free(MRC_CONTAINER(mrc_list_pop(&comm->queue), struct mrc_call, queue));
    mrc_schedule_trim(&comm->schedule, false);
    comm->succeeded++;
    comm->settled = comm->succeeded + 1;
    comm->hub->changes++;
}

static void blame(struct mrc_comm *comm) {
    struct mrc_words why, activity;
    uint32_t rank = comm->culprit;
    int status = mrc_comm_explain(comm, &rank, mrc_comm_activity(comm, &activity), &why);
    mrc_comm_fail(comm, status, status == MRC_E_PEER_LOST ? rank : MRC_NO_RANK, why.text);
}

void mrc_comm_execute(struct mrc_comm *comm, size_t budget) {
    while (comm->status == MRC_OK && comm->culprit == MRC_NO_RANK && !mrc_list_empty(&comm->queue)) {
        if (!mrc_comm_current(comm))
            begin(comm, MRC_CONTAINER(comm->queue.next, struct mrc_call, queue));
        mrc_comm_check_absent(comm);
        if (comm->status != MRC_OK || !advance_all(comm, &budget))
            break;
        finish(comm);
    }
    if (comm->status != MRC_OK || comm->culprit == MRC_NO_RANK)
        return;
    mrc_comm_check_absent(comm);
    if (mrc_comm_has_ended(comm, comm->culprit))
        blame(comm);
}

unsigned mrc_comm_awaited(const struct mrc_comm *comm, uint32_t ranks[MRC_ALL_LANES]) {
    unsigned count = 0;
    for (unsigned index = 0; index < MRC_LANES && mrc_comm_current(comm); index++) {
        const struct mrc_comm_lane *lane = &comm->lanes[index];
        if (lane->next == comm->schedule.lanes[index].count ||
            comm->lanes[MRC_PROLOGUE].next < comm->schedule.lanes[MRC_PROLOGUE].count)
            continue;
        const struct mrc_step *step = &comm->schedule.lanes[index].steps[lane->next];
        if (step->kind == MRC_STEP_WAIT)
            step = lane->transfers[step->transfer].step;
        if (step->kind == MRC_STEP_SEND || step->kind == MRC_STEP_RECEIVE)
            ranks[count++] = step->peer;
    }
    return count;
}
