/* The connections of one endpoint's groups, without I/O. Threads and the simulator both drive it through
 * here.
 *
 * A driver gives it each new connection and each outcome, and then calls mrc_hub_run, as it does at
 * mrc_hub_deadline. It is not thread-safe. */
#ifndef MRC_COLL_HUB_H
#define MRC_COLL_HUB_H

#include "coll/words.h"
#include "util/list.h"

enum {
    MRC_CONTROL_TAG = 0,
    MRC_GROUP_VERSION = 2,
    MRC_MAX_UNCLAIMED = 4096, /* connections that are no group's yet; the oldest makes room */
    MRC_CLOSED_IDS = 4096     /* how many closed groups are remembered */
};

/* A greeting starts with a zero, and any other record with one of these. */
enum mrc_control_type {
    MRC_CONTROL_WELCOME = 1,
    MRC_CONTROL_CALLS,
    MRC_CONTROL_CLOSING,
    MRC_CONTROL_LEFT,
    MRC_CONTROL_FAILURE,
    MRC_CONTROL_LOSS,
    MRC_CONTROL_RETIRE,
    MRC_CONTROL_RETIRED,
    MRC_CONTROL_KEEP
};

struct mrc_hub_op {
    struct mrc_list finished;
    struct mrc_hub_conn *conn;
    void (*then)(struct mrc_hub_op *op);
    int status, outcome;   /* the status is pending until just before `then` */
    uint64_t size;         /* of a message that was received, or did not fit */
    struct mrc_sink *sink; /* or NULL; a driver may give it a receive's first bytes */
    char *words;           /* for an error, while `then` runs; or NULL */
};

/* Each call with an op leads to one mrc_hub_finish, which may come before it returns. */
struct mrc_hub_driver {
    /* Sets the connection's `handle`, if it gets that far. A refusal that will not change is MRC_E_ACCESS. */
    void (*dial)(void *owner, struct mrc_hub_op *op, const char *address);
    void (*send)(void *owner, struct mrc_hub_op *op, const void *data, size_t size, uint64_t tag);
    void (*receive)(void *owner, struct mrc_hub_op *op, void *data, size_t size, uint64_t tag);
    void (*close)(void *owner, struct mrc_hub_op *op);
    void (*abort)(void *owner, void *handle);
    void (*release)(void *owner, void *handle);
    uint64_t (*bytes_moved)(void *owner, void *handle);
};

struct mrc_hub_conn {
    struct mrc_hub *hub;
    void *handle;
    struct mrc_comm *comm; /* while it is one of its links */
    struct mrc_list unclaimed;
    uint64_t id; /* these three are as its greeting says */
    uint32_t rank, ranks;
    uint32_t pending, records_pending;
    bool parked; /* for a group that has yet to be made */
    bool discarded;
    struct mrc_hub_op reader,
        closer; /* the first dials, and then receives records until the connection ends */
    uint8_t record[MRC_MAX_GREETING];
};

struct mrc_hub {
    const struct mrc_hub_driver *driver;
    void *owner;
    uint64_t now, accepted_at;
    struct mrc_list comms, finished, unclaimed, guests;
    size_t conn_count, op_count, ungreeted;
    size_t unclaimed_count; /* with the guests */
    uint64_t changes;       /* moves on whenever a wait may be over */
    uint64_t closed_ids[MRC_CLOSED_IDS], closed_count;
};

void mrc_hub_init(struct mrc_hub *hub, const struct mrc_hub_driver *driver, void *owner, uint64_t now);

/* Aborts the connections that are no group's. Once all groups are freed too, `conn_count` falls to 0. */
void mrc_hub_clear(struct mrc_hub *hub);

void mrc_hub_accept(struct mrc_hub *hub, void *handle);
void mrc_hub_finish(struct mrc_hub_op *op, int status, uint64_t size, const char *words);

/* Does all that is due, but copies and reduces only about `budget` bytes. */
void mrc_hub_run(struct mrc_hub *hub, uint64_t now, size_t budget);

/* 0 if there is more to do already. */
uint64_t mrc_hub_deadline(const struct mrc_hub *hub);

/* Whether anybody may be waiting for an outcome. Otherwise they can be looked for now and then. */
bool mrc_hub_is_busy(const struct mrc_hub *hub);

/* Hands over the oldest connection whose greeting is no group's, or returns NULL. */
void *mrc_hub_take_guest(struct mrc_hub *hub, void *greeting, size_t *size);

/* ---- For groups ---- */

/* NULL if out of memory. */
struct mrc_hub_conn *mrc_hub_conn_create(struct mrc_hub *hub);

/* Readies an op for the driver. */
struct mrc_hub_op *mrc_hub_start(struct mrc_hub_op *op, struct mrc_hub_conn *conn,
                                 void (*then)(struct mrc_hub_op *));

/* Receives the next record. The connection's group gets each, and finally the error that ends them. */
void mrc_hub_read(struct mrc_hub_conn *conn);

/* Sends a copy. If there is no memory for it, the connection is aborted. */
void mrc_hub_tell(struct mrc_hub_conn *conn, const void *record, size_t size);
void mrc_hub_greet(struct mrc_hub_conn *conn, uint64_t id, uint32_t rank, uint32_t ranks);

void mrc_hub_abort(struct mrc_hub_conn *conn);
void mrc_hub_close(struct mrc_hub_conn *conn);

/* Takes it from its group, and frees it when it has ended. It may be gone when this returns. */
void mrc_hub_discard(struct mrc_hub_conn *conn);

/* Adds a group, and gives it the connections that have come for it. */
void mrc_hub_add(struct mrc_hub *hub, struct mrc_comm *comm);

/* With `for_good`, whoever dials that group later is told that this rank has left it. */
void mrc_hub_remove(struct mrc_hub *hub, struct mrc_comm *comm, bool for_good);

#endif
