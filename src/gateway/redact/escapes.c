#include "gateway/redact/escapes.h"

#include <stdio.h>

typedef enum {
    PERCENT = 1 << 0,
    JSON = 1 << 1,
    HTML = 1 << 2,
    ANY_ESCAPE = PERCENT | JSON | HTML,
} Escapes;

static const struct {
    char character;
    const char *escape;
} entities[] = {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&apos;"}};

static size_t match_escape(Str text, const char *escape) {
    Str wanted = str_from(escape);
    return str_equal_nocase(str_head(text, wanted.len), wanted) ? wanted.len : 0;
}

/* RFC 8259 §7. `*used` is how many bytes of the secret the escape stands for. */
static size_t match_json(Str text, Str secret, size_t *used) {
    char escape[16];
    uint32_t point = 0;
    if (text.len > 1 && text.ptr[1] == secret.ptr[0] && str_has(STR("\"\\/"), secret.ptr[0]))
        return 2;
    if (!(*used = utf8_decode(secret, &point)))
        return 0;
    if (point < 0x10000)
        snprintf(escape, sizeof(escape), "\\u%04x", point);
    else
        snprintf(escape, sizeof(escape), "\\u%04x\\u%04x", 0xd800 | ((point - 0x10000) >> 10 & 0x3ff),
                 0xdc00 | (point & 0x3ff));
    return match_escape(text, escape);
}

/* Matches the entities that template engines write, for any character but a letter or a digit. */
static size_t match_html(Str text, Str secret, size_t *used) {
    char escapes[3][16];
    uint32_t point = 0;
    if (is_alnum(secret.ptr[0]) || !(*used = utf8_decode(secret, &point)))
        return 0;
    snprintf(escapes[0], sizeof(escapes[0]), "&#%u;", point);
    snprintf(escapes[1], sizeof(escapes[1]), "&#%03u;", point);
    snprintf(escapes[2], sizeof(escapes[2]), "&#x%x;", point);
    size_t length = 0;
    FOR_EACH(entity, entities)
        if (entity->character == secret.ptr[0])
            length = match_escape(text, entity->escape);
    for (size_t i = 0; i < COUNT(escapes) && length == 0; i++)
        length = match_escape(text, escapes[i]);
    return length;
}

static size_t match_character(Str text, Str secret, Escapes escapes, size_t *used) {
    char escape[4];
    *used = 1;
    if (text.len == 0)
        return 0;
    if (text.ptr[0] == '\\' && escapes & JSON)
        return match_json(text, secret, used);
    if (text.ptr[0] == '&' && escapes & HTML)
        return match_html(text, secret, used);
    if (text.ptr[0] != '%' || !(escapes & PERCENT))
        return text.ptr[0] == secret.ptr[0] || (text.ptr[0] == '+' && secret.ptr[0] == ' ');
    snprintf(escape, sizeof(escape), "%%%02x", (uint8_t)secret.ptr[0]);
    return match_escape(text, escape);
}

static size_t match_with(Str text, Str secret, Escapes escapes) {
    size_t length = 0;
    for (size_t used; secret.len > 0; secret = str_skip(secret, used)) {
        size_t more = match_character(str_skip(text, length), secret, escapes, &used);
        if (more == 0)
            return 0;
        length += more;
    }
    return length;
}

/* If the secret itself has "%", "\" or "&", those may be literal, so each set of escapes is tried. */
size_t escaped_match(Str text, const char *secret) {
    size_t longest = 0;
    for (Escapes escapes = strpbrk(secret, ESCAPE_STARTS) ? 0 : ANY_ESCAPE; escapes <= ANY_ESCAPE;
         escapes++) {
        size_t length = match_with(text, str_from(secret), escapes);
        longest = MAX(longest, length);
    }
    return longest;
}

typedef struct {
    Str rest;
    bool is_cut; /* the text ended where more was wanted */
} Cursor;

static bool take_word(Cursor *cursor, Str word) {
    Str start = str_head(cursor->rest, word.len);
    if (!str_equal_nocase(start, str_head(word, start.len)))
        return false;
    cursor->is_cut |= start.len < word.len;
    if (start.len == word.len)
        cursor->rest = str_skip(cursor->rest, word.len);
    return start.len == word.len;
}

static bool take_number(Cursor *cursor, int base, size_t min_digits, size_t max_digits, uint32_t *ret) {
    size_t count = 0;
    for (*ret = 0; count < max_digits; count++) {
        int digit = count < cursor->rest.len ? hex_digit(cursor->rest.ptr[count]) : -1;
        cursor->is_cut |= count == cursor->rest.len;
        if (digit < 0 || digit >= base)
            break;
        *ret = *ret * (uint32_t)base + (uint32_t)digit;
    }
    cursor->rest = str_skip(cursor->rest, count);
    return count >= min_digits;
}

static bool take_json_unit(Cursor *cursor, uint32_t *ret) {
    return take_word(cursor, STR("u")) && take_number(cursor, 16, 4, 4, ret);
}

static bool take_json(Cursor *cursor, uint32_t *point) {
    uint32_t low;
    if (!take_json_unit(cursor, point))
        return false;
    if (*point < 0xd800 || *point > 0xdfff)
        return true;
    if (*point >= 0xdc00 || !take_json_unit(cursor, &low) || low < 0xdc00 || low > 0xdfff)
        return false;
    *point = 0x10000 + ((*point & 0x3ff) << 10 | (low & 0x3ff));
    return true;
}

static bool take_html(Cursor *cursor, uint32_t *point) {
    FOR_EACH(entity, entities) {
        if (take_word(cursor, str_skip(str_from(entity->escape), 1))) {
            *point = (uint8_t)entity->character;
            return true;
        }
    }
    return take_word(cursor, STR("#")) &&
           take_number(cursor, take_word(cursor, STR("x")) ? 16 : 10, 1, 7, point) &&
           take_word(cursor, STR(";")) && *point <= 0x10ffff;
}

Escape escape_read(char first, Str rest) {
    static const uint8_t utf8_leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    Cursor cursor = {rest};
    uint32_t point;
    if (!(first == '%'    ? take_number(&cursor, 16, 2, 2, &point)
          : first == '\\' ? take_json(&cursor, &point)
                          : first == '&' && take_html(&cursor, &point)))
        return (Escape){.is_cut = cursor.is_cut};

    Escape escape = {.length = rest.len - cursor.rest.len};
    escape.n_bytes = first == '%' || point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = escape.n_bytes - 1; i > 0; i--, point >>= 6)
        escape.bytes[i] = (char)(0x80 | (point & 0x3f));
    escape.bytes[0] = (char)(utf8_leads[escape.n_bytes] | point);
    return escape;
}

bool is_in_word(Str text, size_t at) {
    if (text.ptr[at] == '\\')
        return at + 1 == text.len || text.ptr[at + 1] != '"';
    return is_alnum(text.ptr[at]) || str_has(STR("-_.+/~%"), text.ptr[at]);
}
