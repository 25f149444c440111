#include "os/guard.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct sigaction previous;
static atomic_bool installed;
static int install_error;
static _Thread_local sigjmp_buf *volatile escape;

static void handle(int number, siginfo_t *info, void *context) {
    if (escape)
        siglongjmp(*escape, 1);
    if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
    } else if (previous.sa_handler == SIG_DFL || info->si_code > 0) { /* a real fault cannot be ignored */
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void install(void) {
    /* Not deferred, so that leaving the handler by a jump needs no system call to restore the mask. */
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    install_error = sigaction(SIGBUS, &action, &previous) ? errno : 0;
    installed = !install_error;
}

int mrc_guard_install(void) {
    pthread_once(&once, install);
    return install_error;
}

static bool run_guarded(void (*work)(void *), void *argument) {
    sigjmp_buf here;
    if (sigsetjmp(here, 0)) {
        escape = NULL;
        return false;
    }
    escape = &here;
    work(argument);
    escape = NULL;
    return true;
}

bool mrc_guard_run(void (*work)(void *), void *argument) {
    if (installed)
        return run_guarded(work, argument);
    work(argument);
    return true;
}

struct copy {
    void *to;
    const void *from;
    size_t size;
};

static void run_copy(void *argument) {
    const struct copy *copy = argument;
    memcpy(copy->to, copy->from, copy->size);
}

bool mrc_guard_copy(void *to, const void *from, size_t size) {
    return mrc_guard_run(run_copy, &(struct copy){to, from, size});
}
