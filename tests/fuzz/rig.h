/* Two engines, the datagrams between them, and the moves that a fuzzer's input picks from. */
#ifndef FUZZ_RIG_H
#define FUZZ_RIG_H

#include "check.h"
#include "engine/state.h"
#include "input.h"
#include "util/psn.h"

enum {
    DIALLER,
    LISTENER,
    STRANGER,   /* has an address and no engine */
    TRANSLATOR, /* this and the next are the dialler's addresses outside it */
    NICS = 3,
    REGIONS = 3,
    REGION_SIZE = 5000,
    JOBS = 12,
    WIRE_CAPACITY = 128,
    FIRST_EV_PORT = 50000
};

/* Memory lent to an engine, between guard bytes. */
struct loan {
    uint8_t *data;
    size_t size;
    bool writable;
};

struct job {
    struct mrc_op *op;
    struct mrc_conn *connection; /* NULL once that handle is released */
    struct loan buffer;
    bool kept; /* it stays after finishing, for a late cancel */
};

struct side {
    struct mrc_engine *engine;
    struct mrc_conn *connection; /* the handle that the application holds, or NULL */
    struct loan regions[REGIONS];
    struct job jobs[JOBS];
    uint64_t route_faults; /* two bits for each of the next questions to the routing table */
    uint8_t refusals_left; /* sends that the host will refuse */
    enum mrc_send_outcome refusal;
};

struct rig {
    struct side sides[2];
    struct mrc_datagram wire[WIRE_CAPACITY]; /* in flight, oldest first */
    size_t wire_count;
    uint64_t now, random_state;
    uint64_t bytes_to_stranger;
    uint8_t translation; /* 0 for none, 1 of the dialler's ports, 2 and 3 of its addresses too */
    bool firewall;       /* the dialler hears only the listener's own port */
    bool drops_marks;
    bool tampered; /* with something on the wire, which another change could undo */
    bool v6;
    bool listener_only; /* every move is the listener's */
};

extern struct rig rig;
extern struct mrc_sharing *sharings[2];    /* for the engines that start next; usually NULL */
extern unsigned allocations_until_failure; /* 0 for never */

/* One step of a run. It takes its arguments from the input. */
typedef void move(struct side *side);

/* rig.c */
void rig_start(struct mrc_security dialler, struct mrc_security listener);

/* Starts with an open connection: bare, public, keyed and plain, or keyed and sealed. */
void rig_establish(void);

/* Plays moves until the input ends, checking the invariants after each, and then frees everything. */
void rig_play(move *const *moves, size_t count);

/* Lets both engines do all that is due at the present time. */
void rig_flush(void);
struct mrc_address rig_address(unsigned host, unsigned nic);
struct mrc_nic rig_nic(unsigned host, unsigned nic);
struct loan lend(size_t size, bool writable);
void take_back(struct loan *loan);
move pass_time, settle, break_routing;

static inline unsigned host_of(const struct side *side) {
    return (unsigned)(side - rig.sides);
}

static inline uint16_t port_of(unsigned host) {
    return (uint16_t)(4971 + host);
}

static inline uint32_t key_of(unsigned region) {
    return MRC_FIRST_REGION_KEY + region;
}

/* allocation.c */
bool allocation_fails(size_t size);

/* keys.c. Key 0 is none. */
struct mrc_security security_of(unsigned key, bool closed, bool encrypts, bool aegis);

/* One whose packets `connection` takes for its peer's, or NULL if it has no keys. */
struct mrc_session *peer_session(const struct side *side, const struct mrc_conn *connection);

/* Fails if a connection has ever sent this burst's counters before. */
void check_counters(const struct side *side, const struct mrc_burst *burst);
void forget_counters(void);
move near_next_epoch;

/* network.c */
unsigned owner_of(const struct mrc_address *address);
unsigned nic_of(const struct mrc_address *address);
void wire_add(const struct mrc_transmit *transmit);
void wire_clear(void);

/* Hands an engine a copy of exactly that size. */
void receive(struct side *side, struct mrc_datagram datagram);
struct mrc_datagram arrival_of(const struct mrc_transmit *transmit);
void pad_packet(struct mrc_datagram *datagram, size_t size);
move deliver_all, deliver_one, duplicate_one, drop_one, drop_all, tamper, trim_one, bounce_one, refuse_sends,
    change_middlebox, alter_sealed;

/* calls.c */
void reap(struct side *side);
void register_region(struct side *side, unsigned index);
move dial, accept_one, post, cancel, toggle_region, close_connection, release, close_all, change_nic,
    override, inspect, starve, change_tunnels;

/* forge.c and forge_setup.c: packets that pass the checksums and seals, with the queue pairs, tags and
 * cookies of a real connection. */
struct mrc_transmit addressed(const struct side *side, unsigned requester, unsigned nic);
struct mrc_setup addressed_to(const struct mrc_conn *connection, uint8_t type, const uint8_t *body);

/* The newest connection, which need not have been accepted; or NULL. */
struct mrc_conn *victim(const struct side *side);

/* One of the keys of a table, or a number near `otherwise`. */
uint32_t take_key(const struct mrc_table *table, uint32_t otherwise);

/* Writes a record with `size` bytes of body into zeroed memory. Returns its type. */
uint32_t take_whole_record(const struct mrc_channel *channel, uint8_t *payload, uint64_t size);
move forge_setup, forge_ping, forge_write, forge_pieces, forge_feedback, forge_record, forge_rendezvous,
    acknowledge_all, stranger_knocks;

#endif
