#include "plugin.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char MAGIC[4] = "mrc\1"; /* ends with the version */

/* Numbers are big-endian. */
struct handle {
    char magic[sizeof MAGIC];
    uint32_t listener;
    uint64_t instance;
    uint8_t key[KEY_SIZE];
    uint16_t port;
    uint8_t has_key;
    /* As many as fit, each after its length, which is 4 or 16. Discovery finds the other planes. */
    uint8_t addresses[77];
};
_Static_assert(sizeof(struct handle) == NCCL_HANDLE_SIZE, "NCCL carries this many bytes");

/* As `mrc key export` spells it, since a passphrase would have to be stretched. */
void key_to_secret(const uint8_t *key, char *secret) {
    secret = stpcpy(secret, "mrc1-");
    for (size_t index = 0; index < KEY_SIZE; index++)
        secret += sprintf(secret, "%02x", key[index]);
}

void handle_write(void *bytes, uint32_t listener) {
    const struct job_endpoint *job = &process.job;
    struct handle handle = {.listener = htobe32(listener),
                            .instance = htobe64(job->info.instance),
                            .port = htobe16(job->info.port),
                            .has_key = process.shares_key};
    memcpy(handle.magic, MAGIC, sizeof MAGIC);
    memcpy(handle.key, process.key, KEY_SIZE);
    size_t used = 0;
    for (size_t index = 0; index < job->interface_count; index++) {
        const struct mrc_address *address = &job->interfaces[index].address;
        uint8_t size = address_is_v4(address) ? 4 : sizeof *address;
        if (used + 1 + size > sizeof handle.addresses)
            continue;
        handle.addresses[used++] = size;
        memcpy(handle.addresses + used, address->bytes + sizeof *address - size, size);
        used += size;
    }
    memcpy(bytes, &handle, sizeof handle);
}

int handle_read(const void *bytes, struct destination *destination) {
    struct handle handle;
    memcpy(&handle, bytes, sizeof handle);
    if (memcmp(handle.magic, MAGIC, sizeof MAGIC) != 0)
        return WARN(NCCL_INVALID_USAGE, "a peer uses another net, or another release of this one; every rank "
                                        "needs eval \"$(mrc env nccl)\"");
    /* A rank that was given a secret must not settle for a key that came in the clear. */
    if (handle.has_key != process.shares_key)
        return WARN(NCCL_INVALID_USAGE, "MRC_SECRET is set on some ranks and not on others");
    *destination = (struct destination){.hello = {handle.instance, handle.listener}};
    for (size_t at = 0, size; at < sizeof handle.addresses; at += size) {
        struct mrc_address address = {{[10] = 0xFF, 0xFF}};
        size = handle.addresses[at++];
        if ((size != 4 && size != sizeof address) || at + size > sizeof handle.addresses)
            break;
        memcpy(address.bytes + sizeof address - size, handle.addresses + at, size);
        address_append(destination->address, &address, be16toh(handle.port));
    }
    sprintf(strchr(destination->address, 0), "#%016" PRIx64, be64toh(handle.instance));
    if (handle.has_key)
        key_to_secret(handle.key, destination->secret);
    return NCCL_SUCCESS;
}
