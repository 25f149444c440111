/* A ring all-reduce against NCCL's proxy thread, in the protocols Simple and LL. The structs are what NCCL
 * 2.28 gives its kernel, as far as a ring reads them; other releases differ. */
#include "no_gpu.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

enum {
    STEPS = 8, /* slots in a connection's buffer */
    MAX_CHANNELS = 64,
    LL = 0,
    SIMPLE = 2
};

struct slot {
    int mode, offset;
    _Atomic int64_t size;
    void *pointer;
};

struct connection {
    char *buffers[3];
    void *regions[3];
    _Atomic uint64_t *tail, *head;
    char unread[32];
    struct slot *slots;
    uint64_t step;
    char unread_too[40];
};

struct peer {
    struct connection send[2], receive[2];
};

struct channel {
    struct peer **peers;
    int previous, next, *ranks, position;
    char unread[340];
};

struct communicator {
    int rank, ranks, node, nodes, buffer_sizes[3];
    char unread[28];
    struct channel *channels;
};

struct work {
    uint8_t first_channel, last_channel, unread[6];
    float *output, *input;
    char unread_too[32];
    size_t counts[3];      /* for the first channel, each in the middle, and the last */
    uint64_t chunk_grains; /* likewise, in 21 bits each */
};

static union {
    struct {
        struct communicator *communicator;
        char unread[28];
        uint32_t work_offset;
    };
    char bytes[4096];
} arguments;

/* One channel's part of the vector, which goes round in loops of a chunk for each rank. */
struct ring {
    struct connection *from, *to;
    const float *input;
    float *output;
    size_t left, chunk;
    int position, hop, slice;
};

static struct {
    int id, slices, stride; /* a chunk is `slices` messages of `stride` steps */
    size_t step_size;
} protocol;

int launch_kernel(const void *config, void *function, void **parameters, void **extra) {
    (void)config, (void)function, (void)parameters;
    memcpy(&arguments, extra[1], *(size_t *)extra[3]);
    return 0;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static void *buffer_of(const struct connection *connection) {
    return connection->buffers[protocol.id] + connection->step % STEPS * protocol.step_size;
}

/* In LL each float travels beside a flag, and is read as soon as that shows, whatever `test` has said. */
static bool receive(const struct connection *from, size_t count, const float **values) {
    static float unpacked[1 << 16];
    *values = protocol.id == LL ? unpacked : buffer_of(from);
    if (protocol.id == SIMPLE)
        return *from->tail >= from->step + protocol.stride;
    assert(count <= sizeof unpacked / sizeof *unpacked);
    _Atomic uint64_t *words = buffer_of(from);
    for (size_t index = count; index--;) {
        uint64_t word = words[index];
        if (word >> 32 != (uint32_t)(from->step + 1))
            return false;
        memcpy(&unpacked[index], &word, sizeof(float));
    }
    return true;
}

static void send(struct connection *to, const float *values, size_t count) {
    size_t lines = (count + 1) / 2;
    uint64_t *words = buffer_of(to);
    if (protocol.id == SIMPLE)
        memcpy(words, values, count * sizeof *values);
    for (size_t index = 0; protocol.id == LL && index < 2 * lines; index++) {
        words[index] = (to->step + 1) << 32;
        memcpy(&words[index], &values[least(index, count - 1)], sizeof(float));
    }
    to->slots[to->step % STEPS].size = (int64_t)(protocol.id == LL ? 16 * lines : count * sizeof *values);
    to->step += protocol.stride;
    if (protocol.id == SIMPLE)
        *to->tail = to->step;
}

/* False if it has to wait. Partial sums are kept in the output, where the totals later replace them. */
static bool advance(struct ring *ring, int ranks) {
    size_t chunk = least(ring->chunk, (ring->left + 4 * ranks - 1) / (4 * ranks) * 4);
    size_t start = (size_t)(ring->position + 2 * ranks - 1 - ring->hop) % ranks * chunk;
    size_t begin = least(start + chunk * ring->slice / protocol.slices, ring->left);
    size_t count = least(start + chunk * (ring->slice + 1) / protocol.slices, ring->left) - begin;
    bool first = ring->hop == 0, last = ring->hop == 2 * ranks - 2;
    const float *input = ring->input + begin, *received = NULL;
    float *output = ring->output + begin;
    if ((!last && *ring->to->head + STEPS < ring->to->step + protocol.stride) ||
        (!first && !receive(ring->from, count, &received)))
        return false;
    if (ring->hop >= ranks)
        memcpy(output, received, count * sizeof *output);
    else if (!first)
        for (size_t index = 0; index < count; index++)
            output[index] = input[index] + received[index];
    if (!last)
        send(ring->to, first ? input : output, count);
    if (!first)
        *ring->from->head = ring->from->step += protocol.stride;
    ring->slice = (ring->slice + 1) % protocol.slices;
    ring->hop += !ring->slice;
    if (last && !ring->slice) {
        size_t done = least(ranks * chunk, ring->left);
        ring->input += done, ring->output += done, ring->left -= done;
        ring->hop = 0;
    }
    return true;
}

bool run_kernel(bool low_latency, bool (*idle)(void)) {
    const struct communicator *communicator = arguments.communicator;
    const struct work *work = (void *)(arguments.bytes + arguments.work_offset);
    protocol.id = low_latency ? LL : SIMPLE;
    protocol.slices = protocol.stride = low_latency ? 1 : 2;
    protocol.step_size = (size_t)communicator->buffer_sizes[protocol.id] / STEPS;
    struct ring rings[MAX_CHANNELS], *end = rings;
    size_t offset = 0;
    for (int id = work->first_channel; id <= work->last_channel; id++) {
        const struct channel *channel = &communicator->channels[id];
        int part = id == work->first_channel ? 0 : id == work->last_channel ? 2 : 1;
        *end++ =
            (struct ring){.from = channel->peers[channel->previous]->receive,
                          .to = channel->peers[channel->next]->send,
                          .input = work->input + offset,
                          .output = work->output + offset,
                          .left = work->counts[part],
                          .chunk = (work->chunk_grains >> 21 * part & 0x1FFFFF) * (low_latency ? 4 : 128),
                          .position = channel->position};
        offset += work->counts[part];
    }
    for (;;) {
        bool unfinished = false, moved = false;
        for (struct ring *ring = rings; ring < end; ring++) {
            moved |= ring->left && advance(ring, communicator->ranks);
            unfinished |= ring->left;
        }
        if (!unfinished || (!moved && !idle()))
            return !unfinished;
    }
}
