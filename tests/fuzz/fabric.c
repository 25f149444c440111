/* The libfabric provider, on a double of the library whose peers send any connection data and any tags. */
#include "check.h"
#include "input.h"
#include "plugins/fabric/provider.h"

enum {
    ENDPOINTS = 4,
    MOST_POSTED = 4096,
    MOST_MOVES = 200,
    BUFFER_SIZE = 64
};

struct mrc_connection {
    bool ended;
    uint64_t messages;
};

static struct posted {
    mrc_connection *connection; /* NULL once it has finished */
    struct mrc_result *result;
    struct mrc_buffer into;
    enum {
        GREETING,
        MESSAGE,
        ENDING,
        OTHER
    } kind;
} posted[MOST_POSTED];

static size_t posted_count;
static unsigned backlog;

/* ---- The library ---- */

static void finish(struct posted *each, int status) {
    each->result->status = status;
    each->connection = NULL;
}

static int post(struct posted work, uint64_t user) {
    if (!work.connection || work.connection->ended)
        return MRC_E_CLOSED;
    CHECK(posted_count < MOST_POSTED);
    *work.result = (struct mrc_result){.status = MRC_PENDING, .user = user};
    posted[posted_count++] = work;
    return MRC_OK;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define VERB mrc_cq *cq, uint64_t user, struct mrc_result *result

bool __wrap_job_endpoint_open(struct job_endpoint *job, uint16_t port, const char *secret) {
    *job = (struct job_endpoint){.interfaces[0].address.bytes = {[10] = 0xFF, 0xFF, 10, 0, 0, 1}};
    return true;
}

int mrc_cq_create(mrc_endpoint *endpoint, mrc_cq **cq) {
    *cq = (void *)posted;
    return MRC_OK;
}

int mrc_cq_poll(mrc_cq *cq, struct mrc_result *results, size_t capacity, size_t size, int64_t timeout_ns) {
    size_t count = 0, kept = 0;
    for (const struct posted *each = posted; each < posted + posted_count; each++)
        if (!each->connection && count < capacity)
            results[count++] = *each->result;
        else
            posted[kept++] = *each;
    posted_count = kept;
    return (int)count;
}

int mrc_accept(mrc_endpoint *endpoint, int64_t timeout_ns, mrc_connection **connection) {
    if (!backlog)
        return MRC_PENDING;
    backlog--;
    *connection = calloc(1, sizeof **connection);
    return MRC_OK;
}

int mrc_connect(mrc_endpoint *endpoint, const char *address, int64_t timeout_ns, mrc_connection **connection,
                VERB) {
    CHECK(strspn(address, "0123456789abcdef.:,[]") == strlen(address));
    *connection = calloc(1, sizeof **connection);
    return MRC_OK;
}

int mrc_abort(mrc_connection *connection) {
    connection->ended = true;
    for (struct posted *each = posted; each < posted + posted_count; each++)
        if (each->connection == connection)
            finish(each, MRC_E_CLOSED);
    return MRC_OK;
}

int mrc_close(mrc_connection *connection, VERB) {
    return mrc_abort(connection);
}

void mrc_connection_release(mrc_connection *connection) {
    if (connection)
        mrc_abort(connection);
    free(connection);
}

int mrc_cancel(struct mrc_result *result) {
    for (struct posted *each = posted; each < posted + posted_count; each++)
        if (each->result == result && each->connection)
            finish(each, MRC_E_CANCELLED);
    return MRC_OK;
}

int mrc_send(mrc_connection *connection, const void *data, size_t size, uint64_t tag, VERB) {
    return post((struct posted){connection, result, .kind = OTHER}, user);
}

int mrc_recv(mrc_connection *connection, void *data, size_t size, uint64_t tag, uint32_t flags, VERB) {
    return cq ? post((struct posted){connection, result, {data, size}, GREETING}, user) : MRC_E_CLOSED;
}

int mrc_recvv(mrc_connection *connection, const struct mrc_buffer *buffers, size_t count, uint64_t tag,
              uint32_t flags, VERB) {
    return post((struct posted){connection, result, *buffers, MESSAGE}, user);
}

int mrc_notification(mrc_connection *connection, uint32_t flags, VERB) {
    return post((struct posted){connection, result, .kind = OTHER}, user);
}

int mrc_await_end(mrc_connection *connection, VERB) {
    return post((struct posted){connection, result, .kind = ENDING}, user);
}

int mrc_connection_get_info(mrc_connection *connection, struct mrc_connection_info *info, size_t size) {
    *info = (struct mrc_connection_info){.close_reason = connection->ended ? MRC_END_CLOSED : 0};
    return MRC_OK;
}

int mrc_explain(mrc_connection *connection, const struct mrc_result *result, const char **words) {
    *words = "";
    return MRC_OK;
}

int mrc_endpoint_close(mrc_endpoint *endpoint) {
    return MRC_OK;
}

void mrc_endpoint_release(mrc_endpoint *endpoint) {
}
void mrc_cq_release(mrc_cq *cq) {
}
void __wrap_complain(const char *words) {
}

/* The Makefile gives it the names of the other calls. */
void unreached(void) {
    abort();
}

/* ---- The peers ---- */

static void say_anything(void) {
    struct posted *each = posted_count ? &posted[take(1) % posted_count] : NULL;
    if (!each || !each->connection || each->kind == ENDING)
        return;
    struct mrc_result *result = each->result;
    uint8_t *data = each->into.data;
    if (each->kind == GREETING) {
        memset(data, (int)take_near(0), each->into.size);
        data[0] = take(1) % 4;
        for (uint64_t left = take(1) % 4; left; left--)
            data[8 + take(1) % sizeof(struct name)] = (uint8_t)take(1);
    } else if (each->kind == MESSAGE) {
        result->tag = take_near(each->connection->messages++) << 34 | take(5) >> 6;
    }
    result->size = take_near(each->into.size >> take(1) % 2);
    finish(each, data && result->size > each->into.size ? MRC_E_TOO_SMALL : MRC_OK);
}

static void hang_up(void) {
    mrc_connection *connection = posted_count ? posted[take(1) % posted_count].connection : NULL;
    if (connection && take(1) >= 128)
        mrc_abort(connection);
}

static void dial_in(void) {
    backlog++;
}

/* ---- The application ---- */

static struct fi_info *offered;
static struct fid_domain *domain;
static struct fid_eq *events;
static struct fid_cq *completions;
static struct fid_pep *listener;
static struct fid_ep *endpoints[ENDPOINTS];

static struct fid_ep *open_endpoint(struct fi_info *info) {
    struct fid_ep **slot = &endpoints[take(1) % ENDPOINTS];
    if (*slot)
        CHECK(!fi_close(&(*slot)->fid));
    CHECK(!fi_endpoint(domain, info, slot, NULL) && !fi_ep_bind(*slot, &events->fid, 0) &&
          !fi_ep_bind(*slot, &completions->fid, FI_TRANSMIT | FI_RECV));
    return *slot;
}

static void dial_out(void) {
    uint8_t name[sizeof(struct name)];
    for (size_t at = 0; at < sizeof name; at++)
        name[at] = (uint8_t)take_near(at == 10 + 8 || at == 11 + 8 ? 0xFF : 0);
    memcpy(name, &(sa_family_t){(sa_family_t)take_near(take(1) & 1 ? AF_INET : AF_INET6)},
           sizeof(sa_family_t));
    fi_connect(open_endpoint(offered), name, NULL, 0);
}

static void receive_message(void) {
    static uint8_t buffer[BUFFER_SIZE];
    struct fid_ep *endpoint = endpoints[take(1) % ENDPOINTS];
    if (endpoint)
        fi_recv(endpoint, buffer, sizeof buffer, NULL, 0, buffer);
}

static void read_event(void) {
    uint32_t type;
    size_t room = sizeof(struct fi_eq_cm_entry) + take_near(MAX_CM_DATA) % (2 * MAX_CM_DATA);
    struct fi_eq_cm_entry *entry = malloc(room);
    ssize_t size = fi_eq_read(events, &type, entry, room, 0);
    CHECK(size <= (ssize_t)room);
    if (size == -FI_EAVAIL) {
        struct fi_eq_err_entry error = {.err_data = entry, .err_data_size = take(1) & 1 ? room : 0};
        CHECK(fi_eq_readerr(events, &error, 0) > 0 && error.err_data_size <= MAX_CM_DATA);
    } else if (size > 0 && type == FI_CONNREQ) {
        CHECK(entry->info->dest_addrlen <= sizeof(struct name));
        if (take(1) < 192)
            fi_accept(open_endpoint(entry->info), NULL, 0);
        else
            fi_reject(listener, entry->info->handle, NULL, 0);
        fi_freeinfo(entry->info);
    }
    free(entry);
}

static void read_completion(void) {
    struct fi_cq_data_entry entry;
    ssize_t count = fi_cq_read(completions, &entry, 1);
    CHECK(count != 1 || !(entry.flags & FI_RECV) || entry.len <= BUFFER_SIZE);
    if (count == -FI_EAVAIL)
        fi_cq_readerr(completions, &(struct fi_cq_err_entry){0}, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const moves[])(void) = {say_anything, say_anything,    say_anything,   hang_up,
                                          dial_in,      dial_out,        read_event,     read_event,
                                          read_event,   receive_message, read_completion};
    struct fid_fabric *fabric;
    input_start(data, size);
    offered = fi_allocinfo();
    offered->addr_format = take(1) & 1 ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    CHECK(!fabric_open(offered->fabric_attr, &fabric, NULL) && !fi_domain(fabric, offered, &domain, NULL) &&
          !fi_eq_open(fabric, &(struct fi_eq_attr){0}, &events, NULL) &&
          !fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA}, &completions, NULL) &&
          !fi_passive_ep(fabric, offered, &listener, NULL) && !fi_pep_bind(listener, &events->fid, 0) &&
          !fi_listen(listener));
    for (unsigned played = 0; played < MOST_MOVES && input_is_left(); played++)
        moves[take(1) % COUNT(moves)]();
    for (struct fid_ep **slot = endpoints; slot < endpoints + ENDPOINTS; *slot++ = NULL)
        CHECK(!*slot || !fi_close(&(*slot)->fid));
    CHECK(!fi_close(&listener->fid) && !fi_close(&completions->fid) && !fi_close(&events->fid) &&
          !fi_close(&domain->fid) && !fi_close(&fabric->fid) && posted_count == 0);
    fi_freeinfo(offered);
    backlog = 0;
    return 0;
}
