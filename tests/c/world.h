/* One seed's world: a few hosts, connections between them, random jobs and random weather. */
#ifndef WORLD_H
#define WORLD_H

#include "sim/application.h"
#include "target.h"

enum {
    MAX_HOSTS = 3,
    MAX_SIDES = 6, /* 2n and 2n + 1 are the dialling and the accepting end of one connection */
    MAX_JOBS = 400,
    TAGS = 3
};

#define PATIENCE (120 * MRC_SECOND) /* every timeout: far longer than any bad weather */

enum role {
    LOOKING_UP, /* the initiator asks for the region by name */
    INITIATING, /* the write, read or send */
    RESPONDING, /* the other end's notification or receive */
    ROLES
};

struct step {
    struct mrc_op *op; /* on the heap while pending, so that the sanitizer sees any later use */
    uint64_t due;
    bool needed, posted, succeeded;
};

enum twist {
    PLAIN,
    REVOKED,   /* the region is deregistered at `twist_due`, ready or not */
    TOO_SMALL, /* the first receive has too little room */
    CANCELLED, /* the first receive is withdrawn at `twist_due` */
};

struct job {
    enum mrc_op_kind kind; /* write, read or send */
    unsigned side;
    struct step steps[ROLES];
    enum twist twist;
    uint64_t twist_due, register_due;
    bool notify, into, registered, was_registered, revoked, whole_when_revoked;
    uint32_t key, value;
    uint64_t size, tag;
    uint64_t block_size, block_count, *source_ids, *target_ids;
    uint64_t source_size;
    uint8_t *source; /* freed as soon as the engine has no right to it */
    char name[24];
    struct target target;
};

struct side {
    struct mrc_conn *connection;
    struct mrc_op opened, ended;
    uint32_t host;
    uint64_t close_due;
    bool aborts, closed;
};

/* What the seeds did, to prove that the faults and the work happened. */
struct tally {
    uint64_t writes, empty_writes, block_jobs, notifications, reads, sends, lookups;
    uint64_t refusals, too_small, cancelled, ended, halted, one_path, wrapped, tiny_windows;
    uint64_t resent, duplicates_seen, corruption_seen;
};

struct world {
    uint64_t seed, random_state;
    struct mrc_sim_config config;
    struct mrc_sim *sim;
    uint64_t tick;  /* about one loaded round trip */
    uint64_t storm; /* how long the bad weather lasts */
    uint64_t start; /* what due times count from; MRC_NEVER while dialling */
    struct side sides[MAX_SIDES];
    struct job jobs[MAX_JOBS];
    unsigned side_count, job_count;
    bool halted, verbose;
    struct tally *tally;
};

_Noreturn void fail(const struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints only with -v. */
void note(const struct world *world, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline uint64_t below(struct world *world, uint64_t bound) {
    MRC_ASSERT(world && bound);
    return mrc_random_next(&world->random_state) % bound;
}

static inline bool one_in(struct world *world, uint64_t count) {
    return below(world, count) == 0;
}

#define PICK(world, ...)                                                                                     \
    ((const uint64_t[]){__VA_ARGS__}[below(world, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))])

static inline bool is_due(const struct world *world, uint64_t due) {
    uint64_t now = mrc_sim_now(world->sim);
    return now >= world->start && now - world->start >= due;
}

/* weather.c */
void choose_network(struct world *world);
void set_climate(struct world *world);
void change_weather(struct world *world);
void clear_outages(struct world *world);
void heal(struct world *world);

/* plan.c */
void plan_work(struct world *world);
void free_work(struct world *world);

/* jobs.c */
void register_unnamed(struct world *world);
void check_memory(struct world *world);
void take_turn(void *owner, uint32_t host);
const struct job *first_unfinished(const struct world *world);

/* Whether something was done on purpose that may end this side's connection. */
bool is_doomed(const struct world *world, unsigned side);

#endif
