/* The whole protocol for one endpoint, without I/O. Sockets and the simulator both drive it through here.
 *
 * A driver repeats: mrc_engine_set_time, mrc_engine_receive for what has arrived, mrc_engine_run_timers,
 * then mrc_engine_transmit until it returns false, and waits for a datagram or mrc_engine_deadline.
 * An engine is not thread-safe. */
#ifndef MRC_ENGINE_H
#define MRC_ENGINE_H

#include "core/context.h"

struct mrc_engine;
struct mrc_connection;

/* Fills a buffer with unpredictable bytes: the system's over sockets, seeded ones in the simulator. */
typedef void mrc_random_source(void *owner, void *buffer, size_t size);

enum mrc_send_failure {
    MRC_SEND_BLOCKED,     /* a full local queue */
    MRC_SEND_UNREACHABLE, /* no route, address or link */
    MRC_SEND_TOO_BIG
};

/* Everything but `instance`, `port` and the EVs' ports and labels, which the driver fills in. */
void mrc_config_defaults(struct mrc_config *config);

/* NULL if out of memory. */
struct mrc_engine *mrc_engine_create(const struct mrc_config *config, mrc_random_source *random, void *owner);

/* Ends every connection without telling its peer, fails all work and forgets all regions. Held handles stay
 * valid until mrc_engine_destroy. */
void mrc_engine_halt(struct mrc_engine *engine);
void mrc_engine_destroy(struct mrc_engine *engine);

/* Nanoseconds on any monotonic clock, above 0. Every other call acts at this time. */
void mrc_engine_set_time(struct mrc_engine *engine, uint64_t now);

/* Sets one of the MRC_MAX_NICS slots. A NIC keeps its slot while it goes down and up. */
void mrc_engine_set_nic(struct mrc_engine *engine, unsigned slot, const struct mrc_nic *nic);

void mrc_engine_set_tunnels(struct mrc_engine *engine, const struct mrc_tunnels *tunnels);

/* How full the receive buffer is, from 0 to 1, and whether it has overflowed since the last call. */
void mrc_engine_set_pressure(struct mrc_engine *engine, double fullness, bool overflowed);

/* Returns a bit for each other shard that has packets in the datagram, and must be given it too. */
uint32_t mrc_engine_receive(struct mrc_engine *engine, const struct mrc_datagram *datagram);

/* An ICMP "port unreachable" that quotes `size` bytes of our UDP payload. Returns shards as above. */
uint32_t mrc_engine_port_unreachable(struct mrc_engine *engine, const uint8_t *quoted, size_t size);

/* Handles a bounded number of due timers. */
void mrc_engine_run_timers(struct mrc_engine *engine);

/* When timers are next due, or MRC_NEVER. It may be early, never late. */
uint64_t mrc_engine_deadline(const struct mrc_engine *engine);

/* Builds the next burst in `transmit->data` and counts it as sent. Control traffic comes first. */
bool mrc_engine_transmit(struct mrc_engine *engine, struct mrc_transmit *transmit);

/* Does one bounded step of the copying and matching that calls have put off, as running the timers does too.
 * False if there was none. */
bool mrc_engine_run_deferred(struct mrc_engine *engine);

/* Large buffers that are no longer needed, for the driver to free when it holds no lock. */
void *mrc_engine_take_garbage(struct mrc_engine *engine);
void mrc_garbage_free(void *garbage);

/* Takes back the burst that was built last, which the host refused. No other call may come between. */
void mrc_engine_send_failed(struct mrc_engine *engine, const struct mrc_transmit *transmit,
                            enum mrc_send_failure failure);

/* The host stalled around sending the burst that was built last, so its send time is not to be trusted.
 * Only mrc_engine_set_time may come between. */
void mrc_engine_send_delayed(struct mrc_engine *engine, const struct mrc_transmit *transmit);

/* Starts dialling up to MRC_MAX_PLANES routes to one endpoint: the given instance, or with 0 whichever
 * answers. MRC_OK, MRC_E_LIMIT or MRC_E_MEMORY. */
int mrc_engine_connect(struct mrc_engine *engine, const struct mrc_route *routes, const uint16_t *ports,
                       size_t count, uint64_t instance, uint64_t timeout_ns,
                       struct mrc_connection **connection);

/* The oldest connection in the backlog, or NULL. */
struct mrc_connection *mrc_engine_accept(struct mrc_engine *engine);
bool mrc_engine_has_backlog(const struct mrc_engine *engine);

/* Stops accepting, and closes every connection as mrc_connection_close does. */
void mrc_engine_close_all(struct mrc_engine *engine, uint64_t linger_ns);

/* Results are those of mrc_regions_add. The caller draws the key at random. */
int mrc_engine_register(struct mrc_engine *engine, uint32_t key, void *data, uint64_t size, uint8_t access,
                        const void *name, size_t name_size);

/* Afterwards the engine neither reads nor writes that memory. */
void mrc_engine_deregister(struct mrc_engine *engine, uint32_t key);

/* The engine does no cryptography. It names each connection that awaits proofs once (0 if none does), with
 * the bytes to authenticate, and is then given our proof and the one to expect. */
uint32_t mrc_engine_take_challenge(struct mrc_engine *engine, uint8_t *transcript, bool *dialled);
void mrc_engine_supply_proofs(struct mrc_engine *engine, uint32_t id, const uint8_t *ours,
                              const uint8_t *theirs);

/* An operator's overrides, for all connections. */
void mrc_engine_deny(struct mrc_engine *engine, unsigned ev, bool denied);
void mrc_engine_drain(struct mrc_engine *engine, uint32_t device, bool drained);

/* The `watch` values of finished operations that have not been reported yet. */
bool mrc_engine_has_finished(const struct mrc_engine *engine);
size_t mrc_engine_take_finished(struct mrc_engine *engine, uint64_t *watches, size_t capacity);

struct mrc_context *mrc_engine_context(struct mrc_engine *engine);

/* Adds this engine's counts to `stats`. `connections` counts those that still use the network. */
void mrc_engine_add_stats(const struct mrc_engine *engine, struct mrc_endpoint_stats *stats);
void mrc_engine_add_totals(const struct mrc_engine *engine, struct mrc_totals *totals);

/* The connections that still use the network, by identifier. */
size_t mrc_engine_list(const struct mrc_engine *engine, uint32_t *ids, size_t capacity);
struct mrc_connection *mrc_engine_find(const struct mrc_engine *engine, uint32_t id);

/* The `owner` that its engine was created with. */
void *mrc_connection_owner(const struct mrc_connection *connection);

/* MRC_OK if the operation was taken; it may have finished already. Otherwise MRC_E_ENDED, MRC_E_LIMIT or
 * MRC_E_MEMORY, which is also its status. */
int mrc_connection_post(struct mrc_connection *connection, struct mrc_op *op);

/* Makes a write or read that is not yet posted move `count` blocks. The caller has checked the indices.
 * MRC_OK or MRC_E_MEMORY. */
int mrc_op_set_blocks(struct mrc_op *op, const uint64_t *source_ids, const uint64_t *target_ids,
                      uint64_t count, uint64_t block_size);

/* Has a posted operation reported by mrc_engine_take_finished, if it is still pending. Returns its status, or
 * MRC_E_MEMORY. */
int mrc_connection_watch(struct mrc_connection *connection, struct mrc_op *op, uint64_t watch);

/* Withdraws a receive, notification, look-up or wait. What it had taken goes back to the front of its queue.
 * Writes, reads and sends carry on. A receive stays pending until its buffer is free. MRC_OK or MRC_E_MEMORY.
 */
int mrc_connection_cancel(struct mrc_connection *connection, struct mrc_op *op);

/* For a revocable receive. A displaced one's buffer is free once it is not `vacating`. MRC_OK or
 * MRC_E_MEMORY. */
int mrc_connection_set_mode(struct mrc_connection *connection, struct mrc_op *op, enum mrc_receive_mode mode);

/* If this returns MRC_READY, the message is in `data` and stays this receive's unless that is cancelled. */
int mrc_connection_claim(struct mrc_connection *connection, struct mrc_op *op);

/* Finishes a claimed receive for good. */
void mrc_connection_collect(struct mrc_connection *connection, struct mrc_op *op);

/* As mrc_engine_run_deferred, for only what a pending receive may be waiting for. */
bool mrc_connection_advance(struct mrc_connection *connection, const struct mrc_op *op);

/* Whether something has arrived that mrc_engine_transmit has yet to acknowledge. */
bool mrc_connection_owes_answers(const struct mrc_connection *connection);

/* Finishes pending work until it has made no progress for `linger_ns`, fails the rest and tells the peer. 0
 * aborts. */
void mrc_connection_close(struct mrc_connection *connection, uint64_t linger_ns);

/* Each adds abandoned work to `losses`, once, unless the application knows of that connection's ending. */
void mrc_connection_take_losses(struct mrc_connection *connection, struct mrc_losses *losses);
void mrc_engine_take_losses(struct mrc_engine *engine, struct mrc_losses *losses);
void mrc_connection_acknowledge_ending(struct mrc_connection *connection);

/* Gives up the handle. An open connection keeps serving its peer until that gives up its own. */
void mrc_connection_release(struct mrc_connection *connection);

void mrc_connection_get_info(const struct mrc_connection *connection, struct mrc_connection_info *info);

/* `planes` has room for MRC_MAX_PLANES and `paths` for MRC_MAX_EVS. Either may be NULL. */
void mrc_connection_get_stats(const struct mrc_connection *connection, struct mrc_connection_stats *stats,
                              struct mrc_plane_stats *planes, struct mrc_path_stats *paths);

/* NULL if the books balance, or else the name of the broken invariant. For tests: it visits every packet. */
const char *mrc_connection_audit(const struct mrc_connection *connection);

#endif
