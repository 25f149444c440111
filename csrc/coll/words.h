/* The text of an error. */
#ifndef MRC_COLL_WORDS_H
#define MRC_COLL_WORDS_H

#include "util/base.h"

#include <mrc/group.h>

struct mrc_words {
    char text[MRC_GROUP_TEXT_SIZE];
};

/* Returns `status`. The old text may be among the arguments, and what does not fit is cut off. */
int mrc_say(struct mrc_words *words, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Copies someone else's text, with escapes for all but printable ASCII. */
void mrc_escape(char *to, size_t room, const void *from, size_t size);

#endif
