/* What the bare loops share. benchmarks/bare_loops.py builds and runs them. */
#include "bare.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ether.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "util/crc32.h"

#define WORKING_SET ((size_t)64 << 20)
enum {
    PORT = 4971,
    LARGEST_DATAGRAM = 65507,
    MOST_SEGMENTS = 63,
    EXIT_REFUSED = 3
};

int need(long result, const char *step) {
    if (result >= 0)
        return (int)result;
    fprintf(stderr, "%s gives %s (%s)\n", step, strerrorname_np(errno), strerror(errno));
    exit(EXIT_REFUSED);
}

static void fail(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(EXIT_FAILURE);
}

void build_packet(struct loop *loop, uint8_t *packet) {
    uint64_t header[HEADER_SIZE / 8] = {loop->next_offset};
    memcpy(packet, header, HEADER_SIZE);
    uint32_t crc = mrc_crc32(0, packet, HEADER_SIZE);
    crc = mrc_crc32_copy(crc, packet + HEADER_SIZE, loop->memory + loop->next_offset, loop->payload);
    memcpy(packet + HEADER_SIZE + loop->payload, &crc, CRC_SIZE);
    loop->next_offset = (loop->next_offset + loop->payload) % WORKING_SET;
}

void build_burst(struct loop *loop, uint8_t *burst) {
    for (size_t at = 0; at < loop->burst_size; at += loop->packet_size)
        build_packet(loop, burst + at);
}

void place_split(struct loop *loop, const uint8_t *packet, size_t split, const uint8_t *rest) {
    size_t remainder = loop->packet_size - CRC_SIZE - split;
    uint64_t offset;
    uint32_t expected, crc = mrc_crc32(0, packet, split);
    memcpy(&offset, packet, sizeof offset);
    memcpy(&expected, rest + remainder, CRC_SIZE);
    if ((remainder ? mrc_crc32(crc, rest, remainder) : crc) != expected ||
        offset > WORKING_SET - loop->payload)
        fail("a packet arrived damaged");
    memcpy(loop->memory + offset, packet + HEADER_SIZE, split - HEADER_SIZE);
    memcpy(loop->memory + offset + split - HEADER_SIZE, rest, remainder);
    loop->placed += loop->payload;
}

void place_burst(struct loop *loop, const uint8_t *burst, size_t size) {
    size_t covered = loop->packet_size - CRC_SIZE;
    for (size_t at = 0; at + loop->packet_size <= size; at += loop->packet_size)
        place_split(loop, burst + at, covered, burst + at + covered);
}

static void set_option(int fd, int level, int name, int value, const char *step) {
    need(setsockopt(fd, level, name, &value, sizeof value), step);
}

void open_gso_sockets(const struct loop *loop, int sockets[SOURCE_PORTS]) {
    for (int i = 0; i < SOURCE_PORTS; i++) {
        sockets[i] = need(socket(AF_INET, SOCK_DGRAM, 0), "socket");
        set_option(sockets[i], SOL_UDP, UDP_SEGMENT, (int)loop->packet_size, "UDP_SEGMENT");
        need(connect(sockets[i], (const struct sockaddr *)&loop->receiver, sizeof loop->receiver), "connect");
    }
}

int open_gro_socket(const struct loop *loop) {
    int fd = need(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    struct timeval wait = {.tv_usec = WAIT_MS * 1000L};
    set_option(fd, SOL_UDP, UDP_GRO, 1, "UDP_GRO");
    set_option(fd, SOL_SOCKET, SO_RCVBUF, loop->receive_buffer, "SO_RCVBUF");
    need(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait), "SO_RCVTIMEO");
    need(bind(fd, (const struct sockaddr *)&loop->receiver, sizeof loop->receiver), "bind");
    return fd;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void parse_host(const char *ip, const char *mac, struct sockaddr_in *address, uint8_t *hardware) {
    const struct ether_addr *parsed = ether_aton(mac);
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(PORT)};
    if (!parsed || inet_pton(AF_INET, ip, &address->sin_addr) != 1)
        fail("an address is malformed");
    memcpy(hardware, parsed, ETH_ALEN);
}

static void configure(struct loop *loop, char **words) {
    loop->payload = strtoul(words[0], NULL, 10);
    if (loop->payload != 1024 && loop->payload != 4096)
        fail("the payload is 1024 or 4096 bytes");
    loop->packet_size = HEADER_SIZE + loop->payload + CRC_SIZE;
    size_t segments = LARGEST_DATAGRAM / loop->packet_size;
    loop->burst_size = loop->packet_size * (segments < MOST_SEGMENTS ? segments : MOST_SEGMENTS);
    loop->receive_buffer = (int)strtol(words[1], NULL, 10);
    loop->interface = words[2];
    parse_host(words[3], words[4], &loop->sender, loop->sender_mac);
    parse_host(words[5], words[6], &loop->receiver, loop->receiver_mac);
    loop->memory = aligned_alloc((size_t)2 << 20, WORKING_SET);
    if (!loop->memory)
        fail("out of memory");
    madvise(loop->memory, WORKING_SET, MADV_HUGEPAGE); /* as numpy does for the other contenders */
    memset(loop->memory, 0x5A, WORKING_SET);
}

static double run_until(double moment, void (*step)(struct loop *), struct loop *loop) {
    double time;
    while ((time = now()) < moment)
        step(loop);
    return time;
}

/* Prints "ready", reads two moments, and prints the bits per second placed between them. */
int main(int count, char **words) {
    static struct loop loop;
    if (count != 10)
        fail("usage: send|receive DATAPATH PAYLOAD RECEIVE_BUFFER INTERFACE FROM_IP FROM_MAC TO_IP TO_MAC");
    const struct datapath *path = datapaths;
    while (path->name && strcmp(path->name, words[2]) != 0)
        path++;
    if (!path->name)
        fail("no such datapath");
    configure(&loop, words + 3);
    bool sending = strcmp(words[1], "send") == 0;
    (sending ? path->open_sender : path->open_receiver)(&loop);
    puts("ready");
    fflush(stdout);
    double begin, end;
    if (scanf("%lf %lf", &begin, &end) != 2)
        fail("expected two moments");
    begin = run_until(begin, sending ? path->send : path->receive, &loop);
    loop.placed = 0;
    end = run_until(end, sending ? path->send : path->receive, &loop);
    printf("%.0f\n", end > begin ? (double)loop.placed * 8 / (end - begin) : 0);
    return 0;
}
