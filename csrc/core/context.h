/* What all connections of one engine share: settings, the time, local NICs and the event log. */
#ifndef MRC_CONTEXT_H
#define MRC_CONTEXT_H

#include "core/base.h"

enum {
    MRC_TRANSMIT_CAPACITY = 65507 /* the largest UDP payload, and so the largest GSO send */
};

/* The local devices that wrap, and perhaps encrypt, what they carry. */
struct mrc_tunnels {
    uint32_t devices[MRC_MAX_TUNNELS];
    uint32_t count;
};

struct mrc_context {
    struct mrc_config config;
    uint64_t now;
    uint64_t shuffle_state;
    struct mrc_nic nics[MRC_MAX_NICS];
    struct mrc_tunnels tunnels;
    bool drained[MRC_MAX_NICS];
    bool denied[MRC_MAX_EVS];
    uint8_t penalty;               /* how full the receive buffer is, as rcv_cwnd_pen */
    uint8_t mpr;                   /* the window now advertised, at most config.mpr */
    bool restores_windows;         /* the buffer has been calm for long enough to undo the penalty */
    uint64_t long_message_packets; /* placed so far, each with the promise of many more */
    uint64_t event_count;
    bool wants_attention; /* something happened that the application should log or answer */
    struct mrc_event events[MRC_MAX_EVENTS]; /* the latest, oldest overwritten */
};

/* Datagrams as they arrived: `size` bytes cut every `stride`, all with the same addresses and class. */
struct mrc_datagram {
    struct mrc_route route;
    uint8_t *data; /* the engine may scribble here, but leaves the bytes as it found them */
    size_t size, stride;
    uint64_t arrived_at; /* earlier than now by the time spent in a socket */
    uint32_t flow_label;
    uint16_t source_port;
    uint8_t traffic_class;
};

/* Datagrams to send: `size` bytes cut every `stride`. */
struct mrc_transmit {
    uint8_t *data; /* the caller's buffer, of MRC_TRANSMIT_CAPACITY bytes */
    size_t size, stride;
    struct mrc_route route;
    int ev; /* whose socket sends it; -1 for the endpoint's own port */
    uint32_t flow_label;
    uint16_t source_port, destination_port;
    uint8_t traffic_class;
    uint8_t plane;
    uint16_t data_packets; /* 0 for control traffic */
    uint32_t connection;
};

static inline bool mrc_tunnels_include(const struct mrc_tunnels *tunnels, uint32_t device) {
    for (uint32_t index = 0; index < tunnels->count; index++)
        if (tunnels->devices[index] == device)
            return true;
    return false;
}

static inline void mrc_context_log(struct mrc_context *context, struct mrc_event event) {
    event.serial = context->event_count++;
    event.time_ns = context->now;
    context->events[event.serial % MRC_MAX_EVENTS] = event;
    if (event.kind >= MRC_EVENT_PLANE_UP)
        context->wants_attention = true;
}

/* Sets the source port and flow label of an EV, or of the endpoint's own port for -1. */
static inline void mrc_transmit_from(struct mrc_transmit *transmit, const struct mrc_context *context,
                                     int ev) {
    transmit->ev = ev;
    transmit->source_port = ev < 0 ? context->config.port : context->config.evs[ev].source_port;
    transmit->flow_label = ev < 0 ? 0 : context->config.evs[ev].flow_label;
}

#endif
