/* One rank's part of a collective, as lists of steps, and the calls with which an algorithm writes them.
 *
 * A lane is a list that runs in order, with a tag of its own. Its sends and receives only start at their
 * steps, and these calls add the waits: before memory is used that a transfer still has, and when a window is
 * full. Lanes run side by side, so that the network is busy with one while another reduces. What each
 * computes is fixed here, so timing changes no result. */
#ifndef MRC_COLL_SCHEDULE_H
#define MRC_COLL_SCHEDULE_H

#include "coll/reduction.h"
#include "coll/topology.h"

enum {
    MRC_LANES = 4,
    MRC_PROLOGUE = MRC_LANES, /* a lane that runs before those */
    MRC_EPILOGUE,             /* and one that runs after them */
    MRC_ALL_LANES,
    MRC_WINDOW = 16, /* sends that a lane has under way, and as many receives */
    MRC_SLOTS = 24
};

enum mrc_step_kind {
    MRC_STEP_SEND,    /* from[0] */
    MRC_STEP_RECEIVE, /* to */
    MRC_STEP_WAIT,
    MRC_STEP_COPY,
    MRC_STEP_COMBINE,
    MRC_STEP_DIVIDE
};

/* Bytes of the caller's, or scratch. A slot holds a partial result, and the byte before says if that is wide.
 */
struct mrc_operand {
    uint8_t *data;
    size_t size;
    bool slot;
};

struct mrc_step {
    uint8_t kind;
    uint8_t transfer; /* its place in the lane's windows */
    uint16_t peer;
    struct mrc_operand to, from[2];
};

struct mrc_lane {
    struct mrc_step *steps;
    size_t count, capacity;
};

struct mrc_schedule {
    struct mrc_lane lanes[MRC_ALL_LANES];
    struct mrc_reduction reduction;
    uint8_t *scratch;
    size_t scratch_size;
};

/* Does the start of a combining step while its second operand arrives, which then need not be stored. The
 * result has the same bits however far it gets. */
struct mrc_adder {
    struct mrc_sink sink;
    const struct mrc_reduction *reduction;
    const struct mrc_step *step; /* or NULL */
};

struct mrc_builder {
    struct mrc_schedule *schedule;
    const struct mrc_topology *topology;
    const struct mrc_collective *call;
    size_t scratch_used; /* if it ends above what there is, the steps are void */
    bool out_of_memory;

    /* The rest is about the lane that is being written. */
    struct mrc_lane *lane;
    struct mrc_operand busy[2 * MRC_WINDOW]; /* the sends, and then the receives */
    bool under_way[2 * MRC_WINDOW];
    size_t started[2];
    struct {
        uint8_t *data;
        uint64_t free_from; /* a round */
        bool held;
    } slots[MRC_SLOTS];
    size_t slot_size;
    uint64_t round;
};

static inline struct mrc_operand mrc_bytes(void *data, size_t size) {
    return (struct mrc_operand){data, size, false};
}

static inline struct mrc_operand mrc_whole(struct mrc_part part) {
    return mrc_bytes(part.data, part.size);
}

/* Share `index` of `count`, in whole units. */
struct mrc_operand mrc_share(struct mrc_part part, size_t unit, size_t index, size_t count);

bool mrc_overlap(struct mrc_operand a, struct mrc_operand b);

/* Ends the lane before, and starts one whose partial results have at most `largest` bytes when narrow. */
void mrc_build_lane(struct mrc_builder *builder, unsigned lane, size_t largest);
void mrc_build_end(struct mrc_builder *builder);

/* A send may be received as late as the round after its own. So that nobody waits for that in a cycle, its
 * slot is left alone until then, and two rounds' sends must fit the window. */
void mrc_build_round(struct mrc_builder *builder);

uint8_t *mrc_build_scratch(struct mrc_builder *builder, size_t size);

void mrc_build_send(struct mrc_builder *builder, uint32_t peer, struct mrc_operand from);
void mrc_build_receive(struct mrc_builder *builder, uint32_t peer, struct mrc_operand to);
void mrc_build_copy(struct mrc_builder *builder, struct mrc_operand to, struct mrc_operand from);

/* Into a slot, which is held until it is combined or passed on. */
struct mrc_operand mrc_build_receive_partial(struct mrc_builder *builder, uint32_t peer, size_t size);
void mrc_build_pass_on(struct mrc_builder *builder, uint32_t peer, struct mrc_operand partial);

/* Returns the partial result, in a slot. */
struct mrc_operand mrc_build_combine(struct mrc_builder *builder, struct mrc_operand first,
                                     struct mrc_operand second);

/* Stores the outcome of two partial results that cover all ranks. */
void mrc_build_finish(struct mrc_builder *builder, struct mrc_operand to, struct mrc_operand first,
                      struct mrc_operand second);

/* Readies it for the receive at this index of a lane, if that is all that a combining step waits for. */
bool mrc_adder_init(struct mrc_adder *adder, const struct mrc_schedule *schedule, unsigned lane,
                    size_t index);

/* Performs a step that neither sends, receives nor waits, after the bytes that an adder has `done`. */
void mrc_step_compute(const struct mrc_schedule *schedule, const struct mrc_step *step, size_t done,
                      uint32_t ranks);

/* Keeps only what memory is worth keeping for the next collective, or with `all` nothing. */
void mrc_schedule_trim(struct mrc_schedule *schedule, bool all);

#endif
