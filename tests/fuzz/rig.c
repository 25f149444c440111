#include "rig.h"

#include "util/address.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>

enum {
    GUARD = 64,
    FILLING = 0xA5,
    MAX_MOVES = 400,
    MAX_ROUNDS = 1000, /* of timers at one instant */
    MAX_TRANSMITS = 200000
};

struct rig rig;
struct mrc_sharing *sharings[2];

struct mrc_address rig_address(unsigned host, unsigned nic) {
    if (rig.v6)
        return (struct mrc_address){{0xFD, [7] = (uint8_t)nic, [15] = (uint8_t)(host + 1)}};
    return mrc_address_from_v4((uint8_t[]){10, 0, (uint8_t)nic, (uint8_t)(host + 1)});
}

struct mrc_nic rig_nic(unsigned host, unsigned nic) {
    return (struct mrc_nic){.address = rig_address(host, nic),
                            .device = nic + 1,
                            .mtu = nic ? 9000 : 1500,
                            .prefix = rig.v6 ? 64 : 120,
                            .up = true};
}

struct loan lend(size_t size, bool writable) {
    uint8_t *data = (uint8_t *)memset(malloc(size + 2 * GUARD), FILLING, size + 2 * GUARD) + GUARD;
    ASAN_POISON_MEMORY_REGION(data - GUARD, GUARD);
    ASAN_POISON_MEMORY_REGION(data + size, GUARD);
    return (struct loan){.data = data, .size = size, .writable = writable};
}

static bool is_untouched(const uint8_t *data, size_t size) {
    return size == 0 || (data[0] == FILLING && memcmp(data, data + 1, size - 1) == 0);
}

/* Freeing it at once lets ASan see any later use. */
void take_back(struct loan *loan) {
    if (!loan->data)
        return;
    ASAN_UNPOISON_MEMORY_REGION(loan->data - GUARD, loan->size + 2 * GUARD);
    CHECK(is_untouched(loan->data - GUARD, GUARD) && is_untouched(loan->data + loan->size, GUARD));
    CHECK(loan->writable || is_untouched(loan->data, loan->size));
    free(loan->data - GUARD);
    loan->data = NULL;
}

static void draw(void *owner, void *buffer, size_t size) {
    (void)owner;
    for (size_t index = 0; index < size; index++)
        ((uint8_t *)buffer)[index] = (uint8_t)mrc_random_next(&rig.random_state);
}

static int find_route(void *owner, struct mrc_route *route) {
    struct side *side = owner;
    unsigned fault = side->route_faults % 4, nic = nic_of(&route->remote) % NICS;
    side->route_faults /= 4;
    if (fault == 1)
        return ENETUNREACH;
    if (mrc_address_is_zero(&route->local))
        route->local = rig_address(host_of(side), nic);
    if (fault == 2) {
        route->device = 0;
        route->pinning = MRC_WITHIN_HOST;
    } else if (!route->device) {
        route->device = fault == 3 ? NICS + 1 : nic + 1;
    }
    return 0;
}

void break_routing(struct side *side) {
    side->route_faults = take(1) & 1 ? take(2) : UINT64_MAX / 3;
}

static void start_side(unsigned host, struct mrc_security security) {
    static struct mrc_config config;
    uint64_t choice = take(1);
    mrc_config_defaults(&config);
    config.instance = host + 1;
    config.port = port_of(host);
    config.listening = host == LISTENER;
    config.paths = choice & 1 ? 1 : 8;
    config.ev_count = config.paths + config.paths / 4;
    config.mpr = choice & 2 ? 1 : UINT8_MAX;
    config.burst = choice & 4 ? 2 : MRC_MAX_BURST;
    config.first_psn = choice & 8 ? (int32_t)MRC_PSN_MASK - 5 : -1;
    config.receive_buffer = choice & 16 ? 20000 : 0;
    config.restricted = choice & 32;
    for (unsigned ev = 0; ev < config.ev_count; ev++)
        config.evs[ev].source_port = (uint16_t)(FIRST_EV_PORT + ev);
    struct side *side = &rig.sides[host];
    side->engine = mrc_engine_create(
        &config,
        &(struct mrc_engine_hooks){.owner = side, .random = draw, .route = find_route, .security = security});
    mrc_engine_set_time(side->engine, rig.now);
    mrc_engine_share_memory(side->engine, sharings[host]);
    for (unsigned nic = 0; nic < (choice & 64 ? 1 : 2); nic++) {
        struct mrc_nic description = rig_nic(host, nic);
        mrc_engine_set_nic(side->engine, nic, &description);
    }
    for (unsigned index = 0; index < REGIONS; index++)
        register_region(side, index);
}

void rig_start(struct mrc_security dialler, struct mrc_security listener) {
    forget_counters();
    allocations_until_failure = 0;
    rig = (struct rig){.now = 100 * MRC_SECOND, .v6 = take(1) & 1};
    start_side(DIALLER, dialler);
    start_side(LISTENER, listener);
}

static void advance(uint64_t nanoseconds) {
    rig.now += nanoseconds;
    mrc_engine_set_time(rig.sides[DIALLER].engine, rig.now);
    mrc_engine_set_time(rig.sides[LISTENER].engine, rig.now);
}

void pass_time(struct side *side) {
    uint64_t choice = take(1), deadline = mrc_engine_deadline(side->engine);
    if (choice < 128)
        advance(deadline == MRC_NEVER ? 0 : mrc_sub_sat(deadline, rig.now));
    else
        advance(MRC_MICROSECOND << choice % 32);
}

/* Finding a way through takes many rounds, more than single moves would often line up. */
void settle(struct side *side) {
    for (uint64_t choice = take(1), rounds = choice % 16; rounds; rounds--) {
        advance((choice & 16 ? 40 : 2) * MRC_MILLISECOND);
        rig_flush();
        deliver_all(side);
    }
}

void rig_establish(void) {
    uint64_t choice = take(1);
    rig_start(security_of(choice & 1, choice & 1, choice & 2, choice / 4 % 4),
              security_of(choice & 1, choice & 1, choice & 2, true));
    struct mrc_dial_plan plan = {.targets = {{{.remote = rig_address(LISTENER, 0)}, port_of(LISTENER)}},
                                 .count = 1,
                                 .timeout_ns = MRC_SECOND};
    struct side *dialler = &rig.sides[DIALLER], *listener = &rig.sides[LISTENER];
    CHECK(mrc_engine_connect(dialler->engine, &plan, &dialler->connection) == MRC_OK);
    for (rig_flush(); rig.wire_count || !dialler->connection->established || !victim(listener)->established;
         rig_flush()) {
        CHECK(dialler->connection->phase != MRC_ENDED);
        advance(rig.wire_count ? 50 * MRC_MICROSECOND : MRC_MILLISECOND);
        deliver_all(NULL);
    }
    listener->connection = mrc_engine_accept(listener->engine);
}

static void transmit_all(struct side *side) {
    static uint8_t buffer[MRC_TRANSMIT_CAPACITY];
    struct mrc_burst burst;
    const struct mrc_transmit *transmit = &burst.transmit;
    for (unsigned count = 0; mrc_engine_flush(side->engine), mrc_engine_plan(side->engine, &burst); count++) {
        mrc_burst_seal(&burst, buffer);
        CHECK(count < MAX_TRANSMITS);
        check_counters(side, &burst);
        /* Nobody answers there, whatever a peer claims. */
        CHECK(!burst.has_data || owner_of(&transmit->route.remote) != STRANGER);
        CHECK(transmit->stride > 0 && transmit->stride <= transmit->size && transmit->size <= sizeof buffer);
        CHECK(transmit->size <= MRC_MAX_BURST * transmit->stride);
        CHECK(transmit->ev >= -1 && transmit->ev < side->engine->context.config.ev_count);
        enum mrc_send_outcome outcome = side->refusals_left ? side->refusal : MRC_SEND_DONE;
        side->refusals_left -= side->refusals_left > 0;
        if (outcome == MRC_SEND_DONE || outcome == MRC_SEND_DELAYED)
            wire_add(transmit);
        mrc_engine_sent(side->engine, &burst, outcome);
    }
}

static void audit(const struct side *side) {
    const struct mrc_security *security = &side->engine->hooks.security;
    bool may_trust =
        !security->closed || security->key == rig.sides[!host_of(side)].engine->hooks.security.key;
    MRC_EACH(link, &side->engine->members) {
        const struct mrc_conn *connection = MRC_CONN_OF(link, member);
        const char *broken = mrc_conn_audit(connection);
        if (broken)
            fprintf(stderr, "the audit finds fault with %s\n", broken);
        CHECK(!broken);
        CHECK(may_trust || !connection->qp.paths.paths);
        CHECK(!mrc_conn_is_live(connection) ||
              (connection->qp.protection == &mrc_encryption) == security->encrypts);
        /* Without a timer it would hold its memory for ever. */
        CHECK(connection->phase == MRC_ENDED || connection->timer.position);
    }
}

void rig_flush(void) {
    for (struct side *side = rig.sides; side < rig.sides + 2; side++) {
        unsigned rounds = 0;
        if (rig.listener_only && sharings[DIALLER] && host_of(side) == DIALLER)
            continue; /* a forger has its end of the memory */
        do {
            CHECK(rounds++ < MAX_ROUNDS);
            mrc_engine_poll_local(side->engine);
            mrc_engine_run_timers(side->engine);
            transmit_all(side);
            mrc_engine_rest(side->engine);
        } while (mrc_engine_deadline(side->engine) <= rig.now);
        audit(side);
        reap(side);
    }
}

static void stop_side(struct side *side) {
    mrc_engine_halt(side->engine);
    release(side);
    for (struct job *job = side->jobs; job < side->jobs + JOBS; job++) {
        CHECK(!job->op || job->op->status < MRC_PENDING);
        job->kept = false;
    }
    reap(side);
    for (unsigned index = 0; index < REGIONS; index++)
        take_back(&side->regions[index]);
    mrc_engine_destroy(side->engine);
}

void rig_play(move *const *moves, size_t count) {
    for (unsigned played = 0; played < MAX_MOVES && input_is_left(); played++) {
        uint64_t choice = take(1);
        struct side *side = &rig.sides[rig.listener_only ? LISTENER : choice & 1];
        moves[choice / 4 % count](side);
        /* A driver may receive and be called many times between two rounds of sending. */
        if (choice & 2)
            reap(side);
        else
            rig_flush();
    }
    rig_flush();
    stop_side(&rig.sides[DIALLER]);
    stop_side(&rig.sides[LISTENER]);
    wire_clear();
}
