/* What Python calls. cffi reads this file too, so it holds no macros.
 *
 * Every function is thread-safe. In a forked child, and after mrc_endpoint_close, calls do nothing or fail.
 */
#ifndef MRC_API_H
#define MRC_API_H

#include "records.h"

struct mrc_endpoint;
struct mrc_connection;

struct mrc_options {
    /* A port or source port of 0 is picked by the kernel, and filled in. */
    struct mrc_config config;
    uint32_t socket_buffer;
    int32_t cpus[MRC_MAX_SHARDS]; /* negative for any */
    bool offloads;

    /* With `config.restricted`, the only devices and addresses to use. */
    char device_names[MRC_MAX_NICS][16];
    struct mrc_address addresses[MRC_MAX_NICS];
    uint8_t device_count, address_count;

    const char *failed; /* what could not be done, if opening fails */
};

/* Descriptors to wait on. The endpoint owns them, and resets each in the call named. */
struct mrc_signals {
    int backlog;   /* mrc_accept */
    int finished;  /* mrc_poll */
    int attention; /* mrc_take_attention */
    int socket;    /* mrc_poll; -1 with several engine threads */
};

void mrc_options_defaults(struct mrc_options *options);

/* 0 or an errno. */
int mrc_endpoint_open(struct mrc_options *options, struct mrc_endpoint **endpoint,
                      struct mrc_signals *signals);

/* Stops accepting, and starts closing every connection. */
void mrc_endpoint_shut_down(struct mrc_endpoint *endpoint, uint64_t linger_ns);

/* MRC_OK once no connection uses the network, or else MRC_PENDING after at most `timeout_ns`. */
int mrc_endpoint_wait_quiet(struct mrc_endpoint *endpoint, uint64_t timeout_ns);

/* Fails all work, stops the threads and closes the descriptors. No user memory is touched afterwards, other
 * than by receives of what had already arrived. */
void mrc_endpoint_close(struct mrc_endpoint *endpoint);

/* Closes it if need be. The memory goes when its connections have been released too. */
void mrc_endpoint_release(struct mrc_endpoint *endpoint);

void mrc_endpoint_take_losses(struct mrc_endpoint *endpoint, struct mrc_losses *losses);

int mrc_endpoint_get_stats(struct mrc_endpoint *endpoint, struct mrc_endpoint_stats *stats);
int mrc_endpoint_get_totals(struct mrc_endpoint *endpoint, struct mrc_totals *totals);

/* `nics` and `names` have room for MRC_MAX_NICS. */
int mrc_endpoint_get_nics(struct mrc_endpoint *endpoint, struct mrc_nic *nics, char (*names)[16]);

/* The identifiers of the connections that still use the network. */
size_t mrc_endpoint_list(struct mrc_endpoint *endpoint, uint32_t *ids, size_t capacity);

/* As mrc_get_info and mrc_get_stats, by identifier. MRC_E_ENDED if there is no such connection. */
int mrc_endpoint_inspect(struct mrc_endpoint *endpoint, uint32_t id, struct mrc_connection_info *info,
                         struct mrc_connection_stats *stats, struct mrc_plane_stats *planes,
                         struct mrc_path_stats *paths);

/* One engine thread's events from serial `first` on, as far as they are still kept. */
size_t mrc_endpoint_get_events(struct mrc_endpoint *endpoint, unsigned shard, uint64_t first,
                               struct mrc_event *events, size_t capacity);

void mrc_take_attention(struct mrc_endpoint *endpoint);
uint32_t mrc_take_challenge(struct mrc_endpoint *endpoint, uint8_t *transcript, bool *dialled);
void mrc_supply_proofs(struct mrc_endpoint *endpoint, uint32_t id, const uint8_t *ours,
                       const uint8_t *theirs);
void mrc_deny(struct mrc_endpoint *endpoint, unsigned ev, bool denied);
void mrc_drain(struct mrc_endpoint *endpoint, uint32_t device, bool drained);

int mrc_register(struct mrc_endpoint *endpoint, uint32_t key, void *data, uint64_t size, uint8_t access,
                 const void *name, size_t name_size);
void mrc_deregister(struct mrc_endpoint *endpoint, uint32_t key);

/* Starts dialling. A status, or an errno above MRC_PENDING if no address has a route. */
int mrc_connect(struct mrc_endpoint *endpoint, const struct mrc_address *addresses, const uint16_t *ports,
                size_t count, uint64_t instance, uint64_t timeout_ns, struct mrc_connection **connection);

/* MRC_OK, MRC_PENDING if the backlog is empty, or an error. */
int mrc_accept(struct mrc_endpoint *endpoint, struct mrc_connection **connection);

/* Makes progress without blocking, and takes the `watch` values of finished operations. */
size_t mrc_poll(struct mrc_endpoint *endpoint, uint64_t *watches, size_t capacity);

/* The rest are those of engine.h, under the connection's lock. */
int mrc_post(struct mrc_connection *connection, struct mrc_op *op);
int mrc_watch(struct mrc_connection *connection, struct mrc_op *op, uint64_t watch, bool may_spin);
int mrc_cancel(struct mrc_connection *connection, struct mrc_op *op);
int mrc_set_mode(struct mrc_connection *connection, struct mrc_op *op, enum mrc_receive_mode mode);
int mrc_claim(struct mrc_connection *connection, struct mrc_op *op);
int mrc_collect(struct mrc_connection *connection,
                struct mrc_op *op); /* claims too, and returns the status */
void mrc_take_losses(struct mrc_connection *connection, struct mrc_losses *losses, bool acknowledge);
void mrc_close(struct mrc_connection *connection, uint64_t linger_ns);
void mrc_release(struct mrc_connection *connection);
int mrc_get_info(struct mrc_connection *connection, struct mrc_connection_info *info);
int mrc_get_stats(struct mrc_connection *connection, struct mrc_connection_stats *stats,
                  struct mrc_plane_stats *planes, struct mrc_path_stats *paths);
int mrc_set_blocks(struct mrc_op *op, const uint64_t *source_ids, const uint64_t *target_ids, uint64_t count,
                   uint64_t block_size);

/* Drives the connection's engine until the operation finishes, a signal arrives or the time is up. Returns
 * the operation's status, or MRC_E_FORKED. */
int mrc_wait(struct mrc_connection *connection, struct mrc_op *op, uint64_t timeout_ns);

/* The same until any of them finishes, which returns MRC_OK. */
int mrc_wait_any(struct mrc_connection *connection, struct mrc_op *const *ops, size_t count,
                 uint64_t timeout_ns);

/* Frees the data that a finished MRC_OP_RECEIVE gave, once. It does nothing for other operations. */
void mrc_free_message(struct mrc_op *op);

#endif
