/* What an endpoint's sockets and interfaces are set up from. */
#ifndef MRC_OS_SETTINGS_H
#define MRC_OS_SETTINGS_H

#include "os/selector.h"

enum {
    MRC_RESERVED_RANGES = 3
};

struct mrc_port_range {
    uint16_t first, count;
};

struct mrc_settings {
    /* A port or source port of 0 is picked by the kernel, and filled in. */
    struct mrc_config config;
    uint8_t shared_memory;
    uint32_t socket_buffer;
    bool exact_udp; /* a zero checksum and identification on IPv4, which rules out GSO */

    struct mrc_selection selection; /* with `config.restricted` */

    /* Where sibling processes are about to listen, so the kernel's choice must not stay there. */
    struct mrc_port_range reserved[MRC_RESERVED_RANGES];

    const char *failed; /* what could not be done, if opening fails */
};

#endif
