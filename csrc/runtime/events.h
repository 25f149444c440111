/* The engines' events, merged into one bounded log. */
#ifndef MRC_RUNTIME_EVENTS_H
#define MRC_RUNTIME_EVENTS_H

#include "engine/engine.h"
#include "runtime/json.h"
#include <pthread.h>

struct mrc_kept_event {
    struct mrc_log_entry entry; /* with the endpoint's serial, and the wall clock's time */
    char interface[MRC_INTERFACE_SIZE];
};

struct mrc_event_log {
    pthread_mutex_t lock;
    uint64_t cursors[MRC_MAX_THREADS];
    uint64_t serial;      /* a gap is how a reader learns that it has missed events */
    uint64_t end, logged; /* how many have been kept, and how many taken as lines */
    uint64_t counts[MRC_EVENT_KINDS];
    struct mrc_kept_event kept[MRC_MAX_EVENTS];
};

/* Writes the members that mrc_endpoint_events gives. */
void mrc_events_write(struct mrc_json *json, struct mrc_endpoint *endpoint, uint64_t after);

#endif
