/* The calls on a group. */
#include "coll/api/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    SMALL = 1 << 16 /* a collective that its caller is likely to wait for at once */
};

/* What a wait is for. */
struct goal {
    struct mrc_comm *comm;
    uint64_t number;
    uint32_t rank;
};

#define ENTER(group)                                                                                         \
    do {                                                                                                     \
        MRC_GROUP_REQUIRE(group);                                                                            \
        if (mrc_context_enter((group)->context) != MRC_OK)                                                   \
            return MRC_E_FORKED;                                                                             \
    } while (0)

#define SAY(...) mrc_say(mrc_group_words(), __VA_ARGS__)

static int leave(mrc_group *group, int status) {
    mrc_context_leave(group->context, true);
    return status;
}

static int failure_of(mrc_group *group) {
    group->reported = true;
    return group->comm->status ? SAY(group->comm->status, "%s", group->comm->failure.text)
                               : SAY(MRC_E_CLOSED, "the group is closed");
}

static int check_rank(const mrc_group *group, uint32_t rank) {
    MRC_GROUP_REQUIRE(group);
    uint32_t size = group->comm->topology.size;
    return rank < size ? MRC_OK : SAY(MRC_E_INVALID, "rank is %u, but the ranks are 0 to %u", rank, size - 1);
}

static int check_peer(const mrc_group *group, uint32_t rank) {
    if (check_rank(group, rank) != MRC_OK)
        return MRC_E_INVALID;
    return rank != group->comm->topology.rank ? MRC_OK : SAY(MRC_E_INVALID, "rank %u is this rank", rank);
}

static int check_members(uint32_t rank, const struct mrc_member *members, uint32_t size) {
    if (size < 1 || size > MRC_MAX_RANKS)
        return SAY(MRC_E_INVALID, "a group has 1 to %d ranks, not %u", MRC_MAX_RANKS, size);
    if (rank >= size)
        return SAY(MRC_E_INVALID, "rank is %u, but the ranks are 0 to %u", rank, size - 1);
    for (uint32_t each = 0; each < size; each++)
        if (mrc_check_address(members[each].address) < MRC_OK)
            return SAY(MRC_E_INVALID, "cannot use the address of rank %u: %s", each, mrc_last_error());
    return MRC_OK;
}

static bool never(void *subject) {
    (void)subject;
    return false;
}

int mrc_group_create(mrc_group_context *context, uint64_t id, uint32_t rank, const struct mrc_member *members,
                     uint32_t size, int64_t connect_timeout_ns, mrc_group **group) {
    MRC_GROUP_REQUIRE(group);
    *group = NULL;
    MRC_GROUP_REQUIRE(context);
    MRC_GROUP_REQUIRE(members);
    if (check_members(rank, members, size) != MRC_OK)
        return MRC_E_INVALID;
    if (mrc_context_enter(context) != MRC_OK)
        return MRC_E_FORKED;
    mrc_context_wait(context, never, NULL, 0); /* to learn which connections of earlier attempts have ended */
    int status = MRC_OK;
    MRC_EACH(link, &context->hub.comms)
        if (MRC_CONTAINER(link, struct mrc_comm, member)->id == id)
            status = SAY(MRC_E_EXISTS, "a group with this id is still open");
    mrc_group *made = status == MRC_OK ? calloc(1, sizeof *made) : NULL;
    if (made && (made->comm =
                     mrc_comm_create(&context->hub, id, rank, members, size, (uint64_t)connect_timeout_ns))) {
        made->context = context;
        context->references++;
        *group = made;
    } else if (status == MRC_OK) {
        free(made);
        status = SAY(MRC_E_MEMORY, "cannot create a group: out of memory");
    }
    mrc_context_leave(context, true);
    return status;
}

int mrc_group_set_name(mrc_group *group, uint32_t rank, const char *name) {
    MRC_GROUP_REQUIRE(name);
    if (check_rank(group, rank) != MRC_OK)
        return MRC_E_INVALID;
    ENTER(group);
    mrc_escape(group->comm->links[rank].name, MRC_NAME_SIZE, name, strlen(name));
    return leave(group, MRC_OK);
}

int mrc_group_post(mrc_group *group, const struct mrc_collective *collective, size_t size, uint64_t *number) {
    struct mrc_collective given = {0};
    uint64_t own;
    MRC_GROUP_REQUIRE(collective);
    if (size < offsetof(struct mrc_collective, sources))
        return SAY(MRC_E_INVALID, "size is %zu, which no struct mrc_collective has", size);
    memcpy(&given, collective, mrc_min(size, sizeof given));
    ENTER(group);
    struct mrc_comm *comm = group->comm;
    int status = mrc_comm_post(comm, &given, number ? number : &own, mrc_group_words());
    bool large =
        status == MRC_OK && MRC_CONTAINER(comm->queue.previous, struct mrc_call, queue)->size > SMALL;
    mrc_context_leave(group->context, number && large);
    return status != MRC_OK || number ? status : mrc_group_wait(group, own, MRC_FOREVER);
}

static bool is_settled(void *subject) {
    const struct goal *goal = subject;
    return goal->comm->settled > goal->number;
}

int mrc_group_wait(mrc_group *group, uint64_t number, int64_t timeout_ns) {
    MRC_GROUP_REQUIRE(group);
    struct mrc_comm *comm = group->comm;
    struct goal goal = {comm, .number = number};
    /* Asking takes no lock, which is held for as long as a chunk takes to reduce. */
    if (!is_settled(&goal) && (timeout_ns || !group->context->driven || group->context->pid != getpid())) {
        ENTER(group);
        if (number > comm->posted)
            return leave(
                group, SAY(MRC_E_INVALID, "collective %llu has not been posted", (unsigned long long)number));
        if (timeout_ns)
            mrc_context_wait(group->context, is_settled, &goal, timeout_ns);
        leave(group, MRC_OK);
    }
    if (!is_settled(&goal))
        return MRC_PENDING;
    return (number ? number <= comm->succeeded : comm->joined) ? MRC_OK : failure_of(group);
}

static bool is_over(void *subject) {
    return ((struct mrc_comm *)subject)->phase == MRC_COMM_OVER;
}

int mrc_group_fail(mrc_group *group, int status, const char *cause) {
    MRC_GROUP_REQUIRE(cause);
    if (status != MRC_E_FAILED && status != MRC_E_TIMEOUT && status != MRC_E_CLOSED &&
        status != MRC_E_PEER_LOST && status != MRC_E_CONNECT)
        return SAY(MRC_E_INVALID, "a group cannot be failed with the status %d", status);
    ENTER(group);
    struct mrc_words why;
    mrc_escape(why.text, sizeof why.text, cause, strlen(cause));
    group->reported |= group->comm->status == MRC_OK;
    mrc_comm_fail(group->comm, status, MRC_NO_RANK, why.text);
    mrc_context_wait(group->context, is_over, group->comm, MRC_FOREVER);
    return leave(group, MRC_OK);
}

int mrc_group_drain(mrc_group *group, int64_t patience_ns) {
    ENTER(group);
    mrc_comm_drain(group->comm, (uint64_t)patience_ns);
    return leave(group, MRC_OK);
}

static bool has_left(void *subject) {
    return !mrc_linked(&((struct mrc_comm *)subject)->member);
}

static int close_group(mrc_group *group, int64_t timeout_ns) {
    struct mrc_comm *comm = group->comm;
    mrc_comm_leave(comm);
    if (!mrc_context_wait(group->context, has_left, comm, timeout_ns))
        return MRC_PENDING;
    bool lost_work = comm->succeeded < comm->posted || comm->differed_at_close;
    return lost_work && !group->reported ? failure_of(group) : MRC_OK;
}

int mrc_group_close(mrc_group *group, int64_t timeout_ns) {
    ENTER(group);
    return leave(group, close_group(group, timeout_ns));
}

void mrc_group_release(mrc_group *group) {
    if (!group || mrc_context_enter(group->context) != MRC_OK)
        return;
    mrc_comm_drain(group->comm, 0);
    if (close_group(group, MRC_FOREVER) != MRC_OK)
        fprintf(stderr, "mrc: %s closed a group with failed work: %s\n", mrc_comm_own_name(group->comm),
                mrc_group_last_error());
    mrc_comm_free(group->comm);
    mrc_context_leave(group->context, true);
    mrc_context_unreference(group->context);
    free(group);
}

static bool is_linked(void *subject) {
    const struct goal *goal = subject;
    return goal->comm->phase > MRC_COMM_RUNNING || mrc_comm_reach(goal->comm, goal->rank);
}

int mrc_group_connect(mrc_group *group, uint32_t rank, int64_t timeout_ns, mrc_connection **connection) {
    MRC_GROUP_REQUIRE(connection);
    *connection = NULL;
    if (check_peer(group, rank) != MRC_OK)
        return MRC_E_INVALID;
    ENTER(group);
    struct mrc_comm_link *link = &group->comm->links[rank];
    struct goal goal = {group->comm, .rank = rank};
    link->lent = true;
    if (!is_linked(&goal) && !(timeout_ns && mrc_context_wait(group->context, is_linked, &goal, timeout_ns)))
        return leave(group, MRC_PENDING);
    if (!link->conn || (link->phase != MRC_LINK_OPEN && link->phase != MRC_LINK_ENDED))
        return leave(group, SAY(link->status == MRC_E_PEER_LOST ? MRC_E_PEER_LOST : MRC_E_CLOSED,
                                "cannot reach %s: %s", link->name,
                                link->cause ? link->cause : "it is not in the group"));
    *connection = link->conn->handle;
    return leave(group, MRC_OK);
}

static bool is_explained(void *subject) {
    const struct goal *goal = subject;
    return goal->comm->status != MRC_OK || goal->comm->phase == MRC_COMM_OVER ||
           mrc_comm_has_ended(goal->comm, goal->rank);
}

int mrc_group_explain(mrc_group *group, uint32_t rank, const char *during) {
    MRC_GROUP_REQUIRE(during);
    if (check_peer(group, rank) != MRC_OK)
        return MRC_E_INVALID;
    ENTER(group);
    struct mrc_comm *comm = group->comm;
    if (!mrc_context_wait(group->context, is_explained, &(struct goal){comm, .rank = rank}, 2 * MRC_SECOND))
        return leave(group, SAY(MRC_E_INVALID, "the connection to %s has not ended", comm->links[rank].name));
    if (comm->status != MRC_OK || comm->phase > MRC_COMM_RUNNING)
        return leave(group, failure_of(group));
    return leave(group, mrc_comm_explain(comm, &rank, during, mrc_group_words()));
}

int mrc_group_announce_loss(mrc_group *group, const char *cause) {
    MRC_GROUP_REQUIRE(cause);
    ENTER(group);
    mrc_comm_announce_loss(group->comm, cause);
    return leave(group, MRC_OK);
}

int mrc_group_get_loss(mrc_group *group) {
    ENTER(group);
    return leave(group,
                 group->comm->loss.text[0] ? SAY(MRC_E_PEER_LOST, "%s", group->comm->loss.text) : MRC_OK);
}

int mrc_group_get_rank_state(mrc_group *group, uint32_t rank) {
    if (check_rank(group, rank) != MRC_OK)
        return MRC_E_INVALID;
    ENTER(group);
    const struct mrc_comm_link *link = &group->comm->links[rank];
    if (link->status == MRC_E_PEER_LOST || rank == group->comm->blamed)
        return leave(group, MRC_RANK_LOST);
    if (link->left || link->phase == MRC_LINK_ENDED)
        return leave(group, MRC_RANK_LEFT);
    if (link->phase == MRC_LINK_WANTED || link->phase == MRC_LINK_DIALLING)
        return leave(group, MRC_RANK_AWAITED);
    return leave(group, link->closing ? MRC_RANK_CLOSING : MRC_RANK_PRESENT);
}

int mrc_group_get_failure(mrc_group *group) {
    MRC_GROUP_REQUIRE(group);
    return group->comm->status == MRC_OK ? MRC_OK : failure_of(group);
}

int mrc_group_get_stats(mrc_group *group, struct mrc_group_stats *stats, size_t size) {
    MRC_GROUP_REQUIRE(stats);
    ENTER(group);
    struct mrc_group_stats all = mrc_comm_get_stats(group->comm);
    memset(stats, 0, size);
    memcpy(stats, &all, mrc_min(size, sizeof all));
    return leave(group, MRC_OK);
}
