/* Draws a seed's connections and jobs. */
#include "ops/region.h"
#include "world.h"

#include <stdio.h>
#include <stdlib.h>

enum theme {
    MIXED,
    MANY_SMALL, /* more notifications in flight than the peer can stash */
    FLOOD       /* more unread messages than the peer will hold */
};

static uint64_t choose_size(struct world *world, enum theme theme) {
    if (theme == FLOOD)
        return 64 * MRC_KIB - below(world, 3000);
    if (theme == MANY_SMALL)
        return below(world, 300);
    if (one_in(world, 5)) /* around the sizes of packets and of the largest eager message */
        return PICK(world, 1, 256, 1000, 1024, 4072, 4096, 8192, 65536) + below(world, 3) - 1;
    if (one_in(world, 40))
        return below(world, 700 * MRC_KIB);
    return below(world, PICK(world, 1, 64, 5000, 5000, 30000, 100000));
}

static uint8_t *random_data(struct world *world, size_t size) {
    uint8_t *data = allocate(size);
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = mrc_random_next(&world->random_state) | UINT64_MAX / UINT8_MAX * DATA_BIT;
        memcpy(data + at, &word, sizeof word);
    }
    for (; at < size; at++)
        data[at] = (uint8_t)(DATA_BIT | below(world, DATA_BIT));
    return data;
}

/* Blocks are read from anywhere, and land in distinct places with untouched holes between them. */
static void plan_blocks(struct world *world, struct job *job) {
    job->block_size = PICK(world, 1, 100, 1024, 4096, 5000);
    job->block_count = 1 + below(world, job->block_size <= 100 ? 300 : 12);
    uint64_t places = job->block_count + below(world, 4);
    job->size = job->block_size * job->block_count;
    job->source_size = job->block_size * places;
    job->source = random_data(world, job->source_size);
    job->source_ids = allocate(places * sizeof(uint64_t));
    job->target_ids = allocate(places * sizeof(uint64_t));
    bool in_runs = one_in(world, 3);
    for (uint64_t place = 0; place < places; place++) {
        uint64_t other = in_runs ? place : below(world, place + 1);
        job->target_ids[place] = job->target_ids[other];
        job->target_ids[other] = place;
        job->source_ids[place] = in_runs ? place : below(world, places);
    }
    target_init(&job->target, job->source_size);
    for (uint64_t block = 0; block < job->block_count; block++)
        target_expect(&job->target, job->target_ids[block] * job->block_size,
                      job->source + job->source_ids[block] * job->block_size, job->block_size);
}

static void plan_data(struct world *world, struct job *job, enum theme theme) {
    if (job->kind != MRC_OP_SEND && theme == MIXED && one_in(world, 5)) {
        plan_blocks(world, job);
        return;
    }
    job->size = job->source_size = choose_size(world, theme);
    job->source = random_data(world, job->size);
    target_init(&job->target, job->size);
    target_expect(&job->target, 0, job->source, job->size);
}

static void plan_job(struct world *world, unsigned index, enum theme theme, uint64_t due) {
    struct job *job = &world->jobs[index];
    *job = (struct job){.kind = PICK(world, MRC_OP_WRITE, MRC_OP_WRITE, MRC_OP_READ, MRC_OP_SEND)};
    if (theme == FLOOD)
        job->kind = MRC_OP_SEND;
    job->side = theme == MIXED ? (unsigned)below(world, world->side_count) : 0;
    job->notify = job->kind == MRC_OP_WRITE && !one_in(world, theme == MIXED ? 2 : 10);
    job->value = (uint32_t)mrc_random_next(&world->random_state);
    job->key = (uint32_t)(MRC_FIRST_REGION_KEY + below(world, 1 << 20) * MAX_JOBS + index);
    job->tag = below(world, TAGS) * (UINT64_MAX / (TAGS - 1));
    job->into = one_in(world, 2);
    plan_data(world, job, theme);
    job->steps[INITIATING] = (struct step){.needed = true, .due = due};
    job->steps[RESPONDING].needed = job->notify || job->kind == MRC_OP_SEND;
    job->steps[RESPONDING].due = theme == FLOOD ? world->storm : below(world, due + world->storm / 4);
    if (job->kind != MRC_OP_SEND && one_in(world, 6)) {
        snprintf(job->name, sizeof job->name, "region %u", index);
        job->steps[LOOKING_UP] = (struct step){.needed = true, .due = below(world, due + 1)};
        job->register_due = below(world, due + 1);
    }
    job->twist_due = due + below(world, 4 * world->tick);
    if (job->kind == MRC_OP_SEND && one_in(world, 4))
        job->twist = job->into && job->size && one_in(world, 2) ? TOO_SMALL : CANCELLED;
    else if (job->kind != MRC_OP_SEND && !job->name[0] && theme == MIXED)
        job->twist = one_in(world, job->kind == MRC_OP_READ ? 6 : 60) ? REVOKED : PLAIN;
}

void plan_work(struct world *world) {
    static const uint32_t hosts[MAX_SIDES] = {0, 1, 2, 1, 1, 0};
    world->side_count = (unsigned)PICK(world, 2, 2, 2, 4, 6);
    for (unsigned side = 0; side < world->side_count; side++) {
        world->sides[side] = (struct side){.host = hosts[side], .aborts = one_in(world, 3)};
        world->sides[side].close_due = one_in(world, 10) ? below(world, world->storm) : MRC_NEVER;
    }
    enum theme theme = one_in(world, 200) ? FLOOD : one_in(world, 40) ? MANY_SMALL : MIXED;
    world->job_count = theme == FLOOD ? 80 : theme == MANY_SMALL ? MAX_JOBS : 1 + (unsigned)below(world, 24);
    uint64_t due = 0;
    for (unsigned index = 0; index < world->job_count; index++) {
        if (theme == MIXED && one_in(world, 3))
            due += below(world, 4 * world->storm / world->job_count);
        plan_job(world, index, theme, due);
    }
}

void free_work(struct world *world) {
    for (struct job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        free(job->source);
        free(job->source_ids);
        free(job->target_ids);
        target_free(&job->target);
    }
}
