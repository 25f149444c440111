/* Multipath Reliable Connection over UDP sockets.
 *
 * Errors. A call returns MRC_OK, or a negative mrc_status with mrc_last_error() naming the cause. A call that
 * fails changes nothing. Every argument is checked, except that a pointer must lead to what it claims to.
 *
 * Threads. Any call may be made from any thread at any time, except that nothing may use a handle during or
 * after its release, and options are for one thread at a time. No call is async-signal-safe. In a forked
 * child, calls on inherited handles return MRC_E_FORKED and leave the parent's connections alone.
 *
 * Ownership. The library copies strings and index arrays. It borrows buffers: a region's until it is
 * deregistered, and an operation's until it finishes. Handles may be released in any order.
 *
 * Versions. A struct that is passed with its size may grow at its end: the library fills what fits and zeroes
 * what it does not know. The other structs change only with the soname.
 *
 * Times are nanoseconds, and a negative timeout is for ever. */
#ifndef MRC_TRANSPORT_H
#define MRC_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct mrc_options mrc_options;
typedef struct mrc_endpoint mrc_endpoint;
typedef struct mrc_connection mrc_connection;
typedef struct mrc_cq mrc_cq;

enum mrc_constant {
    MRC_FOREVER = -1,
    MRC_NO_NOTIFY = -1,
    MRC_DEFAULT_PORT = 4971,
    MRC_TOKEN_SIZE = 30,
    MRC_INTERFACE_SIZE = 16,
    MRC_HOST_SIZE = 64,      /* holds any "host:port" in numbers */
    MRC_ADDRESS_SIZE = 2048, /* holds any endpoint's address */
    MRC_KEY_TEXT_SIZE = 4096,
    MRC_HISTOGRAM_BUCKETS = 24
};

enum mrc_limit {
    MRC_MAX_NICS = 31, /* local addresses */
    MRC_MAX_PLANES = 16,
    MRC_MAX_PATHS = 512,
    MRC_MAX_EVS = 640, /* the paths and a quarter as many spares */
    MRC_MAX_THREADS = 16,
    MRC_MAX_CONNECTIONS = 4096, /* per engine thread */
    MRC_MAX_REGIONS = 65536,
    MRC_MAX_NAME = 255,
    MRC_MAX_PENDING = 65536,         /* operations per connection */
    MRC_MAX_COMPLETIONS = 1048576,   /* per completion queue, pending or not yet taken */
    MRC_MAX_EAGER = 65536,           /* a larger message waits for a receive */
    MRC_MAX_ALLOCATION = 1073741824, /* for a receive with MRC_ALLOCATE */
    MRC_MAX_BUFFERS = 1048576,       /* in one operation's list */
    MRC_MAX_NOTICE = 4096,           /* bytes that a notification carries */
    MRC_MAX_EVENTS = 1024,
    MRC_MAX_LISTED_PATHS = 256 /* connections whose paths one snapshot may list */
};

/* ---- Errors ---- */

enum mrc_status {
    MRC_READY = 2,   /* a revocable operation has its result; see mrc_collect */
    MRC_PENDING = 1, /* not yet; also when a wait's time is up */
    MRC_OK = 0,
    MRC_E_CLOSED = -1, /* one end closed or aborted the connection, or the endpoint is closed */
    MRC_E_MEMORY = -2,
    MRC_E_LIMIT = -3,
    MRC_E_ACCESS = -4,    /* the region is closed, another endpoint's, or does not allow it */
    MRC_E_TOO_SMALL = -5, /* the result's `size` is what the message needs; the message stays */
    MRC_E_CANCELLED = -6,
    MRC_E_EXISTS = -7,
    MRC_E_INVALID = -8,
    MRC_E_FORKED = -9,
    MRC_E_RANGE = -10, /* an offset or block lies outside its buffer or region */
    MRC_E_CONNECT = -11,
    MRC_E_PEER_LOST = -12,
    MRC_E_SYSTEM = -13, /* errno is set */
    MRC_E_CRYPTO = -14, /* libcrypto cannot be loaded */
    MRC_E_FAULT = -15   /* a buffer's pages are gone; see mrc_catch_bus_errors */
};

/* A fixed phrase for any status. */
const char *mrc_strerror(int status);

/* The cause of this thread's latest failed call, valid until its next. Success leaves it as it was. */
const char *mrc_last_error(void);

/* The library's version, such as "0.1.0". */
const char *mrc_version(void);

/* Frees what the library has handed over: an allocated message, or JSON. NULL is allowed. */
void mrc_free(void *memory);

/* Installs a SIGBUS handler for the process, so that a mapped file which is truncated or runs out of space
 * while the library uses it fails that work with MRC_E_FAULT. Other faults go to the previous handler. */
int mrc_catch_bus_errors(void);

/* ---- Options. docs/c-api.md lists the keys. ---- */

int mrc_options_create(mrc_options **options);
void mrc_options_release(mrc_options *options);

/* MRC_E_INVALID for an unknown key or a value out of range. */
int mrc_options_set(mrc_options *options, const char *key, const char *value);

/* The value as it was given, valid until that key is set again. NULL if it is not set. */
const char *mrc_options_get(const mrc_options *options, const char *key);

/* The key that both ends must have. It is copied, and may be any bytes but none. */
int mrc_options_set_secret(mrc_options *options, const void *secret, size_t size);

/* Adds a path to an explicit table, which replaces `paths`. A port of 0 is the kernel's choice, and with a
 * NULL interface any plane may have it. */
int mrc_options_add_ev(mrc_options *options, uint16_t source_port, uint32_t flow_label,
                       const char *interface);

/* Sets `key` from its MRC_* variable, unless it is set already. With NULL, every key that has one but "port",
 * as mrc_endpoint_open does by itself. */
int mrc_options_read_environment(mrc_options *options, const char *key);

/* ---- Keys. These write strings, for which MRC_KEY_TEXT_SIZE is enough, or return MRC_E_TOO_SMALL. ---- */

/* Where this user's key file is, or would be: mrc/key under XDG_CONFIG_HOME, or else under ~/.config. */
int mrc_key_path(char *text, size_t size);

/* The key in that file, which is made if there is none. It works as a secret. */
int mrc_key_export(char *text, size_t size);

/* Puts a key, or a passphrase of one line, in that file. MRC_E_EXISTS if it holds another, unless `replace`.
 */
int mrc_key_import(const void *text, size_t size, bool replace);

/* A new secret, which is kept nowhere. Unlike a passphrase, it cannot be guessed and costs no time to use. */
int mrc_key_generate(char *text, size_t size);

/* For people to compare secrets by. */
int mrc_key_fingerprint(const void *secret, size_t secret_size, char *text, size_t size);

/* ---- Endpoints ---- */

/* Opens sockets and starts threads in the calling thread's network namespace. `options` may be NULL, and is
 * not kept. MRC_E_INVALID, MRC_E_SYSTEM, MRC_E_CRYPTO or MRC_E_MEMORY. */
int mrc_endpoint_open(const mrc_options *options, mrc_endpoint **endpoint);

/* Stops accepting, and closes every connection as mrc_close does. MRC_PENDING if some are still closing at
 * the timeout; call it again, or mrc_endpoint_close. */
int mrc_endpoint_shutdown(mrc_endpoint *endpoint, int64_t timeout_ns);

/* Shuts down, however long that takes, then stops the threads and forgets all regions. Afterwards no buffer
 * is touched, other than by receives of what had arrived. If work was abandoned that no error has told of,
 * this returns the status of that ending, once, but has closed all the same. */
int mrc_endpoint_close(mrc_endpoint *endpoint);

/* The same, without waiting for work. */
int mrc_endpoint_abort(mrc_endpoint *endpoint);

/* Closes it if need be, and reports a loss on stderr. An endpoint that is open at exit is aborted, with the
 * same report. NULL is allowed. */
void mrc_endpoint_release(mrc_endpoint *endpoint);

/* Writes the string for mrc_connect that reaches this endpoint and no other. MRC_E_TOO_SMALL. */
int mrc_endpoint_get_address(mrc_endpoint *endpoint, char *address, size_t size);

/* A descriptor that is readable while a connection may wait to be accepted. It is the endpoint's: never read
 * or close it, and stop watching it before the endpoint closes. */
int mrc_endpoint_accept_fd(mrc_endpoint *endpoint);

/* ---- Regions ---- */

enum mrc_access {
    MRC_ACCESS_WRITE = 1,
    MRC_ACCESS_READ = 2,
    MRC_ALIASED = 4 /* another region maps the same bytes at other addresses, which the library cannot see */
};

/* Names a region, at its own endpoint and at peers. It is a plain value. */
struct mrc_remote {
    uint64_t instance, size;
    uint32_t key, access;
};

/* Lets all of the endpoint's peers use this memory. `name` may be NULL. MRC_E_EXISTS or MRC_E_LIMIT. */
int mrc_register(mrc_endpoint *endpoint, void *data, size_t size, unsigned access, const void *name,
                 size_t name_size, struct mrc_remote *region);

/* Once this returns, no packet reads or changes the memory. MRC_E_INVALID if it is not registered here,
 * unless the endpoint has closed. */
int mrc_deregister(mrc_endpoint *endpoint, const struct mrc_remote *region);

/* A token is a region in MRC_TOKEN_SIZE portable bytes. MRC_E_TOO_SMALL; MRC_E_INVALID for a damaged one. */
int mrc_remote_to_token(const struct mrc_remote *remote, void *token, size_t size);
int mrc_remote_from_token(const void *token, size_t size, struct mrc_remote *remote);

/* ---- Operations ----
 *
 * Each verb starts its work and ends with the same three arguments, which say where the outcome goes:
 *
 *   cq      gets one completion, unless it is NULL. It must be the same endpoint's.
 *   user    is handed back in the result.
 *   result  is filled in, unless it is NULL, and names the operation to mrc_wait and the like. It must stay
 * in place, and unchanged, for as long as its status is above MRC_OK.
 *
 * If the verb returns an error, nothing has started and there is no completion. Otherwise there is exactly
 * one outcome, also on a connection that has ended. Work goes on without any further call. */

enum mrc_verb {
    MRC_CONNECT = 1,
    MRC_WRITE,
    MRC_READ,
    MRC_SEND,
    MRC_RECV,
    MRC_NOTIFICATION,
    MRC_LOOKUP,
    MRC_CLOSE,
    MRC_AWAIT_END
};

struct mrc_result {
    int32_t status; /* stored last, so another thread may poll it with an acquiring load */
    uint8_t verb;
    uint8_t reason; /* why the connection ended, if that failed it; only MRC_END_CLOSED is an orderly end */
    bool by_peer;   /* with a `reason`: the peer ended it */
    uint32_t value; /* of a notification; for a receive, MRC_ALLOCATE if it had that flag */
    uint32_t notice_size; /* of a notification's `data` */
    uint64_t user;
    uint64_t size; /* of a message or a notified write; or how many transfers a close abandoned */
    uint64_t tag;  /* with MRC_ANY_TAG, the message's; also for MRC_E_TOO_SMALL */
    void *data;    /* what MRC_ALLOCATE asked for; mrc_free it once the status is MRC_OK */
    void *internal[2];
};

enum mrc_flag {
    MRC_ALLOCATE =
        1, /* the library allocates for the message, so pass no buffer; or for a notification's bytes */
    MRC_REVOCABLE = 2, /* see mrc_collect; it needs a `result` */
    MRC_DISPLACED = 4, /* a revocable receive starts in MRC_RECEIVE_DISPLACED */
    MRC_ANY_TAG = 8    /* a receive takes the oldest message that no earlier receive is due */
};

/* One of a list that an operation takes as a single buffer. Those that it fills must not overlap. */
struct mrc_buffer {
    void *data;
    size_t size;
};

/* A notification, with up to MRC_MAX_NOTICE bytes. They are copied. */
struct mrc_notice {
    uint32_t value;
    const void *data;
    size_t size;
};

/* Dials "host", "host:port", "[v6]:port" or an endpoint's address, until it answers or the timeout. The
 * handle is yours at once, whatever the outcome, and work may be posted on it. Host names are resolved first,
 * which blocks. MRC_E_CONNECT, at once or as the outcome. */
int mrc_connect(mrc_endpoint *endpoint, const char *address, int64_t timeout_ns, mrc_connection **connection,
                mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* The same, for a peer that may start later: a name that does not resolve and a closed port are tried again
 * until the timeout too. It blocks until the names resolve. */
int mrc_connect_retrying(mrc_endpoint *endpoint, const char *address, int64_t timeout_ns,
                         mrc_connection **connection, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* As mrc_connect, to a peer whose key is not this endpoint's. `secret` is not kept; NULL means the
 * endpoint's. */
int mrc_connect_with_secret(mrc_endpoint *endpoint, const char *address, const char *secret,
                            int64_t timeout_ns, mrc_connection **connection, mrc_cq *cq, uint64_t user,
                            struct mrc_result *result);

/* MRC_OK if the address is all numbers, MRC_PENDING if mrc_connect would have to resolve a name, or else
 * MRC_E_INVALID. */
int mrc_check_address(const char *address);

/* The next connection that a peer has made, or MRC_PENDING. Peers may use regions without being accepted. */
int mrc_accept(mrc_endpoint *endpoint, int64_t timeout_ns, mrc_connection **connection);

/* Done when the peer has placed every byte. A `notify` of 32 bits reaches the peer once this and all earlier
 * writes are in place. Work on the same remote bytes takes effect in order. MRC_E_RANGE, MRC_E_ACCESS or
 * MRC_E_LIMIT at once. A write to a region that has since been deregistered ends the connection. */
int mrc_write(mrc_connection *connection, const void *source, size_t size, const struct mrc_remote *remote,
              uint64_t offset, int64_t notify, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Done when `into` is full. Errors are as for mrc_write, but a refused read leaves the connection open. */
int mrc_read(mrc_connection *connection, void *into, size_t size, const struct mrc_remote *remote,
             uint64_t offset, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* As mrc_write and mrc_read, between a list of buffers and one range of the region. `notice` may be NULL. */
int mrc_writev(mrc_connection *connection, const struct mrc_buffer *sources, size_t count,
               const struct mrc_remote *remote, uint64_t offset, const struct mrc_notice *notice, mrc_cq *cq,
               uint64_t user, struct mrc_result *result);
int mrc_readv(mrc_connection *connection, const struct mrc_buffer *into, size_t count,
              const struct mrc_remote *remote, uint64_t offset, mrc_cq *cq, uint64_t user,
              struct mrc_result *result);

/* Block source_ids[i] of the source goes to block target_ids[i] of the target, for each i below `count`. */
struct mrc_blocks {
    const int64_t *source_ids, *target_ids;
    size_t count, block_size;
};

/* As mrc_writev and mrc_read. `size` is that of the whole local buffer. */
int mrc_write_blocks(mrc_connection *connection, const void *source, size_t size,
                     const struct mrc_remote *remote, const struct mrc_blocks *blocks,
                     const struct mrc_notice *notice, mrc_cq *cq, uint64_t user, struct mrc_result *result);
int mrc_read_blocks(mrc_connection *connection, void *into, size_t size, const struct mrc_remote *remote,
                    const struct mrc_blocks *blocks, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Done when the peer holds the message, which above MRC_MAX_EAGER is only once it has posted a receive. */
int mrc_send(mrc_connection *connection, const void *data, size_t size, uint64_t tag, mrc_cq *cq,
             uint64_t user, struct mrc_result *result);

/* The kth receive of a tag gets its kth message. What had arrived can be received after the connection ends.
 */
int mrc_recv(mrc_connection *connection, void *into, size_t size, uint64_t tag, unsigned flags, mrc_cq *cq,
             uint64_t user, struct mrc_result *result);

/* As mrc_send and mrc_recv: one message, from or into a list of buffers. The two ends' lists are unrelated.
 */
int mrc_sendv(mrc_connection *connection, const struct mrc_buffer *data, size_t count, uint64_t tag,
              mrc_cq *cq, uint64_t user, struct mrc_result *result);
int mrc_recvv(mrc_connection *connection, const struct mrc_buffer *into, size_t count, uint64_t tag,
              unsigned flags, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Uses a message's first bytes where they arrive, which saves copying them. `take` gets the bytes that follow
 * the `taken` ones, and returns whether it has used them; the library counts. It runs on any thread, must be
 * quick, and must not call the library. */
struct mrc_sink {
    bool (*take)(struct mrc_sink *sink, const void *bytes, size_t size);
    uint64_t taken;
};

/* As mrc_recv, but the first `taken` bytes of `into` are not written. Only a large message of exactly `size`
 * bytes is offered, as it comes through shared memory. If a withdrawal parts the receive from a message of
 * which it has taken some, both are spoilt: MRC_E_FAULT. The sink stays in place until the outcome. */
int mrc_recv_with_sink(mrc_connection *connection, void *into, size_t size, uint64_t tag,
                       struct mrc_sink *sink, mrc_cq *cq, uint64_t user);

/* The next notification, in the result's `value` and `size`. With MRC_ALLOCATE any bytes that it carries are
 * in `data` and `notice_size`; without, they are dropped. It also takes MRC_REVOCABLE. */
int mrc_notification(mrc_connection *connection, unsigned flags, mrc_cq *cq, uint64_t user,
                     struct mrc_result *result);

/* Done when the peer has a region of this name. `remote` is filled in then, so it must stay in place. */
int mrc_lookup(mrc_connection *connection, const void *name, size_t name_size, struct mrc_remote *remote,
               mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Finishes posted work until it has made no progress for the peer timeout, then tells the peer. The outcome
 * is an error if work was abandoned and neither mrc_explain nor mrc_abort has accounted for the ending. */
int mrc_close(mrc_connection *connection, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Done, with MRC_OK, when the connection has ended in any way. */
int mrc_await_end(mrc_connection *connection, mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* Fails pending work before it returns. */
int mrc_abort(mrc_connection *connection);

/* Gives up the handle. Posted work carries on, revocable work is detached, and the connection serves its peer
 * until that closes it or lets go too. NULL is allowed. */
void mrc_connection_release(mrc_connection *connection);

/* ---- Outcomes ---- */

/* Returns the operation's status, which is MRC_PENDING if the time is up. A signal does not end the wait. The
 * waiting thread does the endpoint's work meanwhile, which makes this the quickest way to a result. */
int mrc_wait(struct mrc_result *result, int64_t timeout_ns);

/* MRC_OK once any of one endpoint's operations is no longer pending, or else MRC_PENDING. */
int mrc_wait_any(struct mrc_result *const *results, size_t count, int64_t timeout_ns);

/* Cancels anything but a write, read or send, and returns the status that the operation then has. With
 * MRC_E_CANCELLED its buffer is free, and what it had taken goes to the next in line. */
int mrc_cancel(struct mrc_result *result);

/* As mrc_cancel, but for a write, read or send too. When it returns, the library has done with the buffer.
 *
 *   MRC_E_CANCELLED  The peer gets neither the message nor the notification. Any part of a write may land.
 *   MRC_PENDING      All of it had left, so it goes on from a copy, and has its outcome as usual.
 *
 * A receive that was waiting for a withdrawn message gets the next. But if it is not revocable and a later
 * one has already finished, it fails with MRC_E_CANCELLED, since that would be out of order. */
int mrc_withdraw(struct mrc_result *result);

/* Says why an operation of this connection failed, in words that last as mrc_last_error's do. For an
 * mrc_await_end that is done, it says how the connection ended. Returns the status that the words describe.
 */
int mrc_explain(mrc_connection *connection, const struct mrc_result *result, const char **words);

/* A revocable receive or notification stops at MRC_READY. It can then still be cancelled, and becomes pending
 * again if an earlier receive of its tag is. Claiming stops the latter and puts the message in its buffer;
 * collecting does that and finishes it. Both return its status. This is for runtimes in which a wait can be
 * given up after its result has come. */
int mrc_claim(struct mrc_result *result);
int mrc_collect(struct mrc_result *result);

/* How far a revocable receive may use its buffer. */
enum mrc_receive_mode {
    MRC_RECEIVE_ACTIVE,
    MRC_RECEIVE_PARKED,    /* a message of up to MRC_MAX_EAGER stays out of the buffer until it is claimed */
    MRC_RECEIVE_DISPLACED, /* any message does, and has been moved out when the call returns */
    MRC_RECEIVE_DETACHED   /* it is revocable no longer */
};

/* Any mode but the first. */
int mrc_set_receive_mode(struct mrc_result *result, enum mrc_receive_mode mode);

/* ---- Completion queues ---- */

int mrc_cq_create(mrc_endpoint *endpoint, mrc_cq **cq);

/* Its operations carry on, and their completions are dropped. NULL is allowed. */
void mrc_cq_release(mrc_cq *cq);

/* A descriptor that is readable when mrc_cq_poll has something to do, though that may turn out to be no
 * completion. It is the queue's: never read or close it. */
int mrc_cq_fd(mrc_cq *cq);

/* Does the endpoint's work, and takes up to `capacity` completions, oldest first. Waits up to the timeout for
 * the first. Returns how many, or an error. `result_size` is sizeof *results. */
int mrc_cq_poll(mrc_cq *cq, struct mrc_result *results, size_t capacity, size_t result_size,
                int64_t timeout_ns);

/* Ends a poll in another thread, by adding a completion that is all zeros. */
int mrc_cq_signal(mrc_cq *cq);

/* Has a pending operation complete on `cq`, and returns its status: only with MRC_PENDING will it. A
 * revocable one completes when it is next ready. Just after a small send, this may spin for 60 microseconds
 * first. */
int mrc_cq_watch(mrc_cq *cq, uint64_t user, struct mrc_result *result);

/* ---- Statistics ---- */

/* An IPv6 address, or an IPv4 address in its mapped form. */
struct mrc_address {
    uint8_t bytes[16];
};

/* What keeps a route's packets on its device. */
enum mrc_pinning {
    MRC_UNPINNED,     /* nothing: the routing table chooses, and lately chose that one */
    MRC_PINNED,       /* each packet names it */
    MRC_PINNED_ALONE, /* each names it and no source address, since IPv6 would put that first */
    MRC_WITHIN_HOST
};

struct mrc_route {
    struct mrc_address local, remote;
    uint32_t device; /* interface index, or 0 if unknown */
    uint32_t pinning;
};

/* Bucket i counts durations below 2^i microseconds that fit no earlier one; the last takes the rest. */
struct mrc_histogram {
    uint64_t sum_ns;
    uint32_t counts[MRC_HISTOGRAM_BUCKETS];
};

/* Room for `capacity` structs of `item_size` bytes. The call sets `count` to how many it has filled. */
struct mrc_array {
    void *items;
    size_t item_size, capacity, count;
};

struct mrc_endpoint_info {
    uint64_t instance, peer_timeout_ns;
    uint16_t port, ev_count, threads;
};

struct mrc_endpoint_stats {
    uint64_t malformed_packets, unknown_packets, refused_connections;
    uint64_t socket_drops, truncated_reads, send_errors, unsegmented_sends;
    uint32_t connections, regions;
    uint32_t receive_buffer, send_buffer; /* bytes, as the kernel granted them */
};

/* One address that the endpoint may use. */
struct mrc_interface {
    char name[MRC_INTERFACE_SIZE];
    struct mrc_address address;
    uint32_t device;
    bool up, tunnel;
};

/* These values travel in REFUSE and CLOSE packets. */
enum mrc_close_reason {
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
    MRC_END_NO_SECRET = 13, /* the dialler is public and has no key, and the listener is closed */
    MRC_END_FULL = 15,
    MRC_END_VERSION = 16,
    MRC_END_NOT_LISTENING = 17,
    MRC_END_WRONG_ENDPOINT = 18, /* the address named another instance */
    MRC_END_FAULT = 19,
    MRC_END_PUBLIC_PEER = 20, /* the dialler is closed, and the listener is public and lacks its key */
    MRC_END_ENCRYPTION = 21   /* only one end encrypts */
};

struct mrc_connection_info {
    struct mrc_route route; /* where the handshake succeeded, or was last tried */
    uint64_t peer_instance;
    uint32_t id;
    uint16_t peer_port;
    uint8_t close_reason;
    bool closed_by_peer, established;
    char peer[MRC_HOST_SIZE];
    /* Since anything last got through: an errno by which this host refused a send, and one that ICMP gave. */
    int32_t send_error, network_error;
    bool some_sent; /* despite `send_error` */
    bool authenticated, encrypted;
};

struct mrc_connection_stats {
    uint64_t bytes_sent, bytes_acknowledged, bytes_received; /* payload, each byte counted once */
    uint64_t packets_sent, packets_resent, packets_lost, packets_received;
    uint64_t duplicates, spurious_losses, corrupt_packets, foreign_packets, trimmed_packets;
    uint64_t probes_sent, operations;
    struct mrc_histogram rtt_histogram, completion_histogram;
    uint32_t pending;
    uint16_t payload, plane_count, path_count;
    bool shared_memory; /* the peer is on this host, and data goes by no plane and in no packet */
};

enum mrc_plane_state {
    MRC_PLANE_UP,
    MRC_PLANE_SILENT,
    MRC_PLANE_LINK_DOWN,
    MRC_PLANE_DRAINED
};

struct mrc_plane_stats {
    struct mrc_route route;
    uint64_t packets_sent, packets_resent, packets_lost, packets_marked, packets_trimmed, packets_received;
    uint64_t bytes_sent, bytes_acknowledged, bytes_received; /* payload */
    uint64_t rtt_ns, base_rtt_ns, window, in_flight;
    struct mrc_histogram rtt_histogram;
    uint16_t payload, max_payload; /* what the path carries, and what the two devices would allow */
    uint8_t state;
    char interface[MRC_INTERFACE_SIZE];
};

enum mrc_path_state {
    MRC_PATH_GOOD,
    MRC_PATH_SKIP,
    MRC_PATH_ASSUMED_BAD,
    MRC_PATH_DENIED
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

/* These work after a close too. */
int mrc_endpoint_get_info(mrc_endpoint *endpoint, struct mrc_endpoint_info *info, size_t size);
int mrc_endpoint_get_stats(mrc_endpoint *endpoint, struct mrc_endpoint_stats *stats, size_t size);
int mrc_endpoint_get_interfaces(mrc_endpoint *endpoint, struct mrc_array *interfaces);
int mrc_connection_get_info(mrc_connection *connection, struct mrc_connection_info *info, size_t size);

/* All of one instant. Either array may be NULL. */
int mrc_connection_get_stats(mrc_connection *connection, struct mrc_connection_stats *stats, size_t size,
                             struct mrc_array *planes, struct mrc_array *paths);

/* ---- Operating ---- */

/* Gives the JSON object that docs/telemetry.md describes, for mrc_free. It lists up to `connections`,
 * starting with the `first_count` identifiers in `first`, and the paths of the first `paths` of them. */
int mrc_endpoint_snapshot(mrc_endpoint *endpoint, size_t connections, size_t paths, const uint32_t *first,
                          size_t first_count, char **json);

/* Gives a JSON object, for mrc_free: the latest "events" with a serial above `after`, the "counts" of each
 * kind so far, and how many were "missed". */
int mrc_endpoint_events(mrc_endpoint *endpoint, uint64_t after, char **json);

/* Takes the next event that has not been logged yet, as words and one of Python's logging levels. Returns the
 * level, or 0 if there is none. With the option "log_level" the library does this itself, to stderr. */
int mrc_endpoint_next_log_line(mrc_endpoint *endpoint, char *line, size_t size);

/* Readable when a line above the level of debugging waits. It is the endpoint's, like mrc_endpoint_accept_fd.
 */
int mrc_endpoint_log_fd(mrc_endpoint *endpoint);

/* An operator's overrides, for all connections. The last EV that is allowed cannot be denied. */
int mrc_endpoint_deny(mrc_endpoint *endpoint, int64_t ev, bool denied);
int mrc_endpoint_drain(mrc_endpoint *endpoint, const char *interface, bool drained);

/* A UDP socket on the endpoint's own port, for the caller to close. It gets the datagrams that start with
 * `first_byte`, which is below 0xC0. Have one at a time, and call this in the endpoint's network namespace.
 */
int mrc_endpoint_share_port(mrc_endpoint *endpoint, uint8_t first_byte);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
