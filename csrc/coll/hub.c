#include "coll/hub.h"

#include "coll/comm.h"
#include "util/bytes.h"

#include <stdlib.h>

enum {
    GREETING_SIZE = 16
};

static const uint64_t GREETING_TIME = MRC_SECOND; /* for which a new connection is attended to closely */

struct letter {
    struct mrc_hub_op op;
    uint8_t bytes[];
};

void mrc_hub_init(struct mrc_hub *hub, const struct mrc_hub_driver *driver, void *owner, uint64_t now) {
    *hub = (struct mrc_hub){.driver = driver, .owner = owner, .now = now};
    mrc_list_init(&hub->comms);
    mrc_list_init(&hub->finished);
    mrc_list_init(&hub->unclaimed);
    mrc_list_init(&hub->guests);
}

static struct mrc_comm *comm_of(const struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_comm, member);
}

static struct mrc_hub_conn *conn_of(const struct mrc_list *link) {
    return MRC_CONTAINER(link, struct mrc_hub_conn, unclaimed);
}

struct mrc_hub_conn *mrc_hub_conn_create(struct mrc_hub *hub) {
    struct mrc_hub_conn *conn = calloc(1, sizeof *conn);
    if (conn) {
        conn->hub = hub;
        hub->conn_count++;
    }
    return conn;
}

static void free_if_idle(struct mrc_hub_conn *conn) {
    struct mrc_hub *hub = conn->hub;
    if (!conn->discarded || conn->pending)
        return;
    if (conn->handle)
        hub->driver->release(hub->owner, conn->handle);
    hub->conn_count--;
    free(conn);
}

static void claim(struct mrc_hub_conn *conn) {
    conn->hub->unclaimed_count -= mrc_linked(&conn->unclaimed);
    mrc_unlink(&conn->unclaimed);
    conn->parked = false;
}

void mrc_hub_discard(struct mrc_hub_conn *conn) {
    claim(conn);
    if (conn->comm) {
        conn->comm->pending -= conn->pending;
        conn->comm->records_pending -= conn->records_pending;
    }
    conn->comm = NULL;
    conn->discarded = true;
    free_if_idle(conn);
}

struct mrc_hub_op *mrc_hub_start(struct mrc_hub_op *op, struct mrc_hub_conn *conn,
                                 void (*then)(struct mrc_hub_op *)) {
    MRC_ASSERT(op->status != MRC_PENDING);
    *op = (struct mrc_hub_op){.conn = conn, .then = then, .status = MRC_PENDING};
    conn->pending++;
    conn->hub->op_count++;
    if (conn->comm)
        conn->comm->pending++;
    return op;
}

void mrc_hub_finish(struct mrc_hub_op *op, int status, uint64_t size, const char *words) {
    MRC_ASSERT(op->status == MRC_PENDING && status <= MRC_OK);
    op->outcome = status;
    op->size = size;
    if (words && (op->words = malloc(MRC_GROUP_TEXT_SIZE / 2)))
        mrc_escape(op->words, MRC_GROUP_TEXT_SIZE / 2, words, strlen(words));
    mrc_link_before(&op->conn->hub->finished, &op->finished);
}

/* The connection outlasts `then`, which may free the op or start it again. */
static void complete(struct mrc_hub_op *op) {
    struct mrc_hub_conn *conn = op->conn;
    char *words = op->words;
    op->status = op->outcome;
    op->then(op);
    free(words);
    conn->pending--;
    conn->hub->changes += --conn->hub->op_count == 0;
    if (conn->comm) {
        conn->comm->pending--;
        conn->comm->stirred = true;
    }
    free_if_idle(conn);
}

static void told(struct mrc_hub_op *op) {
    op->conn->records_pending--;
    if (op->conn->comm)
        op->conn->comm->records_pending--;
    free(MRC_CONTAINER(op, struct letter, op));
}

static void send_copy(struct mrc_hub_conn *conn, const void *record, size_t size, uint64_t tag) {
    struct letter *letter = calloc(1, sizeof *letter + size);
    if (!letter) {
        mrc_hub_abort(conn);
        return;
    }
    conn->records_pending++;
    if (conn->comm)
        conn->comm->records_pending++;
    memcpy(letter->bytes, record, size);
    conn->hub->driver->send(conn->hub->owner, mrc_hub_start(&letter->op, conn, told), letter->bytes, size,
                            tag);
}

void mrc_hub_tell(struct mrc_hub_conn *conn, const void *record, size_t size) {
    MRC_ASSERT(size <= sizeof conn->record);
    send_copy(conn, record, size, MRC_CONTROL_TAG);
}

void mrc_hub_greet(struct mrc_hub_conn *conn, uint64_t id, uint32_t rank, uint32_t ranks) {
    uint8_t greeting[GREETING_SIZE] = {0, MRC_GROUP_VERSION};
    mrc_put16(greeting + 2, (uint16_t)rank);
    mrc_put16(greeting + 4, (uint16_t)ranks);
    mrc_put64(greeting + 8, id);
    send_copy(conn, greeting, sizeof greeting, MRC_GREETING_TAG);
}

void mrc_hub_abort(struct mrc_hub_conn *conn) {
    if (conn->handle)
        conn->hub->driver->abort(conn->hub->owner, conn->handle);
}

static void closed(struct mrc_hub_op *op) {
    (void)op;
}

void mrc_hub_close(struct mrc_hub_conn *conn) {
    if (conn->handle && !conn->closer.conn)
        conn->hub->driver->close(conn->hub->owner, mrc_hub_start(&conn->closer, conn, closed));
}

static void drop(struct mrc_hub_conn *conn) {
    mrc_hub_abort(conn);
    mrc_hub_discard(conn);
}

static void heard(struct mrc_hub_op *op) {
    struct mrc_hub_conn *conn = op->conn;
    if (conn->comm)
        mrc_comm_heard(conn->comm, conn);
    else if (!conn->discarded) /* it has ended, or spoke before it was welcome */
        drop(conn);
}

void mrc_hub_read(struct mrc_hub_conn *conn) {
    conn->hub->driver->receive(conn->hub->owner, mrc_hub_start(&conn->reader, conn, heard), conn->record,
                               sizeof conn->record, MRC_CONTROL_TAG);
}

static bool has_closed(const struct mrc_hub *hub, uint64_t id) {
    for (size_t index = 0; index < mrc_min(hub->closed_count, MRC_CLOSED_IDS); index++)
        if (hub->closed_ids[index] == id)
            return true;
    return false;
}

static void offer(struct mrc_comm *comm, struct mrc_hub_conn *conn) {
    conn->parked = false;
    if (!mrc_comm_offer(comm, conn))
        return;
    claim(conn);
    conn->comm = comm;
    comm->pending += conn->pending;
    mrc_comm_welcome(comm, conn);
}

/* Any but a guest stays unclaimed until its group takes it or its dialler ends it. */
static void greeted(struct mrc_hub_op *op) {
    struct mrc_hub_conn *conn = op->conn;
    struct mrc_hub *hub = conn->hub;
    const uint8_t *greeting = conn->record;
    hub->ungreeted--;
    if (conn->discarded)
        return;
    if (op->status == MRC_OK && op->size && greeting[0]) {
        mrc_unlink(&conn->unclaimed);
        mrc_link_before(&hub->guests, &conn->unclaimed);
        hub->changes++;
        return;
    }
    if (op->status != MRC_OK || op->size != GREETING_SIZE || greeting[1] != MRC_GROUP_VERSION) {
        drop(conn);
        return;
    }
    conn->rank = mrc_get16(greeting + 2);
    conn->ranks = mrc_get16(greeting + 4);
    conn->id = mrc_get64(greeting + 8);
    mrc_hub_read(conn);
    MRC_EACH(link, &hub->comms)
        if (comm_of(link)->id == conn->id) {
            offer(comm_of(link), conn);
            return;
        }
    if (has_closed(hub, conn->id))
        mrc_hub_tell(conn, &(uint8_t){MRC_CONTROL_LEFT}, 1);
    else
        conn->parked = true;
}

void mrc_hub_accept(struct mrc_hub *hub, void *handle) {
    if (hub->unclaimed_count == MRC_MAX_UNCLAIMED)
        drop(conn_of(mrc_list_empty(&hub->guests) ? hub->unclaimed.next : hub->guests.next));
    struct mrc_hub_conn *conn = mrc_hub_conn_create(hub);
    if (!conn) {
        hub->driver->abort(hub->owner, handle);
        hub->driver->release(hub->owner, handle);
        return;
    }
    conn->handle = handle;
    mrc_link_before(&hub->unclaimed, &conn->unclaimed);
    hub->unclaimed_count++;
    hub->ungreeted++;
    hub->accepted_at = hub->now;
    hub->driver->receive(hub->owner, mrc_hub_start(&conn->reader, conn, greeted), conn->record,
                         sizeof conn->record, MRC_GREETING_TAG);
}

void *mrc_hub_take_guest(struct mrc_hub *hub, void *greeting, size_t *size) {
    if (mrc_list_empty(&hub->guests))
        return NULL;
    struct mrc_hub_conn *conn = conn_of(hub->guests.next);
    void *handle = conn->handle;
    memcpy(greeting, conn->record, *size = conn->reader.size);
    conn->handle = NULL;
    mrc_hub_discard(conn);
    return handle;
}

void mrc_hub_clear(struct mrc_hub *hub) {
    MRC_EACH(link, &hub->unclaimed)
        drop(conn_of(link));
    MRC_EACH(link, &hub->guests)
        drop(conn_of(link));
}

void mrc_hub_add(struct mrc_hub *hub, struct mrc_comm *comm) {
    mrc_link_before(&hub->comms, &comm->member);
    MRC_EACH(link, &hub->unclaimed)
        if (conn_of(link)->parked && conn_of(link)->id == comm->id)
            offer(comm, conn_of(link));
}

void mrc_hub_remove(struct mrc_hub *hub, struct mrc_comm *comm, bool for_good) {
    mrc_unlink(&comm->member);
    if (for_good)
        hub->closed_ids[hub->closed_count++ % MRC_CLOSED_IDS] = comm->id;
}

void mrc_hub_run(struct mrc_hub *hub, uint64_t now, size_t budget) {
    hub->now = now;
    do {
        for (struct mrc_list *link; (link = mrc_list_pop(&hub->finished));)
            complete(MRC_CONTAINER(link, struct mrc_hub_op, finished));
        MRC_EACH(link, &hub->comms)
            if (comm_of(link)->stirred || now >= comm_of(link)->tick_at)
                mrc_comm_run(comm_of(link), budget);
    } while (!mrc_list_empty(&hub->finished));
}

uint64_t mrc_hub_deadline(const struct mrc_hub *hub) {
    uint64_t deadline = mrc_list_empty(&hub->finished) ? MRC_NEVER : 0;
    MRC_EACH(link, &hub->comms)
        deadline = mrc_min(deadline, comm_of(link)->stirred ? 0 : comm_of(link)->tick_at);
    return deadline;
}

bool mrc_hub_is_busy(const struct mrc_hub *hub) {
    MRC_EACH(link, &hub->comms)
        if (mrc_comm_is_busy(comm_of(link)))
            return true;
    return hub->ungreeted && hub->now < hub->accepted_at + GREETING_TIME;
}
