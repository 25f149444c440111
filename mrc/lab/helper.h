/* What the lab's C programs share. */
#ifndef MRC_LAB_HELPER_H
#define MRC_LAB_HELPER_H

#define _GNU_SOURCE
#include <linux/virtio_net.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

enum {
    MAX_FRAME = 1 << 17,
    READS_PER_TURN = 32,
    /* A frame starts with a virtio header, which carries the offload state, then Ethernet. */
    IP_OFFSET = sizeof(struct virtio_net_hdr) + 14,
    IPV4_HEADER = 20,
    IPV6_HEADER = 40,
    UDP_HEADER = 8,
    NS_PER_SECOND = 1000000000,
};

static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static inline int64_t number(const char *text) {
    return strtoll(text, NULL, 10);
}

static inline bool is_ipv4(const uint8_t *ip) {
    return ip[0] >> 4 == 4;
}

static inline size_t ip_header_size(const uint8_t *ip) {
    return is_ipv4(ip) ? (size_t)(ip[0] & 15) * 4 : IPV6_HEADER;
}

static inline unsigned load16(const uint8_t *bytes) {
    return (unsigned)bytes[0] << 8 | bytes[1];
}

static inline void store16(uint8_t *bytes, size_t value) {
    bytes[0] = (uint8_t)(value >> 8);
    bytes[1] = (uint8_t)value;
}

/* Finishes an Internet checksum. It is never zero, which in UDP means that there is none. */
static inline void store_checksum(uint8_t *field, unsigned sum) {
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    store16(field, sum == 0xffff ? sum : ~sum);
}

static inline void announce_ready(void) {
    srandom((unsigned)now());
    prctl(PR_SET_TIMERSLACK, 1000);
    setpriority(PRIO_PROCESS, 0, -10); /* A wire should not queue for the CPU. Only root is granted this. */
    puts("ready");
    fflush(stdout);
}

#endif
