#include "runtime/units.h"

#include <strings.h>

enum {
    LONGEST_UNIT = 16
};

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/* Among words that spaces part, in any letter case. */
static bool is_among(const char *unit, const char *words) {
    for (size_t size; *words; words += size + (words[size] != 0)) {
        size = strcspn(words, " ");
        if (size == strlen(unit) && strncasecmp(unit, words, size) == 0)
            return true;
    }
    return false;
}

static size_t number_size(struct mrc_word word) {
    size_t size = 0;
    while (size < word.size && (is_digit(word.text[size]) || word.text[size] == '.'))
        size++;
    if (size == word.size || (word.text[size] | ' ') != 'e')
        return size;
    size_t digits = size + 1;
    digits += digits < word.size && (word.text[digits] == '+' || word.text[digits] == '-');
    for (size_t end = digits; end < word.size && end < digits + 3 && is_digit(word.text[end]);)
        size = ++end;
    return size;
}

/* Takes K, M, G or T off the unit, and an i that makes it binary. */
static double take_prefix(const char **unit, double base) {
    static const char prefixes[] = "kmgt";
    const char *prefix = **unit ? strchr(prefixes, **unit | ' ') : NULL;
    double scale = 1;
    if (!prefix)
        return scale;
    bool is_binary = ((*unit)[1] | ' ') == 'i';
    *unit += 1 + is_binary;
    for (const char *step = prefixes; step <= prefix; step++)
        scale *= is_binary ? 1024 : base;
    return scale;
}

static const char *scale_size(const char *unit, double *value) {
    bool is_capital = *unit >= 'A' && *unit <= 'Z';
    const char *rest = unit;
    *value *= take_prefix(&rest, 1024);
    if ((is_capital && strcmp(rest, "b") == 0) || is_among(rest, "bit bits"))
        return "a small b means bits, and a size is in bytes, such as 1G or 1GB";
    return !*rest || is_among(rest, "b byte bytes") ? NULL : "it is not a size such as 4096, 64K or 1.5G";
}

static const char *scale_rate(const char *unit, double *value) {
    *value *= take_prefix(&unit, 1000);
    if (strcmp(unit, "B") == 0 || strcmp(unit, "BPS") == 0)
        return "it may mean bits or bytes; write 25Gb/s for bits, or 25GB/s for bytes";
    if (is_among(unit, "byte/s bytes/s") || (*unit == 'B' && is_among(unit, "b/s b/sec bps")))
        *value *= 8;
    else if (*unit && !is_among(unit, "b be bit bits b/s b/sec bps bit/s bits/s bit/sec bits/sec"))
        return "it is not a rate such as 500M, 25Gb/s or 12.5GB/s";
    return NULL;
}

static const char *scale_time(const char *unit, double per_second, double *value) {
    static const struct {
        const char *words;
        double nanoseconds;
    } units[] = {{"ns", 1},
                 {"us \xC2\xB5s \xCE\xBCs", 1e3},
                 {"ms", 1e6},
                 {"s sec secs second seconds", 1e9},
                 {"min mins minute minutes", 60e9},
                 {"h hr hour hours", 3600e9}};
    for (size_t index = 0; index < sizeof units / sizeof *units; index++)
        if (is_among(unit, units[index].words)) {
            *value = *value * units[index].nanoseconds / (1e9 / per_second);
            return NULL;
        }
    if (is_among(unit, "m"))
        return "m may mean minutes or milliseconds; write min or ms";
    return *unit ? "it is not a time such as 50us, 2.5ms or 3s" : NULL;
}

const char *mrc_parse_quantity(struct mrc_word word, enum mrc_quantity quantity, double *value) {
    char unit[LONGEST_UNIT];
    size_t size = number_size(word);
    if (memchr(word.text, ',', word.size))
        return "a comma may be a decimal point or part thousands; write 1.5 or 1500";
    if (!mrc_parse_real((struct mrc_word){word.text, size}, value) ||
        !mrc_word_copy(mrc_word_trim((struct mrc_word){word.text + size, word.size - size}), unit,
                       sizeof unit))
        return "it is not a number, with or without a unit";
    if (quantity == MRC_BYTES)
        return scale_size(unit, value);
    if (quantity == MRC_BITS_PER_SECOND)
        return scale_rate(unit, value);
    return scale_time(unit, quantity == MRC_SECONDS ? 1 : 1e9, value);
}

bool mrc_is_ambiguous_ipv4(const char *host) {
    bool has_other_base = false;
    for (const char *part = host; part; part = strchr(part, '.') ? strchr(part, '.') + 1 : NULL) {
        size_t size = strcspn(part, ".");
        bool is_hex = strncasecmp(part, "0x", 2) == 0;
        if (!size ||
            (is_hex ? 2 + strspn(part + 2, "0123456789abcdefABCDEF") : strspn(part, "0123456789")) < size)
            return false;
        has_other_base |= part[0] == '0' && size > 1;
    }
    return has_other_base;
}
