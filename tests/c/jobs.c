/* The application on each host: posts the planned jobs and checks what the engine does with them. */
#include "world.h"

#include <inttypes.h>
#include <stdlib.h>

static unsigned number(const struct world *world, const struct job *job) {
    return (unsigned)(job - world->jobs);
}

static unsigned side_of(const struct job *job, enum role role) {
    return role == RESPONDING ? job->side ^ 1 : job->side;
}

static struct mrc_engine *region_engine(struct world *world, const struct job *job) {
    return mrc_sim_engine(world->sim, world->sides[job->side ^ 1].host);
}

static void check(const struct world *world, const struct job *job, const char *fault) {
    if (fault)
        fail(world, "job %u (kind %d, side %u, %" PRIu64 " bytes, %" PRIu64 " blocks): %s",
             number(world, job), job->kind, job->side, job->size, job->block_count, fault);
}

static void require(const struct world *world, const struct job *job, bool condition, const char *fault) {
    check(world, job, condition ? NULL : fault);
}

static bool has_revoked_write(const struct world *world, unsigned side) {
    for (const struct job *job = world->jobs; job < world->jobs + world->job_count; job++)
        if (job->side / 2 == side / 2 && job->kind == MRC_OP_WRITE && job->revoked)
            return true;
    return false;
}

bool is_doomed(const struct world *world, unsigned side) {
    return world->halted || world->sides[side].closed || world->sides[side ^ 1].closed ||
           has_revoked_write(world, side);
}

static void free_source(struct job *job) {
    free(job->source);
    job->source = NULL;
}

/* A plain write's region includes the guards, so that the engine's own bounds check does not protect them. */
static size_t region_offset(const struct job *job) {
    return job->kind == MRC_OP_WRITE && !job->block_count ? GUARD_SIZE : 0;
}

static size_t region_size(const struct job *job) {
    return job->source_size + 2 * region_offset(job);
}

static void register_region(struct world *world, struct job *job) {
    bool write = job->kind == MRC_OP_WRITE;
    uint8_t *data = write ? target_data(&job->target) - region_offset(job) : job->source;
    int status =
        mrc_engine_register(region_engine(world, job), job->key, data, region_size(job),
                            write ? MRC_ACCESS_WRITE : MRC_ACCESS_READ, job->name, strlen(job->name));
    require(world, job, status == MRC_OK, "its region was refused");
    job->registered = job->was_registered = true;
}

static void deregister_region(struct world *world, struct job *job) {
    if (!job->registered)
        return;
    note(world, "job %u: deregistered", number(world, job));
    mrc_engine_deregister(region_engine(world, job), job->key);
    mrc_sim_wake(world->sim, world->sides[job->side ^ 1].host);
    job->registered = false;
    if (job->kind == MRC_OP_WRITE)
        check(world, job, target_seal(&job->target, false));
    else
        free_source(job);
}

static void describe_initiative(struct job *job, struct mrc_op *op) {
    *op = (struct mrc_op){.kind = job->kind, .size = job->source_size, .key = job->key, .tag = job->tag};
    op->data = job->kind == MRC_OP_READ ? target_data(&job->target) : job->source;
    op->notify = job->notify;
    op->value = job->notify ? job->value : 0;
    op->offset = region_offset(job);
    if (job->block_count &&
        mrc_op_set_blocks(op, job->source_ids, job->target_ids, job->block_count, job->block_size) != MRC_OK)
        abort();
}

static void describe(struct job *job, enum role role, struct mrc_op *op) {
    if (role == INITIATING)
        describe_initiative(job, op);
    else if (role == LOOKING_UP)
        *op = (struct mrc_op){.kind = MRC_OP_LOOKUP, .data = (uint8_t *)job->name, .size = strlen(job->name)};
    else if (job->notify)
        *op = (struct mrc_op){.kind = MRC_OP_NOTIFICATION};
    else if (job->into)
        *op = (struct mrc_op){.kind = MRC_OP_RECEIVE_INTO,
                              .tag = job->tag,
                              .data = target_data(&job->target),
                              .size = job->twist == TOO_SMALL ? job->size - 1 : job->size + GUARD_SIZE / 2};
    else
        *op = (struct mrc_op){.kind = MRC_OP_RECEIVE, .tag = job->tag};
}

static void check_notification(struct world *world, struct job *job, const struct mrc_op *op) {
    require(world, job, op->value == job->value, "its notification has another's value");
    require(world, job, op->size == job->size, "its notification has the wrong size");
    for (struct job *earlier = world->jobs; earlier <= job; earlier++)
        if (earlier->side == job->side && earlier->kind == MRC_OP_WRITE)
            check(world, earlier, target_seal(&earlier->target, true));
    world->tally->notifications++;
}

static void succeeded(struct world *world, struct job *job, const struct mrc_op *op) {
    switch (op->kind) {
    case MRC_OP_LOOKUP:
        require(world, job, job->was_registered && op->key == job->key, "its look-up gave the wrong key");
        require(world, job, op->size == region_size(job), "its look-up gave the wrong size");
        world->tally->lookups++;
        break;
    case MRC_OP_NOTIFICATION:
        check_notification(world, job, op);
        break;
    case MRC_OP_WRITE:
    case MRC_OP_READ:
        require(world, job, !job->revoked || job->kind == MRC_OP_READ || job->whole_when_revoked,
                "it succeeded although its region went before its bytes had landed");
        check(world, job, target_seal(&job->target, true));
        if (one_in(world, 2))
            deregister_region(world, job);
        ++*(job->kind == MRC_OP_READ ? &world->tally->reads : &world->tally->writes);
        world->tally->empty_writes += job->kind == MRC_OP_WRITE && !job->size;
        world->tally->block_jobs += job->block_count > 0;
        break;
    case MRC_OP_RECEIVE:
    case MRC_OP_RECEIVE_INTO:
        require(world, job, op->size == job->size && job->twist != TOO_SMALL, "its message has another size");
        if (op->kind == MRC_OP_RECEIVE) {
            if (op->size)
                memcpy(target_data(&job->target), op->data, op->size);
            free(op->data);
        }
        check(world, job, target_seal(&job->target, true));
        world->tally->sends++;
        break;
    default:
        break;
    }
}

/* A close waits for the closer's own writes. Its farewell, unless every copy is lost, completes those of the
 * peer that it has placed. */
static bool may_end(const struct world *world, const struct job *job, const struct mrc_op *op, bool taken) {
    const struct side *own = &world->sides[job->side], *peer = &world->sides[job->side ^ 1];
    if (!taken || op->kind != MRC_OP_WRITE || world->halted || has_revoked_write(world, job->side))
        return is_doomed(world, job->side);
    struct mrc_connection_info info;
    mrc_conn_get_info(own->connection, &info);
    bool heard_close =
        info.closed_by_peer && (info.close_reason == MRC_END_CLOSED || info.close_reason == MRC_END_ABORTED);
    return (own->closed && own->aborts) ||
           (peer->closed && !(heard_close && job->steps[RESPONDING].succeeded));
}

static void receive_again(struct world *world, struct job *job) {
    check(world, job, target_seal(&job->target, false));
    target_reset(&job->target);
    job->steps[RESPONDING].posted = false;
    job->twist = PLAIN;
}

static void failed(struct world *world, struct job *job, const struct mrc_op *op, bool taken) {
    if (op->status == MRC_E_TOO_SMALL && job->twist == TOO_SMALL) {
        require(world, job, op->size == job->size, "a short receive was told the wrong size");
        world->tally->too_small++;
        receive_again(world, job);
        return;
    }
    if (op->status == MRC_E_CANCELLED && job->twist == CANCELLED) {
        world->tally->cancelled++;
        receive_again(world, job);
        return;
    }
    if (op->status == MRC_E_ACCESS && job->revoked)
        world->tally->refusals++;
    else if (op->status == MRC_E_CLOSED && may_end(world, job, op, taken))
        world->tally->ended++;
    else
        fail(world, "job %u: an operation of kind %d failed with %d", number(world, job), op->kind,
             op->status);
    if (op->kind == MRC_OP_READ || op->kind == MRC_OP_RECEIVE_INTO)
        check(world, job, target_seal(&job->target, false));
}

static void finish(struct world *world, struct job *job, enum role role, bool taken) {
    struct step *step = &job->steps[role];
    struct mrc_op *op = step->op;
    if (!op)
        fail(world, "job %u: an operation finished twice", number(world, job));
    note(world, "job %u: kind %d finished with %d", number(world, job), op->kind, op->status);
    step->op = NULL;
    step->succeeded = op->status == MRC_OK;
    if (step->succeeded)
        succeeded(world, job, op);
    else
        failed(world, job, op, taken);
    if (op->kind == MRC_OP_WRITE || op->kind == MRC_OP_SEND)
        free_source(job);
    free(op);
}

static void collect(struct world *world, uint32_t host) {
    struct mrc_engine *engine = mrc_sim_engine(world->sim, host);
    for (const struct mrc_op *op; (op = mrc_engine_take_finished(engine));)
        finish(world, &world->jobs[(op->user - 1) / ROLES], (op->user - 1) % ROLES, true);
}

static void post(struct world *world, struct job *job, enum role role) {
    struct step *step = &job->steps[role];
    step->op = allocate(sizeof *step->op);
    step->posted = true;
    describe(job, role, step->op);
    step->op->user = 1 + number(world, job) * ROLES + role;
    note(world, "job %u: side %u posts kind %d of %" PRIu64 " bytes", number(world, job), side_of(job, role),
         step->op->kind, job->size);
    const struct side *side = &world->sides[side_of(job, role)];
    if (mrc_conn_post(side->connection, step->op) != MRC_OK)
        finish(world, job, role, false);
    collect(world, side->host);
}

static bool is_ready(const struct world *world, const struct step *step) {
    return step->needed && !step->posted && is_due(world, step->due);
}

static bool is_over(const struct step *step) {
    return !step->needed || (step->posted && !step->op);
}

/* Jobs start in the order of the plan, so that the plan says what each notification and receive must give. */
static void initiate(struct world *world, unsigned side) {
    bool blocked = false;
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        if (job->side != side)
            continue;
        if (is_ready(world, &job->steps[LOOKING_UP]))
            post(world, job, LOOKING_UP);
        if (!blocked && is_ready(world, &job->steps[INITIATING]) && is_over(&job->steps[LOOKING_UP]))
            post(world, job, INITIATING);
        blocked |= !job->steps[INITIATING].posted;
    }
}

/* A receive that will be repeated holds back the later ones of its tag, or they would take its message. */
static void respond(struct world *world, unsigned side) {
    bool blocked[TAGS + 1] = {0};
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        struct step *step = &job->steps[RESPONDING];
        if (job->side != (side ^ 1) || !step->needed)
            continue;
        bool *queue_blocked = &blocked[job->notify ? TAGS : job->tag / (UINT64_MAX / (TAGS - 1))];
        if (!*queue_blocked && is_ready(world, step))
            post(world, job, RESPONDING);
        *queue_blocked |= !step->posted || (step->op && !job->notify && job->twist != PLAIN);
    }
}

static void cancel(struct world *world, struct job *job, uint32_t host) {
    struct step *step = &job->steps[RESPONDING];
    note(world, "job %u: receive cancelled", number(world, job));
    struct mrc_conn *connection = world->sides[job->side ^ 1].connection;
    int status = mrc_conn_cancel(connection, step->op);
    while (mrc_conn_advance(connection, step->op))
        continue;
    require(world, job, status == MRC_OK && step->op->status == MRC_E_CANCELLED, "it cannot be cancelled");
    collect(world, host);
}

static void revoke_region(struct world *world, struct job *job) {
    job->revoked = true;
    job->whole_when_revoked = target_is_whole(&job->target);
    deregister_region(world, job);
}

/* What the host that owns a job's region or receives its message does, apart from posting. */
static void tend(struct world *world, struct job *job, uint32_t host) {
    if (job->kind != MRC_OP_SEND && !job->was_registered && is_due(world, job->register_due))
        register_region(world, job);
    if (job->twist == REVOKED && job->registered && is_due(world, job->twist_due))
        revoke_region(world, job);
    if (job->twist == CANCELLED && job->steps[RESPONDING].op && is_due(world, job->twist_due))
        cancel(world, job, host);
}

static void inspect(struct world *world, uint32_t host) {
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        /* A cancelled receive hands back what has landed so far, so that must be left as it is. */
        if (job->steps[INITIATING].op && job->twist != CANCELLED)
            check(world, job, target_sample(&job->target));
        for (enum role role = 0; role < ROLES; role++) {
            const struct mrc_op *op = job->steps[role].op;
            if (op && world->sides[side_of(job, role)].host == host)
                require(world, job, op->status == MRC_PENDING, "an operation finished unreported");
        }
    }
    for (unsigned side = 0; side < world->side_count; side++) {
        const struct mrc_conn *connection = world->sides[side].connection;
        const char *fault = connection ? mrc_conn_audit(connection) : NULL;
        if (fault)
            fail(world, "the audit of side %u says: %s", side, fault);
    }
}

static void accept_all(struct world *world, uint32_t host) {
    struct mrc_engine *engine = mrc_sim_engine(world->sim, host);
    for (struct mrc_conn *connection; (connection = mrc_engine_accept(engine));) {
        struct mrc_connection_info info;
        mrc_conn_get_info(connection, &info);
        uint32_t dialler = mrc_get16(info.route.remote.bytes + 14) - 1U;
        struct side *side = &world->sides[1];
        while (side->host != host || side[-1].host != dialler)
            side += 2;
        if (side->connection) /* a late copy of the handshake, after the real connection has ended */
            mrc_conn_release(connection);
        else
            side->connection = connection;
    }
}

void take_turn(void *owner, uint32_t host) {
    struct world *world = owner;
    accept_all(world, host);
    collect(world, host);
    if (world->start == MRC_NEVER)
        return;
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++)
        if (world->sides[job->side ^ 1].host == host && !world->halted)
            tend(world, job, host);
    for (unsigned index = 0; index < world->side_count; index++) {
        struct side *side = &world->sides[index];
        if (side->host != host || !side->connection || world->halted)
            continue;
        initiate(world, index);
        respond(world, index);
        if (!side->closed && is_due(world, side->close_due)) {
            note(world, "side %u %s", index, side->aborts ? "aborts" : "closes");
            side->closed = true;
            mrc_conn_close(side->connection, side->aborts ? 0 : PATIENCE);
        }
    }
    collect(world, host);
    if (one_in(world, 4))
        inspect(world, host);
}

void register_unnamed(struct world *world) {
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++)
        if (job->kind != MRC_OP_SEND && !job->name[0])
            register_region(world, job);
}

const struct job *first_unfinished(const struct world *world) {
    for (const struct job *job = world->jobs; job < world->jobs + world->job_count; job++)
        for (enum role role = 0; role < ROLES; role++) {
            bool stranded = !world->sides[side_of(job, role)].connection && is_doomed(world, job->side);
            if (!is_over(&job->steps[role]) && !stranded)
                return job;
        }
    return NULL;
}

void check_memory(struct world *world) {
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        check(world, job, target_seal(&job->target, false));
        for (enum role role = 0; role < ROLES; role++)
            require(world, job, !job->steps[role].op, "an operation outlived its engine's halt");
    }
}
