/* The little JSON that the control socket needs: writing into memory, and reading a flat object. */
#ifndef MRC_RUNTIME_JSON_H
#define MRC_RUNTIME_JSON_H

#include "runtime/text.h"
#include <stdio.h>

struct mrc_json {
    FILE *file; /* NULL if out of memory; then nothing is written */
    char *text;
    size_t size;
    bool has_sibling;
};

void mrc_json_begin(struct mrc_json *json);

/* Gives the text, for `free`, or NULL if memory ran out. */
char *mrc_json_end(struct mrc_json *json);

/* Each writes a member, or with a NULL name an element. */
void mrc_json_open(struct mrc_json *json, const char *name, char bracket);
void mrc_json_count(struct mrc_json *json, const char *name, uint64_t count);
void mrc_json_seconds(struct mrc_json *json, const char *name, uint64_t nanoseconds);
void mrc_json_literal(struct mrc_json *json, const char *name, const char *literal);

/* Bytes that are not UTF-8 become the lone surrogates that Python's file names have. */
void mrc_json_string(struct mrc_json *json, const char *name, const char *text);

void mrc_json_close(struct mrc_json *json, char bracket);

bool mrc_json_is_object(struct mrc_word text);

/* The text of the last member of that name, in what is known to be an object; or an empty word. */
struct mrc_word mrc_json_find(struct mrc_word object, const char *name);

/* False unless the value is a string that fits, and holds no NUL. */
bool mrc_json_read_string(struct mrc_word value, char *text, size_t size);

#endif
