#include "coll/words.h"

#include <stdarg.h>
#include <stdio.h>

int mrc_say(struct mrc_words *words, int status, const char *format, ...) {
    struct mrc_words fresh;
    va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): just started
    vsnprintf(fresh.text, sizeof fresh.text, format, arguments);
    va_end(arguments);
    memcpy(words->text, fresh.text, strlen(fresh.text) + 1);
    return status;
}

void mrc_escape(char *to, size_t room, const void *from, size_t size) {
    size_t length = 0;
    for (const uint8_t *byte = from; size-- && length + sizeof "\\x00" <= room; byte++) {
        if (*byte >= ' ' && *byte <= '~')
            to[length++] = (char)*byte;
        else
            length += (size_t)snprintf(to + length, room - length, "\\x%02x", *byte);
    }
    to[length] = '\0';
}
