#include "runtime/json.h"

#include <inttypes.h>
#include <stdlib.h>

void mrc_json_begin(struct mrc_json *json) {
    *json = (struct mrc_json){0};
    json->file = open_memstream(&json->text, &json->size);
}

char *mrc_json_end(struct mrc_json *json) {
    bool failed = !json->file || ferror(json->file);
    if ((json->file && fclose(json->file) != 0) || failed) {
        free(json->text);
        return NULL;
    }
    return json->text;
}

static bool start_value(struct mrc_json *json, const char *name) {
    if (json->file && json->has_sibling)
        putc(',', json->file);
    if (json->file && name)
        fprintf(json->file, "\"%s\":", name);
    json->has_sibling = true;
    return json->file;
}

void mrc_json_open(struct mrc_json *json, const char *name, char bracket) {
    if (start_value(json, name))
        putc(bracket, json->file);
    json->has_sibling = false;
}

void mrc_json_close(struct mrc_json *json, char bracket) {
    if (json->file)
        putc(bracket, json->file);
    json->has_sibling = true;
}

void mrc_json_literal(struct mrc_json *json, const char *name, const char *literal) {
    if (start_value(json, name))
        fputs(literal, json->file);
}

void mrc_json_count(struct mrc_json *json, const char *name, uint64_t count) {
    if (start_value(json, name))
        fprintf(json->file, "%" PRIu64, count);
}

void mrc_json_seconds(struct mrc_json *json, const char *name, uint64_t nanoseconds) {
    if (start_value(json, name))
        fprintf(json->file, "%" PRIu64 ".%09" PRIu64, nanoseconds / MRC_SECOND, nanoseconds % MRC_SECOND);
}

/* The length of the UTF-8 character that starts here, or 0 if none does. */
static size_t character_size(const uint8_t *at) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t size = at[0] < 0x80   ? 1
                  : at[0] < 0xC0 ? 0
                  : at[0] < 0xE0 ? 2
                  : at[0] < 0xF0 ? 3
                  : at[0] < 0xF8 ? 4
                                 : 0;
    uint32_t point = at[0] & 0x7FU >> size;
    for (size_t index = 1; index < size; index++) {
        if ((at[index] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (at[index] & 0x3F);
    }
    return point < least[size] || point > 0x10FFFF || point >> 11 == 0xD800 >> 11 ? 0 : size;
}

void mrc_json_string(struct mrc_json *json, const char *name, const char *text) {
    if (!start_value(json, name))
        return;
    putc('"', json->file);
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        size_t size = character_size(at);
        if (size == 0 || *at < ' ' || *at == '"' || *at == '\\')
            fprintf(json->file, "\\u%04x", (size ? 0 : 0xDC00) + *at);
        else
            fwrite(at, 1, size, json->file);
        at += mrc_max(size, 1);
    }
    putc('"', json->file);
}
