#include "runtime/address.h"

#include "os/udp.h"
#include "runtime/error.h"
#include "runtime/text.h"
#include "util/address.h"

#include <netdb.h>
#include <stdlib.h>

enum {
    INSTANCE_DIGITS = 16
};

struct place {
    char host[NI_MAXHOST];
    uint16_t port;
};

/* False if it is none of "host", "host:port", "[host]", "[host]:port" and a bare IPv6 address. */
static bool split(struct mrc_word word, struct mrc_word *host, uint64_t *port) {
    const char *end = word.text + word.size, *rest = memchr(word.text, ':', word.size);
    *port = MRC_DEFAULT_PORT;
    if (word.size && word.text[0] == '[') {
        if (!(rest = memchr(word.text, ']', word.size)))
            return false;
        *host = (struct mrc_word){word.text + 1, (size_t)(rest++ - word.text - 1)};
    } else {
        rest = rest && rest == memrchr(word.text, ':', word.size) ? rest : end;
        *host = (struct mrc_word){word.text, (size_t)(rest - word.text)};
    }
    return rest == end ||
           (*rest == ':' && mrc_parse_count((struct mrc_word){rest + 1, (size_t)(end - rest - 1)}, port));
}

static int read_place(struct mrc_word word, const char *address, struct place *place) {
    struct mrc_word host;
    uint64_t port;
    bool printable = true;
    for (size_t index = 0; index < word.size; index++)
        printable &= (uint8_t)word.text[index] >= ' ' && word.text[index] != 0x7F;
    if (!printable || !split(word, &host, &port) || !mrc_word_copy(host, place->host, sizeof place->host))
        return mrc_fail(MRC_E_INVALID, "%s is not an address such as \"host:4971\" or \"[fd00::2]:4971\"",
                        mrc_quote_bytes(word.text, word.size).text);
    if (!host.size)
        return mrc_fail(MRC_E_INVALID, "the address %s names no host", mrc_quote(address).text);
    if (port == 0 || port > UINT16_MAX)
        return mrc_fail(MRC_E_INVALID, "the port of %s is %llu; allowed: 1 to 65535", mrc_quote(address).text,
                        (unsigned long long)port);
    place->port = (uint16_t)port;
    return MRC_OK;
}

/* Sets `places` to what comes before the instance. */
static int read_instance(const char *address, struct mrc_word *places, uint64_t *instance) {
    *places = (struct mrc_word){address, strcspn(address, "#")};
    *instance = 0;
    if (!address[places->size])
        return MRC_OK;
    struct mrc_word digits = mrc_word_trim(mrc_word_of(address + places->size + 1));
    if (digits.size != INSTANCE_DIGITS || strspn(digits.text, "0123456789abcdefABCDEF") != INSTANCE_DIGITS)
        return mrc_fail(MRC_E_INVALID,
                        "the address %s is damaged: 16 hexadecimal digits should follow its \"#\"",
                        mrc_quote(address).text);
    *instance = strtoull(digits.text, NULL, 16);
    return MRC_OK;
}

int mrc_check_address(const char *address) {
    MRC_REQUIRE(address);
    struct mrc_word places;
    struct place place;
    bool has_name = false;
    if (read_instance(address, &places, &(uint64_t){0}) != MRC_OK)
        return MRC_E_INVALID;
    for (struct mrc_word word; mrc_word_next(&places, &word);) {
        if (read_place(word, address, &place) != MRC_OK)
            return MRC_E_INVALID;
        has_name |= !mrc_parse_ip(mrc_word_of(place.host), &(struct mrc_address){0});
    }
    return has_name ? MRC_PENDING : MRC_OK;
}

static void add(struct mrc_targets *targets, const struct mrc_address *address, uint16_t port) {
    if (targets->count < MRC_MAX_TARGETS) {
        targets->addresses[targets->count] = *address;
        targets->ports[targets->count++] = port;
    }
}

static int compare(const void *a, const void *b) {
    int families = mrc_address_is_v4(b) - mrc_address_is_v4(a);
    return families ? families : memcmp(a, b, sizeof(struct mrc_address));
}

static int look_up(struct mrc_targets *targets, const struct place *place) {
    struct addrinfo *found;
    struct mrc_address address;
    size_t first = targets->count;
    int error = getaddrinfo(place->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    if (error)
        return mrc_fail(MRC_E_CONNECT, "cannot resolve %s: %s", mrc_quote(place->host).text,
                        gai_strerror(error));
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        if (mrc_socket_address_get(each->ai_addr, &address, NULL))
            add(targets, &address, place->port);
    freeaddrinfo(found);
    qsort(targets->addresses + first, targets->count - first, sizeof address, compare);
    return MRC_OK;
}

int mrc_targets_resolve(struct mrc_targets *targets, const char *address) {
    struct mrc_word places;
    struct mrc_address numbers;
    struct place place;
    *targets = (struct mrc_targets){0};
    if (mrc_check_address(address) < MRC_OK || read_instance(address, &places, &targets->instance) != MRC_OK)
        return MRC_E_INVALID;
    for (struct mrc_word word;
         mrc_word_next(&places, &word) && read_place(word, address, &place) == MRC_OK;) {
        mrc_append(targets->written, sizeof targets->written,
                   strchr(place.host, ':') ? "%s[%s]:%u" : "%s%s:%u", targets->written[0] ? ", " : "",
                   place.host, place.port);
        if (mrc_parse_ip(mrc_word_of(place.host), &numbers))
            add(targets, &numbers, place.port);
        else if (look_up(targets, &place) != MRC_OK)
            return MRC_E_CONNECT;
    }
    size_t all = targets->count;
    targets->count = 0;
    for (size_t index = 0; index < all; index++)
        if (mrc_address_is_usable(&targets->addresses[index]))
            add(targets, &targets->addresses[index], targets->ports[index]);
    if (targets->count)
        return MRC_OK;
    return mrc_fail(MRC_E_CONNECT,
                    "cannot connect to %s: it is an unspecified, multicast or IPv6 link-local address",
                    mrc_format_ip(targets->addresses).text);
}
