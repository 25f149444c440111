/* AF_XDP at both ends. It has no GSO, so each packet is a frame; one above a page takes two descriptors. */
#include "bare.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef XDP_USE_SG /* Linux 6.6 */
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD 1
#endif

enum {
    CHUNK = 4096,
    ENTRIES = 1024, /* in each ring, and chunks in all */
    BATCH = 32,     /* the frames that one system call sends in copy mode */
    FRAMING = ETHER_HDR_LEN + sizeof(struct iphdr) + sizeof(struct udphdr),
    FIRST_PORT = 49152
};

struct ring {
    uint32_t *producer, *consumer;
    void *entries;
};

static int xsk;
static struct ring fill, completion, frames;
static _Alignas(65536) uint8_t chunks[ENTRIES * CHUNK];

static uint32_t load(const uint32_t *index) {
    return __atomic_load_n(index, __ATOMIC_ACQUIRE);
}

static void store(uint32_t *index, uint32_t value) {
    __atomic_store_n(index, value, __ATOMIC_RELEASE);
}

static struct ring map_ring(const struct xdp_ring_offset *at, size_t entry_size, off_t page) {
    uint8_t *base =
        mmap(NULL, at->desc + ENTRIES * entry_size, PROT_READ | PROT_WRITE, MAP_SHARED, xsk, page);
    need(base == MAP_FAILED ? -1 : 0, "mapping an AF_XDP ring");
    return (struct ring){(uint32_t *)(base + at->producer), (uint32_t *)(base + at->consumer),
                         base + at->desc};
}

static bool is_divided(const struct loop *loop) {
    return FRAMING + loop->packet_size > CHUNK;
}

static void open_socket(const struct loop *loop, bool sending, bool zero_copy) {
    xsk = need(socket(AF_XDP, SOCK_RAW, 0), "socket(AF_XDP)");
    struct xdp_umem_reg area;
    memset(&area, 0, sizeof area); /* newer kernels read its padding */
    area.addr = (uintptr_t)chunks, area.len = sizeof chunks, area.chunk_size = CHUNK;
    need(setsockopt(xsk, SOL_XDP, XDP_UMEM_REG, &area, sizeof area), "XDP_UMEM_REG");
    int rings[] = {XDP_UMEM_FILL_RING, XDP_UMEM_COMPLETION_RING, sending ? XDP_TX_RING : XDP_RX_RING};
    for (int i = 0; i < 3; i++)
        need(setsockopt(xsk, SOL_XDP, rings[i], &(int){ENTRIES}, sizeof(int)), "sizing an AF_XDP ring");
    struct xdp_mmap_offsets at;
    need(getsockopt(xsk, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}), "XDP_MMAP_OFFSETS");
    fill = map_ring(&at.fr, sizeof(uint64_t), XDP_UMEM_PGOFF_FILL_RING);
    completion = map_ring(&at.cr, sizeof(uint64_t), XDP_UMEM_PGOFF_COMPLETION_RING);
    frames = sending ? map_ring(&at.tx, sizeof(struct xdp_desc), XDP_PGOFF_TX_RING)
                     : map_ring(&at.rx, sizeof(struct xdp_desc), XDP_PGOFF_RX_RING);
    struct sockaddr_xdp address = {.sxdp_family = AF_XDP,
                                   .sxdp_ifindex = if_nametoindex(loop->interface),
                                   .sxdp_flags = (zero_copy ? XDP_ZEROCOPY : XDP_COPY) |
                                                 (is_divided(loop) ? XDP_USE_SG : 0)};
    need(bind(xsk, (struct sockaddr *)&address, sizeof address),
         zero_copy ? "bind with XDP_ZEROCOPY" : "bind with XDP_COPY");
}

static void write_framing(const struct loop *loop, uint8_t *frame, uint16_t source_port) {
    struct ether_header ether = {.ether_type = htons(ETHERTYPE_IP)};
    memcpy(ether.ether_dhost, loop->receiver_mac, ETH_ALEN);
    memcpy(ether.ether_shost, loop->sender_mac, ETH_ALEN);
    struct udphdr udp = {.source = htons(source_port),
                         .dest = loop->receiver.sin_port,
                         .len = htons((uint16_t)(sizeof udp + loop->packet_size))};
    union {
        struct iphdr fields;
        uint16_t words[sizeof(struct iphdr) / 2];
    } ip = {{.version = 4,
             .ihl = 5,
             .tot_len = htons((uint16_t)(sizeof ip + sizeof udp + loop->packet_size)),
             .ttl = 64,
             .protocol = IPPROTO_UDP,
             .saddr = loop->sender.sin_addr.s_addr,
             .daddr = loop->receiver.sin_addr.s_addr}};
    uint32_t sum = 0;
    for (size_t i = 0; i < sizeof ip / 2; i++)
        sum += ip.words[i];
    ip.fields.check = (uint16_t) ~(sum % 0xFFFF);
    memcpy(frame, &ether, sizeof ether);
    memcpy(frame + sizeof ether, &ip, sizeof ip);
    memcpy(frame + sizeof ether + sizeof ip, &udp, sizeof udp);
}

/* Frames lie two chunks apart, each with its framing written once. */
static void open_any_sender(struct loop *loop, bool zero_copy) {
    open_socket(loop, true, zero_copy);
    for (size_t i = 0; i < SOURCE_PORTS; i++)
        write_framing(loop, chunks + i * 2 * CHUNK, (uint16_t)(FIRST_PORT + i));
}

static void send_frames(struct loop *loop) {
    static size_t turn;
    struct xdp_desc *descriptors = frames.entries;
    uint32_t next = *frames.producer, completed = load(completion.producer);
    uint32_t size = (uint32_t)(FRAMING + loop->packet_size), per_frame = is_divided(loop) ? 2 : 1;
    store(completion.consumer, completed);
    for (int i = 0; i < BATCH / (int)per_frame && next - completed < SOURCE_PORTS * per_frame; i++) {
        uint64_t at = turn++ % SOURCE_PORTS * 2 * CHUNK;
        build_packet(loop, chunks + at + FRAMING);
        if (is_divided(loop)) {
            descriptors[next++ % ENTRIES] = (struct xdp_desc){at, CHUNK, XDP_PKT_CONTD};
            descriptors[next++ % ENTRIES] = (struct xdp_desc){at + CHUNK, size - CHUNK, 0};
        } else {
            descriptors[next++ % ENTRIES] = (struct xdp_desc){at, size, 0};
        }
    }
    store(frames.producer, next);
    if (send(xsk, NULL, 0, MSG_DONTWAIT) < 0 && errno != EAGAIN && errno != EBUSY && errno != ENOBUFS)
        need(-1, "an AF_XDP send");
}

static int bpf(int command, const union bpf_attr *attributes, const char *step) {
    return need(syscall(SYS_bpf, command, attributes, sizeof *attributes), step);
}

/* Sends every frame of the interface to the socket, for as long as this process lives. */
static void redirect_all(const struct loop *loop, uint32_t mode) {
    static union bpf_attr map, entry, program, link; /* static, so that every unused byte is zero */
    map.map_type = BPF_MAP_TYPE_XSKMAP, map.key_size = map.value_size = 4, map.max_entries = 1;
    int map_fd = bpf(BPF_MAP_CREATE, &map, "creating an XSKMAP");
    uint32_t key = 0;
    entry.map_fd = (uint32_t)map_fd, entry.key = (uintptr_t)&key, entry.value = (uintptr_t)&xsk;
    bpf(BPF_MAP_UPDATE_ELEM, &entry, "filling the XSKMAP");
    const struct bpf_insn code[] = {/* return bpf_redirect_map(map, 0, XDP_DROP); */
                                    {BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, map_fd},
                                    {0},
                                    {BPF_ALU64 | BPF_MOV, BPF_REG_2, 0, 0, 0},
                                    {BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, XDP_DROP},
                                    {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map},
                                    {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}};
    program.prog_type = BPF_PROG_TYPE_XDP, program.expected_attach_type = BPF_XDP;
    program.insns = (uintptr_t)code, program.insn_cnt = sizeof code / sizeof *code;
    program.license = (uintptr_t) "Apache-2.0", program.prog_flags = BPF_F_XDP_HAS_FRAGS;
    link.link_create.prog_fd = (uint32_t)bpf(BPF_PROG_LOAD, &program, "loading the XDP program");
    link.link_create.target_ifindex = if_nametoindex(loop->interface);
    link.link_create.attach_type = BPF_XDP, link.link_create.flags = mode;
    bpf(BPF_LINK_CREATE, &link, "attaching the XDP program");
}

static void open_any_receiver(struct loop *loop, bool zero_copy, uint32_t mode) {
    open_socket(loop, false, zero_copy);
    for (size_t i = 0; i < ENTRIES; i++)
        ((uint64_t *)fill.entries)[i] = i * CHUNK;
    store(fill.producer, ENTRIES);
    redirect_all(loop, mode);
}

static void receive_frames(struct loop *loop) {
    const struct xdp_desc *descriptors = frames.entries;
    uint32_t next = *frames.consumer, end = load(frames.producer), refilled = *fill.producer;
    if (next == end)
        poll(&(struct pollfd){.fd = xsk, .events = POLLIN}, 1, WAIT_MS);
    while (next != end) {
        const struct xdp_desc *first = &descriptors[next % ENTRIES], *last;
        uint32_t size = 0, parts = 0;
        do {
            last = &descriptors[next++ % ENTRIES];
            ((uint64_t *)fill.entries)[refilled++ % ENTRIES] = last->addr;
            size += last->len, parts++;
        } while (last->options & XDP_PKT_CONTD);
        const uint8_t *packet = chunks + first->addr + FRAMING;
        if (size == FRAMING + loop->packet_size && parts == 1)
            place_burst(loop, packet, loop->packet_size);
        else if (size == FRAMING + loop->packet_size && parts == 2)
            place_split(loop, packet, first->len - FRAMING, chunks + last->addr);
    }
    store(frames.consumer, next);
    store(fill.producer, refilled);
}

static void open_copying_sender(struct loop *loop) {
    open_any_sender(loop, false);
}

static void open_zero_copy_sender(struct loop *loop) {
    open_any_sender(loop, true);
}

static void open_native_receiver(struct loop *loop) {
    open_any_receiver(loop, false, XDP_FLAGS_DRV_MODE);
}

static void open_generic_receiver(struct loop *loop) {
    open_any_receiver(loop, false, XDP_FLAGS_SKB_MODE);
}

static void open_zero_copy_receiver(struct loop *loop) {
    open_any_receiver(loop, true, XDP_FLAGS_DRV_MODE);
}

const struct datapath datapaths[] = {
    {"xdp-native", open_copying_sender, send_frames, open_native_receiver, receive_frames},
    {"xdp-generic", open_copying_sender, send_frames, open_generic_receiver, receive_frames},
    {"xdp-zero-copy", open_zero_copy_sender, send_frames, open_zero_copy_receiver, receive_frames},
    {0}};
