#include "runtime/address.h"

#include "os/udp.h"
#include "runtime/error.h"
#include "runtime/selection.h"
#include "runtime/text.h"
#include "util/address.h"

#include <net/if.h>
#include <netdb.h>
#include <stdlib.h>

enum {
    INSTANCE_DIGITS = 16
};

struct place {
    char host[NI_MAXHOST];
    char zone[MRC_INTERFACE_SIZE]; /* what follows the % of a link-local address */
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
    char *zone = strchr(place->host, ':') ? strchr(place->host, '%') : NULL;
    if (!mrc_word_copy(mrc_word_of(zone ? zone + 1 : ""), place->zone, sizeof place->zone))
        return mrc_fail(MRC_E_INVALID, "the zone of %s is too long for an interface",
                        mrc_quote(address).text);
    if (zone)
        *zone = 0;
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

static void add(struct mrc_dial_plan *plan, struct mrc_address address, uint32_t zone, uint16_t port) {
    /* Linux takes the unspecified address to mean this host. */
    if (mrc_address_is_zero(&address))
        address.bytes[15] = 1;
    else if (mrc_address_is_v4(&address) && mrc_get32(address.bytes + 12) == 0)
        mrc_put32(address.bytes + 12, INADDR_LOOPBACK);
    struct mrc_target target = {
        .route = {.remote = address, .device = mrc_address_is_link_local(&address) ? zone : 0}, .port = port};
    for (size_t index = 0; index < plan->count; index++)
        if (memcmp(&plan->targets[index].route, &target.route, sizeof target.route) == 0 &&
            plan->targets[index].port == port)
            return;
    if (mrc_address_is_usable(&address) && plan->count < sizeof plan->targets / sizeof *plan->targets)
        plan->targets[plan->count++] = target;
}

static int compare(const void *first, const void *second) {
    const struct mrc_address *a = &((const struct mrc_target *)first)->route.remote;
    const struct mrc_address *b = &((const struct mrc_target *)second)->route.remote;
    int families = mrc_address_is_v4(b) - mrc_address_is_v4(a);
    return families ? families : memcmp(a, b, sizeof *a);
}

static int look_up(struct mrc_dial_plan *plan, const struct place *place) {
    struct addrinfo *found;
    struct mrc_address address;
    size_t first = plan->count;
    int error = getaddrinfo(place->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);
    if (error)
        return mrc_fail(MRC_E_CONNECT, "cannot resolve %s: %s", mrc_quote(place->host).text,
                        gai_strerror(error));
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        if (mrc_socket_address_get(each->ai_addr, &address, NULL))
            add(plan, address,
                each->ai_family == AF_INET6 ? ((const struct sockaddr_in6 *)each->ai_addr)->sin6_scope_id : 0,
                place->port);
    freeaddrinfo(found);
    qsort(plan->targets + first, plan->count - first, sizeof *plan->targets, compare);
    return MRC_OK;
}

/* An instance tells the right peer from its namesakes on other links, so then every link can be tried. */
static int add_numbers(struct mrc_dial_plan *plan, const struct place *place, struct mrc_address numbers) {
    uint64_t zone = place->zone[0] ? if_nametoindex(place->zone) : 0;
    if (place->zone[0] && !zone && (!mrc_parse_count(mrc_word_of(place->zone), &zone) || zone > INT32_MAX))
        return mrc_fail_no_interface(place->zone);
    if (mrc_address_is_link_local(&numbers) && !zone && !plan->instance)
        return mrc_fail(MRC_E_INVALID, "the link-local address %s needs its interface, as in [%s%%eth0]:%u",
                        place->host, place->host, place->port);
    add(plan, numbers, (uint32_t)zone, place->port);
    return MRC_OK;
}

int mrc_targets_resolve(struct mrc_dial_plan *plan, char *written, const char *address) {
    struct mrc_word places;
    struct mrc_address numbers;
    struct place place = {0};
    int status = MRC_OK;
    *plan = (struct mrc_dial_plan){0};
    written[0] = 0;
    if (mrc_check_address(address) < MRC_OK || read_instance(address, &places, &plan->instance) != MRC_OK)
        return MRC_E_INVALID;
    for (struct mrc_word word;
         status == MRC_OK && mrc_word_next(&places, &word) && read_place(word, address, &place) == MRC_OK;) {
        mrc_append(written, MRC_ADDRESS_SIZE, strchr(place.host, ':') ? "%s[%s%s%s]:%u" : "%s%s%s%s:%u",
                   written[0] ? ", " : "", place.host, place.zone[0] ? "%" : "", place.zone, place.port);
        status = mrc_parse_ip(mrc_word_of(place.host), &numbers) ? add_numbers(plan, &place, numbers)
                                                                 : look_up(plan, &place);
    }
    if (status != MRC_OK || plan->count)
        return status;
    return mrc_fail(MRC_E_CONNECT, "cannot connect to %s: it is a multicast or reserved address%s", written,
                    written[0] == '[' && !strchr(address, '[') ? "; with a port, write [address]:port" : "");
}
