/* A group on simulated hosts, one rank on each, which runs the code that real ones do. cffi reads this file
 * too, so it holds no macros. */
#ifndef MRC_COLL_SIM_JOB_H
#define MRC_COLL_SIM_JOB_H

#include "sim/sim.h"

#include <mrc/group.h>

struct mrc_sim_job;

struct mrc_sim_rank {
    int status;          /* the group's failure, MRC_PENDING while it has work, or MRC_OK */
    const char *failure; /* it lasts as long as the job */
    uint64_t settled_ns; /* when it last ran out of work */
    struct mrc_group_stats stats;
};

/* Starts joining. Ranks with equal `hosts` are scheduled as if they shared one; it may be NULL. NULL if out
 * of memory. Destroy it before its simulator. */
struct mrc_sim_job *mrc_sim_job_create(struct mrc_sim *sim, uint32_t ranks, const uint32_t *hosts);
void mrc_sim_job_destroy(struct mrc_sim_job *job);

/* As mrc_group_post and mrc_group_close, without waiting. */
int mrc_sim_job_post(struct mrc_sim_job *job, uint32_t rank, const struct mrc_collective *collective);
void mrc_sim_job_leave(struct mrc_sim_job *job, uint32_t rank);

/* Stops early when the last rank that had work has none. */
enum mrc_sim_outcome mrc_sim_job_run(struct mrc_sim_job *job, uint64_t until_ns);

struct mrc_sim_rank mrc_sim_job_get_rank(const struct mrc_sim_job *job, uint32_t rank);

#endif
