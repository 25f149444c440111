/* Survives the SIGBUS that touching a mapped file gives once it is truncated or its file system is full. */
#ifndef MRC_OS_GUARD_H
#define MRC_OS_GUARD_H

#include "util/base.h"

/* 0 or an errno. Until then, the two below guard nothing and cost nothing. */
int mrc_guard_install(void);

/* Each is false if it was cut short. The work must hold no lock or memory of its own. */
bool mrc_guard_run(void (*work)(void *), void *argument);
bool mrc_guard_copy(void *to, const void *from, size_t size);

#endif
