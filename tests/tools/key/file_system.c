/* Preloaded, it makes the file system behave as the variable FILE_SYSTEM says, and says when it has. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int acts(const char *kind) {
    return strcmp(getenv("FILE_SYSTEM"), kind) == 0 && write(2, kind, strlen(kind)) > 0;
}

static int fail(int error) {
    errno = error;
    return -1;
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    if (acts("no-links"))
        return fail(EPERM);
    int result = (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
    return acts("lost-reply") ? fail(EEXIST) : result;
}

/* Slow, so that every racer finds no key, and some find an empty file. */
ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    usleep(100000);
    return acts("full") ? fail(ENOSPC) : syscall(SYS_writev, descriptor, parts, count);
}
