/* What an application and an operator can do, within the contracts of engine.h. */
#include "rig.h"

void register_region(struct side *side, unsigned index) {
    uint8_t access = (uint8_t)(index + 1), name = (uint8_t)('a' + index);
    struct loan *region = &side->regions[index];
    *region = lend(REGION_SIZE, access & MRC_ACCESS_WRITE);
    if (mrc_engine_register(side->engine, key_of(index), region->data, region->size, access, &name, 1))
        take_back(region);
}

void toggle_region(struct side *side) {
    unsigned index = take(1) % REGIONS;
    if (!side->regions[index].data) {
        register_region(side, index);
        return;
    }
    mrc_engine_deregister(side->engine, key_of(index));
    take_back(&side->regions[index]);
}

void release(struct side *side) {
    if (!side->connection)
        return;
    mrc_conn_release(side->connection);
    side->connection = NULL;
    for (struct job *job = side->jobs; job < side->jobs + JOBS; job++)
        job->connection = NULL;
}

void dial(struct side *side) {
    uint64_t choice = take(1);
    unsigned host = host_of(side);
    struct mrc_dial_plan plan = {.count = 1 + choice % NICS,
                                 .instance = choice >= 192 ? choice / 8 % 3 : 0,
                                 .timeout_ns = 2 * MRC_SECOND,
                                 .retries = choice & 64};
    for (unsigned nic = 0; nic < plan.count; nic++) {
        plan.targets[nic] = (struct mrc_target){{.remote = rig_address(!host, nic)}, port_of(!host)};
        if (choice & 32)
            plan.targets[nic].route.local = rig_address(host, nic);
    }
    release(side);
    if (mrc_engine_connect(side->engine, &plan, &side->connection) != MRC_OK)
        side->connection = NULL;
}

void accept_one(struct side *side) {
    if (!mrc_engine_has_backlog(side->engine))
        return;
    release(side);
    side->connection = mrc_engine_accept(side->engine);
}

static void free_job(struct job *job) {
    const struct mrc_op *op = job->op;
    CHECK(!op->blocks && !mrc_linked(&op->queue) && !mrc_linked(&op->pending));
    if (op->kind == MRC_OP_RECEIVE_INTO && op->status == MRC_OK)
        CHECK(op->size <= job->buffer.size);
    if (op->kind == MRC_OP_RECEIVE)
        free(op->data);
    take_back(&job->buffer);
    free(job->op);
    job->op = NULL;
}

void reap(struct side *side) {
    for (const struct mrc_op *op; (op = mrc_engine_take_finished(side->engine));)
        CHECK(op->user >= 1 && op->user <= JOBS && op->status != MRC_PENDING);
    for (struct job *job = side->jobs; job < side->jobs + JOBS; job++)
        if (job->op && job->op->status < MRC_PENDING && !job->kept)
            free_job(job);
}

/* False if out of memory. */
static bool scatter(struct mrc_op *op) {
    uint64_t local[8], remote[8], count = take(1) % (COUNT(local) + 1), block_size = op->size / 8;
    for (uint64_t index = 0; index < count; index++) {
        uint64_t choice = take(1);
        local[index] = choice % 8;
        remote[index] = choice / 32;
    }
    bool reads = op->kind == MRC_OP_READ;
    return mrc_op_set_blocks(op, reads ? remote : local, reads ? local : remote, count, block_size) == MRC_OK;
}

void post(struct side *side) {
    static const size_t sizes[] = {0, 1, 100, 1024, 4097, REGION_SIZE, MRC_MAX_EAGER, MRC_MAX_EAGER + 1};
    uint64_t kind = take(1) % (MRC_OP_RECORD), choice = take(1), flags = take(1);
    struct job *job = side->jobs;
    while (job < side->jobs + JOBS && job->op)
        job++;
    if (!side->connection || job == side->jobs + JOBS)
        return;
    size_t size = kind == MRC_OP_LOOKUP ? 1 : sizes[choice % COUNT(sizes)];
    bool has_buffer = kind <= MRC_OP_SEND || kind == MRC_OP_RECEIVE_INTO || kind == MRC_OP_LOOKUP;
    *job = (struct job){.op = malloc(sizeof *job->op), .connection = side->connection, .kept = flags & 1};
    if (has_buffer)
        job->buffer = lend(size, kind != MRC_OP_WRITE && kind != MRC_OP_SEND);
    if (kind == MRC_OP_LOOKUP)
        job->buffer.data[0] = (uint8_t)('a' + choice % 4);
    *job->op = (struct mrc_op){.kind = (uint8_t)kind,
                               .notify = kind == MRC_OP_WRITE && flags & 2,
                               .revocable = flags & 2,
                               .key = key_of(2 - choice / 8 % 4 % 3),
                               .size = job->buffer.size,
                               .offset = kind <= MRC_OP_READ && flags & 4 ? take(2) : 0,
                               .tag = choice / 32 % 2,
                               .data = job->buffer.data,
                               .user = flags & 8 ? (uint64_t)(job - side->jobs) + 1 : 0};
    if (kind <= MRC_OP_READ && flags & 16 && !scatter(job->op))
        job->op->status = MRC_E_MEMORY;
    else
        mrc_conn_post(side->connection, job->op);
}

/* Or any other change of mind about a receive. */
void cancel(struct side *side) {
    uint64_t choice = take(1), way = choice / JOBS % 7;
    struct job *job = &side->jobs[choice % JOBS];
    job->kept = false;
    if (!job->op || !job->connection)
        return;
    if (way < 2 || !job->op->revocable || !mrc_op_is_receive(job->op))
        mrc_conn_cancel(job->connection, job->op);
    else if (way == 2)
        mrc_conn_claim(job->connection, job->op);
    else if (way == 3)
        mrc_conn_collect(job->connection, job->op);
    else
        mrc_conn_set_mode(job->connection, job->op, (enum mrc_receive_mode)(way - 3));
}

/* Seldom, like `starve`, since little can follow it. */
void close_connection(struct side *side) {
    if (side->connection && take(1) >= 192)
        mrc_conn_close(side->connection, take(1) * MRC_MILLISECOND);
}

void close_all(struct side *side) {
    mrc_engine_close_all(side->engine, take(1) * MRC_MILLISECOND);
}

void change_nic(struct side *side) {
    static const uint32_t mtus[] = {9000, 1500, 576, 68};
    uint64_t choice = take(1);
    unsigned slot = choice % 4 % NICS;
    struct mrc_nic nic = rig_nic(host_of(side), slot);
    nic.up = !(choice & 4);
    nic.mtu = mtus[choice / 8 % 4];
    nic.prefix = choice & 32 ? 128 : nic.prefix;
    nic.device = choice >= 192 ? 0 : nic.device;
    uint64_t kind = choice & 64 ? take(1) : 0;
    nic.gone = kind & 1;
    nic.hosted = kind & 2;
    nic.uplink = kind & 4;
    nic.whole = kind & 8;
    if (kind & 16)
        nic.address = rig_address(host_of(side), kind / 32 % NICS); /* renumbered */
    if (kind >= 192 && nic.device)
        nic.device = (uint32_t)(1 + kind % 5); /* made again */
    mrc_engine_set_nic(side->engine, slot, &nic);
}

void change_tunnels(struct side *side) {
    uint64_t choice = take(1);
    mrc_engine_set_tunnels(side->engine,
                           &(struct mrc_tunnels){{(uint32_t)(1 + choice / 2 % NICS)}, choice & 1});
}

void override(struct side *side) {
    uint64_t choice = take(1);
    if (choice % 4 == 0)
        mrc_engine_set_pressure(side->engine, (double)(choice / 8) / 24, choice & 4);
    else if (choice % 4 == 1)
        mrc_engine_drain(side->engine, (uint32_t)(1 + choice / 8 % NICS), choice & 4);
    else if (choice % 4 == 2)
        mrc_garbage_free(mrc_engine_take_garbage(side->engine));
    else
        mrc_engine_deny(side->engine, (unsigned)(choice / 8 % 12), choice & 4);
}

void inspect(struct side *side) {
    static struct mrc_plane_stats planes[MRC_MAX_PLANES];
    static struct mrc_path_stats paths[MRC_MAX_EVS];
    struct mrc_connection_stats stats;
    struct mrc_connection_info info;
    uint32_t ids[4];
    for (size_t count = mrc_engine_list(side->engine, ids, COUNT(ids)); count-- > 0;) {
        mrc_conn_get_info(mrc_engine_find(side->engine, ids[count]), &info);
        CHECK(info.id == ids[count]);
    }
    if (side->connection) {
        mrc_conn_get_stats(side->connection, &stats, planes, paths);
        CHECK(stats.plane_count <= MRC_MAX_PLANES && stats.pending <= JOBS);
    }
}

void starve(struct side *side) {
    (void)side;
    uint64_t choice = take(1);
    allocations_until_failure = choice >= 192 ? 1 + choice % 8 : 0;
}
