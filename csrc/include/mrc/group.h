/* Collectives among the ranks of a group, over <mrc/transport.h>, whose conventions hold here too. The cause
 * of a failed call is in mrc_group_last_error.
 *
 * Every rank makes the same calls in the same order. They run in that order, whether or not anybody waits.
 * The first failure ends the group on every rank. Results are the same bits on every rank and in every run
 * with the same ranks on the same hosts. All ranks run one release, on hosts of one byte order. */
#ifndef MRC_GROUP_H
#define MRC_GROUP_H

#include <mrc/transport.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct mrc_group_context mrc_group_context;
typedef struct mrc_group mrc_group;

enum mrc_group_constant {
    MRC_MAX_RANKS = 1024,
    MRC_MAX_QUEUED = 65536, /* unfinished collectives of one group */
    MRC_MAX_GREETING = 4096,
    MRC_GREETING_TAG = 1,
    MRC_GROUP_TEXT_SIZE = 1536
};

/* Beside those of mrc_status. */
enum mrc_group_status {
    MRC_E_MISMATCH = -64, /* the ranks' calls differ */
    MRC_E_TIMEOUT = -65,  /* a collective reached its own timeout */
    MRC_E_FAILED = -66    /* a rank failed in some other way */
};

/* The cause of this thread's latest failed call of this header, valid until its next. */
const char *mrc_group_last_error(void);

/* ---- Contexts ---- */

/* Starts the threads that serve any number of groups on a listening endpoint. From now on it accepts all of
 * the endpoint's connections. Release it before closing the endpoint. */
int mrc_group_context_create(mrc_endpoint *endpoint, mrc_group_context **context);

/* Aborts those of its groups that are still open. NULL is allowed. */
void mrc_group_context_release(mrc_group_context *context);

/* The next connection that is no group's, or MRC_PENDING. Its dialler has sent a message with
 * MRC_GREETING_TAG that does not start with a zero byte. `greeting` has room for MRC_MAX_GREETING bytes. */
int mrc_group_context_accept(mrc_group_context *context, int64_t timeout_ns, mrc_connection **connection,
                             void *greeting, size_t *size);

/* ---- Groups ---- */

struct mrc_member {
    const char *address; /* for mrc_connect */
    const char *host;    /* equal for the ranks of one host; with NULL, the address up to its first port */
};

/* Starts connecting to a few of the others, and returns at once. All ranks give the same `id` and hosts. An
 * `id` serves one group, but an attempt that finished no collective may be repeated. A rank that does not
 * answer is tried again until `connect_timeout_ns` has passed; with 0, all are known to listen, and such a
 * rank is lost. */
int mrc_group_create(mrc_group_context *context, uint64_t id, uint32_t rank, const struct mrc_member *members,
                     uint32_t size, int64_t connect_timeout_ns, mrc_group **group);

/* What errors call a rank, in place of "rank N". */
int mrc_group_set_name(mrc_group *group, uint32_t rank, const char *name);

/* MRC_OK once the collective with this number has succeeded, MRC_PENDING if the time is up, or the group's
 * failure. Unless it is pending, its buffers are free. Number 0 is the joining. The waiting thread does the
 * group's work meanwhile, and a signal does not end the wait. */
int mrc_group_wait(mrc_group *group, uint64_t number, int64_t timeout_ns);

/* Fails the group on every rank, unless it has failed already. `status` is MRC_E_FAILED, MRC_E_TIMEOUT,
 * MRC_E_CONNECT, MRC_E_CLOSED or MRC_E_PEER_LOST. No buffer is in use when this returns. */
int mrc_group_fail(mrc_group *group, int status, const char *cause);

/* Says that this rank is about to close. A collective now fails once nothing has moved for `patience_ns`, or
 * with 0 at once. The least that has been given holds. */
int mrc_group_drain(mrc_group *group, int64_t patience_ns);

/* Finishes this rank's collectives and leaves, without waiting for the others to. MRC_PENDING if the time is
 * up; call it again. Returns, once, a failure that no wait has returned. */
int mrc_group_close(mrc_group *group, int64_t timeout_ns);

/* Abandons what is unfinished, and reports on stderr a failure that no call has returned. NULL is allowed. */
void mrc_group_release(mrc_group *group);

/* ---- Collectives ---- */

enum mrc_type {
    MRC_BYTE, /* for anything that is not reduced */
    MRC_BOOL,
    MRC_INT8,
    MRC_UINT8,
    MRC_INT16,
    MRC_UINT16,
    MRC_INT32,
    MRC_UINT32,
    MRC_INT64,
    MRC_UINT64,
    MRC_FLOAT16,
    MRC_BFLOAT16,
    MRC_FLOAT32,
    MRC_FLOAT64,
    MRC_LONGDOUBLE,
    MRC_COMPLEX32,
    MRC_COMPLEX64,
    MRC_COMPLEX128,
    MRC_CLONGDOUBLE,
    MRC_FLOAT8_E4M3FN,
    MRC_FLOAT8_E5M2,
    MRC_FLOAT8_E4M3FNUZ,
    MRC_FLOAT8_E5M2FNUZ,
    MRC_FLOAT8_E4M3B11FNUZ,
    MRC_FLOAT8_E4M3,
    MRC_FLOAT8_E3M4,
    MRC_FLOAT8_E8M0FNU
};

/* Sums and products are in the type itself, and integers wrap. An average never overflows, and of integers it
 * is rounded towards zero. A NaN wins MRC_MIN and MRC_MAX. */
enum mrc_reduce_op {
    MRC_SUM,
    MRC_AVG,
    MRC_PROD,
    MRC_MIN,
    MRC_MAX,
    MRC_BAND,
    MRC_BOR,
    MRC_BXOR
};

/* Each queues a collective, and sets `number` for mrc_group_wait. With NULL they wait themselves. `count` is
 * in elements, and is one rank's part where a buffer has a part for each. Sources may overlap targets. */
int mrc_group_barrier(mrc_group *group, uint64_t *number);
int mrc_group_all_reduce(mrc_group *group, void *data, size_t count, enum mrc_type type,
                         enum mrc_reduce_op op, uint64_t *number);
int mrc_group_broadcast(mrc_group *group, void *data, size_t count, enum mrc_type type, uint32_t root,
                        uint64_t *number);
int mrc_group_reduce(mrc_group *group, void *data, size_t count, enum mrc_type type, enum mrc_reduce_op op,
                     uint32_t root, uint64_t *number);
int mrc_group_reduce_scatter(mrc_group *group, const void *parts, void *own, size_t count, enum mrc_type type,
                             enum mrc_reduce_op op, uint64_t *number);
int mrc_group_all_gather(mrc_group *group, const void *own, void *parts, size_t count, enum mrc_type type,
                         uint64_t *number);
int mrc_group_gather(mrc_group *group, const void *own, void *parts, size_t count, enum mrc_type type,
                     uint32_t root, uint64_t *number);
int mrc_group_scatter(mrc_group *group, const void *parts, void *own, size_t count, enum mrc_type type,
                      uint32_t root, uint64_t *number);
int mrc_group_all_to_all(mrc_group *group, const void *sources, void *targets, size_t count,
                         enum mrc_type type, uint64_t *number);

enum mrc_collective_kind {
    MRC_BARRIER,
    MRC_ALL_REDUCE,     /* `own`, in place */
    MRC_BROADCAST,      /* the same */
    MRC_REDUCE,         /* the same, but only the root's changes */
    MRC_REDUCE_SCATTER, /* `sources` to `own` */
    MRC_ALL_GATHER,     /* `own` to `targets` */
    MRC_GATHER,         /* `own` to the root's `targets`, which are of one size */
    MRC_SCATTER,        /* the root's `sources`, of one size, to `own` */
    MRC_ALL_TO_ALL      /* `sources` to `targets` */
};

enum mrc_algorithm {
    MRC_BY_SIZE,
    MRC_FEWEST_STEPS,
    MRC_FEWEST_BYTES
};

struct mrc_part {
    void *data;
    size_t size; /* in bytes */
};

/* Any collective, with parts that may lie apart and differ in size. Zero is each field's default. */
struct mrc_collective {
    enum mrc_collective_kind kind;
    enum mrc_type type;
    enum mrc_reduce_op op;
    enum mrc_algorithm algorithm;
    uint32_t root;
    bool swapped; /* the numbers are in the other byte order */
    bool uneven;  /* not every rank's parts of an all_to_all need be of one size */
    struct mrc_part own;
    const struct mrc_part *sources, *targets; /* one for each rank; targets do not overlap each other */
    size_t chunk_size;                        /* the most bytes that a ring or chain reduces at once */
    uint64_t timeout_ns;                      /* from when its turn comes; reaching it fails the group */
    const char *description;                  /* for errors; the ranks must agree on it too */
};

int mrc_group_post(mrc_group *group, const struct mrc_collective *collective, size_t size, uint64_t *number);

/* ---- Messages between two ranks ---- */

/* Lends the connection to a rank until the group's release, and makes it if need be. MRC_PENDING if the time
 * is up. Tags from 2 to 2^63 - 1 are the program's. The group ends it when it fails or closes. */
int mrc_group_connect(mrc_group *group, uint32_t rank, int64_t timeout_ns, mrc_connection **connection);

/* For work that failed because that connection ended or could not be made: returns the real cause, as a
 * collective would that is described as `during`. The rank may only have left because another was lost. */
int mrc_group_explain(mrc_group *group, uint32_t rank, const char *during);

/* Tells every rank that a lost one was needed, without failing the group. Only the first is passed on. */
int mrc_group_announce_loss(mrc_group *group, const char *cause);

/* MRC_E_PEER_LOST, with the cause that some rank has announced, or else MRC_OK. */
int mrc_group_get_loss(mrc_group *group);

/* ---- State ---- */

enum mrc_rank_state {
    MRC_RANK_PRESENT, /* for all that this rank knows */
    MRC_RANK_AWAITED, /* its connection is being made */
    MRC_RANK_CLOSING,
    MRC_RANK_LEFT,
    MRC_RANK_LOST
};

/* One of those, or an error. */
int mrc_group_get_rank_state(mrc_group *group, uint32_t rank);

/* The group's failure, or MRC_OK. */
int mrc_group_get_failure(mrc_group *group);

struct mrc_group_stats {
    uint64_t posted, succeeded;                          /* collectives */
    uint64_t messages_sent, bytes_sent, bytes_sent_away; /* by them; the last is to other hosts */
    uint32_t rank, size, connections;
    bool differed_at_close;          /* the failure was found in a closing rank's last calls */
    uint64_t bytes_added_on_arrival; /* reduced straight from shared memory */
};

int mrc_group_get_stats(mrc_group *group, struct mrc_group_stats *stats, size_t size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
