/* Marks, trims or drops the frames bound for shaped ports, by the depth of each port's queue.
 *
 * Usage: queue COUNTERS BURST LIMIT URGENT_LIMIT ECN_LOW ECN_HIGH TRIM [SOCKET INTERFACE RATE]...
 * Every frame passes here just before the port's token bucket, so a copy of that bucket gives the backlog.
 */
#include "helper.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/pkt_sched.h>
#include <netinet/in.h>
#include <sys/mman.h>

enum {
    FIXED_ARGUMENTS = 8,
    ECN_CE = 3,
    DSCP_CONTROL = 48,
    DSCP_TRIMMED = 49,
    WRITE_FIRST = 0xC6,
    WRITE_LAST_IMMEDIATE = 0xC9,
    WRITE_ONLY_IMMEDIATE = 0xCB,
    WRITE_HEADERS = 32, /* BTH, METH and RETH */
    HAS_TIMESTAMP = 0x10,
};

struct port {
    int socket, interface, priority;
    double bytes_per_ns, unpaid_bytes;
    int64_t updated;
};

static struct { uint64_t dropped, marked, trimmed; } * counters;
static int64_t burst, limit, urgent_limit, ecn_low, ecn_high, trim_depth;

static unsigned sum16(const uint8_t *bytes, size_t size) {
    unsigned sum = 0;
    for (size_t i = 0; i < size; i += 2)
        sum += load16(bytes + i);
    return sum;
}

static unsigned traffic_class(const uint8_t *ip) {
    return is_ipv4(ip) ? ip[1] : load16(ip) >> 4 & 0xff;
}

static void set_traffic_class(uint8_t *ip, unsigned value) {
    if (!is_ipv4(ip)) {
        store16(ip, (load16(ip) & 0xf00f) | value << 4);
        return;
    }
    ip[1] = (uint8_t)value;
    store16(ip + 10, 0);
    store_checksum(ip + 10, sum16(ip, ip_header_size(ip)));
}

static bool is_ip(const uint8_t *frame, size_t length) {
    if (length < IP_OFFSET + IPV4_HEADER || length < IP_OFFSET + ip_header_size(frame + IP_OFFSET))
        return false;
    unsigned type = load16(frame + IP_OFFSET - 2);
    return type == ETH_P_IP || type == ETH_P_IPV6;
}

/* The size of the MRC headers if this IP packet is a whole write, or else 0. */
static size_t write_headers_size(const uint8_t *ip, size_t length) {
    size_t start = ip_header_size(ip) + UDP_HEADER;
    bool is_udp = is_ipv4(ip) ? ip[9] == IPPROTO_UDP && !(load16(ip + 6) & 0x3fff) : ip[6] == IPPROTO_UDP;
    if (!is_udp || length <= start + WRITE_HEADERS)
        return 0;
    uint8_t opcode = ip[start];
    if (opcode < WRITE_FIRST || opcode > WRITE_ONLY_IMMEDIATE)
        return 0;
    size_t size = WRITE_HEADERS + (ip[start + 8] & HAS_TIMESTAMP ? 4 : 0) +
                  (opcode == WRITE_LAST_IMMEDIATE || opcode == WRITE_ONLY_IMMEDIATE ? 4 : 0);
    return start + size < length ? size : 0;
}

/* Unlike a real switch this corrects the UDP header too, or no socket would get the packet. */
static size_t trim(uint8_t *frame, size_t length) {
    uint8_t *ip = frame + IP_OFFSET, *udp = ip + ip_header_size(ip);
    size_t kept = write_headers_size(ip, length - IP_OFFSET), udp_length = UDP_HEADER + kept;
    if (!kept)
        return length;
    if (is_ipv4(ip))
        store16(ip + 2, ip_header_size(ip) + udp_length);
    else
        store16(ip + 4, udp_length);
    set_traffic_class(ip, DSCP_TRIMMED << 2 | (traffic_class(ip) & ECN_CE));
    store16(udp + 4, udp_length);
    store16(udp + 6, 0);
    unsigned addresses = is_ipv4(ip) ? sum16(ip + 12, 8) : sum16(ip + 8, 32);
    store_checksum(udp + 6, addresses + IPPROTO_UDP + (unsigned)udp_length + sum16(udp, udp_length));
    memset(frame, 0, sizeof(struct virtio_net_hdr));
    return (size_t)(udp - frame) + udp_length;
}

static int64_t backlog(struct port *port) {
    int64_t time = now();
    port->unpaid_bytes -= (double)(time - port->updated) * port->bytes_per_ns;
    port->updated = time;
    if (port->unpaid_bytes < 0)
        port->unpaid_bytes = 0;
    return port->unpaid_bytes > (double)burst ? (int64_t)port->unpaid_bytes - burst : 0;
}

static bool is_congested(int64_t depth) {
    return depth >= ecn_high || (depth > ecn_low && random() % (ecn_high - ecn_low) < depth - ecn_low);
}

static void transmit(struct port *port, const uint8_t *frame, size_t length, bool urgent) {
    int priority = urgent ? TC_PRIO_INTERACTIVE : TC_PRIO_BESTEFFORT;
    if (priority != port->priority)
        setsockopt(port->socket, SOL_SOCKET, SO_PRIORITY, &priority, sizeof priority);
    port->priority = priority;
    struct sockaddr_ll to = {.sll_family = AF_PACKET, .sll_ifindex = port->interface};
    memcpy(&to.sll_protocol, frame + IP_OFFSET - 2, sizeof to.sll_protocol);
    if (sendto(port->socket, frame, length, MSG_DONTWAIT, (struct sockaddr *)&to, sizeof to) < 0)
        counters->dropped++;
    else
        port->unpaid_bytes += (double)(length - sizeof(struct virtio_net_hdr));
}

static void forward(struct port *port, uint8_t *frame, size_t whole_length) {
    uint8_t *ip = frame + IP_OFFSET;
    int64_t depth = backlog(port);
    bool has_ip = is_ip(frame, whole_length);
    bool overfull = depth >= trim_depth || (trim_depth <= limit && depth + (int64_t)whole_length > limit);
    size_t length = has_ip && overfull ? trim(frame, whole_length) : whole_length;
    unsigned class = has_ip ? traffic_class(ip) : 0, ecn = class & ECN_CE;
    bool urgent = class >> 2 == DSCP_CONTROL || class >> 2 == DSCP_TRIMMED;
    if (depth + (int64_t)length > (urgent ? urgent_limit : limit)) {
        counters->dropped++;
        return;
    }
    counters->trimmed += length < whole_length;
    if (!urgent && ecn != 0 && ecn != ECN_CE && is_congested(depth)) {
        set_traffic_class(ip, class | ECN_CE);
        counters->marked++;
    }
    transmit(port, frame, length, urgent);
}

static void serve(struct port *ports, struct pollfd *watched, size_t count) {
    static uint8_t frame[MAX_FRAME];
    while (!watched[count].revents) {
        poll(watched, count + 1, -1);
        for (size_t i = 0; i < count; i++)
            for (int reads = 0; watched[i].revents && reads < READS_PER_TURN; reads++) {
                ssize_t length = recv(ports[i].socket, frame, sizeof frame, MSG_DONTWAIT);
                if (length < IP_OFFSET)
                    break;
                forward(&ports[i], frame, (size_t)length);
            }
    }
}

int main(int argc, char **argv) {
    if (argc < FIXED_ARGUMENTS + 3)
        return 2;
    counters = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, (int)number(argv[1]), 0);
    int64_t *settings[] = {&burst, &limit, &urgent_limit, &ecn_low, &ecn_high, &trim_depth};
    for (int i = 2; i < FIXED_ARGUMENTS; i++)
        *settings[i - 2] = number(argv[i]);
    size_t count = (size_t)(argc - FIXED_ARGUMENTS) / 3;
    struct port *ports = calloc(count, sizeof *ports);
    struct pollfd *watched = calloc(count + 1, sizeof *watched);
    if (!ports || !watched || counters == MAP_FAILED)
        abort();
    for (size_t i = 0; i < count; i++) {
        char **words = argv + FIXED_ARGUMENTS + 3 * i;
        ports[i] = (struct port){.socket = (int)number(words[0]),
                                 .interface = (int)number(words[1]),
                                 .bytes_per_ns = (double)number(words[2]) / 8 / NS_PER_SECOND};
        watched[i] = (struct pollfd){.fd = ports[i].socket, .events = POLLIN};
    }
    watched[count].events = POLLIN; /* stdin */
    announce_ready();
    serve(ports, watched, count);
    free(watched);
    free(ports);
    return 0;
}
