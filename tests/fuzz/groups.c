/* One rank of a group, whose peers send any greetings, records and data, and end at any time. */
#include "check.h"
#include "coll/comm.h"
#include "input.h"
#include "util/bytes.h"

enum {
    MOST_RANKS = 12,
    GROUP_ID = 7,
    MOST_CALLS = 16,
    MOST_TRANSFERS = 4096,
    MOST_MOVES = 300
};

struct peer {
    int ending; /* with which all its transfers now fail, or 0 */
};

static struct transfer {
    struct mrc_hub_op *op;
    enum {
        DIAL,
        SEND,
        RECEIVE,
        CLOSE
    } kind;
    uint8_t *data;
    size_t size;
    uint64_t tag;
} transfers[MOST_TRANSFERS];

static size_t transfer_count;
static struct mrc_hub hub;
static struct mrc_comm *comm;
static uint8_t *buffers[MOST_CALLS + 1]; /* by the collective's number */

/* ---- The driver ---- */

static void start(struct transfer transfer) {
    const struct peer *peer = transfer.op->conn->handle;
    CHECK(peer && transfer_count < MOST_TRANSFERS);
    if (peer->ending)
        mrc_hub_finish(transfer.op, peer->ending, 0, "ended");
    else
        transfers[transfer_count++] = transfer;
}

static void finish(struct transfer *transfer, int status, uint64_t size) {
    mrc_hub_finish(transfer->op, status, size, status ? "words\n\x1b" : NULL);
    memmove(transfer, transfer + 1, (size_t)(transfers + --transfer_count - transfer) * sizeof *transfer);
}

static void end(struct peer *peer, int status) {
    peer->ending = peer->ending ?: status;
    for (size_t index = transfer_count; index-- > 0;)
        if (transfers[index].op->conn->handle == peer)
            finish(&transfers[index], transfers[index].kind == DIAL ? MRC_E_CONNECT : status, 0);
}

static void start_dial(void *owner, struct mrc_hub_op *op, const char *address) {
    (void)owner, (void)address;
    op->conn->handle = calloc(1, sizeof(struct peer));
    start((struct transfer){op, .kind = DIAL});
}

static void start_send(void *owner, struct mrc_hub_op *op, const void *data, size_t size, uint64_t tag) {
    (void)owner;
    start((struct transfer){op, SEND, (void *)data, size, tag});
}

static void start_receive(void *owner, struct mrc_hub_op *op, void *data, size_t size, uint64_t tag) {
    (void)owner;
    start((struct transfer){op, RECEIVE, data, size, tag});
}

static void start_close(void *owner, struct mrc_hub_op *op) {
    (void)owner;
    start((struct transfer){op, .kind = CLOSE});
}

static void abort_peer(void *owner, void *handle) {
    (void)owner;
    end(handle, MRC_E_CLOSED);
}

static void release_peer(void *owner, void *handle) {
    (void)owner;
    free(handle);
}

static uint64_t bytes_moved(void *owner, void *handle) {
    (void)owner;
    return (uint64_t)((struct peer *)handle)->ending;
}

static const struct mrc_hub_driver driver = {start_dial, start_send,   start_receive, start_close,
                                             abort_peer, release_peer, bytes_moved};

/* ---- What peers say. Each fills MRC_MAX_GREETING bytes at most, and returns the size. ---- */

static size_t take_greeting(uint8_t *greeting) {
    greeting[0] = (uint8_t)take_near(0);
    greeting[1] = (uint8_t)take_near(MRC_GROUP_VERSION);
    mrc_put16(greeting + 2, (uint16_t)take_near(take(1) % comm->topology.size));
    mrc_put16(greeting + 4, (uint16_t)take_near(comm->topology.size));
    mrc_put64(greeting + 8, take_near(GROUP_ID));
    return 16;
}

static size_t take_calls(uint8_t *record) {
    uint64_t last = take_near(comm->begun + take(1) % 2), count = mrc_min(last, MRC_REPORTED_CALLS);
    size_t size = 9;
    mrc_put64(record + 1, last);
    while (count--) {
        mrc_put64(record + size, take_near(comm->history[(last - count) % MRC_REMEMBERED_CALLS].tag));
        record[size + 8] = (uint8_t)take_near(3);
        size += 9 + record[size + 8];
    }
    return size;
}

static size_t take_record(uint8_t *record) {
    record[0] = (uint8_t)(take(1) % (MRC_CONTROL_KEEP + 2));
    if (record[0] == MRC_CONTROL_CALLS || record[0] == MRC_CONTROL_LEFT)
        return take_calls(record);
    if (record[0] == MRC_CONTROL_RETIRE) {
        mrc_put64(record + 1, take_near(comm->succeeded));
        return 9;
    }
    if (record[0] != MRC_CONTROL_FAILURE && record[0] != MRC_CONTROL_LOSS)
        return 1;
    record[1] = (uint8_t)take(1);
    mrc_put16(record + 2, (uint16_t)take_near(1));
    return (size_t[]){4, 20, MRC_MAX_GREETING}[take(1) % 3];
}

static void deliver(struct transfer *transfer, const uint8_t *message, uint64_t size) {
    if (size && size <= transfer->size && message)
        memcpy(transfer->data, message, size);
    else if (size && size <= transfer->size)
        memset(transfer->data, (int)take(1), size);
    finish(transfer, size > transfer->size ? MRC_E_TOO_SMALL : MRC_OK, size);
}

static bool awaits_record(const struct transfer *transfer) {
    return transfer->kind == RECEIVE && transfer->tag <= MRC_GREETING_TAG;
}

static void succeed(struct transfer *transfer) {
    static uint8_t sink[1 << 20];
    if (transfer->kind == SEND && transfer->size)
        memcpy(sink, transfer->data, mrc_min(transfer->size, sizeof sink));
    if (transfer->kind == CLOSE)
        end(transfer->op->conn->handle, MRC_E_CLOSED);
    else if (transfer->kind == RECEIVE)
        deliver(transfer, NULL, transfer->size);
    else
        finish(transfer, MRC_OK, 0);
}

/* ---- Moves ---- */

static void say_anything(void) {
    uint8_t message[MRC_MAX_GREETING];
    struct transfer *transfer = transfer_count ? &transfers[take(1) % transfer_count] : NULL;
    if (!transfer || transfer->kind != RECEIVE)
        return;
    memset(message, (int)take(1), sizeof message);
    if (awaits_record(transfer))
        deliver(transfer, message, take_near((transfer->tag ? take_greeting : take_record)(message)));
    else
        deliver(transfer, NULL, take_near(transfer->size >> take(1) % 2));
}

/* All that good peers would do next. */
static void cooperate(void) {
    for (size_t index = transfer_count; index-- > 0;) {
        if (index >= transfer_count)
            continue;
        const struct mrc_hub_conn *conn = transfers[index].op->conn;
        if (!awaits_record(&transfers[index]))
            succeed(&transfers[index]);
        else if (conn->comm && comm->links[conn->rank].phase == MRC_LINK_DIALLING)
            deliver(&transfers[index], &(uint8_t){MRC_CONTROL_WELCOME}, 1);
    }
}

static void lose_peer(void) {
    uint64_t choice = take(1);
    if (transfer_count && choice >= 128)
        end(transfers[take(1) % transfer_count].op->conn->handle,
            choice & 1 ? MRC_E_PEER_LOST : MRC_E_CLOSED);
}

static void be_dialled(void) {
    uint8_t greeting[MRC_MAX_GREETING];
    mrc_hub_accept(&hub, calloc(1, sizeof(struct peer)));
    if (take(1) & 1)
        free(mrc_hub_take_guest(&hub, greeting, &(size_t){0}));
}

static void post_collective(void) {
    struct mrc_part parts[2][MOST_RANKS];
    uint64_t number, ranks = comm->topology.size, choice = take(1), size = 32 * (take(1) % 4 * 20);
    if (comm->posted == MOST_CALLS)
        return;
    uint8_t *buffer = calloc(2 * ranks + 1, size);
    for (uint64_t index = 0; index < 2 * ranks; index++)
        parts[index / ranks][index % ranks] = (struct mrc_part){buffer + index * size, size};
    struct mrc_collective given = {.sources = parts[0],
                                   .targets = parts[1],
                                   .own = {buffer + 2 * ranks * size, size},
                                   .algorithm = choice % 4,
                                   .timeout_ns = choice & 4 ? 10 * MRC_SECOND : 0};
    given.kind = take(1) % (MRC_ALL_TO_ALL + 1);
    given.type = take(1) % (MRC_FLOAT8_E8M0FNU + 1);
    given.op = choice & 8 ? MRC_AVG : take(1) % (MRC_BXOR + 1);
    given.root = (uint32_t)(take(1) % ranks);
    if (mrc_comm_post(comm, &given, &number, &(struct mrc_words){""}) == MRC_OK)
        buffers[number] = buffer;
    else
        free(buffer);
}

static void wait_a_while(void) {
    hub.now += MRC_MILLISECOND << take(1) % 18;
}

static void wind_down(void) {
    uint64_t choice = take(1);
    if (choice >= 224)
        mrc_comm_leave(comm);
    else if (choice >= 192)
        mrc_comm_drain(comm, choice % 4 * MRC_SECOND);
}

static void check_printable(const char *text) {
    for (; *text; text++)
        CHECK(*text >= ' ' && *text <= '~');
}

/* A buffer is freed as soon as its caller would be told, so that ASan sees any later use. */
static void run(void) {
    for (unsigned rounds = 0; mrc_hub_run(&hub, hub.now, SIZE_MAX), mrc_hub_deadline(&hub) <= hub.now;)
        CHECK(rounds++ < 100);
    for (uint64_t number = 1; number < comm->settled; number++) {
        free(buffers[number]);
        buffers[number] = NULL;
    }
    CHECK(!comm->status == !comm->failure.text[0]);
    check_printable(comm->failure.text);
    check_printable(comm->loss.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const moves[])(void) = {say_anything,    say_anything, cooperate, cooperate,  cooperate,
                                          post_collective, wait_a_while, lose_peer, be_dialled, wind_down};
    struct mrc_member members[MOST_RANKS];
    input_start(data, size);
    uint32_t ranks = 2 + take(1) % (MOST_RANKS - 1), per_host = 1 + take(1) % 3;
    for (uint32_t rank = 0; rank < ranks; rank++)
        members[rank] = (struct mrc_member){"", &"abcdefghijkl"[rank / per_host]};
    mrc_hub_init(&hub, &driver, NULL, MRC_SECOND);
    comm = mrc_comm_create(&hub, GROUP_ID, (uint32_t)take(1) % ranks, members, ranks, take(1) * MRC_SECOND);
    for (uint64_t rounds = take(1) % 4 ? 5 : 0; run(), rounds; rounds--, hub.now += MRC_SECOND)
        cooperate();
    for (unsigned played = 0; played < MOST_MOVES && input_is_left(); played++) {
        moves[take(1) % COUNT(moves)]();
        if (take(1) % 4)
            run();
    }
    /* Whatever the peers have said, and though they now say nothing, a rank can still leave. */
    mrc_comm_fail(comm, MRC_E_FAILED, MRC_NO_RANK, "the input has ended");
    mrc_comm_leave(comm);
    for (unsigned rounds = 0; run(), mrc_linked(&comm->member); hub.now += MRC_SECOND) {
        CHECK(rounds++ < 4);
        for (size_t index = transfer_count; index-- > 0;)
            if (index < transfer_count && transfers[index].kind == CLOSE) /* it has a timeout */
                succeed(&transfers[index]);
    }
    mrc_comm_free(comm);
    mrc_hub_clear(&hub);
    while (transfer_count)
        end(transfers->op->conn->handle, MRC_E_CLOSED);
    mrc_hub_run(&hub, hub.now, SIZE_MAX);
    CHECK(hub.conn_count == 0 && hub.op_count == 0);
    return 0;
}
