/* The whole protocol for one endpoint, without I/O. Sockets and the simulator both drive it through here.
 *
 * A driver repeats a turn: mrc_engine_set_time, mrc_engine_receive for what has arrived, and
 * mrc_engine_run_timers. Then, until nothing is planned: mrc_engine_flush, mrc_engine_plan, mrc_burst_seal,
 * the send itself, and mrc_engine_sent. Then it waits for a datagram or mrc_engine_deadline. An engine is not
 * thread-safe. */
#ifndef MRC_ENGINE_ENGINE_H
#define MRC_ENGINE_ENGINE_H

#include "ops/op.h"
#include "path/events.h"
#include "wire/burst.h"
#include "wire/opener.h"
#include "wire/shared.h"

struct mrc_engine;
struct mrc_conn;

/* Whom an engine admits, and how it protects packets. All zeros is anyone, in the clear. */
struct mrc_security {
    const struct mrc_crypto *crypto; /* NULL only if all the rest is zero */
    const uint8_t *key;              /* MRC_SECRET_SIZE bytes that outlive the engine, or NULL */
    bool closed;                     /* to those without the key */
    bool encrypts, has_aegis;
};

/* Where a peer may be. A zero `route.local` leaves the way there to the engine. */
struct mrc_target {
    struct mrc_route route;
    uint16_t port;
};

struct mrc_dial_plan {
    struct mrc_target targets[MRC_MAX_NICS + 1];
    size_t count;
    uint64_t instance; /* the endpoint that is wanted, or 0 for whichever answers */
    uint64_t timeout_ns;
    bool retries; /* at a closed port */
    bool has_key; /* the peer must have `key`, in place of the engine's */
    uint8_t key[MRC_SECRET_SIZE];
};

/* What an engine needs of its driver. */
struct mrc_engine_hooks {
    void *owner;

    /* Unpredictable bytes: the system's over sockets, seeded ones in the simulator. */
    void (*random)(void *owner, void *buffer, size_t size);

    /* Asks the routing table for a way from `local`, which it fills in if that is zero. With a `device`, only
     * a way through that one will do. Sets `pinning`, and `device` if it can tell. Returns 0 or an errno.
     * With NULL, every way is taken to exist. */
    int (*route)(void *owner, struct mrc_route *route);

    /* Copies to or from the application's memory. False if its pages are gone. NULL for memcpy. A driver
     * with a fence may put off a copy from a datagram. */
    bool (*copy)(void *to, const void *from, size_t size);

    /* Waits for the copies that were put off and the bursts that are being sealed. Returns the identifier of
     * a connection for which a copy failed, each once, or 0. NULL if the driver does neither. */
    uint32_t (*fence)(void *owner);

    struct mrc_security security;
};

enum mrc_send_outcome {
    MRC_SEND_BLOCKED,     /* a full local queue */
    MRC_SEND_UNREACHABLE, /* no route, address or link */
    MRC_SEND_TOO_BIG,
    MRC_SEND_DELAYED, /* it left, but the host stalled, so its send time is not to be trusted */
    MRC_SEND_FAULT,   /* it could not be sealed, because a payload's pages are gone */
    MRC_SEND_DROPPED, /* by this host's firewall, which is loss like any other */
    MRC_SEND_DONE     /* or lost in a way that only the peer's silence will show */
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

/* Work that an ending abandoned, and of which the application has not been told. */
struct mrc_losses {
    struct mrc_connection_info first;
    uint64_t operations, connections;
};

/* Which engine of an endpoint has a queue pair. The kernel steers packets by the same rule. */
static inline unsigned mrc_shard_of(uint32_t id, unsigned shard_count) {
    return shard_count == 1 ? 0 : (id & 0xFF) % shard_count;
}

/* Everything but `instance`, `port` and the EVs' ports and labels, which the driver fills in. */
void mrc_config_defaults(struct mrc_config *config);

/* NULL if out of memory. */
struct mrc_engine *mrc_engine_create(const struct mrc_config *config, const struct mrc_engine_hooks *hooks);

/* Ends every connection without telling its peer, fails all work and forgets all regions. Held handles stay
 * valid until mrc_engine_destroy. */
void mrc_engine_halt(struct mrc_engine *engine);
void mrc_engine_destroy(struct mrc_engine *engine);

/* Nanoseconds on any monotonic clock, above 0. Every other call acts at this time. */
void mrc_engine_set_time(struct mrc_engine *engine, uint64_t now);

/* Sets one of the MRC_MAX_NICS slots. A NIC keeps its slot while it goes down and up. */
void mrc_engine_set_nic(struct mrc_engine *engine, unsigned slot, const struct mrc_nic *nic);

void mrc_engine_set_tunnels(struct mrc_engine *engine, const struct mrc_tunnels *tunnels);

/* True once when data has met a queue, which may be the host's own; at most ten times a second. */
bool mrc_engine_take_queueing(struct mrc_engine *engine);
uint64_t mrc_engine_bytes_sent(const struct mrc_engine *engine, uint32_t device); /* as a qdisc counts them */

/* Others wait for turns in this NIC's queue too. For a while, each plane on it keeps to one EV at a time. */
void mrc_engine_share_queue(struct mrc_engine *engine, unsigned slot);

/* How full the receive buffer is, from 0 to 1, and whether it has overflowed since the last call. */
void mrc_engine_set_pressure(struct mrc_engine *engine, double fullness, bool overflowed);

/* For the connection that a datagram starts with. */
void mrc_engine_get_opener(const struct mrc_engine *engine, const struct mrc_datagram *datagram,
                           struct mrc_opener *opener);

/* Runs the hook, and ends the connections that it names. The engine does so itself before it lets go of
 * memory, and before it tells anyone that bytes are in place. */
void mrc_engine_fence(struct mrc_engine *engine);

/* Returns a bit for each other shard that has packets in the datagram, and must be given it too. */
uint32_t mrc_engine_receive(struct mrc_engine *engine, const struct mrc_datagram *datagram);

/* An ICMP error, as an errno, that quotes `size` bytes of our UDP payload. Returns shards as above. */
uint32_t mrc_engine_icmp_error(struct mrc_engine *engine, int error, const uint8_t *quoted, size_t size);

/* Before any connection. Those with peers on this host then move to `sharing`'s memory, unless it is NULL. */
void mrc_engine_share_memory(struct mrc_engine *engine, struct mrc_sharing *sharing);

/* As mrc_engine_receive, for those peers. Returns about how many bytes came or were confirmed. */
uint64_t mrc_engine_poll_local(struct mrc_engine *engine);

/* Has them ring the doorbell from now until the next poll. Until this returns true, the deadline is now. */
bool mrc_engine_rest(struct mrc_engine *engine);

/* Handles a bounded number of due timers. */
void mrc_engine_run_timers(struct mrc_engine *engine);

/* When timers are next due, or MRC_NEVER. It may be early, never late. */
uint64_t mrc_engine_deadline(const struct mrc_engine *engine);

/* Acts on what calls, packets and timers have changed: finds losses, cuts operations into messages, gives
 * connections their turns, sets their timers and frees those that are finished with. */
void mrc_engine_flush(struct mrc_engine *engine);

/* Plans the next burst of a flushed engine, and counts it as in flight. Control traffic comes first. Its
 * payloads are only referred to, so seal it before the next call, or before the next fence returns. */
bool mrc_engine_plan(struct mrc_engine *engine, struct mrc_burst *burst);

/* The same, for control traffic alone. */
bool mrc_engine_plan_control(struct mrc_engine *engine, struct mrc_burst *burst);

/* The same, for data alone. */
bool mrc_engine_plan_data(struct mrc_engine *engine, struct mrc_burst *burst);

/* Flushes, and tells whether an acknowledgement or a probe is due. */
bool mrc_engine_has_answers(struct mrc_engine *engine);

/* What became of a burst. It names its own packets, so any calls may come between. */
void mrc_engine_sent(struct mrc_engine *engine, const struct mrc_burst *burst, enum mrc_send_outcome outcome);

/* For a driver that lends a burst's bytes to the kernel, and must not change them while it may have them. */
struct mrc_receipt {
    uint64_t tag, end_psn, resent;
    uint32_t connection;
};

enum mrc_fate {
    MRC_FATE_IN_FLIGHT,
    MRC_FATE_ARRIVED, /* these very packets did */
    MRC_FATE_UNKNOWN
};

/* For a burst of data that has just been planned. False if it has a resend, whose fate is never known. */
bool mrc_engine_get_receipt(const struct mrc_engine *engine, const struct mrc_burst *burst,
                            struct mrc_receipt *receipt);
enum mrc_fate mrc_engine_fate(const struct mrc_engine *engine, const struct mrc_receipt *receipt);

/* Whether an operation has finished that mrc_engine_take_finished has yet to give. */
bool mrc_engine_has_finished(const struct mrc_engine *engine);

/* Does one bounded step of the copying and matching that calls have put off, as running the timers does too.
 * False if there was none. */
bool mrc_engine_run_deferred(struct mrc_engine *engine);

/* Large buffers that are no longer needed, for the driver to free when it holds no lock. */
void *mrc_engine_take_garbage(struct mrc_engine *engine);
void mrc_garbage_free(void *garbage);

/* Starts dialling one endpoint. MRC_OK, MRC_E_LIMIT or MRC_E_MEMORY. */
int mrc_engine_connect(struct mrc_engine *engine, const struct mrc_dial_plan *plan,
                       struct mrc_conn **connection);

/* The oldest connection in the backlog, or NULL. */
struct mrc_conn *mrc_engine_accept(struct mrc_engine *engine);
bool mrc_engine_has_backlog(const struct mrc_engine *engine);

/* Stops accepting, and closes every connection as mrc_conn_close does. */
void mrc_engine_close_all(struct mrc_engine *engine, uint64_t linger_ns);

/* Results are those of mrc_regions_add. The caller draws the key at random. */
int mrc_engine_register(struct mrc_engine *engine, uint32_t key, void *data, uint64_t size, uint8_t access,
                        const void *name, size_t name_size);

/* Afterwards the engine neither reads nor writes that memory. False if there is no such region. */
bool mrc_engine_deregister(struct mrc_engine *engine, uint32_t key);

/* An operator's overrides, for all connections. */
void mrc_engine_deny(struct mrc_engine *engine, unsigned ev, bool denied);
void mrc_engine_drain(struct mrc_engine *engine, uint32_t device, bool drained);

/* The oldest operation with a `user` that has finished or become ready, or NULL. */
struct mrc_op *mrc_engine_take_finished(struct mrc_engine *engine);

/* How many packets have been placed with the promise of many more. */
uint64_t mrc_engine_long_message_packets(const struct mrc_engine *engine);

void mrc_engine_log(struct mrc_engine *engine, struct mrc_log_entry entry);

/* Whether anything worth a line in the application's log has happened since the last call. */
bool mrc_engine_take_new_events(struct mrc_engine *engine);

/* The events from serial `first` on that are still kept, which are MRC_MAX_EVENTS at most. */
size_t mrc_engine_get_events(const struct mrc_engine *engine, uint64_t first, struct mrc_log_entry *entries);

/* Adds this engine's counts to `stats`. `connections` counts those that still use the network. */
void mrc_engine_add_stats(const struct mrc_engine *engine, struct mrc_endpoint_stats *stats);
void mrc_engine_add_totals(const struct mrc_engine *engine, struct mrc_totals *totals);

/* The connections that still use the network: how many, and by identifier. */
size_t mrc_engine_count(const struct mrc_engine *engine);
size_t mrc_engine_list(const struct mrc_engine *engine, uint32_t *ids, size_t capacity);
struct mrc_conn *mrc_engine_find(const struct mrc_engine *engine, uint32_t id);

/* MRC_OK if the operation was taken; it may have finished already. Otherwise MRC_E_CLOSED, MRC_E_LIMIT or
 * MRC_E_MEMORY, which is also its status. */
int mrc_conn_post(struct mrc_conn *connection, struct mrc_op *op);

/* Withdraws a receive, notification, look-up or wait. What it had taken goes back to the front of its queue.
 * Writes, reads and sends carry on. A receive stays pending until its buffer is free. MRC_OK or MRC_E_MEMORY.
 */
int mrc_conn_cancel(struct mrc_conn *connection, struct mrc_op *op);

/* Lets go of the memory of a write, read or send. It is cancelled, unless all of it has left. */
void mrc_conn_withdraw(struct mrc_conn *connection, struct mrc_op *op);

/* For a revocable receive. A displaced one's buffer is free once it is not `vacating`. MRC_OK or
 * MRC_E_MEMORY. */
int mrc_conn_set_mode(struct mrc_conn *connection, struct mrc_op *op, enum mrc_receive_mode mode);

/* If this returns MRC_READY, the message is in `data` and stays this receive's unless that is cancelled. */
int mrc_conn_claim(struct mrc_conn *connection, struct mrc_op *op);

/* Finishes a claimed receive for good. */
void mrc_conn_collect(struct mrc_conn *connection, struct mrc_op *op);

/* As mrc_engine_run_deferred, for only what a pending receive may be waiting for. */
bool mrc_conn_advance(struct mrc_conn *connection, const struct mrc_op *op);

/* Finishes pending work until it has made no progress for `linger_ns`, fails the rest and tells the peer. 0
 * aborts. */
void mrc_conn_close(struct mrc_conn *connection, uint64_t linger_ns);

/* Each adds abandoned work to `losses`, once, unless the application knows of that connection's ending. */
void mrc_conn_take_losses(struct mrc_conn *connection, struct mrc_losses *losses);
void mrc_engine_take_losses(struct mrc_engine *engine, struct mrc_losses *losses);
void mrc_conn_acknowledge_close(struct mrc_conn *connection);

/* Gives up the handle. An open connection keeps serving its peer until that gives up its own. */
void mrc_conn_release(struct mrc_conn *connection);

void mrc_conn_get_info(const struct mrc_conn *connection, struct mrc_connection_info *info);

/* `planes` has room for MRC_MAX_PLANES and `paths` for MRC_MAX_EVS. Either may be NULL. */
void mrc_conn_get_stats(const struct mrc_conn *connection, struct mrc_connection_stats *stats,
                        struct mrc_plane_stats *planes, struct mrc_path_stats *paths);

/* NULL if the books balance, or else the name of the broken invariant. For tests: it visits every packet. */
const char *mrc_conn_audit(const struct mrc_conn *connection);

#endif
