#include "runtime/admin.h"

#include "runtime/commands.h"
#include "runtime/connection.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/un.h>

enum {
    RETRY_MILLISECONDS = 50, /* for a descriptor */
    LOG_MILLISECONDS = 1000, /* the lines for debugging raise no signal */
    OWN_DESCRIPTORS = 4
};

static const uint64_t ACCEPT_BACKOFF = 500 * MRC_MILLISECOND;
static const uint64_t BLIND_SCAN = MRC_SECOND; /* the interval, where nothing tells of changes */

void mrc_admin_init(struct mrc_admin *admin) {
    admin->listener = admin->wake = -1;
    for (unsigned index = 0; index < MRC_MAX_CLIENTS; index++)
        admin->clients[index].socket = -1;
}

int mrc_admin_open(struct mrc_admin *admin, uint16_t port) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    uint32_t random; /* it stops another user from taking the name first */
    if (!mrc_fill_random(&random, sizeof random) || (admin->wake = mrc_signal_create()) < 0 ||
        (admin->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0)
        return errno;
    int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mrc/%d/%u/%08x", getpid(), port, random);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return bind(admin->listener, (struct sockaddr *)&address, size) ||
                   listen(admin->listener, MRC_MAX_CLIENTS)
               ? errno
               : 0;
}

static void drop(struct mrc_admin_client *client) {
    mrc_close_descriptor(&client->socket);
    free(client->answer);
    client->answer = NULL;
    client->received = 0;
}

static void refuse(int socket, const char *reason) {
    char *line = mrc_command_refusal(reason);
    if (line)
        send(socket, line, strlen(line), MSG_NOSIGNAL);
    free(line);
}

static void admit(struct mrc_admin *admin) {
    struct ucred peer;
    int socket = accept4(admin->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) {
        /* Out of descriptors, the client stays queued and the listener readable. */
        if (errno != EAGAIN && errno != ECONNABORTED)
            admin->accept_after = mrc_now() + ACCEPT_BACKOFF;
        return;
    }
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 ||
        (peer.uid != 0 && peer.uid != geteuid())) {
        refuse(socket, "only the process's own user or root may control it");
        close(socket);
        return;
    }
    /* A newcomer displaces the client that has been idle longest. */
    struct mrc_admin_client *slot = admin->clients;
    for (struct mrc_admin_client *client = slot; client < admin->clients + MRC_MAX_CLIENTS; client++)
        if (slot->socket >= 0 && (client->socket < 0 || client->active_at < slot->active_at))
            slot = client;
    drop(slot);
    slot->socket = socket;
    slot->active_at = mrc_now();
}

static char *end_of_request(struct mrc_admin_client *client) {
    return memchr(client->request, '\n', client->received);
}

static bool has_work(struct mrc_admin_client *client) {
    return client->answer || end_of_request(client);
}

/* Answers one request at most, so that a client that sends many holds only one answer in memory. Returns
 * whether the client stays. */
static bool serve(struct mrc_endpoint *endpoint, struct mrc_admin_client *client) {
    client->active_at = mrc_now();
    if (!has_work(client)) {
        ssize_t got =
            recv(client->socket, client->request + client->received, MRC_MAX_REQUEST - client->received, 0);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        client->received += (size_t)got;
    }
    char *end = client->answer ? NULL : end_of_request(client);
    if (end) {
        size_t size = (size_t)(end - client->request);
        if (!(client->answer = mrc_command_answer(endpoint, (struct mrc_word){client->request, size})))
            return false;
        client->answer_size = strlen(client->answer);
        client->sent = 0;
        memmove(client->request, end + 1, client->received -= size + 1);
    } else if (!client->answer) {
        if (client->received == MRC_MAX_REQUEST)
            refuse(client->socket, "a request is at most 4096 bytes");
        return client->received < MRC_MAX_REQUEST;
    }
    ssize_t sent =
        send(client->socket, client->answer + client->sent, client->answer_size - client->sent, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    if ((client->sent += (size_t)sent) == client->answer_size) {
        free(client->answer);
        client->answer = NULL;
    }
    return true;
}

static void print_log(struct mrc_endpoint *endpoint) {
    char line[512];
    for (int level; (level = mrc_endpoint_next_log_line(endpoint, line, sizeof line)) > 0;)
        if (level >= endpoint->admin.log_level)
            fprintf(stderr, "mrc: %s\n", line);
}

/* However busy the host's links are, following them takes a twentieth of a core at most. */
static void follow_links(struct mrc_endpoint *endpoint) {
    uint64_t began = mrc_clock(CLOCK_THREAD_CPUTIME_ID);
    mrc_links_drain(endpoint->watcher);
    endpoint->admin.scan_failed = mrc_endpoint_scan_links(endpoint);
    uint64_t rest = 20 * (mrc_clock(CLOCK_THREAD_CPUTIME_ID) - began);
    bool blind = endpoint->watcher < 0 || endpoint->admin.scan_failed;
    endpoint->admin.scan_after = mrc_now() + (blind ? mrc_max(rest, BLIND_SCAN) : rest);
}

static int poll_timeout(const struct mrc_admin *admin, uint64_t now) {
    uint64_t wait = admin->log_level ? LOG_MILLISECONDS : UINT64_MAX;
    if (now < admin->accept_after)
        wait = RETRY_MILLISECONDS;
    if (now < admin->scan_after)
        wait = mrc_min(wait, (admin->scan_after - now) / MRC_MILLISECOND + 1);
    return wait == UINT64_MAX ? -1 : (int)mrc_min(wait, INT32_MAX);
}

static void *run(void *argument) {
    struct mrc_endpoint *endpoint = argument;
    struct mrc_admin *admin = &endpoint->admin;
    while (!admin->stopping) {
        uint64_t now = mrc_now();
        if (now >= admin->scan_after && (endpoint->watcher < 0 || admin->scan_failed))
            follow_links(endpoint);
        bool accepts = now >= admin->accept_after;
        /* poll refuses a list that is longer than the limit on descriptors, so only live clients are on it.
         */
        struct pollfd watched[OWN_DESCRIPTORS + MRC_MAX_CLIENTS] = {
            {admin->wake, POLLIN, 0},
            {accepts ? admin->listener : -1, POLLIN, 0},
            {admin->log_level ? endpoint->log_signal : -1, POLLIN, 0},
            {now >= admin->scan_after ? endpoint->watcher : -1, POLLIN, 0}};
        struct mrc_admin_client *clients[OWN_DESCRIPTORS + MRC_MAX_CLIENTS];
        nfds_t count = OWN_DESCRIPTORS;
        for (struct mrc_admin_client *client = admin->clients; client < admin->clients + MRC_MAX_CLIENTS;
             client++)
            if (client->socket >= 0) {
                clients[count] = client;
                watched[count++] = (struct pollfd){client->socket, has_work(client) ? POLLOUT : POLLIN, 0};
            }
        if (poll(watched, count, poll_timeout(admin, now)) < 0)
            poll(NULL, 0, RETRY_MILLISECONDS);
        if (watched[0].revents)
            mrc_signal_reset(admin->wake);
        if (watched[3].revents)
            follow_links(endpoint);
        mrc_fair_queues_review(endpoint);
        if (admin->log_level)
            print_log(endpoint);
        for (nfds_t index = OWN_DESCRIPTORS; index < count; index++)
            if (watched[index].revents && !serve(endpoint, clients[index]))
                drop(clients[index]);
        if (watched[1].revents)
            admit(admin);
    }
    for (unsigned index = 0; index < MRC_MAX_CLIENTS; index++)
        drop(&admin->clients[index]);
    return NULL;
}

int mrc_admin_start(struct mrc_endpoint *endpoint, uint8_t log_level) {
    struct mrc_admin *admin = &endpoint->admin;
    admin->log_level = log_level;
    int error = mrc_thread_start(&admin->thread, "mrc-admin", run, endpoint);
    admin->has_thread = !error;
    return error;
}

void mrc_admin_wake(const struct mrc_admin *admin) {
    mrc_signal_set(admin->wake);
}

void mrc_admin_stop(struct mrc_admin *admin) {
    if (!admin->has_thread)
        return;
    admin->stopping = true;
    mrc_admin_wake(admin);
    pthread_join(admin->thread, NULL);
}

void mrc_admin_close(struct mrc_admin *admin) {
    mrc_close_descriptor(&admin->listener);
    mrc_close_descriptor(&admin->wake);
    for (unsigned index = 0; index < MRC_MAX_CLIENTS; index++)
        mrc_close_descriptor(&admin->clients[index].socket);
}
