#include "runtime/json.h"

#include <stdlib.h>

enum {
    MAX_DEPTH = 16
};

static bool take(struct mrc_word *text, const char *literal) {
    size_t size = strlen(literal);
    *text = mrc_word_trim(*text);
    if (text->size < size || memcmp(text->text, literal, size) != 0)
        return false;
    *text = (struct mrc_word){text->text + size, text->size - size};
    return true;
}

/* Takes a string, a number or a keyword. */
static bool take_scalar(struct mrc_word *text) {
    if (take(text, "true") || take(text, "false") || take(text, "null"))
        return true;
    size_t size = 0;
    if (text->size && text->text[0] == '"') {
        for (size = 1; size < text->size && text->text[size] != '"'; size++)
            size += text->text[size] == '\\';
        if (size++ >= text->size)
            return false;
    } else {
        while (size < text->size && text->text[size] && strchr("+-.0123456789Ee", text->text[size]))
            size++;
    }
    *text = (struct mrc_word){text->text + size, text->size - size};
    return size > 0;
}

/* Takes any value. If it is an object, sets `found` to its member with the quoted `name`. */
// NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH
static bool take_value(struct mrc_word *text, unsigned depth, const char *name, struct mrc_word *found) {
    bool object = take(text, "{");
    if (!object && !take(text, "["))
        return take_scalar(text);
    if (take(text, object ? "}" : "]"))
        return true;
    do {
        struct mrc_word key = *text = mrc_word_trim(*text);
        if (object && !(key.size && key.text[0] == '"' && take_scalar(text) && take(text, ":")))
            return false;
        const char *value = (*text = mrc_word_trim(*text)).text;
        if (depth == MAX_DEPTH || !take_value(text, depth + 1, NULL, NULL))
            return false;
        if (object && name && take(&key, name))
            *found = (struct mrc_word){value, (size_t)(text->text - value)};
    } while (take(text, ","));
    return take(text, object ? "}" : "]");
}

bool mrc_json_is_object(struct mrc_word text) {
    text = mrc_word_trim(text);
    return text.size && text.text[0] == '{' && take_value(&text, 0, NULL, NULL) && text.size == 0;
}

struct mrc_word mrc_json_find(struct mrc_word object, const char *name) {
    struct mrc_word found = {"", 0};
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", name);
    take_value(&object, 0, quoted, &found);
    return found;
}

/* Takes the four digits of an escape. */
static bool take_unit(const char **at, const char *end, uint32_t *unit) {
    char digits[5] = "", *rest;
    if (end - *at < 4)
        return false;
    *unit = (uint32_t)strtoul(memcpy(digits, *at, 4), &rest, 16);
    *at += 4;
    return rest == digits + 4 && *unit <= UINT16_MAX;
}

/* Writes what follows a backslash as UTF-8. Returns how many bytes that makes, or 0 if it is no escape. */
static size_t unescape(const char **at, const char *end, uint8_t *bytes) {
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *simple = memchr(escapes, **at, sizeof escapes - 1);
    uint32_t point, low;
    if (*(*at)++ != 'u') {
        bytes[0] = simple ? (uint8_t)meanings[simple - escapes] : 0;
        return simple != NULL;
    }
    if (!take_unit(at, end, &point))
        return 0;
    if (point >> 10 == 0xD800 >> 10 && end - *at >= 6 && memcmp(*at, "\\u", 2) == 0) {
        *at += 2;
        if (!take_unit(at, end, &low))
            return 0;
        point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
    }
    if (point < 0x80 || point >> 7 == 0xDC80 >> 7) {
        bytes[0] = (uint8_t)point;
        return 1;
    }
    size_t size = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t index = size - 1; index > 0; index--, point >>= 6)
        bytes[index] = (uint8_t)(0x80 | (point & 0x3F));
    bytes[0] = (uint8_t)(0xFF00 >> size | point);
    return size;
}

bool mrc_json_read_string(struct mrc_word value, char *text, size_t size) {
    if (value.size < 2 || value.text[0] != '"')
        return false;
    size_t length = 0;
    for (const char *at = value.text + 1, *end = value.text + value.size - 1; at < end;) {
        uint8_t bytes[4] = {(uint8_t)*at++};
        size_t count = bytes[0] == '\\' ? unescape(&at, end, bytes) : 1;
        if (count == 0 || bytes[0] == 0 || length + count >= size)
            return false;
        memcpy(text + length, bytes, count);
        length += count;
    }
    text[length] = 0;
    return true;
}
