/* Copies that go round the caches. Each is false if the application's pages are gone. */
#ifndef MRC_OS_STREAM_H
#define MRC_OS_STREAM_H

#include "wire/shared.h"

/* As `stream` and `fill` of a struct mrc_sharing. */
bool mrc_stream(void *to, const void *from, size_t size);
bool mrc_stream_if_quicker(struct mrc_fill_costs *costs, void *to, const void *from, size_t size);

#endif
