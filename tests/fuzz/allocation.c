/* The Makefile sends the library's allocations here, so that an input can make one fail. */
#include "rig.h"

enum {
    LARGEST_ALLOCATION = 16 << 20 /* a peer can offer a message of any size */
};

unsigned allocations_until_failure;

bool allocation_fails(size_t size) {
    return (allocations_until_failure && --allocations_until_failure == 0) || size > LARGEST_ALLOCATION;
}

void *fallible_malloc(size_t size) {
    return allocation_fails(size) ? NULL : malloc(size);
}

void *fallible_calloc(size_t count, size_t size) {
    return allocation_fails(count * size) ? NULL : calloc(count, size);
}
