/* Makes runs of sends fail with one errno while data moves both ways. It must all arrive, whole and in order.
 * The Makefile puts the two wrappers in place of the system calls.
 *
 *     errnos NUMBER always|segmented|singly
 */
#include "loopback.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SIZE = 1 << 20,
    WRITES = 4,
    PERIOD = 40,
    RUN = 7, /* more than one send's own retries */
    WATCHDOG_SECONDS = 30
};

static int injected;
static bool refuses_segments; /* every GSO send fails, with the errno unless `singly` */
static bool singly;           /* the errno strikes the sendmmsg calls that replace GSO, and cuts them short */
static atomic_uint calls, failures;

ssize_t __real_sendmsg(int socket, const struct msghdr *message, int flags);
int __real_sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags);

static bool is_segmented(struct msghdr message) {
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header))
        if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_SEGMENT)
            return true;
    return false;
}

static int fail(int number) {
    failures += number == injected;
    errno = number;
    return -1;
}

ssize_t __wrap_sendmsg(int socket, const struct msghdr *message, int flags) {
    if (refuses_segments ? is_segmented(*message) : calls++ % PERIOD < RUN)
        return fail(singly ? EIO : injected);
    return __real_sendmsg(socket, message, flags);
}

int __wrap_sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags) {
    if (singly && ++calls % PERIOD >= PERIOD - RUN)
        return fail(injected);
    return __real_sendmmsg(socket, messages, singly ? (count + 1) / 2 : count, flags);
}

static void move_data(const struct host *target, mrc_connection **ends, uint32_t round) {
    uint8_t *source = make_pattern(SIZE, round + 1), *region = calloc(1, SIZE), *copy = calloc(1, SIZE);
    struct mrc_remote remote;
    struct mrc_result write, notification, read;
    CHECK(mrc_register(target->endpoint, region, SIZE, MRC_ACCESS_READ | MRC_ACCESS_WRITE, NULL, 0,
                       &remote) == MRC_OK);
    CHECK(mrc_write(ends[0], source, SIZE, &remote, 0, round, NULL, 0, &write) == MRC_OK);
    CHECK(mrc_notification(ends[1], 0, NULL, 0, &notification) == MRC_OK);
    CHECK(mrc_wait(&notification, MRC_FOREVER) == MRC_OK && notification.value == round);
    CHECK(memcmp(region, source, SIZE) == 0 && mrc_wait(&write, MRC_FOREVER) == MRC_OK);
    CHECK(mrc_read(ends[0], copy, SIZE, &remote, 0, NULL, 0, &read) == MRC_OK);
    CHECK(mrc_wait(&read, MRC_FOREVER) == MRC_OK && memcmp(copy, source, SIZE) == 0);
    CHECK(mrc_deregister(target->endpoint, &remote) == MRC_OK);
    free(source);
    free(region);
    free(copy);
}

int main(int count, char **arguments) {
    if (count != 3) {
        fprintf(stderr, "usage: errnos NUMBER always|segmented|singly\n");
        return 2;
    }
    injected = (int)strtol(arguments[1], NULL, 10);
    singly = strcmp(arguments[2], "singly") == 0;
    refuses_segments = strcmp(arguments[2], "always") != 0;
    alarm(WATCHDOG_SECONDS);
    struct host hosts[] = {open_host("1", "10", false), open_host("1", "10", false)};
    mrc_connection *ends[2];
    connect_hosts(&hosts[0], &hosts[1], ends);
    for (uint32_t round = 0; round < WRITES; round++)
        move_data(&hosts[1], ends, round);
    struct mrc_endpoint_stats stats;
    mrc_endpoint_get_stats(hosts[0].endpoint, &stats, sizeof stats);
    for (unsigned side = 0; side < 2; side++) {
        mrc_connection_release(ends[side]);
        mrc_endpoint_release(hosts[side].endpoint);
    }
    printf("{\"injected\": %u, \"send_errors\": %lu, \"unsegmented_sends\": %lu}\n", failures,
           (unsigned long)stats.send_errors, (unsigned long)stats.unsegmented_sends);
    return 0;
}
