#include "coll/sim/job.h"

#include "coll/comm.h"
#include "sim/application.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    GROUP_ID = 1,
    NUMBER_SIZE = 12
};

static const uint64_t GRID = MRC_MILLISECOND; /* on which timers fall, so that many share each stop */

struct rank {
    struct mrc_sim_job *job;
    struct mrc_hub hub;
    struct mrc_comm *comm;
    uint64_t settled_ns, deadline;
    bool has_work;
};

struct mrc_sim_job {
    struct mrc_sim *sim;
    uint32_t size, working;
    uint64_t horizon; /* of the simulator's present run */
    struct rank ranks[];
};

struct request {
    struct mrc_op op;
    struct mrc_hub_op *origin;
};

static uint32_t host_of(const struct rank *rank) {
    return (uint32_t)(rank - rank->job->ranks);
}

static void finish(struct request *request) {
    struct mrc_connection_info info;
    int status = request->op.status;
    mrc_conn_get_info(request->origin->conn->handle, &info);
    bool lost = info.close_reason >= MRC_END_SILENT && info.close_reason <= MRC_END_RESET;
    if (status < MRC_OK && request->op.kind == MRC_OP_OPENED)
        status = MRC_E_CONNECT;
    else if (status == MRC_E_CLOSED && lost)
        status = MRC_E_PEER_LOST;
    mrc_hub_finish(request->origin, status, request->op.size, NULL);
    free(request);
}

static void post(struct mrc_hub_op *origin, struct mrc_op op) {
    struct request *request = malloc(sizeof *request);
    if (!request) {
        mrc_hub_finish(origin, MRC_E_MEMORY, 0, NULL);
        return;
    }
    *request = (struct request){op, origin};
    request->op.user = 1;
    if (mrc_conn_post(origin->conn->handle, &request->op) != MRC_OK)
        finish(request);
}

static void dial(void *owner, struct mrc_hub_op *op, const char *address) {
    struct mrc_sim *sim = ((struct rank *)owner)->job->sim;
    struct mrc_conn *connection;
    if (mrc_sim_connect(sim, host_of(owner), (uint32_t)strtoul(address, NULL, 10),
                        mrc_sim_get_config(sim)->engine.peer_timeout_ns, &connection) != MRC_OK) {
        mrc_hub_finish(op, MRC_E_MEMORY, 0, NULL);
        return;
    }
    op->conn->handle = connection;
    post(op, (struct mrc_op){.kind = MRC_OP_OPENED});
}

static void send_message(void *owner, struct mrc_hub_op *op, const void *data, size_t size, uint64_t tag) {
    (void)owner;
    post(op, (struct mrc_op){.kind = MRC_OP_SEND, .data = (void *)data, .size = size, .tag = tag});
}

static void receive(void *owner, struct mrc_hub_op *op, void *data, size_t size, uint64_t tag) {
    (void)owner;
    post(op, (struct mrc_op){.kind = MRC_OP_RECEIVE_INTO, .data = data, .size = size, .tag = tag});
}

static void close_connection(void *owner, struct mrc_hub_op *op) {
    mrc_conn_close(op->conn->handle,
                   mrc_sim_get_config(((struct rank *)owner)->job->sim)->engine.peer_timeout_ns);
    post(op, (struct mrc_op){.kind = MRC_OP_CLOSED});
}

static void abort_connection(void *owner, void *handle) {
    (void)owner;
    mrc_conn_close(handle, 0);
}

static void release(void *owner, void *handle) {
    (void)owner;
    mrc_conn_release(handle);
}

static uint64_t bytes_moved(void *owner, void *handle) {
    struct mrc_connection_stats stats;
    (void)owner;
    mrc_conn_get_stats(handle, &stats, NULL, NULL);
    return stats.bytes_acknowledged + stats.bytes_received;
}

static const struct mrc_hub_driver driver = {
    dial, send_message, receive, close_connection, abort_connection, release, bytes_moved};

static void review(struct rank *rank) {
    struct mrc_sim_job *job = rank->job;
    const struct mrc_comm *comm = rank->comm;
    bool had_work = rank->has_work;
    rank->has_work = comm->settled <= comm->posted || (comm->leaving && mrc_linked(&comm->member));
    job->working += (uint32_t)(rank->has_work - had_work);
    if (had_work && !rank->has_work)
        rank->settled_ns = mrc_sim_now(job->sim);
    rank->deadline = (mrc_min(mrc_hub_deadline(&rank->hub), MRC_NEVER / 2) / GRID + 1) * GRID;
    if ((had_work && !job->working) || rank->deadline < job->horizon)
        mrc_sim_stop(job->sim, MRC_SIM_STOPPED);
}

static void run(struct rank *rank) {
    struct mrc_sim *sim = rank->job->sim;
    struct mrc_engine *engine = mrc_sim_engine(sim, host_of(rank));
    bool any;
    do {
        mrc_hub_run(&rank->hub, mrc_sim_now(sim), SIZE_MAX);
        any = mrc_engine_run_deferred(engine);
        for (struct mrc_op *op; (op = mrc_engine_take_finished(engine)); any = true)
            finish(MRC_CONTAINER(op, struct request, op));
    } while (any || mrc_hub_deadline(&rank->hub) <= rank->hub.now);
}

static void take_turn(void *owner, uint32_t host) {
    struct mrc_sim_job *job = owner;
    if (host >= job->size)
        return;
    struct rank *rank = &job->ranks[host];
    rank->hub.now = mrc_sim_now(job->sim);
    for (struct mrc_conn *connection; (connection = mrc_engine_accept(mrc_sim_engine(job->sim, host)));)
        mrc_hub_accept(&rank->hub, connection);
    run(rank);
    review(rank);
}

static void stir(struct rank *rank) {
    rank->job->horizon = 0;
    rank->job->working += !rank->has_work;
    rank->has_work = true;
    mrc_sim_wake(rank->job->sim, host_of(rank));
}

struct mrc_sim_job *mrc_sim_job_create(struct mrc_sim *sim, uint32_t ranks, const uint32_t *hosts) {
    MRC_ASSERT(ranks && ranks <= mrc_min(MRC_MAX_RANKS, mrc_sim_get_config(sim)->hosts));
    struct mrc_sim_job *job = calloc(1, sizeof *job + ranks * sizeof *job->ranks);
    if (!job)
        return NULL;
    struct mrc_member members[MRC_MAX_RANKS];
    char numbers[MRC_MAX_RANKS][2][NUMBER_SIZE];
    for (uint32_t index = 0; index < ranks; index++) {
        snprintf(numbers[index][0], NUMBER_SIZE, "%u", index);
        snprintf(numbers[index][1], NUMBER_SIZE, "%u", hosts ? hosts[index] : index);
        members[index] = (struct mrc_member){numbers[index][0], numbers[index][1]};
    }
    for (job->sim = sim; job->size < ranks; job->size++) {
        struct rank *rank = &job->ranks[job->size];
        rank->job = job;
        mrc_hub_init(&rank->hub, &driver, rank, mrc_sim_now(sim));
        if (!(rank->comm = mrc_comm_create(&rank->hub, GROUP_ID, job->size, members, ranks, 0))) {
            mrc_sim_job_destroy(job);
            return NULL;
        }
        stir(rank);
    }
    mrc_sim_set_application(sim, take_turn, job);
    return job;
}

void mrc_sim_job_destroy(struct mrc_sim_job *job) {
    mrc_sim_set_application(job->sim, NULL, NULL);
    for (struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
        mrc_comm_fail(rank->comm, MRC_E_CLOSED, MRC_NO_RANK, "the job has ended");
        mrc_comm_leave(rank->comm);
        mrc_hub_clear(&rank->hub);
        mrc_engine_halt(mrc_sim_engine(job->sim, host_of(rank)));
        run(rank);
        mrc_comm_free(rank->comm);
        MRC_ASSERT(rank->hub.conn_count == 0);
    }
    free(job);
}

int mrc_sim_job_post(struct mrc_sim_job *job, uint32_t rank, const struct mrc_collective *collective) {
    MRC_ASSERT(rank < job->size);
    stir(&job->ranks[rank]);
    return mrc_comm_post(job->ranks[rank].comm, collective, &(uint64_t){0}, &(struct mrc_words){""});
}

void mrc_sim_job_leave(struct mrc_sim_job *job, uint32_t rank) {
    MRC_ASSERT(rank < job->size);
    stir(&job->ranks[rank]);
    mrc_comm_leave(job->ranks[rank].comm);
}

/* The simulator has timers only for engines, so it is run from one rank's deadline to the next. */
enum mrc_sim_outcome mrc_sim_job_run(struct mrc_sim_job *job, uint64_t until_ns) {
    for (bool had_work = job->working; mrc_sim_now(job->sim) < until_ns;) {
        job->horizon = until_ns;
        for (struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
            if (rank->deadline > mrc_sim_now(job->sim))
                job->horizon = mrc_min(job->horizon, rank->deadline);
            else
                mrc_sim_wake(job->sim, host_of(rank));
        }
        if (mrc_sim_run(job->sim, job->horizon, UINT64_MAX) == MRC_SIM_NO_MEMORY)
            return MRC_SIM_NO_MEMORY;
        if (had_work && !job->working)
            return MRC_SIM_STOPPED;
    }
    return MRC_SIM_REACHED;
}

struct mrc_sim_rank mrc_sim_job_get_rank(const struct mrc_sim_job *job, uint32_t index) {
    MRC_ASSERT(index < job->size);
    const struct rank *rank = &job->ranks[index];
    return (struct mrc_sim_rank){rank->has_work ? MRC_PENDING : rank->comm->status, rank->comm->failure.text,
                                 rank->settled_ns, mrc_comm_get_stats(rank->comm)};
}
