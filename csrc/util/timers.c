#include "util/timers.h"

static void place(struct mrc_timers *timers, struct mrc_timer *timer, uint32_t position) {
    timers->heap[position] = timer;
    timer->position = position;
}

static void sift(struct mrc_timers *timers, struct mrc_timer *timer, uint32_t position) {
    struct mrc_timer **heap = timers->heap;
    for (; position > 1 && heap[position / 2]->due > timer->due; position /= 2)
        place(timers, heap[position / 2], position);
    for (uint32_t child; (child = 2 * position) <= timers->count; position = child) {
        child += child < timers->count && heap[child + 1]->due < heap[child]->due;
        if (heap[child]->due >= timer->due)
            break;
        place(timers, heap[child], position);
    }
    place(timers, timer, position);
}

void mrc_timers_arm(struct mrc_timers *timers, struct mrc_timer *timer, uint64_t due) {
    if (due == MRC_NEVER || (timer->position && timer->due <= due))
        return;
    timer->due = due;
    MRC_ASSERT(timer->position || timers->count < MRC_MAX_CONNECTIONS);
    sift(timers, timer, timer->position ? timer->position : ++timers->count);
}

void mrc_timers_cancel(struct mrc_timers *timers, struct mrc_timer *timer) {
    if (!timer->position)
        return;
    struct mrc_timer *last = timers->heap[timers->count--];
    if (last != timer)
        sift(timers, last, timer->position);
    timer->position = 0;
}
