/* Two engines, the datagrams between them, and the moves that a fuzzer's input picks from. */
#ifndef FUZZ_RIG_H
#define FUZZ_RIG_H

#include "check.h"
#include "engine/state.h"
#include "util/psn.h"

enum {
    DIALLER,
    LISTENER,
    STRANGER, /* has an address and no engine */
    NICS = 3,
    REGIONS = 3,
    REGION_SIZE = 5000,
    JOBS = 12,
    WIRE_CAPACITY = 64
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
    uint8_t secret;        /* 0 for none */
    uint8_t refusals_left; /* sends that the host will refuse */
    enum mrc_send_outcome refusal;
};

struct rig {
    struct side sides[2];
    struct mrc_datagram wire[WIRE_CAPACITY]; /* in flight, oldest first */
    size_t wire_count;
    uint64_t now, random_state;
    uint64_t bytes_to_stranger;
    bool v6;
    bool listener_only; /* every move is the listener's */
};

extern struct rig rig;
extern unsigned allocations_until_failure; /* 0 for never */

/* One step of a run. It takes its arguments from the input. */
typedef void move(struct side *side);

/* input.c. Past its end, the input is zeros. */
void input_start(const uint8_t *data, size_t size);
bool input_is_left(void);
uint64_t take(unsigned bytes);

/* Usually `likely` or a neighbour of it, sometimes an extreme or anything at all. */
uint64_t take_near(uint64_t likely);

/* rig.c */
void rig_start(uint8_t dialler_secret, uint8_t listener_secret);
void rig_establish(void);

/* Plays moves until the input ends, checking the invariants after each, and then frees everything. */
void rig_play(move *const *moves, size_t count);

/* Lets both engines do all that is due at the present time. */
void rig_flush(void);
struct mrc_address rig_address(unsigned host, unsigned nic);
struct mrc_nic rig_nic(unsigned host, unsigned nic);
struct loan lend(size_t size, bool writable);
void take_back(struct loan *loan);
move pass_time;

static inline unsigned host_of(const struct side *side) {
    return (unsigned)(side - rig.sides);
}

static inline uint16_t port_of(unsigned host) {
    return (uint16_t)(4971 + host);
}

static inline uint32_t key_of(unsigned region) {
    return MRC_FIRST_REGION_KEY + region;
}

/* network.c */
void wire_add(const struct mrc_transmit *transmit);
void wire_clear(void);

/* Hands an engine a copy of exactly that size, and checks that it is left as it was. */
void receive(struct side *side, struct mrc_datagram datagram);
struct mrc_datagram arrival_of(const struct mrc_transmit *transmit);
void pad_packet(struct mrc_datagram *datagram, size_t size);
move deliver_all, deliver_one, duplicate_one, drop_one, drop_all, tamper, trim_one, bounce_one, refuse_sends;

/* calls.c */
void reap(struct side *side);
void register_region(struct side *side, unsigned index);
move dial, accept_one, post, cancel, toggle_region, close_connection, release, close_all, change_nic,
    override, inspect, starve;

/* forge.c: packets that pass the checksums, with the queue pairs, tags and cookies of a real connection. */
move forge_setup, forge_write, forge_pieces, forge_feedback, forge_record, forge_rendezvous, acknowledge_all,
    stranger_knocks;

#endif
