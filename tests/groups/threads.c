/* <mrc/group.h> from threads: three ranks, each with two groups that two threads use at once. Then misuse. */
#include <mrc/group.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RANKS = 3,
    GROUPS = 2,
    ROUNDS = 6
};

#define CHECK(condition)                                                                                     \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, mrc_group_last_error()), abort()))
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(mrc_group_last_error(), words))

static mrc_endpoint *endpoints[RANKS];
static mrc_group_context *contexts[RANKS];
static struct mrc_member members[RANKS];

static void expect(const double *data, size_t count, double value) {
    while (count--)
        CHECK(data[count] == value);
}

static void every_collective(mrc_group *group, uint32_t rank, size_t count) {
    double *own = calloc((RANKS + 1) * count, sizeof *own), *parts = own + count;
    uint64_t first, last;
    for (size_t index = 0; index < count; index++)
        own[index] = rank;
    CHECK(mrc_group_all_reduce(group, own, count, MRC_FLOAT64, MRC_SUM, &first) == MRC_OK);
    CHECK(mrc_group_all_gather(group, own, parts, count, MRC_FLOAT64, &last) == MRC_OK && last == first + 1);
    while (mrc_group_wait(group, last, 0) == MRC_PENDING) /* so the library's thread does the work */
        usleep(200);
    expect(parts, RANKS * count, 3);
    CHECK(mrc_group_reduce_scatter(group, parts, own, count, MRC_FLOAT64, MRC_SUM, NULL) == MRC_OK);
    CHECK(mrc_group_reduce(group, own, count, MRC_FLOAT64, MRC_SUM, 1, NULL) == MRC_OK);
    expect(own, count, rank == 1 ? 27 : 9);
    CHECK(mrc_group_gather(group, own, rank == 2 ? parts : NULL, count, MRC_FLOAT64, 2, NULL) == MRC_OK);
    CHECK(mrc_group_all_to_all(group, parts, parts, count, MRC_FLOAT64, NULL) == MRC_OK);
    expect(parts + 2 * count, count, rank == 1 ? 27 : 9);
    CHECK(mrc_group_broadcast(group, parts, RANKS * count, MRC_FLOAT64, 1, NULL) == MRC_OK);
    CHECK(mrc_group_scatter(group, parts, own, count, MRC_FLOAT64, 0, NULL) == MRC_OK);
    expect(own, count, rank == 2 ? 27 : 3);
    free(own);
}

static void *run_rank(void *argument) {
    uint32_t rank = (uint32_t)(uintptr_t)argument % RANKS, id = (uint32_t)(uintptr_t)argument / RANKS;
    mrc_group *group;
    usleep(rank * 10000);
    CHECK(mrc_group_create(contexts[rank], id, rank, members, RANKS, MRC_FOREVER, &group) == MRC_OK);
    for (size_t round = 0; round < ROUNDS; round++)
        every_collective(group, rank, round % 3 ? round : 50000);
    CHECK(mrc_group_barrier(group, NULL) == MRC_OK);
    if (id == 1) {
        int32_t data[3] = {0};
        FAILS(mrc_group_all_reduce(group, data, 2 + (rank == 2), MRC_INT32, MRC_MAX, NULL), MRC_E_MISMATCH,
              "all_reduce(3 x int32, max) on rank 2");
    }
    CHECK(mrc_group_close(group, MRC_FOREVER) == MRC_OK);
    mrc_group_release(group);
    return NULL;
}

static void misuse(void) {
    mrc_group *group, *second;
    mrc_connection *connection;
    float data[RANKS];
    uint64_t number;
    FAILS(mrc_group_create(contexts[0], 9, 3, members, RANKS, 0, &group), MRC_E_INVALID, "ranks are 0 to 2");
    FAILS(mrc_group_create(contexts[0], 9, 0, members, 0, 0, &group), MRC_E_INVALID, "1 to 1024");
    FAILS(mrc_group_create(contexts[0], 9, 0, &(struct mrc_member){0}, 1, 0, &group), MRC_E_INVALID,
          "rank 0");
    FAILS(mrc_group_create(NULL, 9, 0, members, 1, 0, &group), MRC_E_INVALID, "context is NULL");
    CHECK(mrc_group_create(contexts[0], 9, 0, members, RANKS, 0, &group) == MRC_OK);
    FAILS(mrc_group_create(contexts[0], 9, 0, members, 1, 0, &second), MRC_E_EXISTS, "still open");
    FAILS(mrc_group_all_reduce(group, NULL, 1, MRC_FLOAT32, MRC_SUM, NULL), MRC_E_INVALID,
          "NULL for 4 bytes");
    FAILS(mrc_group_all_reduce(group, data, 1, MRC_FLOAT32, MRC_BOR, NULL), MRC_E_INVALID,
          "bor is not defined");
    FAILS(mrc_group_all_reduce(group, data, 1, 99, MRC_SUM, NULL), MRC_E_INVALID, "type (99)");
    FAILS(mrc_group_all_reduce(group, data, SIZE_MAX, MRC_FLOAT32, MRC_SUM, NULL), MRC_E_INVALID, "no array");
    FAILS(mrc_group_broadcast(group, data, 1, MRC_FLOAT32, 3, NULL), MRC_E_INVALID, "root is 3");
    FAILS(mrc_group_gather(group, data, NULL, 1, MRC_FLOAT32, 0, NULL), MRC_E_INVALID, "NULL");
    FAILS(mrc_group_barrier(NULL, NULL), MRC_E_INVALID, "group is NULL");
    FAILS(mrc_group_wait(group, 1, 1000), MRC_E_INVALID, "has not been posted");
    FAILS(mrc_group_connect(group, 0, 0, &connection), MRC_E_INVALID, "is this rank");
    FAILS(mrc_group_fail(group, MRC_OK, ""), MRC_E_INVALID, "status 0");

    /* The others never come. Releasing the context abandons the work, and releasing the group reports that.
     */
    CHECK(mrc_group_barrier(group, &number) == MRC_OK &&
          mrc_group_wait(group, number, 1000000) == MRC_PENDING);
    mrc_group_context_release(contexts[0]);
    contexts[0] = NULL;
    FAILS(mrc_group_barrier(group, NULL), MRC_E_CLOSED, "closed");
    mrc_group_release(group);
}

int main(void) {
    static char addresses[RANKS][MRC_ADDRESS_SIZE];
    pthread_t threads[RANKS * GROUPS];
    mrc_options *options;
    CHECK(mrc_options_create(&options) == MRC_OK && mrc_options_set(options, "port", "0") == MRC_OK &&
          mrc_options_set(options, "interfaces", "127.0.0.1") == MRC_OK &&
          mrc_options_set_secret(options, "ranks", 5) == MRC_OK);
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        CHECK(mrc_endpoint_open(options, &endpoints[rank]) == MRC_OK &&
              mrc_endpoint_get_address(endpoints[rank], addresses[rank], MRC_ADDRESS_SIZE) == MRC_OK &&
              mrc_group_context_create(endpoints[rank], &contexts[rank]) == MRC_OK);
        members[rank].address = addresses[rank];
    }
    mrc_options_release(options);
    for (uintptr_t index = 0; index < RANKS * GROUPS; index++)
        pthread_create(&threads[index], NULL, run_rank, (void *)index);
    for (size_t index = 0; index < RANKS * GROUPS; index++)
        pthread_join(threads[index], NULL);
    misuse();
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        mrc_group_context_release(contexts[rank]);
        mrc_endpoint_release(endpoints[rank]);
    }
    return 0;
}
