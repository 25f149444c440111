#include "runtime/text.h"

#include "util/address.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_space(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

struct mrc_word mrc_word_trim(struct mrc_word word) {
    for (; word.size && is_space(word.text[0]); word.size--)
        word.text++;
    while (word.size && is_space(word.text[word.size - 1]))
        word.size--;
    return word;
}

bool mrc_word_next(struct mrc_word *list, struct mrc_word *word) {
    if (!list->text)
        return false;
    const char *comma = memchr(list->text, ',', list->size);
    size_t size = comma ? (size_t)(comma - list->text) : list->size;
    *word = mrc_word_trim((struct mrc_word){list->text, size});
    *list = comma ? (struct mrc_word){comma + 1, list->size - size - 1} : (struct mrc_word){0};
    return true;
}

bool mrc_word_copy(struct mrc_word word, char *text, size_t size) {
    if (word.size >= size)
        return false;
    memcpy(text, word.text, word.size);
    text[word.size] = 0;
    return true;
}

bool mrc_parse_count(struct mrc_word word, uint64_t *count) {
    *count = 0;
    for (size_t index = 0; index < word.size; index++) {
        unsigned digit = (unsigned)(word.text[index] - '0');
        if (digit > 9 || __builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, digit, count))
            return false;
    }
    return word.size > 0;
}

bool mrc_parse_real(struct mrc_word word, double *real) {
    char text[64], *end = text;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    if (mrc_word_copy(word, text, sizeof text))
        *real = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && !*end;
}

bool mrc_parse_ip(struct mrc_word word, struct mrc_address *address) {
    char text[INET6_ADDRSTRLEN];
    struct in_addr v4;
    if (word.size >= 2 && word.text[0] == '[' && word.text[word.size - 1] == ']')
        word = (struct mrc_word){word.text + 1, word.size - 2};
    if (!mrc_word_copy(word, text, sizeof text))
        return false;
    if (inet_pton(AF_INET, text, &v4) != 1)
        return inet_pton(AF_INET6, text, address) == 1;
    *address = mrc_address_from_v4(&v4);
    return true;
}

struct mrc_host_text mrc_format_ip(const struct mrc_address *address) {
    struct mrc_host_text ip;
    bool v4 = mrc_address_is_v4(address);
    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? 12 : 0), ip.text, sizeof ip.text);
    return ip;
}

struct mrc_host_text mrc_format_host(const struct mrc_address *address, uint16_t port) {
    struct mrc_host_text host = {""};
    mrc_append(host.text, sizeof host.text, mrc_address_is_v4(address) ? "%s:%u" : "[%s]:%u",
               mrc_format_ip(address).text, port);
    return host;
}

struct mrc_host_text mrc_format_seconds(uint64_t nanoseconds) {
    struct mrc_host_text seconds;
    int end = snprintf(seconds.text, sizeof seconds.text, "%" PRIu64 ".%09" PRIu64, nanoseconds / MRC_SECOND,
                       nanoseconds % MRC_SECOND);
    while (seconds.text[end - 1] == '0')
        end--;
    seconds.text[end - (seconds.text[end - 1] == '.')] = 0;
    return seconds;
}

bool mrc_append(char *text, size_t size, const char *format, ...) {
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): just started
    int added = vsnprintf(text + length, size - length, format, arguments);
    va_end(arguments);
    return (size_t)added < size - length;
}
