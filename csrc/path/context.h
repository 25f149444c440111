/* What all connections of one engine share: settings, the time, local NICs and the event log. */
#ifndef MRC_PATH_CONTEXT_H
#define MRC_PATH_CONTEXT_H

#include "cc/cc.h"
#include "path/events.h"
#include "wire/datagram.h"

/* Whether several connections have lately moved bulk data in one direction. */
struct mrc_company {
    uint64_t last_at, shared_until;
    uint32_t last;
};

struct mrc_context {
    struct mrc_config config;
    const struct mrc_cc_ops *controller; /* for switches that mark or trim */
    uint64_t now;
    uint64_t shuffle_state;
    struct mrc_nic nics[MRC_MAX_NICS];
    struct mrc_tunnels tunnels;
    bool drained[MRC_MAX_NICS];
    uint64_t bytes_sent[MRC_MAX_NICS];   /* in the first slot of each device */
    uint64_t shared_until[MRC_MAX_NICS]; /* its queue gives each source port a turn, and others use it too */
    uint64_t queued_at, queueing_told_at;
    bool denied[MRC_MAX_EVS];
    uint8_t penalty;               /* how full the receive buffer is, as rcv_cwnd_pen */
    uint8_t mpr;                   /* the window now advertised, at most config.mpr */
    bool restores_windows;         /* the buffer has been calm for long enough to undo the penalty */
    uint64_t long_message_packets; /* placed so far, each with the promise of many more */
    struct mrc_company sending, receiving;
    uint64_t bare_probes_paid_until; /* a token bucket for the answers to EV probes without padding */
    uint64_t event_count;
    bool has_new_events;                         /* something happened that the application should log */
    struct mrc_log_entry events[MRC_MAX_EVENTS]; /* the latest, oldest overwritten */
};

static inline void mrc_context_log(struct mrc_context *context, struct mrc_log_entry event) {
    event.serial = context->event_count++;
    event.time_ns = context->now;
    context->events[event.serial % MRC_MAX_EVENTS] = event;
    if (event.kind >= MRC_EVENT_PLANE_UP)
        context->has_new_events = true;
}

static inline void mrc_company_join(struct mrc_company *company, const struct mrc_context *context,
                                    uint32_t connection) {
    uint64_t memory = 25 * context->config.granularity_ns;
    if (company->last != connection && context->now < company->last_at + memory)
        company->shared_until = context->now + memory;
    company->last = connection;
    company->last_at = context->now;
}

/* Sets the source port and flow label of an EV, or of the endpoint's own port for -1. */
static inline void mrc_transmit_from(struct mrc_transmit *transmit, const struct mrc_context *context,
                                     int ev) {
    transmit->ev = ev;
    transmit->source_port = ev < 0 ? context->config.port : context->config.evs[ev].source_port;
    transmit->flow_label = ev < 0 ? 0 : context->config.evs[ev].flow_label;
}

#endif
