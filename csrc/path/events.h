/* What an engine logs about its paths and planes. */
#ifndef MRC_PATH_EVENTS_H
#define MRC_PATH_EVENTS_H

#include "config.h"

enum mrc_event_kind {
    MRC_EVENT_PATH_SKIPPED,
    MRC_EVENT_PATH_DEAD,
    MRC_EVENT_PATH_LOSSY,
    MRC_EVENT_PATH_REVIVED,
    MRC_EVENT_PATH_DENIED,
    MRC_EVENT_PATH_ALLOWED,
    MRC_EVENT_PLANE_UP, /* this and all below are rare enough to log */
    MRC_EVENT_PLANE_SILENT,
    MRC_EVENT_PLANE_LINK_DOWN,
    MRC_EVENT_PLANE_DRAINED,
    MRC_EVENT_PAYLOAD_REDUCED, /* `detail` is the payload that the plane carries */
    MRC_EVENT_GSO_REFUSED,     /* `detail` is the errno */
    MRC_EVENT_UNREAD_DROPPED,
    MRC_EVENT_PEER_REFUSED,     /* `detail` is the reason */
    MRC_EVENT_NOTHING_EXCLUDED, /* `detail` is the entry of `interfaces` */
    MRC_EVENT_PLANE_MISSING,    /* `detail` is an mrc_absence */
    MRC_EVENT_KINDS
};

enum mrc_absence {
    MRC_ABSENT_ADDRESS,
    MRC_ABSENT_LINK,
    MRC_ABSENT_PARTNER,
    MRC_ABSENT_ANSWER
};

struct mrc_log_entry {
    uint64_t serial, time_ns;
    struct mrc_route route;
    uint32_t connection;
    uint16_t detail; /* the EV's index in path events */
    uint8_t kind, plane;
};

#endif
