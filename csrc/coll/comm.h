/* A communicator: one rank's part of a group, without I/O.
 *
 * comm.c has its life, links.c its connections, executor.c runs its collectives, and monitor.c finds out why
 * one stalls and tells the other ranks. */
#ifndef MRC_COLL_COMM_H
#define MRC_COLL_COMM_H

#include "coll/call.h"
#include "coll/hub.h"

#include <stdatomic.h>

enum {
    MRC_NO_RANK = UINT16_MAX,
    MRC_NAME_SIZE = 48,
    MRC_REMEMBERED_CALLS = 4096,
    MRC_REPORTED_CALLS = 8
};

enum mrc_comm_phase {
    MRC_COMM_JOINING,
    MRC_COMM_RUNNING,
    MRC_COMM_TELLING, /* the others are given a moment to learn why its connections are about to end */
    MRC_COMM_ENDING,  /* until no transfer has a buffer */
    MRC_COMM_OVER
};

enum mrc_link_phase {
    MRC_LINK_NONE,
    MRC_LINK_WANTED, /* to be dialled at `time`, unless the peer does first */
    MRC_LINK_DIALLING,
    MRC_LINK_OPEN,
    MRC_LINK_RETIRING,
    MRC_LINK_ENDED /* at `time`, with all its records read. What had arrived can still be received */
};

/* A collective call. Numbers start at 1, and a tag is a digest of this call and all before it, so ranks that
 * disagree never take each other's data. */
struct mrc_comm_entry {
    uint64_t number, tag;
    char description[MRC_DESCRIPTION_SIZE];
};

struct mrc_comm_link {
    struct mrc_hub_conn *conn;
    char *address;
    char *cause;                  /* of its ending, or NULL */
    struct mrc_comm_entry *ahead; /* MRC_REPORTED_CALLS of the peer's, until this rank has made them all */
    uint64_t time;                /* while it is open, when it was last used */
    uint64_t reported;            /* the collective of which the peer was last told */
    int status;                   /* of its ending */
    uint8_t phase;
    bool watched; /* it is made at the start and kept, so that the peer's loss is noticed */
    bool lent, closing, left;
    char name[MRC_NAME_SIZE];
};

struct mrc_comm_transfer {
    struct mrc_hub_op op;
    const struct mrc_step *step;
};

struct mrc_comm_lane {
    size_t next;
    struct mrc_adder adder;
    struct mrc_comm_transfer transfers[2 * MRC_WINDOW];
};

struct mrc_comm {
    struct mrc_hub *hub;
    struct mrc_list member;
    uint64_t id, connect_until, tick_at;
    uint8_t phase;
    bool stirred, joined;
    size_t pending, records_pending; /* ops on its links */
    struct mrc_topology topology;

    /* Collectives. The first in the queue is under way if `begun` is above `succeeded`. */
    struct mrc_list queue;
    uint64_t posted, begun;
    _Atomic uint64_t succeeded, settled; /* for any thread to read; the second counts joining, and failures */
    struct mrc_schedule schedule;
    struct mrc_comm_lane lanes[MRC_ALL_LANES];
    uint64_t begun_at, progress_at, bytes_moved;
    uint32_t culprit; /* a rank whose link has failed the collective, but may have records unread */
    uint64_t messages_sent, bytes_sent, bytes_sent_away, bytes_added_on_arrival;

    /* Links. */
    uint32_t unjoined,
        unopened;          /* watched links that are not open yet; any that are wanted or being dialled */
    uint32_t lost, leaver; /* the first rank that was lost, and the one that left with the fewest calls */
    uint64_t lost_after, leaver_calls;
    uint32_t ahead_count;

    /* Endings. */
    uint64_t patience, drained_at, telling_until;
    bool leaving, differed_at_close;
    _Atomic int status; /* the failure, which with `failure` and `blamed` never changes once it is set */
    struct mrc_words failure, loss;
    uint32_t blamed;
    bool failed_here;

    struct mrc_comm_entry history[MRC_REMEMBERED_CALLS];
    struct mrc_comm_link links[];
};

static inline struct mrc_call *mrc_comm_current(const struct mrc_comm *comm) {
    return comm->begun > comm->succeeded && !mrc_list_empty(&comm->queue)
               ? MRC_CONTAINER(comm->queue.next, struct mrc_call, queue)
               : NULL;
}

static inline const char *mrc_comm_own_name(const struct mrc_comm *comm) {
    return comm->links[comm->topology.rank].name;
}

static inline void mrc_comm_tick_by(struct mrc_comm *comm, uint64_t time) {
    comm->tick_at = mrc_min(comm->tick_at, time);
}

/* ---- comm.c. A driver runs the hub after any of these. ---- */

/* NULL if out of memory. The caller has checked the arguments. */
struct mrc_comm *mrc_comm_create(struct mrc_hub *hub, uint64_t id, uint32_t rank,
                                 const struct mrc_member *members, uint32_t size,
                                 uint64_t connect_timeout_ns);

/* Once it has left and is over. */
void mrc_comm_free(struct mrc_comm *comm);

/* A group that has failed takes the call, and fails it. */
int mrc_comm_post(struct mrc_comm *comm, const struct mrc_collective *given, uint64_t *number,
                  struct mrc_words *why);

/* Only the first failure is kept, which is the one that explains the rest. */
void mrc_comm_fail(struct mrc_comm *comm, int status, uint32_t blamed, const char *cause);

/* For a failure that has come as a record, on `source`. */
void mrc_comm_pass_on_failure(struct mrc_comm *comm, int status, uint32_t blamed, const char *cause,
                              uint32_t source);

void mrc_comm_drain(struct mrc_comm *comm, uint64_t patience_ns);
void mrc_comm_leave(struct mrc_comm *comm);

void mrc_comm_run(struct mrc_comm *comm, size_t budget);
bool mrc_comm_is_busy(const struct mrc_comm *comm);
struct mrc_group_stats mrc_comm_get_stats(const struct mrc_comm *comm);

/* ---- links.c ---- */

void mrc_comm_watch_neighbours(struct mrc_comm *comm);

/* Whether work can be posted to a rank, or would fail. If not, its link is on the way. */
bool mrc_comm_reach(struct mrc_comm *comm, uint32_t rank);

/* Whether it takes a connection that has come for it, which is then to be welcomed. */
bool mrc_comm_offer(struct mrc_comm *comm, struct mrc_hub_conn *conn);
void mrc_comm_welcome(struct mrc_comm *comm, struct mrc_hub_conn *conn);

/* A link's reader has finished. */
void mrc_comm_heard(struct mrc_comm *comm, struct mrc_hub_conn *conn);

/* Whether a link has ended, and it is no use waiting for another rank to tell why. */
bool mrc_comm_has_ended(const struct mrc_comm *comm, uint32_t rank);

void mrc_comm_tell_all(struct mrc_comm *comm, const void *record, size_t size, uint32_t except,
                       uint32_t also);
void mrc_comm_tend_links(struct mrc_comm *comm);
void mrc_comm_end_links(struct mrc_comm *comm, bool gracefully);

/* ---- executor.c ---- */

/* Starts, advances and finishes collectives. Leaves the communicator stirred if it ran out of budget. */
void mrc_comm_execute(struct mrc_comm *comm, size_t budget);

/* Lists the ranks that the collective is waiting for, one for each lane at most. */
unsigned mrc_comm_awaited(const struct mrc_comm *comm, uint32_t ranks[MRC_ALL_LANES]);

/* ---- monitor.c ---- */

/* Records the call whose turn has come. The group may fail by it. */
void mrc_comm_begin(struct mrc_comm *comm, const struct mrc_call *call);

/* "collective N, DESCRIPTION", or what else this rank is doing. */
const char *mrc_comm_activity(const struct mrc_comm *comm, struct mrc_words *room);

/* Why work failed on a link that has ended. Returns the status, and sets the rank that is to blame. */
int mrc_comm_explain(const struct mrc_comm *comm, uint32_t *rank, const char *during, struct mrc_words *why);

/* Fails the group if a rank is known never to finish the collective that is under way. */
void mrc_comm_check_absent(struct mrc_comm *comm);
void mrc_comm_check_stall(struct mrc_comm *comm);

/* False if it is no record of the monitor's, or is malformed. */
bool mrc_comm_read(struct mrc_comm *comm, uint32_t rank, const uint8_t *record, size_t size);

/* Each writes a record into MRC_MAX_GREETING bytes, and returns its size. */
size_t mrc_comm_write_calls(const struct mrc_comm *comm, enum mrc_control_type type, uint8_t *record);
size_t mrc_comm_write_failure(const struct mrc_comm *comm, uint8_t *record);

void mrc_comm_announce_loss(struct mrc_comm *comm, const char *cause);

#endif
