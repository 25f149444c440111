/* What an endpoint's sockets and interfaces are set up from. */
#ifndef MRC_OS_SETTINGS_H
#define MRC_OS_SETTINGS_H

#include "config.h"

struct mrc_settings {
    /* A port or source port of 0 is picked by the kernel, and filled in. */
    struct mrc_config config;
    uint32_t socket_buffer;

    /* With `config.restricted`, the only devices and addresses to use. */
    char device_names[MRC_MAX_NICS][MRC_INTERFACE_SIZE];
    struct mrc_address addresses[MRC_MAX_NICS];
    uint8_t device_count, address_count;

    const char *failed; /* what could not be done, if opening fails */
};

#endif
