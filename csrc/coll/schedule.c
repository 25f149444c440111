#include "coll/schedule.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 64,
    LARGEST_COPY = 1 << 20,  /* in one step, since other work waits meanwhile */
    KEPT_SCRATCH = 64 << 20, /* fresh pages are slow */
    KEPT_STEPS = 4096
};

struct mrc_operand mrc_share(struct mrc_part part, size_t unit, size_t index, size_t count) {
    size_t each = part.size / unit / count, rest = part.size / unit % count;
    size_t size = (each + (index < rest)) * unit;
    return mrc_bytes(size ? (uint8_t *)part.data + (index * each + mrc_min(index, rest)) * unit : NULL, size);
}

bool mrc_overlap(struct mrc_operand a, struct mrc_operand b) {
    uintptr_t first = (uintptr_t)a.data, second = (uintptr_t)b.data;
    return a.size && b.size && first < second + b.size && second < first + a.size;
}

static void add(struct mrc_builder *builder, struct mrc_step step) {
    struct mrc_lane *lane = builder->lane;
    if (lane->count == lane->capacity) {
        size_t capacity = mrc_max(2 * lane->capacity, 32);
        struct mrc_step *grown = realloc(lane->steps, capacity * sizeof step);
        if (!grown) {
            builder->out_of_memory = true;
            return;
        }
        lane->steps = grown;
        lane->capacity = capacity;
    }
    lane->steps[lane->count++] = step;
}

static void wait_for(struct mrc_builder *builder, unsigned transfer) {
    if (builder->under_way[transfer])
        add(builder, (struct mrc_step){.kind = MRC_STEP_WAIT, .transfer = (uint8_t)transfer});
    builder->under_way[transfer] = false;
}

/* Reading needs only the receives to be over. An empty slot has no bytes, but a message to wait for. */
static void prepare(struct mrc_builder *builder, struct mrc_operand operand, bool writes) {
    for (unsigned transfer = writes ? 0 : MRC_WINDOW; transfer < 2 * MRC_WINDOW; transfer++)
        if (builder->under_way[transfer] &&
            (mrc_overlap(builder->busy[transfer], operand) || builder->busy[transfer].data == operand.data))
            wait_for(builder, transfer);
}

void mrc_build_end(struct mrc_builder *builder) {
    for (unsigned transfer = 2 * MRC_WINDOW; transfer--;)
        wait_for(builder, transfer);
}

void mrc_build_lane(struct mrc_builder *builder, unsigned lane, size_t largest) {
    mrc_build_end(builder);
    builder->lane = &builder->schedule->lanes[lane];
    builder->slot_size = largest * builder->schedule->reduction.growth;
    memset(builder->slots, 0, sizeof builder->slots);
}

void mrc_build_round(struct mrc_builder *builder) {
    builder->round++;
}

uint8_t *mrc_build_scratch(struct mrc_builder *builder, size_t size) {
    size_t at = builder->scratch_used;
    builder->scratch_used += (size / ALIGNMENT + 1) * ALIGNMENT;
    return builder->schedule->scratch + at;
}

static struct mrc_operand take_slot(struct mrc_builder *builder, size_t size) {
    unsigned index = 0;
    while (builder->slots[index].held || builder->slots[index].free_from > builder->round)
        MRC_ASSERT(++index < MRC_SLOTS);
    MRC_ASSERT(size * builder->schedule->reduction.growth <= builder->slot_size);
    if (!builder->slots[index].data)
        builder->slots[index].data = mrc_build_scratch(builder, ALIGNMENT + builder->slot_size) + ALIGNMENT;
    builder->slots[index].held = true;
    return (struct mrc_operand){builder->slots[index].data, size, true};
}

static unsigned slot_of(const struct mrc_builder *builder, struct mrc_operand operand) {
    unsigned index = 0;
    while (builder->slots[index].data != operand.data)
        MRC_ASSERT(++index < MRC_SLOTS);
    return index;
}

static void release(struct mrc_builder *builder, struct mrc_operand operand) {
    if (operand.slot)
        builder->slots[slot_of(builder, operand)].held = false;
}

static void start(struct mrc_builder *builder, bool receives, uint32_t peer, struct mrc_operand operand) {
    MRC_ASSERT(peer < builder->topology->size && peer != builder->topology->rank);
    unsigned transfer = (unsigned)(builder->started[receives]++ % MRC_WINDOW) + (receives ? MRC_WINDOW : 0);
    wait_for(builder, transfer);
    if (operand.size || operand.slot)
        prepare(builder, operand, receives);
    builder->under_way[transfer] = true;
    builder->busy[transfer] = operand;
    struct mrc_step step = {.kind = receives ? MRC_STEP_RECEIVE : MRC_STEP_SEND,
                            .transfer = (uint8_t)transfer,
                            .peer = (uint16_t)peer};
    *(receives ? &step.to : &step.from[0]) = operand;
    add(builder, step);
}

void mrc_build_send(struct mrc_builder *builder, uint32_t peer, struct mrc_operand from) {
    start(builder, false, peer, from);
    if (from.slot)
        builder->slots[slot_of(builder, from)].free_from = builder->round + 2;
}

void mrc_build_receive(struct mrc_builder *builder, uint32_t peer, struct mrc_operand to) {
    start(builder, true, peer, to);
}

struct mrc_operand mrc_build_receive_partial(struct mrc_builder *builder, uint32_t peer, size_t size) {
    struct mrc_operand slot = take_slot(builder, size);
    start(builder, true, peer, slot);
    return slot;
}

void mrc_build_pass_on(struct mrc_builder *builder, uint32_t peer, struct mrc_operand partial) {
    mrc_build_send(builder, peer, partial);
    release(builder, partial);
}

static void compute(struct mrc_builder *builder, struct mrc_step step) {
    for (unsigned index = 0; index < 2 && step.from[index].data; index++)
        prepare(builder, step.from[index], false);
    if (step.to.size || step.to.slot)
        prepare(builder, step.to, true);
    add(builder, step);
}

void mrc_build_copy(struct mrc_builder *builder, struct mrc_operand to, struct mrc_operand from) {
    MRC_ASSERT(to.size == from.size && !to.slot && !from.slot);
    bool backwards = (uintptr_t)to.data > (uintptr_t)from.data; /* the two may overlap */
    for (size_t done = 0; to.data != from.data && done < to.size; done += LARGEST_COPY) {
        size_t size = mrc_min(to.size - done, LARGEST_COPY), at = backwards ? to.size - done - size : done;
        compute(builder, (struct mrc_step){.kind = MRC_STEP_COPY,
                                           .to = mrc_bytes(to.data + at, size),
                                           .from = {mrc_bytes(from.data + at, size)}});
    }
}

static bool may_overwrite(const struct mrc_builder *builder, struct mrc_operand operand) {
    return operand.slot && !builder->schedule->reduction.averages &&
           builder->slots[slot_of(builder, operand)].free_from <= builder->round;
}

static void combine(struct mrc_builder *builder, struct mrc_operand to, struct mrc_operand first,
                    struct mrc_operand second) {
    MRC_ASSERT(first.size == second.size && to.size == first.size);
    if (second.slot) /* also where the other is an empty array, which has no address */
        prepare(builder, second, false);
    compute(builder, (struct mrc_step){.kind = MRC_STEP_COMBINE, .to = to, .from = {first, second}});
    if (first.data != to.data)
        release(builder, first);
    if (second.data != to.data)
        release(builder, second);
}

struct mrc_operand mrc_build_combine(struct mrc_builder *builder, struct mrc_operand first,
                                     struct mrc_operand second) {
    struct mrc_operand to = may_overwrite(builder, second)  ? second
                            : may_overwrite(builder, first) ? first
                                                            : take_slot(builder, first.size);
    combine(builder, to, first, second);
    return to;
}

void mrc_build_finish(struct mrc_builder *builder, struct mrc_operand to, struct mrc_operand first,
                      struct mrc_operand second) {
    if (!builder->schedule->reduction.averages) {
        combine(builder, to, first, second);
        return;
    }
    struct mrc_operand sum = mrc_build_combine(builder, first, second);
    compute(builder, (struct mrc_step){.kind = MRC_STEP_DIVIDE, .to = to, .from = {sum}});
    release(builder, sum);
}

static struct mrc_partial partial_of(struct mrc_operand operand) {
    return (struct mrc_partial){operand.data, operand.slot && operand.data[-1]};
}

static void combine_part(const struct mrc_reduction *reduction, const struct mrc_step *step, size_t at,
                         const uint8_t *second, size_t size) {
    MRC_ASSERT(!reduction->averages && mrc_fits(at, size, step->to.size));
    mrc_reduction_combine(reduction, step->to.data + at, (struct mrc_partial){step->from[0].data + at, false},
                          (struct mrc_partial){second, false}, size);
}

/* A cut elsewhere could split an element, or move one between a kernel's vector loop and its tail. */
static bool add_arriving(struct mrc_sink *sink, const void *bytes, size_t size) {
    const struct mrc_adder *adder = MRC_CONTAINER(sink, struct mrc_adder, sink);
    if (size % ALIGNMENT && sink->taken + size != adder->step->to.size)
        return false;
    combine_part(adder->reduction, adder->step, sink->taken, bytes, size);
    return true;
}

/* An average is left out, since an overflow anywhere makes it start again from both operands. */
bool mrc_adder_init(struct mrc_adder *adder, const struct mrc_schedule *schedule, unsigned lane,
                    size_t index) {
    const struct mrc_step *steps = schedule->lanes[lane].steps + index;
    if (schedule->reduction.averages || index + 2 >= schedule->lanes[lane].count || !steps[0].to.slot ||
        !steps[0].to.size || steps[1].kind != MRC_STEP_WAIT || steps[1].transfer != steps[0].transfer ||
        steps[2].kind != MRC_STEP_COMBINE || steps[2].from[1].data != steps[0].to.data)
        return false;
    *adder = (struct mrc_adder){{.take = add_arriving}, &schedule->reduction, &steps[2]};
    return true;
}

void mrc_step_compute(const struct mrc_schedule *schedule, const struct mrc_step *step, size_t done,
                      uint32_t ranks) {
    struct mrc_operand to = step->to;
    bool wide = false;
    if (done)
        combine_part(&schedule->reduction, step, done, step->from[1].data + done, to.size - done);
    else if (to.size && step->kind == MRC_STEP_COPY)
        memmove(to.data, step->from[0].data, to.size);
    else if (to.size && step->kind == MRC_STEP_DIVIDE)
        mrc_reduction_divide(&schedule->reduction, to.data, partial_of(step->from[0]), to.size, ranks);
    else if (to.size)
        wide = mrc_reduction_combine(&schedule->reduction, to.data, partial_of(step->from[0]),
                                     partial_of(step->from[1]), to.size);
    if (to.slot)
        to.data[-1] = wide;
}

void mrc_schedule_trim(struct mrc_schedule *schedule, bool all) {
    for (struct mrc_lane *lane = schedule->lanes; lane < schedule->lanes + MRC_ALL_LANES; lane++) {
        lane->count = 0;
        if (all || lane->capacity > KEPT_STEPS) {
            free(lane->steps);
            *lane = (struct mrc_lane){0};
        }
    }
    if (all || schedule->scratch_size > KEPT_SCRATCH) {
        free(schedule->scratch);
        schedule->scratch = NULL;
        schedule->scratch_size = 0;
    }
}
