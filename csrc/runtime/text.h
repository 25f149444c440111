/* Words, numbers and addresses as people write them, whatever the locale. */
#ifndef MRC_RUNTIME_TEXT_H
#define MRC_RUNTIME_TEXT_H

#include "util/base.h"

/* Part of a string. */
struct mrc_word {
    const char *text;
    size_t size;
};

static inline struct mrc_word mrc_word_of(const char *text) {
    return (struct mrc_word){text, strlen(text)};
}

struct mrc_word mrc_word_trim(struct mrc_word word);

/* Takes the next word, trimmed, off a list with commas. False when there are no more; one may be empty. */
bool mrc_word_next(struct mrc_word *list, struct mrc_word *word);

/* Each is false if the word is no such thing. */
bool mrc_word_copy(struct mrc_word word, char *text, size_t size);
bool mrc_parse_count(struct mrc_word word, uint64_t *count);
bool mrc_parse_real(struct mrc_word word, double *real);
bool mrc_parse_ip(struct mrc_word word, struct mrc_address *address);

struct mrc_host_text {
    char text[MRC_HOST_SIZE];
};

struct mrc_host_text mrc_format_ip(const struct mrc_address *address);
struct mrc_host_text mrc_format_host(const struct mrc_address *address, uint16_t port);

/* With no more decimals than it needs. */
struct mrc_host_text mrc_format_seconds(uint64_t nanoseconds);

/* Adds to a string, as far as it fits. Returns whether all did. */
bool mrc_append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
