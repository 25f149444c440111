/* Averages an array over some processes. Give each its rank, and every rank's address in order:
 *
 *     eval "$(mrc env c)"
 *     cc all_reduce.c $(pkg-config --cflags --libs mrc-transport) -o all_reduce
 *     ./all_reduce 0 node1:5000 node2:5000
 *     ./all_reduce 1 node1:5000 node2:5000
 */
#include <mrc/group.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    COUNT = 1 << 20,
    GROUP_ID = 1
};

static const int64_t A_MINUTE = 60000000000;
static float gradients[COUNT];

static void check(int status, const char *(*cause)(void)) {
    if (status < MRC_OK) {
        fprintf(stderr, "%s\n", cause());
        exit(1);
    }
}

int main(int count, char **words) {
    static struct mrc_member members[MRC_MAX_RANKS];
    int size = count - 2, rank = count > 2 ? atoi(words[1]) : -1;
    if (rank < 0 || rank >= size || size > MRC_MAX_RANKS || !strchr(words[2 + rank], ':')) {
        fprintf(stderr, "usage: %s RANK HOST:PORT...\n", words[0]);
        return 2;
    }
    for (int each = 0; each < size; each++)
        members[each].address = words[2 + each];

    mrc_options *options;
    mrc_endpoint *endpoint;
    check(mrc_options_create(&options), mrc_last_error);
    check(mrc_options_set(options, "port", strrchr(members[rank].address, ':') + 1), mrc_last_error);
    check(mrc_endpoint_open(options, &endpoint), mrc_last_error);
    mrc_options_release(options);

    mrc_group_context *context;
    mrc_group *group;
    uint64_t number;
    check(mrc_group_context_create(endpoint, &context), mrc_group_last_error);
    check(mrc_group_create(context, GROUP_ID, (uint32_t)rank, members, (uint32_t)size, A_MINUTE, &group),
          mrc_group_last_error);
    for (int index = 0; index < COUNT; index++)
        gradients[index] = (float)rank;
    check(mrc_group_all_reduce(group, gradients, COUNT, MRC_FLOAT32, MRC_AVG, &number), mrc_group_last_error);
    /* It goes on meanwhile. */
    check(mrc_group_wait(group, number, MRC_FOREVER), mrc_group_last_error);
    printf("the average rank is %g\n", gradients[COUNT - 1]);

    check(mrc_group_close(group, MRC_FOREVER), mrc_group_last_error);
    mrc_group_release(group);
    mrc_group_context_release(context);
    mrc_endpoint_release(endpoint);
    return 0;
}
