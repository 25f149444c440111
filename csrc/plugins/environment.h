/* An endpoint for a job that can configure it only through the MRC_* variables. */
#ifndef MRC_PLUGINS_ENVIRONMENT_H
#define MRC_PLUGINS_ENVIRONMENT_H

#include <mrc/transport.h>

struct job_endpoint {
    mrc_endpoint *endpoint;
    struct mrc_endpoint_info info;
    /* The addresses that peers should try: the first of each interface, then the rest. Loopback is last. */
    struct mrc_interface interfaces[MRC_MAX_NICS];
    size_t interface_count, device_count;
    char error[1024];
};

/* `secret` may be NULL, and a `port` of 0 picks one. False, with the cause in `error`. */
bool job_endpoint_open(struct job_endpoint *job, uint16_t port, const char *secret, bool late_acks);

bool address_is_v4(const struct mrc_address *address);

/* Adds to a list for mrc_connect, in a buffer of MRC_ADDRESS_SIZE. */
void address_append(char *list, const struct mrc_address *address, uint16_t port);

#endif
