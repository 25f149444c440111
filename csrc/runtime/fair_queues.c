#include "runtime/fair_queues.h"

#include "os/qdisc.h"
#include "os/system.h"
#include "runtime/worker.h"

enum {
    LEAST_SHARE = 40, /* one byte in so many must be someone else's */
    REST = 50         /* times what a reading takes, which grows with the host's devices */
};

static const uint64_t LONGEST_INTERVAL = 2 * MRC_SECOND;

void mrc_fair_queues_review(struct mrc_endpoint *endpoint) {
    struct mrc_fair_queues *known = &endpoint->admin.fair_queues;
    uint64_t now = mrc_now(), began = mrc_clock(CLOCK_THREAD_CPUTIME_ID);
    if (!atomic_exchange(&known->wanted, false) || now < known->read_after)
        return;
    struct mrc_fair_queue queues[MRC_MAX_NICS] = {0};
    for (unsigned slot = 0; slot < MRC_MAX_NICS; slot++)
        queues[slot].device = endpoint->interfaces.nics[slot].device; /* this thread alone changes them */
    int error = mrc_fair_queues_read(queues);
    known->read_after = now + REST * (mrc_clock(CLOCK_THREAD_CPUTIME_ID) - began);
    for (unsigned slot = 0; !error && slot < MRC_MAX_NICS; slot++) {
        const struct mrc_fair_queue *queue = &queues[slot];
        uint64_t own_bytes = 0;
        if (!queue->sent_bytes)
            continue;
        MRC_EACH_WORKER(worker, endpoint)
            own_bytes += mrc_engine_bytes_sent(worker->engine, queue->device);
        uint64_t all = mrc_sub_sat(queue->sent_bytes + queue->backlog, known->all_bytes[slot]);
        uint64_t others = mrc_sub_sat(all, own_bytes - known->own_bytes[slot]);
        known->all_bytes[slot] = queue->sent_bytes + queue->backlog;
        known->own_bytes[slot] = own_bytes;
        if (queue->backlog && others > all / LEAST_SHARE && now - known->read_at < LONGEST_INTERVAL)
            MRC_EACH_WORKER(worker, endpoint)
                mrc_engine_share_queue(worker->engine, slot);
    }
    known->read_at = now;
}
