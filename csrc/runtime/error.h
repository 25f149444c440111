/* The words for a call that fails. */
#ifndef MRC_RUNTIME_ERROR_H
#define MRC_RUNTIME_ERROR_H

#include "util/base.h"

/* Sets this thread's mrc_last_error, whose old text may be among the arguments. Returns `status`. */
int mrc_fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "cannot ACTION: " and the words for an errno, which it also sets. */
int mrc_fail_errno(int error, const char *action);

/* For a status that means the same whatever the call. */
int mrc_fail_to(int status, const char *action);

struct mrc_quoted {
    char text[272];
};

/* Someone's text in quotes, cut short if long, and with control characters as escapes. */
struct mrc_quoted mrc_quote_bytes(const void *bytes, size_t size);

static inline struct mrc_quoted mrc_quote(const char *text) {
    return mrc_quote_bytes(text, strlen(text));
}

/* The same without the quotes, for a name in a list. */
static inline struct mrc_quoted mrc_escape(const char *text) {
    struct mrc_quoted escaped = mrc_quote(text);
    size_t size = strlen(escaped.text) - 2;
    memmove(escaped.text, escaped.text + 1, size);
    escaped.text[size] = 0;
    return escaped;
}

/* Returns from a call whose required argument is NULL. */
#define MRC_REQUIRE(argument)                                                                                \
    do {                                                                                                     \
        if (!(argument))                                                                                     \
            return mrc_fail(MRC_E_INVALID, "%s: %s is NULL", __func__, #argument);                           \
    } while (0)

#endif
