/* UDP payloads and their addresses, as they pass between an engine and its driver. */
#ifndef MRC_WIRE_DATAGRAM_H
#define MRC_WIRE_DATAGRAM_H

#include "util/base.h"

enum {
    MRC_TRANSMIT_CAPACITY = 65507 /* the largest UDP payload, and so the largest GSO send */
};

/* Datagrams as they arrived: `size` bytes cut every `stride`, all with the same addresses and class. */
struct mrc_datagram {
    struct mrc_route route;
    uint8_t *data; /* the engine decrypts its own packets in place */
    size_t size, stride;
    uint64_t arrived_at;         /* earlier than now by the time spent in a socket */
    uint64_t opened, opened_for; /* a bit for each packet that an opener found genuine, and its tag */
    uint32_t flow_label;
    uint16_t source_port;
    uint16_t ev_port; /* the EV's port that it came to, or 0 for the endpoint's own */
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
};

#endif
