/* Plain records and codes shared by every layer. cffi reads this file too, so it holds no macros. */
#ifndef MRC_RECORDS_H
#define MRC_RECORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum mrc_limit {
    MRC_MAX_NICS = 31, /* one bit each in the port status mask, where ports start at 1 */
    MRC_MAX_PLANES = 16,
    MRC_MAX_TUNNELS = 256,
    MRC_MAX_PATHS = 512,
    MRC_MAX_EVS = 640,  /* the paths and a quarter as many spares */
    MRC_MAX_BURST = 63, /* what every kernel with UDP GSO accepts */
    MRC_MAX_SHARDS = 16,
    MRC_MAX_CONNECTIONS = 4096, /* per engine, like the next two */
    MRC_MAX_BACKLOG = 1024,
    MRC_MAX_REGIONS = 65536,
    MRC_MAX_NAME = 255,
    MRC_MAX_PENDING = 65536, /* per connection, like the next two */
    MRC_MAX_NOTIFICATIONS = 65536,
    MRC_MAX_UNREAD_BYTES = 4194304,
    MRC_MAX_EAGER = 65536,           /* a larger message waits for a receive */
    MRC_MAX_ALLOCATION = 1073741824, /* for a receive that has no buffer */
    MRC_MAX_EVENTS = 1024,
    MRC_HISTOGRAM_BUCKETS = 24,
    MRC_PROOF_SIZE = 32,
    MRC_TRANSCRIPT_SIZE = 48
};

enum mrc_status {
    MRC_READY = 2, /* a revocable receive has its outcome, which a cancel may yet undo */
    MRC_PENDING = 1,
    MRC_OK = 0,
    MRC_E_ENDED = -1, /* the connection is over; its `ending` says why */
    MRC_E_MEMORY = -2,
    MRC_E_LIMIT = -3,
    MRC_E_ACCESS = -4,
    MRC_E_TOO_SMALL = -5, /* the operation's `size` is what the message needs */
    MRC_E_CANCELLED = -6,
    MRC_E_EXISTS = -7,
    MRC_E_INVALID = -8,
    MRC_E_FORKED = -9
};

/* Why a connection ended. These values travel in REFUSE and CLOSE packets: never renumber them. */
enum mrc_ending {
    MRC_OPEN = 0,
    MRC_END_CLOSED = 1,
    MRC_END_ABORTED = 2,
    MRC_END_ACCESS = 3,
    MRC_END_PROTOCOL = 4,
    MRC_END_MEMORY = 5,
    MRC_END_SILENT = 6,
    MRC_END_STALLED = 7, /* the peer answers, but no data gets through */
    MRC_END_UNREACHABLE = 8,
    MRC_END_RESET = 9,
    MRC_END_NO_ANSWER = 10,
    MRC_END_NO_PLANE = 11,
    MRC_END_WRONG_SECRET = 12,
    MRC_END_SECRET_MISMATCH = 13, /* only one end has a secret */
    MRC_END_TRANSLATED = 14,
    MRC_END_FULL = 15,
    MRC_END_VERSION = 16,
    MRC_END_NOT_LISTENING = 17,
    MRC_END_WRONG_ENDPOINT = 18 /* the address named another instance */
};

enum mrc_access {
    MRC_ACCESS_WRITE = 1,
    MRC_ACCESS_READ = 2
};

/* An IPv6 address, or an IPv4 address in its mapped form. */
struct mrc_address {
    uint8_t bytes[16];
};

/* One address of one local device. */
struct mrc_nic {
    struct mrc_address address;
    uint32_t device; /* interface index; 0 marks an unused slot */
    uint32_t mtu;
    uint8_t prefix; /* bits, counted over all 128 */
    bool up;
};

struct mrc_route {
    struct mrc_address local, remote;
    uint32_t device; /* 0 leaves the choice to the routing table */
};

/* An entropy value: what the switches hash to pick a path. */
struct mrc_ev {
    uint16_t source_port;
    uint32_t flow_label;
    uint32_t device; /* 0 lets any plane have it */
};

struct mrc_congestion {
    /* The least queueing delay that NSCC aims for. It is also the scale of the hosts' timing noise, from
     * which the floors of the loss and probe timers follow. */
    uint64_t target_delay_ns;
    uint64_t initial_window, max_window; /* bytes per plane */
    uint64_t link_rate;                  /* bits per second per plane; 0 to measure it */
    double gamma, max_md_jump;
};

struct mrc_dscp {
    uint8_t data, retransmit, control, trimmed, trimmed_last_hop;
};

struct mrc_config {
    uint64_t instance; /* random, and the same in all engines of an endpoint */
    uint64_t peer_timeout_ns;
    uint32_t receive_buffer; /* bytes that can wait for this engine; 0 for no limit */
    int32_t first_psn;       /* negative for a random one */
    uint16_t port;
    uint16_t paths, ev_count; /* EVs past `paths` are spares */
    uint16_t burst;           /* packets per EV at a time, at most */
    uint8_t mpr;              /* the receive window, in units of 128 packets */
    uint8_t shard, shard_count;
    bool listening;
    bool authenticated; /* connections wait for proofs of a shared secret */
    bool restricted;    /* only the NICs in the table may be used */
    struct mrc_dscp dscp;
    struct mrc_congestion congestion;
    struct mrc_ev evs[MRC_MAX_EVS];
};

struct mrc_link {
    struct mrc_link *previous, *next;
};

enum mrc_op_kind {
    MRC_OP_WRITE,        /* data, size, key, offset; `value` if `notify` */
    MRC_OP_READ,         /* data, size, key, offset */
    MRC_OP_SEND,         /* data, size, tag */
    MRC_OP_RECEIVE,      /* tag; gives `size`, and `data` that the caller frees */
    MRC_OP_RECEIVE_INTO, /* data, size, tag; gives `size` */
    MRC_OP_NOTIFICATION, /* gives `value` and `size` */
    MRC_OP_LOOKUP,       /* the name in data and size; gives `key`, `size` and the access in `value` */
    MRC_OP_OPENED,       /* finishes when the connection can carry data */
    MRC_OP_ENDED,        /* finishes when the connection has no more use for the network */
    MRC_OP_RECORD,       /* internal: a control record */
    MRC_OP_SERVE         /* internal: the answer to a read */
};

/* How far a revocable receive may use its buffer. */
enum mrc_receive_mode {
    MRC_RECEIVE_ACTIVE,
    MRC_RECEIVE_PARKED,    /* a wait was given up: a small message stays out of the buffer until claimed */
    MRC_RECEIVE_DISPLACED, /* the buffer has another use: every message stays out until claimed */
    MRC_RECEIVE_SHARED,    /* other work writes the buffer too, so what lands there cannot go back */
    MRC_RECEIVE_DETACHED   /* nobody will claim it, so it is no longer revocable */
};

/* A piece of posted work. The caller provides it zeroed, and keeps it and its data alive and in place until
 * `status` leaves MRC_PENDING. That store comes last, so `status` may be read without any lock. */
struct mrc_op {
    int32_t status;
    uint8_t kind;
    bool notify;
    bool revocable; /* a receive stops at MRC_READY, until it is collected or cancelled */
    uint32_t value, key;
    uint64_t size, offset, tag;
    uint64_t length; /* of the message that a ready receive has */
    uint8_t *data;
    uint64_t watch; /* if not 0, this is reported when the operation finishes, and cleared */

    /* The rest is the library's. */
    struct mrc_link queue, pending;
    uint8_t *blocks; /* big-endian pairs of source and target offsets, or NULL for a single range */
    uint64_t block_size, block_count;
    uint64_t next_block, next_byte;
    uint64_t span_from, span_to; /* the remote bytes that it touches lie in this range */
    uint64_t posted_at, serial;
    void *partner; /* the message that a receive has matched, or the landing of a read */
    uint32_t id, replies_due;
    uint8_t mode;
    bool holds_close; /* a graceful close waits for it */
    bool independent; /* a write that overlaps nothing queued before it */
    bool vacating;    /* a message is being moved out of this receive's buffer */
    bool cancelling;
};

/* Bucket i counts durations below 2^i microseconds that fit no earlier one; the last takes the rest. */
struct mrc_histogram {
    uint64_t sum_ns;
    uint32_t counts[MRC_HISTOGRAM_BUCKETS];
};

enum mrc_path_state {
    MRC_PATH_GOOD,
    MRC_PATH_SKIP,
    MRC_PATH_ASSUMED_BAD,
    MRC_PATH_DENIED
};

enum mrc_plane_state {
    MRC_PLANE_UP,
    MRC_PLANE_SILENT,
    MRC_PLANE_LINK_DOWN,
    MRC_PLANE_DRAINED
};

struct mrc_path_stats {
    uint64_t sent, acknowledged, lost, marked; /* packets */
    uint64_t rtt_ns;
    struct mrc_histogram rtt_histogram;
    uint32_t flow_label;
    uint16_t source_port;
    uint8_t plane; /* MRC_MAX_PLANES if it has none */
    uint8_t state;
    bool spare;
};

struct mrc_plane_stats {
    struct mrc_route route;
    uint64_t packets_sent, packets_resent, packets_lost, packets_marked, packets_trimmed, packets_received;
    uint64_t bytes_sent, bytes_acknowledged, bytes_received; /* payload */
    uint64_t rtt_ns, base_rtt_ns, window, in_flight;
    struct mrc_histogram rtt_histogram;
    uint16_t payload, max_payload; /* what the path carries, and what the two devices would allow */
    uint8_t state;
};

struct mrc_connection_stats {
    uint64_t bytes_sent, bytes_acknowledged, bytes_received; /* payload, each byte counted once */
    uint64_t packets_sent, packets_resent, packets_lost, packets_received;
    uint64_t duplicates, spurious_losses, corrupt_packets, foreign_packets, trimmed_packets;
    uint64_t probes_sent, operations;
    struct mrc_histogram rtt_histogram, completion_histogram;
    uint32_t pending;
    uint16_t payload, plane_count, path_count;
};

struct mrc_plane_totals {
    struct mrc_plane_stats sum; /* the counters and `in_flight`, of all with this device and local address */
    uint32_t states[4];         /* how many open connections have it in each mrc_plane_state */
};

/* Sums over every connection that was ever established. */
struct mrc_totals {
    struct mrc_connection_stats sum; /* the counters and `pending` */
    struct mrc_plane_totals planes[MRC_MAX_NICS];
    uint64_t opened;
    uint32_t open, plane_count;
};

struct mrc_connection_info {
    struct mrc_route route; /* where the handshake succeeded, or was last tried */
    uint64_t peer_instance;
    uint32_t id;
    uint16_t peer_port;
    uint8_t ending;
    bool ended_by_peer;
    bool established;
};

/* Work that an ending abandoned, and of which the application has not been told. */
struct mrc_losses {
    struct mrc_connection_info first;
    uint64_t operations, connections;
};

struct mrc_endpoint_stats {
    uint64_t malformed_packets, unknown_packets, refused_connections;
    uint64_t socket_drops, truncated_reads, send_errors, unsegmented_sends;
    uint32_t connections, regions;
    uint32_t receive_buffer, send_buffer;
};

enum mrc_event_kind {
    MRC_EVENT_PATH_SKIPPED,
    MRC_EVENT_PATH_DEAD,
    MRC_EVENT_PATH_LOSSY,
    MRC_EVENT_PATH_REVIVED,
    MRC_EVENT_PATH_DENIED,
    MRC_EVENT_PATH_ALLOWED,
    MRC_EVENT_PLANE_UP, /* this and all below are rare enough to log */
    MRC_EVENT_PLANE_SILENT,
    MRC_EVENT_PLANE_LINK_DOWN,
    MRC_EVENT_PLANE_DRAINED,
    MRC_EVENT_PAYLOAD_REDUCED, /* `detail` is the payload that the plane carries */
    MRC_EVENT_GSO_REFUSED,     /* `detail` is the errno */
    MRC_EVENT_UNREAD_DROPPED
};

struct mrc_event {
    uint64_t serial, time_ns;
    struct mrc_route route;
    uint32_t connection;
    uint16_t detail; /* the EV's index in path events */
    uint8_t kind, plane;
};

#endif
