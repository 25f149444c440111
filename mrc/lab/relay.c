/* Reads frames from packet sockets and sends each back where it came from, later and perhaps damaged.
 *
 * Usage: relay DELAY_NS CORRUPT SOCKET...
 * It prints a line when ready. Once stdin is readable it delivers what it holds, and exits.
 */
#include "helper.h"

enum {
    MAX_HELD_BYTES = 1 << 28 /* Beyond this the sockets overflow, and count it. */
};

struct frame {
    struct frame *next;
    int64_t due;
    int socket;
    size_t length;
    uint8_t bytes[];
};

/* The delay is constant, so arrival order is departure order. */
static struct frame *oldest, *newest;
static size_t held_bytes;
static int64_t delay;
static bool corrupting;

/* Flips one random bit of the UDP payload and keeps the checksum valid (RFC 1624). */
static void corrupt(struct frame *frame) {
    size_t udp = IP_OFFSET + ip_header_size(frame->bytes + IP_OFFSET);
    if (frame->length <= udp + UDP_HEADER)
        return;
    size_t offset = (size_t)random() % (frame->length - udp - UDP_HEADER);
    uint8_t *victim = &frame->bytes[udp + UDP_HEADER + offset], *checksum = &frame->bytes[udp + 6];
    unsigned shift = offset % 2 ? 0 : 8, before = (unsigned)*victim << shift;
    *victim ^= 1U << (random() % 8);

    unsigned sum = load16(checksum);
    if (sum == 0 || frame->bytes[0] & VIRTIO_NET_HDR_F_NEEDS_CSUM)
        return;
    store_checksum(checksum, (~sum & 0xffff) + (~before & 0xffff) + ((unsigned)*victim << shift));
}

static bool take(int socket) {
    static uint8_t buffer[MAX_FRAME];
    if (held_bytes >= MAX_HELD_BYTES)
        return false;
    ssize_t length = recv(socket, buffer, sizeof buffer, MSG_DONTWAIT);
    if (length <= 0)
        return false;
    struct frame *frame = malloc(sizeof *frame + (size_t)length);
    if (!frame)
        abort();
    *frame = (struct frame){.due = now() + delay, .socket = socket, .length = (size_t)length};
    memcpy(frame->bytes, buffer, frame->length);
    if (corrupting)
        corrupt(frame);
    *(oldest ? &newest->next : &oldest) = frame;
    newest = frame;
    held_bytes += frame->length;
    return true;
}

static void deliver_due(void) {
    for (int64_t time = now(); oldest && oldest->due <= time;) {
        struct frame *frame = oldest;
        oldest = frame->next;
        send(frame->socket, frame->bytes, frame->length, 0);
        held_bytes -= frame->length;
        free(frame);
    }
}

static void wait_for_work(struct pollfd *watched, int count) {
    int64_t left = oldest ? oldest->due - now() : 0;
    if (left < 0)
        left = 0;
    struct timespec timeout = {left / NS_PER_SECOND, left % NS_PER_SECOND};
    ppoll(watched, held_bytes < MAX_HELD_BYTES ? (nfds_t)count : 0, oldest ? &timeout : NULL, NULL);
}

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    int count = argc - 2;
    struct pollfd *watched = calloc((size_t)count, sizeof *watched);
    if (!watched)
        return 1;
    delay = number(argv[1]);
    corrupting = argv[2][0] == '1';
    for (int i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = i ? (int)number(argv[i + 2]) : 0, .events = POLLIN};
    announce_ready();

    for (bool stopping = false, busy = false; !stopping || busy || oldest;) {
        if (!busy || !stopping)
            wait_for_work(watched, count);
        if (watched[0].revents) {
            stopping = true;
            watched[0].fd = -1;
        }
        busy = false;
        for (int i = 1; i < count; i++)
            for (int reads = 0; reads < READS_PER_TURN && (stopping || watched[i].revents); reads++) {
                if (!take(watched[i].fd))
                    break;
                busy = true;
            }
        deliver_due();
    }
    free(watched);
    return 0;
}
