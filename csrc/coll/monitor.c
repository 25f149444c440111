/* Finds out why a collective stalls, and tells the other ranks why this one gave up.
 *
 * Nothing is sent while data flows. A rank that has waited a while tells the rank it waits for what its
 * latest calls were. Any cycle of waiting ranks includes one that has made a different call, and so can see
 * that. */
#include "coll/comm.h"

#include "util/bytes.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    CALLS_HEADER = 9,
    ENTRY_HEADER = 9,
    FAILURE_HEADER = 4
};

static const uint64_t REPORT_TIME = 250 * MRC_MILLISECOND;
static const uint64_t COLLECTIVE_BIT = UINT64_C(1) << 63;

static const struct mrc_comm_entry *entry_of(const struct mrc_comm *comm, uint64_t number) {
    return &comm->history[number % MRC_REMEMBERED_CALLS];
}

const char *mrc_comm_activity(const struct mrc_comm *comm, struct mrc_words *room) {
    if (comm->phase == MRC_COMM_JOINING)
        return "joining";
    mrc_say(room, 0, "collective %" PRIu64 ", %s", comm->begun, entry_of(comm, comm->begun)->description);
    return room->text;
}

static void mismatch(struct mrc_comm *comm, const struct mrc_comm_link *link,
                     const struct mrc_comm_entry *theirs) {
    const struct mrc_comm_entry *ours = entry_of(comm, theirs->number);
    struct mrc_words why;
    if (strcmp(ours->description, theirs->description) == 0)
        mrc_say(&why, 0, "mismatched calls: %s and %s differ at or before collective %" PRIu64,
                mrc_comm_own_name(comm), link->name, ours->number);
    else
        mrc_say(&why, 0, "mismatched calls: collective %" PRIu64 " is %s on %s but %s on %s", ours->number,
                ours->description, mrc_comm_own_name(comm), theirs->description, link->name);
    comm->differed_at_close |= comm->status == MRC_OK && (link->closing || link->left);
    mrc_comm_fail(comm, MRC_E_MISMATCH, MRC_NO_RANK, why.text);
}

/* Fails the group for the first of a peer's calls that this rank made differently. */
static void compare(struct mrc_comm *comm, struct mrc_comm_link *link) {
    bool more = false;
    for (const struct mrc_comm_entry *theirs = link->ahead; theirs < link->ahead + MRC_REPORTED_CALLS;
         theirs++) {
        const struct mrc_comm_entry *ours = entry_of(comm, theirs->number);
        more |= theirs->number > comm->begun;
        if (theirs->number && ours->number == theirs->number && ours->tag != theirs->tag)
            mismatch(comm, link, theirs);
    }
    if (!more) {
        free(link->ahead);
        link->ahead = NULL;
        comm->ahead_count--;
    }
}

void mrc_comm_begin(struct mrc_comm *comm, const struct mrc_call *call) {
    uint64_t tag = COLLECTIVE_BIT | mrc_mix(mrc_mix(entry_of(comm, comm->begun)->tag) + call->digest);
    struct mrc_comm_entry *entry = &comm->history[++comm->begun % MRC_REMEMBERED_CALLS];
    entry->number = comm->begun;
    entry->tag = tag;
    memcpy(entry->description, call->description, sizeof entry->description);
    for (uint32_t rank = 0; comm->ahead_count && rank < comm->topology.size; rank++)
        if (comm->links[rank].ahead)
            compare(comm, &comm->links[rank]);
    if (comm->patience == 0)
        mrc_comm_check_stall(comm);
}

int mrc_comm_explain(const struct mrc_comm *comm, uint32_t *rank, const char *during, struct mrc_words *why) {
    /* A rank that closed may only have done so because another was lost. */
    if (comm->links[*rank].status == MRC_E_CLOSED && comm->lost != MRC_NO_RANK)
        *rank = comm->lost;
    const struct mrc_comm_link *link = &comm->links[*rank];
    const char *colon = link->cause ? ": " : "", *cause = link->cause ? link->cause : "";
    if (link->status == MRC_E_PEER_LOST)
        return mrc_say(why, link->status, "%s was lost during %s%s%s", link->name, during, colon, cause);
    if (link->status == MRC_E_CLOSED || link->left)
        return mrc_say(why, MRC_E_CLOSED, "%s left the group without finishing %s%s%s", link->name, during,
                       colon, cause);
    return mrc_say(why, MRC_E_FAILED, "%s failed with %s%s%s", during, link->name, colon, cause);
}

/* A rank that is lost during a collective may have done its part and exited. One lost before it may have too,
 * unless its own result needed this rank. */
void mrc_comm_check_absent(struct mrc_comm *comm) {
    struct mrc_words why, activity;
    enum mrc_collective_kind kind = mrc_comm_current(comm)->given.kind;
    bool lost = comm->lost != MRC_NO_RANK && comm->begun > comm->lost_after &&
                (kind == MRC_BARRIER || kind == MRC_ALL_REDUCE);
    if (!lost && comm->begun <= comm->leaver_calls)
        return;
    uint32_t rank = comm->lost != MRC_NO_RANK ? comm->lost : comm->leaver;
    int status = mrc_comm_explain(comm, &rank, mrc_comm_activity(comm, &activity), &why);
    mrc_comm_fail(comm, status, status == MRC_E_PEER_LOST ? rank : MRC_NO_RANK, why.text);
}

static double in_seconds(uint64_t duration) {
    return (double)duration / (double)MRC_SECOND;
}

/* A large message is progress before it has finished. */
static bool is_out_of_patience(struct mrc_comm *comm, const uint32_t *awaited, unsigned count) {
    uint64_t moved = 0, now = comm->hub->now;
    for (unsigned index = 0; index < count; index++) {
        const struct mrc_comm_link *link = &comm->links[awaited[index]];
        if (link->phase == MRC_LINK_OPEN)
            moved += comm->hub->driver->bytes_moved(comm->hub->owner, link->conn->handle);
    }
    comm->progress_at = moved != comm->bytes_moved ? now : comm->progress_at;
    comm->bytes_moved = moved;
    return now >= mrc_max(comm->progress_at, comm->drained_at) + comm->patience;
}

void mrc_comm_check_stall(struct mrc_comm *comm) {
    uint32_t awaited[MRC_ALL_LANES];
    unsigned count = comm->patience ? mrc_comm_awaited(comm, awaited) : 0;
    const struct mrc_call *call = mrc_comm_current(comm);
    const char *own = mrc_comm_own_name(comm), *late = count ? comm->links[awaited[0]].name : "the others";
    struct mrc_words why, activity;
    uint8_t record[MRC_MAX_GREETING];
    if (comm->patience != MRC_NEVER && is_out_of_patience(comm, awaited, count)) {
        mrc_say(&why, 0, "%s left the group without finishing %s", own, mrc_comm_activity(comm, &activity));
        if (comm->patience)
            mrc_say(&why, 0, "%s, after waiting %g s for %s", why.text, in_seconds(comm->patience), late);
        mrc_comm_fail(comm, MRC_E_CLOSED, MRC_NO_RANK, why.text);
    } else if (count && call->given.timeout_ns && comm->hub->now - comm->begun_at > call->given.timeout_ns) {
        mrc_say(&why, 0, "%s reached its timeout of %g s waiting for %s in %s", own,
                in_seconds(call->given.timeout_ns), late, mrc_comm_activity(comm, &activity));
        mrc_comm_fail(comm, MRC_E_TIMEOUT, MRC_NO_RANK, why.text);
    }
    while (count-- && comm->status == MRC_OK && comm->hub->now >= comm->progress_at + REPORT_TIME) {
        struct mrc_comm_link *link = &comm->links[awaited[count]];
        if (link->phase == MRC_LINK_OPEN && link->reported != comm->begun) {
            link->reported = comm->begun;
            mrc_hub_tell(link->conn, record, mrc_comm_write_calls(comm, MRC_CONTROL_CALLS, record));
        }
    }
}

size_t mrc_comm_write_calls(const struct mrc_comm *comm, enum mrc_control_type type, uint8_t *record) {
    size_t size = CALLS_HEADER;
    record[0] = (uint8_t)type;
    mrc_put64(record + 1, comm->begun);
    for (uint64_t number = mrc_sub_sat(comm->begun, MRC_REPORTED_CALLS) + 1; number <= comm->begun;
         number++) {
        const struct mrc_comm_entry *entry = entry_of(comm, number);
        size_t length = strlen(entry->description);
        mrc_put64(record + size, entry->tag);
        record[size + ENTRY_HEADER - 1] = (uint8_t)length;
        memcpy(record + size + ENTRY_HEADER, entry->description, length);
        size += ENTRY_HEADER + length;
    }
    return size;
}

static bool read_calls(struct mrc_comm *comm, struct mrc_comm_link *link, const uint8_t *record,
                       size_t size) {
    struct mrc_comm_entry calls[MRC_REPORTED_CALLS] = {0};
    if (size < CALLS_HEADER)
        return false;
    uint64_t last = mrc_get64(record + 1), count = mrc_min(last, MRC_REPORTED_CALLS);
    size_t at = CALLS_HEADER;
    for (uint64_t index = 0; index < count; index++) {
        if (!mrc_fits(at, ENTRY_HEADER, size) ||
            !mrc_fits(at + ENTRY_HEADER, record[at + ENTRY_HEADER - 1], size))
            return false;
        size_t length = record[at + ENTRY_HEADER - 1];
        calls[index].number = last - count + 1 + index;
        calls[index].tag = mrc_get64(record + at);
        mrc_escape(calls[index].description, MRC_DESCRIPTION_SIZE, record + at + ENTRY_HEADER, length);
        at += ENTRY_HEADER + length;
    }
    if (at != size)
        return false;
    if (link->left && last < comm->leaver_calls) {
        comm->leaver = (uint32_t)(link - comm->links);
        comm->leaver_calls = last;
    }
    if (!link->ahead && (link->ahead = malloc(sizeof calls)))
        comm->ahead_count++;
    if (link->ahead) {
        memcpy(link->ahead, calls, sizeof calls);
        compare(comm, link);
    }
    return true;
}

static size_t write_text(uint8_t *record, size_t at, const char *text) {
    size_t length = strlen(text);
    memcpy(record + at, text, length); // NOLINT(bugprone-not-null-terminated-result): it ends with the record
    return at + length;
}

static const char *attributed(const struct mrc_comm *comm, const char *text, struct mrc_words *room) {
    mrc_say(room, 0, "%.1200s (reported by %s)", text, mrc_comm_own_name(comm));
    return room->text;
}

size_t mrc_comm_write_failure(const struct mrc_comm *comm, uint8_t *record) {
    struct mrc_words room;
    record[0] = MRC_CONTROL_FAILURE;
    record[1] = (uint8_t)-comm->status;
    mrc_put16(record + 2, (uint16_t)comm->blamed);
    return write_text(record, FAILURE_HEADER,
                      comm->failed_here ? attributed(comm, comm->failure.text, &room) : comm->failure.text);
}

static void read_failure(struct mrc_comm *comm, uint32_t rank, const uint8_t *record, size_t size) {
    int status = -record[1];
    uint32_t blamed = mrc_get16(record + 2);
    struct mrc_words why;
    if (status != MRC_E_PEER_LOST && status != MRC_E_CLOSED && status != MRC_E_CONNECT &&
        status != MRC_E_MISMATCH && status != MRC_E_TIMEOUT)
        status = MRC_E_FAILED;
    mrc_escape(why.text, sizeof why.text, record + FAILURE_HEADER, size - FAILURE_HEADER);
    mrc_comm_pass_on_failure(comm, status, blamed < comm->topology.size ? blamed : MRC_NO_RANK, why.text,
                             rank);
}

static void spread_loss(struct mrc_comm *comm, const void *text, size_t size, uint32_t source) {
    uint8_t record[MRC_MAX_GREETING] = {MRC_CONTROL_LOSS};
    if (comm->loss.text[0] || !size || comm->phase > MRC_COMM_RUNNING)
        return;
    mrc_escape(comm->loss.text, sizeof comm->loss.text, text, size);
    mrc_comm_tell_all(comm, record, write_text(record, 1, comm->loss.text), source, MRC_NO_RANK);
}

void mrc_comm_announce_loss(struct mrc_comm *comm, const char *cause) {
    struct mrc_words room;
    attributed(comm, cause, &room);
    spread_loss(comm, room.text, strlen(room.text), MRC_NO_RANK);
}

bool mrc_comm_read(struct mrc_comm *comm, uint32_t rank, const uint8_t *record, size_t size) {
    struct mrc_comm_link *link = &comm->links[rank];
    switch (record[0]) {
    case MRC_CONTROL_CALLS:
        return read_calls(comm, link, record, size);
    case MRC_CONTROL_CLOSING:
        link->closing = true;
        return true;
    case MRC_CONTROL_LEFT: /* a hub that has forgotten the group knows no calls */
        link->left = true;
        return size == 1 || read_calls(comm, link, record, size);
    case MRC_CONTROL_FAILURE:
        if (size > FAILURE_HEADER)
            read_failure(comm, rank, record, size);
        return size > FAILURE_HEADER;
    case MRC_CONTROL_LOSS:
        spread_loss(comm, record + 1, size - 1, rank);
        return true;
    default:
        return false;
    }
}
