/* Registering memory with every engine of an endpoint, and tokens. */
#include "runtime/worker.h"
#include "wire/token.h"

/* MRC_E_INVALID if the key will not do. The caller holds the endpoint's lock, which keeps every engine's
 * table the same, so only a lack of memory can fail one after another. */
static int try_key(struct mrc_endpoint *endpoint, const struct mrc_remote *region, void *data,
                   const void *name, size_t name_size) {
    int status = mrc_aliases_add(&endpoint->aliases, region->key, data, region->size);
    if (status != MRC_OK)
        return status;
    unsigned registered = 0;
    MRC_EACH_WORKER(worker, endpoint) {
        if (status == MRC_OK)
            status = mrc_engine_register(worker->engine, region->key, data, region->size,
                                         (uint8_t)region->access, name, name_size);
        registered += status == MRC_OK;
    }
    if (status == MRC_OK)
        return status;
    MRC_EACH_WORKER(worker, endpoint)
        if (worker->index < registered)
            mrc_engine_deregister(worker->engine, region->key);
    mrc_aliases_remove(&endpoint->aliases, region->key);
    return status;
}

int mrc_register(mrc_endpoint *endpoint, void *data, size_t size, unsigned access, const void *name,
                 size_t name_size, struct mrc_remote *region) {
    MRC_REQUIRE_ENDPOINT(endpoint, "register");
    MRC_REQUIRE(region);
    if (mrc_check_buffer(data, size) != MRC_OK ||
        ((name || name_size) && mrc_check_name(name, name_size) != MRC_OK))
        return MRC_E_INVALID;
    uint32_t mark = access & MRC_ALIASED ? MRC_KEY_ALIASED : 0;
    access &= ~(unsigned)MRC_ALIASED;
    if (access == 0 || access > (MRC_ACCESS_WRITE | MRC_ACCESS_READ))
        return mrc_fail(MRC_E_INVALID, "access is %u; allowed: MRC_ACCESS_WRITE, MRC_ACCESS_READ or both",
                        access);
    struct mrc_remote made = {.instance = endpoint->settings.config.instance, .size = size, .access = access};
    pthread_mutex_lock(&endpoint->lock);
    int status = endpoint->closed ? MRC_E_CLOSED : MRC_E_INVALID;
    if (mrc_aliases_overlap(&endpoint->aliases, data, size))
        mark = MRC_KEY_ALIASED;
    while (status == MRC_E_INVALID) {
        MRC_ASSERT(mrc_fill_random(&made.key, sizeof made.key));
        made.key = (made.key & ~MRC_KEY_ALIASED) | mark;
        status = try_key(endpoint, &made, data, name, name_size);
    }
    pthread_mutex_unlock(&endpoint->lock);
    if (status == MRC_E_EXISTS)
        return mrc_fail(status, "a region named %s is already registered; close it first",
                        mrc_quote_bytes(name, name_size).text);
    if (status == MRC_E_LIMIT)
        return mrc_fail(status, "cannot register: an endpoint holds at most %d regions", MRC_MAX_REGIONS);
    if (status != MRC_OK)
        return mrc_fail_to(status, "register");
    *region = made;
    return MRC_OK;
}

int mrc_deregister(mrc_endpoint *endpoint, const struct mrc_remote *region) {
    MRC_REQUIRE_ENDPOINT(endpoint, "deregister");
    MRC_REQUIRE(region);
    if (region->instance != endpoint->settings.config.instance)
        return mrc_fail(MRC_E_INVALID, "cannot deregister: the region is another endpoint's");
    bool found = false;
    pthread_mutex_lock(&endpoint->lock);
    MRC_EACH_WORKER(worker, endpoint)
        found |= mrc_engine_deregister(worker->engine, region->key) || worker->closed;
    mrc_aliases_remove(&endpoint->aliases, region->key);
    pthread_mutex_unlock(&endpoint->lock);
    return found ? MRC_OK : mrc_fail(MRC_E_INVALID, "cannot deregister: the region is not registered");
}

int mrc_remote_to_token(const struct mrc_remote *remote, void *token, size_t size) {
    MRC_REQUIRE(remote);
    MRC_REQUIRE(token);
    if (size < MRC_TOKEN_SIZE)
        return mrc_fail(MRC_E_TOO_SMALL, "a token needs %d bytes, not %zu", MRC_TOKEN_SIZE, size);
    mrc_token_encode(remote, token);
    return MRC_OK;
}

int mrc_remote_from_token(const void *token, size_t size, struct mrc_remote *remote) {
    MRC_REQUIRE(token);
    MRC_REQUIRE(remote);
    switch (mrc_token_decode(remote, token, size)) {
    case MRC_TOKEN_GOOD:
        return MRC_OK;
    case MRC_TOKEN_FOREIGN:
        return mrc_fail(MRC_E_INVALID, "these bytes are not a region's token");
    case MRC_TOKEN_OTHER_VERSION:
        return mrc_fail(MRC_E_INVALID, "the token has version %u; this release reads version %d",
                        ((const uint8_t *)token)[4], MRC_TOKEN_VERSION);
    default:
        return mrc_fail(MRC_E_INVALID, "the token is damaged or cut short");
    }
}
