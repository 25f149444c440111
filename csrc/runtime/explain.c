#include "runtime/explain.h"

#include "runtime/connection.h"
#include "runtime/text.h"

#include <inttypes.h>

struct words {
    char text[512];
};

int mrc_close_status(unsigned reason, bool by_peer) {
    switch (reason) {
    case MRC_END_SILENT:
    case MRC_END_STALLED:
    case MRC_END_UNREACHABLE:
    case MRC_END_RESET:
    case MRC_END_NO_PLANE:
        return MRC_E_PEER_LOST;
    case MRC_END_ACCESS:
        return by_peer ? MRC_E_ACCESS : MRC_E_CLOSED;
    case MRC_END_FAULT:
        return by_peer ? MRC_E_CLOSED : MRC_E_FAULT;
    default:
        return MRC_E_CLOSED;
    }
}

const char *mrc_verb_words(enum mrc_verb verb) {
    static const char *const words[] = {[MRC_WRITE] = "a write to",
                                        [MRC_READ] = "a read from",
                                        [MRC_SEND] = "a send to",
                                        [MRC_RECV] = "a receive from",
                                        [MRC_NOTIFICATION] = "waiting for a notification from",
                                        [MRC_LOOKUP] = "looking up a region of"};
    return verb >= MRC_WRITE && verb <= MRC_LOOKUP ? words[verb] : "the connection to";
}

const char *mrc_refusal_words(unsigned reason) {
    static const char *const refusals[] = {
        [MRC_END_NO_ANSWER] = "no answer; check that it listens there, and that UDP passes both ways",
        [MRC_END_UNREACHABLE] =
            "connection refused: nothing listens on that UDP port, or a firewall rejects it",
        [MRC_END_NOT_LISTENING] = "the endpoint there does not accept connections",
        [MRC_END_WRONG_ENDPOINT] = "another endpoint answers there; the one that gave out this address has "
                                   "closed or restarted, or cannot be reached",
        [MRC_END_NO_PLANE] = "it answered, but no pair of addresses carries data; check `interfaces` and the "
                             "firewalls of both hosts, or run `mrc doctor`",
        [MRC_END_WRONG_SECRET] =
            "the two ends have different secrets; compare `mrc key` on both, then give them the same "
            "MRC_SECRET, or copy the key with `mrc key export | ssh HOST mrc key import --force` and restart "
            "what runs there",
        [MRC_END_NO_SECRET] =
            "the listener needs its secret, and the dialler has none; give it the same "
            "MRC_SECRET, or on the listener run `mrc key export | ssh DIALLER mrc key import`",
        [MRC_END_PUBLIC_PEER] =
            "the listener is public and lacks the dialler's secret, so it could be anyone; to connect all "
            "the same, make the dialler public too (public=True or MRC_PUBLIC=1)",
        [MRC_END_ENCRYPTION] = "only one of the two ends encrypts; set `encrypt` (MRC_ENCRYPT) alike on both",
        [MRC_END_FULL] = "it has too many connections, or too many waiting to be accepted",
        [MRC_END_VERSION] =
            "the two ends speak different versions of the protocol; install the same release of mrc on both",
        [MRC_END_MEMORY] = "out of memory",
        [MRC_END_RESET] = "it dropped the connection during the handshake",
        [MRC_END_ABORTED] = "the connection was aborted",
        [MRC_END_CLOSED] = "one of the two endpoints was closed"};
    return reason < sizeof refusals / sizeof *refusals ? refusals[reason] : NULL;
}

static const char *send_failure(int error) {
    switch (error) {
    case EPERM:
        return "its own firewall drops them, or its conntrack table is full";
    case ENOBUFS:
        return "a NIC's queue is full, or the neighbour table is, which gc_thresh3 of net.ipv4.neigh.default "
               "and net.ipv6.neigh.default limits";
    case ENETDOWN:
        return "the link is down or has no carrier";
    case EXDEV:
        return "no route leads there through the interfaces that `interfaces` (MRC_INTERFACES) selects";
    case EACCES:
        return "its routing table prohibits that route";
    case EINVAL:
        return "the route is a black hole, or the source address has gone";
    case EAFNOSUPPORT:
        return "it has no IPv6";
    case EADDRNOTAVAIL:
        return "it has no address for that route";
    case ENETUNREACH:
    case EHOSTUNREACH:
    case ENODEV:
        return "it has no route there";
    default:
        return "the kernel refuses them";
    }
}

/* Silence may have a cause that this host or a router has told of. False if not. */
static bool add_silence_cause(struct words *words, const struct mrc_connection_info *info) {
    int error = info->network_error;
    if (info->send_error && !(error && info->some_sent && info->send_error != ENETUNREACH))
        mrc_append(words->text, sizeof words->text, "this host cannot send %s packets: %s (%s)",
                   info->some_sent ? "some of the" : "the", send_failure(info->send_error),
                   strerror(info->send_error == EXDEV ? ENETUNREACH : info->send_error));
    else if (error)
        mrc_append(words->text, sizeof words->text, "ICMP says that it is unreachable: %s (%s)",
                   error == EACCES         ? "a firewall on the way forbids it"
                   : error == EHOSTUNREACH ? "no host has that address, or a firewall on the way forbids it"
                                           : "a router has no route there",
                   strerror(error));
    return info->send_error || error;
}

static struct words refusal_of(const struct mrc_connection_info *info) {
    struct words words = {""};
    unsigned reason = info->close_reason;
    if ((reason == MRC_END_NO_ANSWER || reason == MRC_END_NO_PLANE) && add_silence_cause(&words, info))
        return words;
    if (mrc_refusal_words(reason))
        mrc_append(words.text, sizeof words.text, "%s", mrc_refusal_words(reason));
    else
        mrc_append(words.text, sizeof words.text, "it refused, with reason %u", reason);
    return words;
}

static struct words cause_of(const struct mrc_endpoint *endpoint, const struct mrc_connection_info *info) {
    static const struct {
        bool names_who;
        const char *text;
    } causes[] = {
        [MRC_OPEN] = {false, "the connection is closing"},
        [MRC_END_CLOSED] = {true, " closed the connection"},
        [MRC_END_ABORTED] = {true, " aborted the connection"},
        [MRC_END_MEMORY] = {true, " ran out of memory"},
        [MRC_END_PROTOCOL] = {true, " ended the connection over a protocol error"},
        [MRC_END_FULL] = {true, " needed room, and the connection's dialler had dropped it"},
        [MRC_END_FAULT] =
            {true,
             " lost the pages of a buffer in use: a mapped file was truncated, or its file system is full"},
        [MRC_END_UNREACHABLE] = {false, "the peer's port is closed, so its process has gone"},
        [MRC_END_RESET] = {false, "the peer no longer knows this connection: it restarted or gave it up"},
        [MRC_END_NO_PLANE] = {false, "no pair of addresses carries data in both directions"},
        [MRC_END_STALLED] = {false, "the peer answers, but no data gets through; has a path's MTU shrunk?"}};
    struct words words = {""};
    unsigned reason = info->close_reason;
    const char *who = info->closed_by_peer ? "the peer" : "this end";
    struct words silence = {""};
    if (reason == MRC_END_UNREACHABLE && !info->peer_instance)
        return refusal_of(info);
    if (reason == MRC_END_SILENT)
        mrc_append(words.text, sizeof words.text, "the peer has been silent on every plane for %s s%s%s",
                   mrc_format_seconds(endpoint->settings.config.peer_timeout_ns).text,
                   add_silence_cause(&silence, info) ? "; " : "", silence.text);
    else if (reason == MRC_END_STALLED && !info->closed_by_peer && add_silence_cause(&silence, info))
        mrc_append(words.text, sizeof words.text, "the peer is heard, but %s", silence.text);
    else if (reason == MRC_END_ACCESS)
        mrc_append(words.text, sizeof words.text,
                   info->closed_by_peer
                       ? "the peer refused a write to a closed or unknown region, and ended the connection"
                       : "the peer wrote to a closed or unknown region, which ended the connection");
    else if (reason < sizeof causes / sizeof *causes && causes[reason].text)
        mrc_append(words.text, sizeof words.text, "%s%s", causes[reason].names_who ? who : "",
                   causes[reason].text);
    else if (!info->established)
        return refusal_of(info);
    else
        mrc_append(words.text, sizeof words.text, "%s ended it, with reason %u", who, reason);
    return words;
}

static bool is_own_close(const struct mrc_connection_info *info) {
    return info->close_reason == MRC_END_CLOSED && !info->closed_by_peer;
}

int mrc_explain_losses(const struct mrc_endpoint *endpoint, const struct mrc_losses *losses) {
    const struct mrc_connection_info *info = &losses->first;
    if (!losses->operations)
        return MRC_OK;
    struct words cause = cause_of(endpoint, info), others = {""};
    if (is_own_close(info))
        mrc_append(cause.text, sizeof cause.text,
                   ", after %s s without progress; a large message moves only once the peer receives it",
                   mrc_format_seconds(endpoint->settings.config.peer_timeout_ns).text);
    if (losses->connections > 1)
        mrc_append(others.text, sizeof others.text, " and %" PRIu64 " more connections",
                   losses->connections - 1);
    return mrc_fail(mrc_close_status(info->close_reason, info->closed_by_peer),
                    "abandoned %" PRIu64 " unfinished transfer%s with %s%s: %s", losses->operations,
                    losses->operations == 1 ? "" : "s",
                    mrc_format_host(&info->route.remote, info->peer_port).text, others.text, cause.text);
}

static int explain_dial(const struct mrc_dial *dial, const struct mrc_connection_info *info) {
    uint64_t tenths = (mrc_now() - dial->started_at + MRC_SECOND / 20) / (MRC_SECOND / 10);
    return mrc_fail(MRC_E_CONNECT, "cannot connect to %s after %" PRIu64 ".%" PRIu64 " s: %s", dial->written,
                    tenths / 10, tenths % 10, refusal_of(info).text);
}

/* An application that has this error knows of the ending, so closing will not report it again. But a wait
 * that its own close has ended says nothing of what that close abandoned. */
static int explain_ending(mrc_connection *connection, const struct mrc_result *result,
                          const struct mrc_connection_info *info) {
    enum mrc_verb verb = result->verb;
    bool moved_data = verb == MRC_WRITE || verb == MRC_READ || verb == MRC_SEND;
    struct mrc_losses losses = {0};
    struct words others = {""};
    if (info->close_reason && (moved_data || !is_own_close(info))) {
        mrc_conn_take_losses(connection->conn, &losses);
        mrc_conn_acknowledge_close(connection->conn);
    }
    if (result->reason == MRC_END_ABORTED && info->close_reason == MRC_END_CLOSED)
        mrc_append(others.text, sizeof others.text, " before the message was whole");
    uint64_t abandoned = mrc_sub_sat(losses.operations, moved_data);
    if (abandoned)
        mrc_append(others.text, sizeof others.text, " (also abandoned: %" PRIu64 " unfinished transfer%s)",
                   abandoned, abandoned == 1 ? "" : "s");
    return mrc_fail(mrc_close_status(info->close_reason, info->closed_by_peer), "%s %s failed: %s%s",
                    mrc_verb_words(verb), info->peer, cause_of(connection->worker->endpoint, info).text,
                    others.text);
}

static int explain(mrc_connection *connection, const struct mrc_result *result) {
    struct mrc_connection_info info = mrc_conn_describe(connection->conn);
    int status = __atomic_load_n(&result->status, __ATOMIC_ACQUIRE);
    const char *what = mrc_verb_words(result->verb);
    if (status == MRC_E_CONNECT && connection->dial)
        return explain_dial(connection->dial, &info);
    if (status < MRC_OK && result->verb == MRC_CLOSE && result->reason)
        return mrc_explain_losses(connection->worker->endpoint, &(struct mrc_losses){info, result->size, 1});
    if (status == MRC_E_CLOSED || (status < MRC_OK && result->reason) ||
        (status == MRC_OK && result->verb == MRC_AWAIT_END))
        return explain_ending(connection, result, &info);
    if (status == MRC_E_ACCESS)
        return mrc_fail(status, "%s %s failed: the region is closed, or does not allow it", what, info.peer);
    if (status == MRC_E_TOO_SMALL)
        return mrc_fail(status,
                        "%s %s failed: %s too small for the %" PRIu64 "-byte message with tag %" PRIu64
                        ", which is still there",
                        what, info.peer, result->value ? "without `into` the limit is 1 GiB," : "`into` is",
                        result->size, result->tag);
    if (status == MRC_E_CANCELLED)
        return mrc_fail(status, "%s %s was cancelled", what, info.peer);
    if (status >= MRC_OK)
        return mrc_fail(status, "%s %s is %s", what, info.peer, status == MRC_PENDING ? "not done" : "done");
    return mrc_fail(status, "%s %s failed: %s", what, info.peer, mrc_strerror(status));
}

int mrc_explain(mrc_connection *connection, const struct mrc_result *result, const char **words) {
    MRC_REQUIRE(words);
    *words = mrc_last_error();
    MRC_REQUIRE_CONNECTION(connection);
    MRC_REQUIRE(result);
    mrc_worker_enter(connection->worker);
    int status = explain(connection, result);
    mrc_worker_leave(connection->worker);
    return status;
}
