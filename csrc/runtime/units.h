/* Quantities as people type them. The grammar is that of mrc/_util/units.py, and a test holds the two equal.
 */
#ifndef MRC_RUNTIME_UNITS_H
#define MRC_RUNTIME_UNITS_H

#include "runtime/text.h"

enum mrc_quantity {
    MRC_BYTES,
    MRC_BITS_PER_SECOND,
    MRC_SECONDS,
    MRC_NANOSECONDS /* what a bare number counts, too */
};

/* NULL, or else why the word is no such quantity. */
const char *mrc_parse_quantity(struct mrc_word word, enum mrc_quantity quantity, double *value);

/* Whether it is an IPv4 address in which some programs would read a number as octal or hexadecimal. */
bool mrc_is_ambiguous_ipv4(const char *host);

#endif
