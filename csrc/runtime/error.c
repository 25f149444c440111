#include "runtime/error.h"

#include "os/guard.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char last_error[3072];

const char *mrc_strerror(int status) {
    static const char *const phrases[] = {[-MRC_OK] = "success",
                                          [-MRC_E_CLOSED] = "closed",
                                          [-MRC_E_MEMORY] = "out of memory",
                                          [-MRC_E_LIMIT] = "a limit is reached",
                                          [-MRC_E_ACCESS] = "remote access refused",
                                          [-MRC_E_TOO_SMALL] = "the buffer is too small",
                                          [-MRC_E_CANCELLED] = "cancelled",
                                          [-MRC_E_EXISTS] = "the name is taken",
                                          [-MRC_E_INVALID] = "invalid argument",
                                          [-MRC_E_FORKED] = "the endpoint belongs to the parent process",
                                          [-MRC_E_RANGE] = "out of range",
                                          [-MRC_E_CONNECT] = "cannot connect",
                                          [-MRC_E_PEER_LOST] = "the peer is lost",
                                          [-MRC_E_SYSTEM] = "a system call failed",
                                          [-MRC_E_CRYPTO] = "libcrypto is missing",
                                          [-MRC_E_FAULT] = "a buffer's pages are gone"};
    if (status == MRC_PENDING || status == MRC_READY)
        return status == MRC_PENDING ? "pending" : "ready";
    return status <= MRC_OK && status >= MRC_E_FAULT ? phrases[-status] : "unknown status";
}

const char *mrc_last_error(void) {
    return last_error;
}

const char *mrc_version(void) {
    return MRC_VERSION;
}

void mrc_free(void *memory) {
    free(memory);
}

int mrc_catch_bus_errors(void) {
    int error = mrc_guard_install();
    return error ? mrc_fail_errno(error, "install a SIGBUS handler") : MRC_OK;
}

int mrc_fail(int status, const char *format, ...) {
    char text[sizeof last_error];
    int error = errno;
    va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): just started
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    errno = error;
    return status;
}

int mrc_fail_errno(int error, const char *action) {
    errno = error;
    return mrc_fail(error == ENOMEM ? MRC_E_MEMORY : MRC_E_SYSTEM, "cannot %s: %s", action, strerror(error));
}

int mrc_fail_to(int status, const char *action) {
    return mrc_fail(status, "cannot %s: %s%s", action,
                    status == MRC_E_CLOSED ? "the endpoint is closed" : mrc_strerror(status),
                    status == MRC_E_FORKED ? "; open a new one after fork" : "");
}

struct mrc_quoted mrc_quote_bytes(const void *bytes, size_t size) {
    struct mrc_quoted quoted = {"'"};
    const uint8_t *at = bytes, *end = at + size;
    size_t length = 1;
    for (; at < end && length + sizeof "\\x00...'" < sizeof quoted.text; at++) {
        bool c1 = at[0] == 0xC2 && at + 1 < end && at[1] >= 0x80 && at[1] < 0xA0; /* in UTF-8 */
        at += c1;
        if (c1 || *at < ' ' || *at == 0x7F)
            length += (size_t)snprintf(quoted.text + length, sizeof quoted.text - length, "\\x%02x", *at);
        else
            quoted.text[length++] = (char)*at;
    }
    snprintf(quoted.text + length, sizeof quoted.text - length, at < end ? "...'" : "'");
    return quoted;
}
