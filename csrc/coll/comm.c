#include "coll/comm.h"

#include <stdio.h>
#include <stdlib.h>

static const uint64_t BUSY_TICK = 50 * MRC_MILLISECOND;
static const uint64_t IDLE_TICK = 5 * MRC_SECOND;
static const uint64_t TELLING_TIME = MRC_SECOND;

static void free_memory(struct mrc_comm *comm) {
    for (struct mrc_comm_link *link = comm->links; link < comm->links + comm->topology.size; link++) {
        free(link->address);
        free(link->cause);
        free(link->ahead);
    }
    free(comm);
}

struct mrc_comm *mrc_comm_create(struct mrc_hub *hub, uint64_t id, uint32_t rank,
                                 const struct mrc_member *members, uint32_t size,
                                 uint64_t connect_timeout_ns) {
    struct mrc_comm *comm = calloc(1, sizeof *comm + size * sizeof *comm->links);
    if (!comm)
        return NULL;
    comm->hub = hub;
    comm->id = id;
    comm->connect_until = connect_timeout_ns ? hub->now + mrc_min(connect_timeout_ns, MRC_NEVER / 2) : 0;
    comm->culprit = comm->lost = comm->leaver = comm->blamed = MRC_NO_RANK;
    comm->patience = comm->leaver_calls = MRC_NEVER;
    mrc_list_init(&comm->queue);
    mrc_topology_init(&comm->topology, rank, members, size);
    for (uint32_t each = 0; each < size; each++) {
        snprintf(comm->links[each].name, MRC_NAME_SIZE, "rank %u", each);
        if (!(comm->links[each].address = strdup(members[each].address))) {
            free_memory(comm);
            return NULL;
        }
    }
    mrc_comm_watch_neighbours(comm);
    mrc_hub_add(hub, comm);
    return comm;
}

void mrc_comm_free(struct mrc_comm *comm) {
    MRC_ASSERT(!mrc_linked(&comm->member) && !comm->pending);
    for (struct mrc_comm_link *link = comm->links; link < comm->links + comm->topology.size; link++)
        if (link->conn)
            mrc_hub_discard(link->conn);
    free_memory(comm);
}

int mrc_comm_post(struct mrc_comm *comm, const struct mrc_collective *given, uint64_t *number,
                  struct mrc_words *why) {
    struct mrc_call *call;
    if (comm->leaving)
        return mrc_say(why, MRC_E_CLOSED, "the group is closed");
    if (comm->phase != MRC_COMM_OVER && comm->posted - comm->succeeded == MRC_MAX_QUEUED)
        return mrc_say(why, MRC_E_LIMIT, "%d collectives are already queued; wait for some of them",
                       MRC_MAX_QUEUED);
    int status = mrc_call_create(given, &comm->topology, &call, why);
    if (status != MRC_OK)
        return status;
    mrc_link_before(&comm->queue, &call->queue);
    *number = ++comm->posted;
    comm->stirred = true;
    return MRC_OK;
}

static void start_telling(struct mrc_comm *comm) {
    comm->phase = MRC_COMM_TELLING;
    comm->telling_until = comm->hub->now + TELLING_TIME;
    comm->stirred = true;
}

static void fail(struct mrc_comm *comm, int status, uint32_t blamed, const char *cause, uint32_t source) {
    if (comm->status != MRC_OK || comm->phase == MRC_COMM_OVER)
        return;
    mrc_say(&comm->failure, status, "%s", cause);
    comm->blamed = blamed;
    comm->failed_here = source == MRC_NO_RANK;
    comm->status = status;
    comm->hub->changes++;
    if (comm->phase == MRC_COMM_ENDING)
        return;
    uint8_t record[MRC_MAX_GREETING];
    mrc_comm_tell_all(comm, record, mrc_comm_write_failure(comm, record), source, blamed);
    start_telling(comm);
}

void mrc_comm_fail(struct mrc_comm *comm, int status, uint32_t blamed, const char *cause) {
    fail(comm, status, blamed, cause, MRC_NO_RANK);
}

void mrc_comm_pass_on_failure(struct mrc_comm *comm, int status, uint32_t blamed, const char *cause,
                              uint32_t source) {
    fail(comm, status, blamed, cause, source);
}

void mrc_comm_drain(struct mrc_comm *comm, uint64_t patience_ns) {
    if (comm->patience == MRC_NEVER && patience_ns && comm->phase <= MRC_COMM_RUNNING)
        mrc_comm_tell_all(comm, &(uint8_t){MRC_CONTROL_CLOSING}, 1, MRC_NO_RANK, MRC_NO_RANK);
    if (comm->patience == MRC_NEVER)
        comm->drained_at = comm->hub->now;
    comm->patience = mrc_min(comm->patience, mrc_min(patience_ns, MRC_NEVER / 2));
    comm->tick_at = 0;
}

void mrc_comm_leave(struct mrc_comm *comm) {
    comm->leaving = comm->stirred = true;
}

/* It tells before it closes, and reads until the end, so of two ranks that leave together one at least sees
 * that their calls differed. */
static void say_farewell(struct mrc_comm *comm) {
    uint8_t record[MRC_MAX_GREETING];
    mrc_comm_tell_all(comm, record, mrc_comm_write_calls(comm, MRC_CONTROL_LEFT, record), MRC_NO_RANK,
                      MRC_NO_RANK);
    start_telling(comm);
}

static void settle(struct mrc_comm *comm) {
    for (struct mrc_list *link; (link = mrc_list_pop(&comm->queue));)
        free(MRC_CONTAINER(link, struct mrc_call, queue));
    mrc_schedule_trim(&comm->schedule, true);
    comm->phase = MRC_COMM_OVER;
    comm->settled = comm->posted + 1;
    comm->hub->changes++;
    /* An attempt that came to nothing may be made again under its id. */
    if (comm->leaving)
        mrc_hub_remove(comm->hub, comm, comm->succeeded > 0);
}

static bool may_leave(const struct mrc_comm *comm) {
    return comm->leaving && mrc_list_empty(&comm->queue) && comm->phase <= MRC_COMM_RUNNING;
}

void mrc_comm_run(struct mrc_comm *comm, size_t budget) {
    uint64_t now = comm->hub->now;
    bool ticks = now >= comm->tick_at;
    comm->stirred = false;
    if (ticks) {
        comm->tick_at = now + IDLE_TICK;
        mrc_comm_tend_links(comm);
    }
    if (comm->phase == MRC_COMM_JOINING && !comm->unjoined) {
        comm->phase = MRC_COMM_RUNNING;
        comm->joined = true;
        comm->settled = 1;
        comm->hub->changes++;
    }
    if (comm->phase == MRC_COMM_RUNNING)
        mrc_comm_execute(comm, budget);
    if (ticks && comm->phase <= MRC_COMM_RUNNING && !mrc_list_empty(&comm->queue))
        mrc_comm_check_stall(comm);
    if (may_leave(comm))
        say_farewell(comm);
    if (comm->phase == MRC_COMM_TELLING && (!comm->records_pending || now >= comm->telling_until)) {
        comm->phase = MRC_COMM_ENDING;
        mrc_comm_end_links(comm, comm->status == MRC_OK);
    }
    if (comm->phase >= MRC_COMM_ENDING && !comm->pending)
        settle(comm);
    if (mrc_comm_is_busy(comm))
        mrc_comm_tick_by(comm, now + BUSY_TICK);
}

bool mrc_comm_is_busy(const struct mrc_comm *comm) {
    if (comm->phase == MRC_COMM_RUNNING)
        return comm->stirred || comm->unopened || comm->culprit != MRC_NO_RANK ||
               !mrc_list_empty(&comm->queue);
    return comm->phase != MRC_COMM_OVER;
}

struct mrc_group_stats mrc_comm_get_stats(const struct mrc_comm *comm) {
    struct mrc_group_stats stats = {.rank = comm->topology.rank,
                                    .size = comm->topology.size,
                                    .posted = comm->posted,
                                    .succeeded = comm->succeeded,
                                    .messages_sent = comm->messages_sent,
                                    .bytes_sent = comm->bytes_sent,
                                    .bytes_sent_away = comm->bytes_sent_away,
                                    .bytes_added_on_arrival = comm->bytes_added_on_arrival,
                                    .differed_at_close = comm->differed_at_close};
    for (uint32_t rank = 0; rank < comm->topology.size; rank++)
        stats.connections += comm->links[rank].phase == MRC_LINK_OPEN;
    return stats;
}
