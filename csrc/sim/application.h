/* What a program that runs on the simulated hosts needs, beyond sim.h. */
#ifndef MRC_SIM_APPLICATION_H
#define MRC_SIM_APPLICATION_H

#include "engine/engine.h"
#include "sim/sim.h"

/* Called in each turn of a host, after packets and timers and before it transmits. */
typedef void mrc_sim_application(void *owner, uint32_t host);

void mrc_sim_set_application(struct mrc_sim *sim, mrc_sim_application *application, void *owner);

/* A host's engine, with its clock set. Outside the host's turn, call mrc_sim_wake after giving it work. */
struct mrc_engine *mrc_sim_engine(struct mrc_sim *sim, uint32_t host);
void mrc_sim_wake(struct mrc_sim *sim, uint32_t host);

/* Dials the target's address on every plane. Results are those of mrc_engine_connect. */
int mrc_sim_connect(struct mrc_sim *sim, uint32_t source, uint32_t target, uint64_t timeout_ns,
                    struct mrc_conn **connection);

/* Makes mrc_sim_run return MRC_SIM_STOPPED or MRC_SIM_NO_MEMORY after the present event. */
void mrc_sim_stop(struct mrc_sim *sim, enum mrc_sim_outcome outcome);

const struct mrc_sim_config *mrc_sim_get_config(const struct mrc_sim *sim);

#endif
