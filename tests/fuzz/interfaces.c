/* Any list of interfaces, on a host whose netlink answers are well framed and say anything. It opens no
 * socket. */
#include "os/netlink.h"
#include "rig.h"
#include "runtime/error.h"
#include "runtime/selection.h"

#include <unistd.h>

static const char *const words[] = {"eth",   "eth1",   "eth10",    "lo",        "bond",    "tun", "vrf",
                                    "dummy", "bridge", "0",        "1",         ",",       ",",   ",",
                                    "^",     "=",      "*",        "[",         "]",       " ",   "/",
                                    "/8",    "/129",   "10.0.0.1", "127.0.0.1", "fd00::1", "::",  "%"};

static size_t take_text(char *text, size_t capacity, unsigned most_words) {
    size_t size = 0;
    for (uint64_t left = 1 + take(1) % most_words; left && size + 16 < capacity; left--) {
        uint64_t choice = take(1);
        if (choice >= 224)
            text[size++] = (char)mrc_max(take(1), 1); /* it comes from a C string */
        else
            size = (size_t)(stpcpy(text + size, words[choice % COUNT(words)]) - text);
    }
    return size;
}

static size_t take_attributes(uint8_t *data, size_t capacity, unsigned depth) {
    static const unsigned short types[] = {IFLA_IFNAME,   IFLA_IFNAME, IFLA_LINKINFO, IFLA_INFO_KIND,
                                           IFLA_MTU,      IFLA_MASTER, IFLA_LINK,     IFA_LOCAL,
                                           RTA_MULTIPATH, RTA_PREFSRC, RTA_VIA};
    size_t used = 0;
    for (uint64_t left = take(1) % 6; left && used + 128 < capacity; left--) {
        struct rtattr *attribute = (void *)(data + used);
        uint8_t *value = RTA_DATA(attribute);
        uint64_t choice = take(1), size = choice % 4 == 1 ? 4 : choice / 4 % 20;
        if (choice % 4 == 0)
            size = take_text((char *)value, 64, 2);
        else if (choice % 4 == 2 && depth < 2)
            size = take_attributes(value, capacity - used - RTA_LENGTH(0), depth + 1);
        else
            for (size_t at = 0; at < size; at += 4)
                value[at] = (uint8_t)(take(1) % 32);
        *attribute = (struct rtattr){(unsigned short)RTA_LENGTH(size), types[take(1) % COUNT(types)]};
        used += RTA_SPACE(size);
    }
    return used;
}

int __wrap_mrc_netlink_open(void) {
    return dup(STDERR_FILENO);
}

/* Each message has an allocation of its exact size. */
int __wrap_mrc_netlink_ask(int netlink, struct mrc_netlink_request *request, mrc_netlink_visitor *visit,
                           void *owner) {
    (void)netlink;
    size_t fixed = NLMSG_ALIGN(request->header.nlmsg_len);
    for (uint64_t left = take(1) % 6; left; left--) {
        _Alignas(struct nlmsghdr) uint8_t buffer[1024] = {0};
        uint8_t *header = NLMSG_DATA(buffer);
        header[1] = (uint8_t)take(1);
        header[2] = (uint8_t)take(1);
        header[4] = take(1) % 8; /* a device's index */
        header[8] = fixed > NLMSG_LENGTH(8) ? (uint8_t)take(1) : 0;
        size_t size = fixed + take_attributes(buffer + fixed, sizeof buffer - fixed, 0);
        struct nlmsghdr *message = memcpy(malloc(size), buffer, size);
        message->nlmsg_len = (uint32_t)size;
        visit(owner, message);
        free(message);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct mrc_selection selection;
    char buffer[1024];
    input_start(data, size);
    uint64_t choice = take(1);
    size_t length = take_text(buffer, sizeof buffer, choice >= 240 ? 255 : 6);
    char *list = memcpy(malloc(length), buffer, length);
    int status = mrc_selection_parse(&selection, (struct mrc_word){list, length}, choice & 1);
    CHECK(status == MRC_OK || status == MRC_E_INVALID);
    CHECK(status != MRC_OK || (selection.count >= 1 && selection.count <= MRC_MAX_SELECTORS));
    for (size_t index = 0; status == MRC_OK && index < selection.count; index++)
        CHECK(selection.entries[index].matched || selection.entries[index].excludes);
    for (const char *at = mrc_last_error(); status != MRC_OK && *at; at++)
        CHECK((uint8_t)*at >= ' ' && *at != 0x7F);
    free(list);
    return 0;
}
