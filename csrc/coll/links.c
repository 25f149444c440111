/* A communicator's connections, which are made when they are first needed.
 *
 * Either rank may dial, and uses the connection once it has been welcomed. If both do, the higher rank's
 * wins. The watched links join all ranks, so what one rank tells its links reaches them all. */
#include "coll/comm.h"

#include "util/bytes.h"

#include <stdlib.h>

enum {
    MESH = 8 /* in a group this small, every rank watches every other */
};

/* The lower rank lets the higher one dial, which saves a handshake, and which may be behind NAT. */
static const uint64_t COURTESY = 5 * MRC_MILLISECOND;
static const uint64_t COURTESY_AT_START = MRC_SECOND;
static const uint64_t REDIAL_PAUSE = 100 * MRC_MILLISECOND;
static const uint64_t RETIREMENT_AGE = 60 * MRC_SECOND;
/* A rank that cannot be dialled may have left over a failure whose record is still on its way here. */
static const uint64_t NEWS_TIME = 500 * MRC_MILLISECOND;

static bool is_unopened(const struct mrc_comm_link *link) {
    return link->phase == MRC_LINK_WANTED || link->phase == MRC_LINK_DIALLING;
}

static bool carries_records(const struct mrc_comm_link *link) {
    return link->phase == MRC_LINK_OPEN || link->phase == MRC_LINK_RETIRING;
}

static void set_phase(struct mrc_comm *comm, struct mrc_comm_link *link, enum mrc_link_phase phase,
                      uint64_t delay) {
    comm->unjoined -= link->watched && is_unopened(link) && phase == MRC_LINK_OPEN;
    comm->unopened -= is_unopened(link);
    link->phase = (uint8_t)phase;
    link->time = comm->hub->now + delay;
    comm->unopened += is_unopened(link);
    comm->stirred = true;
    comm->hub->changes++;
    if (phase == MRC_LINK_WANTED)
        mrc_comm_tick_by(comm, link->time);
}

static void let_go(struct mrc_comm_link *link, bool gracefully) {
    if (!link->conn)
        return;
    (gracefully ? mrc_hub_close : mrc_hub_abort)(link->conn);
    mrc_hub_discard(link->conn);
    link->conn = NULL;
}

static void end(struct mrc_comm *comm, uint32_t rank, int status, const char *cause) {
    struct mrc_comm_link *link = &comm->links[rank];
    bool never_opened = is_unopened(link);
    link->status = link->left ? MRC_E_CLOSED : status;
    link->cause = cause ? strdup(cause) : NULL;
    if (never_opened)
        let_go(link, false);
    set_phase(comm, link, MRC_LINK_ENDED, never_opened && !link->left && !link->watched ? NEWS_TIME : 0);
    if (link->status == MRC_E_PEER_LOST && !never_opened && comm->lost == MRC_NO_RANK) {
        comm->lost = rank;
        comm->lost_after = comm->begun;
    }
    if (never_opened && link->watched) {
        struct mrc_words why;
        status =
            mrc_say(&why, link->status, "cannot reach %s: %s", link->name, cause ? cause : "it has left");
        mrc_comm_fail(comm, status, rank, why.text);
    }
}

static void dialled(struct mrc_hub_op *op) {
    struct mrc_hub_conn *conn = op->conn;
    struct mrc_comm *comm = conn->comm;
    if (!comm)
        return;
    struct mrc_comm_link *link = &comm->links[conn->rank];
    if (op->status == MRC_OK) {
        mrc_hub_greet(conn, comm->id, comm->topology.rank, comm->topology.size);
        mrc_hub_read(conn);
    } else if (op->status == MRC_E_CONNECT && link->watched && comm->hub->now < comm->connect_until) {
        let_go(link, false);
        set_phase(comm, link, MRC_LINK_WANTED, REDIAL_PAUSE);
    } else {
        bool was_there = op->status == MRC_E_CONNECT && !(link->watched && comm->connect_until);
        end(comm, conn->rank, was_there ? MRC_E_PEER_LOST : MRC_E_CONNECT, op->words);
    }
}

static void dial(struct mrc_comm *comm, uint32_t rank) {
    struct mrc_comm_link *link = &comm->links[rank];
    set_phase(comm, link, MRC_LINK_DIALLING, 0);
    if (!(link->conn = mrc_hub_conn_create(comm->hub))) {
        end(comm, rank, MRC_E_FAILED, "out of memory");
        return;
    }
    link->conn->comm = comm;
    link->conn->rank = rank;
    comm->hub->driver->dial(comm->hub->owner, mrc_hub_start(&link->conn->reader, link->conn, dialled),
                            link->address);
}

/* A ring, and a binomial tree to make the way short. That is four links for each rank on average, at most. */
static bool watches(uint32_t low, uint32_t high, uint32_t size) {
    return size <= MESH || high - low == 1 || high - low == size - 1 || (high & (high - 1)) == low;
}

void mrc_comm_watch_neighbours(struct mrc_comm *comm) {
    uint32_t own = comm->topology.rank, size = comm->topology.size;
    for (uint32_t rank = 0; rank < size; rank++)
        if (rank != own && (rank < own ? watches(rank, own, size) : watches(own, rank, size))) {
            comm->links[rank].watched = true;
            comm->unjoined++;
            set_phase(comm, &comm->links[rank], MRC_LINK_WANTED, rank < own ? 0 : COURTESY_AT_START);
        }
}

bool mrc_comm_reach(struct mrc_comm *comm, uint32_t rank) {
    struct mrc_comm_link *link = &comm->links[rank];
    if (link->phase == MRC_LINK_NONE && comm->phase <= MRC_COMM_RUNNING)
        set_phase(comm, link, MRC_LINK_WANTED, rank < comm->topology.rank ? 0 : COURTESY);
    if (link->phase == MRC_LINK_OPEN)
        link->time = comm->hub->now;
    return link->phase == MRC_LINK_OPEN || link->phase == MRC_LINK_ENDED;
}

bool mrc_comm_has_ended(const struct mrc_comm *comm, uint32_t rank) {
    return comm->links[rank].phase == MRC_LINK_ENDED && comm->hub->now >= comm->links[rank].time;
}

bool mrc_comm_offer(struct mrc_comm *comm, struct mrc_hub_conn *conn) {
    uint8_t record[MRC_MAX_GREETING];
    uint32_t own = comm->topology.rank;
    if (conn->ranks != comm->topology.size || conn->rank >= conn->ranks || conn->rank == own) {
        struct mrc_words why;
        mrc_say(&why, 0,
                "the ranks' lists of members differ, or two have one number: "
                "rank %u of %u was dialled by rank %u of %u",
                own, comm->topology.size, conn->rank, conn->ranks);
        mrc_comm_fail(comm, MRC_E_MISMATCH, MRC_NO_RANK, why.text);
    }
    if (comm->phase > MRC_COMM_RUNNING) {
        mrc_hub_tell(conn, record,
                     comm->status ? mrc_comm_write_failure(comm, record)
                                  : mrc_comm_write_calls(comm, MRC_CONTROL_LEFT, record));
        return false;
    }
    struct mrc_comm_link *link = &comm->links[conn->rank];
    if (link->phase == MRC_LINK_ENDED)
        mrc_hub_abort(conn);
    if (link->phase == MRC_LINK_ENDED || link->phase == MRC_LINK_OPEN ||
        (link->phase == MRC_LINK_DIALLING && conn->rank < own))
        return false;
    let_go(link, link->phase == MRC_LINK_RETIRING);
    return true;
}

static void open_link(struct mrc_comm *comm, struct mrc_comm_link *link) {
    uint8_t record[MRC_MAX_GREETING];
    set_phase(comm, link, MRC_LINK_OPEN, 0);
    if (comm->status != MRC_OK)
        mrc_hub_tell(link->conn, record, mrc_comm_write_failure(comm, record));
    else if (comm->phase == MRC_COMM_TELLING)
        mrc_hub_tell(link->conn, record, mrc_comm_write_calls(comm, MRC_CONTROL_LEFT, record));
    else if (comm->patience != MRC_NEVER)
        mrc_hub_tell(link->conn, &(uint8_t){MRC_CONTROL_CLOSING}, 1);
}

void mrc_comm_welcome(struct mrc_comm *comm, struct mrc_hub_conn *conn) {
    comm->links[conn->rank].conn = conn;
    mrc_hub_tell(conn, &(uint8_t){MRC_CONTROL_WELCOME}, 1);
    open_link(comm, &comm->links[conn->rank]);
}

/* Two ranks that have finished the same collectives, and have no more, have nothing unread between them. */
static bool may_retire(const struct mrc_comm *comm, const struct mrc_comm_link *link) {
    return comm->phase == MRC_COMM_RUNNING && link->phase == MRC_LINK_OPEN && !link->watched && !link->lent &&
           mrc_list_empty(&comm->queue);
}

static void retire(struct mrc_comm *comm, struct mrc_comm_link *link) {
    let_go(link, true);
    set_phase(comm, link, MRC_LINK_NONE, 0);
}

/* False if it is no record of a link's. */
static bool read_record(struct mrc_comm *comm, struct mrc_comm_link *link, const uint8_t *record,
                        size_t size) {
    if (record[0] == MRC_CONTROL_WELCOME && link->phase == MRC_LINK_DIALLING) {
        open_link(comm, link);
    } else if (record[0] == MRC_CONTROL_RETIRE && size == 9) {
        bool agreed = may_retire(comm, link) && mrc_get64(record + 1) == comm->succeeded;
        mrc_hub_tell(link->conn, &(uint8_t){agreed ? MRC_CONTROL_RETIRED : MRC_CONTROL_KEEP}, 1);
        if (agreed)
            retire(comm, link);
    } else if (record[0] == MRC_CONTROL_RETIRED && link->phase == MRC_LINK_RETIRING) {
        retire(comm, link);
    } else if (record[0] == MRC_CONTROL_KEEP && link->phase == MRC_LINK_RETIRING) {
        set_phase(comm, link, MRC_LINK_OPEN, 0);
    } else {
        return false;
    }
    return true;
}

void mrc_comm_heard(struct mrc_comm *comm, struct mrc_hub_conn *conn) {
    struct mrc_comm_link *link = &comm->links[conn->rank];
    const struct mrc_hub_op *op = &conn->reader;
    MRC_ASSERT(link->conn == conn);
    if (op->status != MRC_OK && op->status != MRC_E_TOO_SMALL) {
        end(comm, conn->rank, op->status, op->words);
        return;
    }
    if (op->status != MRC_OK || !op->size ||
        !(read_record(comm, link, conn->record, op->size) ||
          mrc_comm_read(comm, conn->rank, conn->record, op->size))) {
        struct mrc_words why;
        mrc_say(&why, 0, "%s sent a malformed record; do all ranks run one release of mrc?", link->name);
        mrc_comm_fail(comm, MRC_E_FAILED, MRC_NO_RANK, why.text);
        end(comm, conn->rank, MRC_E_FAILED, why.text);
    } else if (link->phase == MRC_LINK_DIALLING) { /* that was a refusal */
        end(comm, conn->rank, MRC_E_CLOSED, NULL);
    } else if (link->conn == conn) {
        mrc_hub_read(conn);
    }
}

void mrc_comm_tell_all(struct mrc_comm *comm, const void *record, size_t size, uint32_t except,
                       uint32_t also) {
    for (uint32_t rank = 0; rank < comm->topology.size; rank++)
        if (carries_records(&comm->links[rank]) && !comm->links[rank].left && rank != except && rank != also)
            mrc_hub_tell(comm->links[rank].conn, record, size);
}

void mrc_comm_tend_links(struct mrc_comm *comm) {
    uint64_t now = comm->hub->now;
    for (uint32_t rank = 0; rank < comm->topology.size && comm->phase <= MRC_COMM_RUNNING; rank++) {
        struct mrc_comm_link *link = &comm->links[rank];
        if (link->phase == MRC_LINK_WANTED && now >= link->time) {
            dial(comm, rank);
        } else if ((link->phase == MRC_LINK_WANTED || link->phase == MRC_LINK_ENDED) && now < link->time) {
            mrc_comm_tick_by(comm, link->time);
        } else if (rank < comm->topology.rank && may_retire(comm, link) &&
                   now >= link->time + RETIREMENT_AGE) {
            uint8_t record[9] = {MRC_CONTROL_RETIRE};
            mrc_put64(record + 1, comm->succeeded);
            mrc_hub_tell(link->conn, record, sizeof record);
            set_phase(comm, link, MRC_LINK_RETIRING, 0);
        }
    }
    comm->hub->changes++; /* the time for news of a link may be up */
}

/* Aborting is what takes transfers off the callers' buffers. */
void mrc_comm_end_links(struct mrc_comm *comm, bool gracefully) {
    for (struct mrc_comm_link *link = comm->links; link < comm->links + comm->topology.size; link++) {
        if (is_unopened(link)) {
            let_go(link, false);
            set_phase(comm, link, MRC_LINK_NONE, 0);
        } else if (link->conn && gracefully && carries_records(link) && !link->conn->records_pending) {
            mrc_hub_close(link->conn);
        } else if (link->conn) {
            mrc_hub_abort(link->conn);
        }
    }
}
