/* An endpoint over sockets, private to this directory. Each shard is one engine, its lock and its thread. */
#ifndef MRC_ENDPOINT_H
#define MRC_ENDPOINT_H

#include "api.h"
#include "engine/engine.h"
#include "io/aliases.h"
#include "io/interfaces.h"
#include "io/ports.h"
#include "io/udp.h"

#include <pthread.h>
#include <stdatomic.h>

struct mrc_goal;

struct mrc_shard {
    _Alignas(64) uint8_t staging[MRC_DATAGRAM_CAPACITY];
    struct mrc_endpoint *endpoint;
    struct mrc_engine *engine;
    unsigned index;
    int socket;
    int kick;  /* wakes whoever is driving */
    int timer; /* wakes the shard's thread */
    pthread_t thread;
    bool has_thread;

    /* Datagrams that reached another shard's socket. The endpoint's `forwarding` lock guards the list. */
    struct mrc_link forwarded;
    atomic_uint forwarded_count;

    atomic_uint contenders;
    pthread_mutex_t lock;      /* guards the engine and all below; never held while sleeping */
    struct mrc_link followers; /* callers that wait while another drives */
    bool closed;
    bool caller_drives;
    bool thread_listens; /* it is awake, or would wake for a datagram */
    const struct mrc_goal *driving_for;
    uint64_t caller_sleeps_until; /* 0 unless the driving caller is asleep */
    uint64_t lease_until;         /* the thread stays away until then */
    uint64_t timer_at, spin_barred_until;
    uint64_t received_at, heard_at, flushed_at, bulk_at, polled_at, timers_ran_at;
    uint64_t drops_seen, held_bytes;
    unsigned held_posts, spin_credit, spinless_waits;
    bool trickles; /* the latest turn got part of a long message, a packet or so at a time */
    bool posting;  /* the latest call was a post of data */
    bool backlog_signalled, finished_signalled;
    struct mrc_udp_sender sender;
    struct mrc_udp_receiver receiver;
};

struct mrc_endpoint {
    struct mrc_link member; /* among the endpoints of this process */
    struct mrc_options options;
    struct mrc_ports ports;
    struct mrc_signals signals;
    int news;    /* an epoll set of `watcher` and the spraying sockets' errors */
    int watcher; /* netlink */
    atomic_uint references, next_shard;
    bool forked, has_spare_cpu;

    pthread_mutex_t lock; /* guards the three below and the router socket, and is taken before any shard's */
    struct mrc_interfaces interfaces;
    struct mrc_aliases aliases;
    bool closed;

    pthread_mutex_t closing;    /* makes a second close wait for the first */
    pthread_mutex_t forwarding; /* taken after a shard's */
    unsigned shard_count;
    struct mrc_shard *shards[MRC_MAX_SHARDS];
};

/* Applies link changes and ICMP errors to every shard. The first shard's thread calls it, holding no lock. */
void mrc_endpoint_read_news(struct mrc_endpoint *endpoint);

/* The application's handle and each connection that it holds are one reference each. */
void mrc_endpoint_unreference(struct mrc_endpoint *endpoint);

#endif
