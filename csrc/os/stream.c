#include "os/stream.h"

#include "os/guard.h"
#include "os/system.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

enum {
    LINE = 64,
    READ_AHEAD = 2048,
    TIMED_SIZE = 32768,
    TRIAL_EVERY = 32
};

struct job {
    uint8_t *to;
    const uint8_t *from;
    size_t size;
};

/* An ordinary store first fetches the line that it is about to replace. Arm's cores avoid that unasked. */
static void run(void *argument) {
    struct job job = *(struct job *)argument;
    size_t at = 0;
#ifdef __x86_64__
    at = mrc_min(-(uintptr_t)job.to % LINE, job.size);
    memcpy(job.to, job.from, at);
    for (; at + LINE <= job.size; at += LINE) {
        __builtin_prefetch(job.from + mrc_min(at + READ_AHEAD, job.size));
#pragma GCC unroll 4
        for (size_t part = 0; part < LINE; part += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(job.to + at + part),
                             _mm_loadu_si128((const __m128i *)(job.from + at + part)));
    }
    _mm_sfence();
#endif
    memcpy(job.to + at, job.from + at, job.size - at);
}

bool mrc_stream(void *to, const void *from, size_t size) {
    return mrc_guard_run(run, &(struct job){to, from, size});
}

/* Between cores that share a cache, ordinary stores are half as fast again. Between others, taking each line
 * back from the reader makes them half as fast. Threads move, so this keeps measuring. Streaming must win
 * clearly, as it costs the reader too. */
bool mrc_stream_if_quicker(struct mrc_fill_costs *costs, void *to, const void *from, size_t size) {
    if (size < TIMED_SIZE)
        return mrc_guard_copy(to, from, size);
    bool streams = (costs->streamed * 4 < costs->cached * 3) != (++costs->count % TRIAL_EVERY == 0);
    uint64_t began = mrc_now();
    bool copied = (streams ? mrc_stream : mrc_guard_copy)(to, from, size);
    uint64_t sample = (mrc_now() - began) * MRC_MAX_FRAME / size;
    uint64_t *cost = streams ? &costs->streamed : &costs->cached;
    /* A page fault or a preemption must not count for much. */
    *cost = *cost && sample > *cost / 2 ? (3 * *cost + mrc_min(sample, 2 * *cost)) / 4 : sample;
    return copied;
}
