#include "provider.h"

#include <netdb.h>

_Static_assert(sizeof(struct name) == sizeof(struct sockaddr_in6) &&
                   offsetof(struct name, address) == offsetof(struct sockaddr_in6, sin6_addr),
               "a name is a socket address");

enum {
    V4_AT = 12 /* in a mapped address */
};

static struct mrc_address mapped(const void *v4) {
    struct mrc_address address = {{[10] = 0xFF, 0xFF}};
    memcpy(address.bytes + V4_AT, v4, sizeof address - V4_AT);
    return address;
}

static bool is_open(const struct name *name) {
    return memcmp(&name->address, &in6addr_any, sizeof name->address) == 0;
}

bool name_read(struct name *name, const void *address, size_t size) {
    struct sockaddr_in v4;
    *name = (struct name){0};
    if (!address || size < sizeof v4)
        return false;
    memcpy(&v4, address, sizeof v4);
    if (v4.sin_family == AF_INET6 && size >= sizeof *name)
        memcpy(name, address, sizeof *name);
    else if (v4.sin_family == AF_INET)
        *name = (struct name){.family = AF_INET,
                              .port = v4.sin_port,
                              .address = v4.sin_addr.s_addr ? mapped(&v4.sin_addr) : name->address};
    return name->family;
}

int name_give(const struct name *name, void *address, size_t *size) {
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = name->port};
    memcpy(&v4.sin_addr, name->address.bytes + V4_AT, sizeof v4.sin_addr);
    size_t room = *size;
    *size = name->family == AF_INET ? sizeof v4 : sizeof *name;
    if (room)
        memcpy(address, name->family == AF_INET ? (void *)&v4 : name, room < *size ? room : *size);
    return room < *size ? -FI_ETOOSMALL : 0;
}

int name_resolve(struct name *name, const char *node, const char *service, bool local) {
    struct addrinfo *found;
    if (getaddrinfo(node, service,
                    &(struct addrinfo){.ai_socktype = SOCK_DGRAM, .ai_flags = local ? AI_PASSIVE : 0},
                    &found))
        return -FI_ENODATA;
    bool usable = name_read(name, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return usable ? 0 : -FI_ENODATA;
}

bool name_convert(struct name *name, uint32_t format) {
    name->family = format == FI_SOCKADDR_IN ? AF_INET : AF_INET6;
    return name->family == AF_INET6 || is_open(name) || address_is_v4(&name->address);
}

void name_to_address(const struct name *name, char *address) {
    struct mrc_address second = mapped(name->second);
    address[0] = 0;
    address_append(address, &name->address, ntohs(name->port));
    if (address_is_v4(&name->address) && name->second[0])
        address_append(address, &second, ntohs(name->port));
}

int name_complete(struct name *name, const struct job_endpoint *job) {
    const struct mrc_interface *first = &job->interfaces[0], *second = &job->interfaces[1];
    /* Peers may know a name with a given port by its text, and must then get the same bytes. */
    bool has_room = name->family == AF_INET6 && !name->port;
    name->port = htons(job->info.port);
    if (!is_open(name))
        return 0;
    if (name->family == AF_INET && !address_is_v4(&first->address)) {
        complain("no interface has an IPv4 address, which FI_SOCKADDR_IN needs");
        return -FI_EADDRNOTAVAIL;
    }
    name->address = first->address;
    if (has_room && job->device_count > 1 && address_is_v4(&first->address) &&
        address_is_v4(&second->address))
        memcpy(name->second, second->address.bytes + V4_AT, sizeof name->second);
    return 0;
}
