/* Both ends of a TCP stream, or with -DTLS of a TLS 1.3 one, for c_tcp.py to load. The receiver reads
 * straight into place, and acknowledges each message with a byte. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

struct stream {
    int socket;
    void *session;
    uint8_t *memory;
    size_t working_set, size, offset;
};

#ifdef TLS
#include <openssl/ssl.h>

/* A fixed key spares a certificate. Records are sealed the same either way. */
static unsigned server_key(SSL *session, const char *identity, unsigned char *key, unsigned most) {
    (void)session, (void)identity, (void)most;
    memset(key, 1, 32);
    return 32;
}

static unsigned client_key(SSL *session, const char *hint, char *identity, unsigned identity_size,
                           unsigned char *key, unsigned most) {
    (void)hint;
    strncpy(identity, "benchmark", identity_size);
    return server_key(session, identity, key, most);
}

/* Records are read and written in batches: a system call for each halves the rate. */
static bool shake_hands(struct stream *stream, bool serving) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        return false;
    SSL_CTX_set_psk_server_callback(context, server_key);
    SSL_CTX_set_psk_client_callback(context, client_key);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, 256 << 10);
    SSL *session = stream->session = SSL_new(context);
    BIO *batch = BIO_new(BIO_f_buffer());
    if (!session || !batch || !BIO_set_write_buffer_size(batch, 256 << 10))
        return false;
    SSL_set_bio(session, BIO_new_socket(stream->socket, BIO_NOCLOSE),
                BIO_push(batch, BIO_new_socket(stream->socket, BIO_NOCLOSE)));
    return (serving ? SSL_accept(session) : SSL_connect(session)) == 1;
}

static bool put(struct stream *stream, const uint8_t *bytes, size_t size) {
    return SSL_write(stream->session, bytes, (int)size) > 0 && BIO_flush(SSL_get_wbio(stream->session)) > 0;
}

static ssize_t get(struct stream *stream, uint8_t *bytes, size_t most) {
    return SSL_read(stream->session, bytes, (int)most);
}
#else
static bool shake_hands(struct stream *stream, bool serving) {
    (void)stream, (void)serving;
    return true;
}

static bool put(struct stream *stream, const uint8_t *bytes, size_t size) {
    return send(stream->socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static ssize_t get(struct stream *stream, uint8_t *bytes, size_t most) {
    return recv(stream->socket, bytes, most, 0);
}
#endif

static uint8_t acknowledgements[4096];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The socket is connected and blocks. NULL if the handshake fails. */
struct stream *stream_open(int socket, bool serving, uint8_t *memory, size_t working_set, size_t size) {
    static struct stream stream; /* each end is a process */
    stream = (struct stream){socket, NULL, memory, working_set, size, 0};
    return shake_hands(&stream, serving) ? &stream : NULL;
}

/* Until the stream ends. */
void stream_receive(struct stream *stream) {
    for (size_t at = 0;; at %= stream->working_set) {
        ssize_t count = get(stream, stream->memory + at, stream->working_set - at);
        if (count <= 0)
            return;
        size_t whole = (at + (size_t)count) / stream->size - at / stream->size;
        if (whole > sizeof acknowledgements || (whole && !put(stream, acknowledgements, whole)))
            return;
        at += (size_t)count;
    }
}

/* Keeps `depth` messages in flight until the deadline, or until it has sent `most`, and then waits for those.
 * Notes when each completed, and returns how many did, or 0 if the stream broke. */
size_t stream_send(struct stream *stream, size_t depth, double deadline, double *completions, size_t most) {
    for (size_t sent = 0, completed = 0;;) {
        bool more = sent < most && (!completed || completions[completed - 1] < deadline);
        if (!more && completed == sent)
            return completed;
        if (more && sent - completed < depth) {
            if (!put(stream, stream->memory + stream->offset, stream->size))
                return 0;
            stream->offset = (stream->offset + stream->size) % stream->working_set;
            sent++;
            continue;
        }
        ssize_t count = get(stream, acknowledgements, sizeof acknowledgements);
        if (count <= 0 || (size_t)count > sent - completed)
            return 0;
        for (double time = now(); count; count--)
            completions[completed++] = time;
    }
}
