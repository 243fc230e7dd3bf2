#include "gateway/spelling.h"

#include <stdio.h>

typedef enum {
    PERCENT = 1 << 0,
    JSON = 1 << 1,
    HTML = 1 << 2,
    ANY_ESCAPE = PERCENT | JSON | HTML,
} Escapes;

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

/* For all but letters and digits, in the spellings that templates use. */
static size_t match_html(Str text, Str secret, size_t *used) {
    static const char *const named[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&apos;"};
    char spellings[3][16];
    uint32_t point = 0;
    if (is_alnum(secret.ptr[0]) || !(*used = utf8_decode(secret, &point)))
        return 0;
    snprintf(spellings[0], sizeof(spellings[0]), "&#%u;", point);
    snprintf(spellings[1], sizeof(spellings[1]), "&#%03u;", point);
    snprintf(spellings[2], sizeof(spellings[2]), "&#x%x;", point);
    size_t length = point < COUNT(named) && named[point] ? match_escape(text, named[point]) : 0;
    for (size_t i = 0; i < COUNT(spellings) && length == 0; i++)
        length = match_escape(text, spellings[i]);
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

/* Where a secret holds "%", "\" or "&" itself, those might not begin an escape. */
size_t spelling_match(Str text, const char *secret) {
    size_t longest = 0;
    for (Escapes escapes = strpbrk(secret, ESCAPE_STARTS) ? 0 : ANY_ESCAPE; escapes <= ANY_ESCAPE;
         escapes++) {
        size_t length = match_with(text, str_from(secret), escapes);
        longest = MAX(longest, length);
    }
    return longest;
}

bool is_in_word(Str text, size_t at) {
    if (text.ptr[at] == '\\')
        return at + 1 == text.len || text.ptr[at + 1] != '"';
    return is_alnum(text.ptr[at]) || str_has(STR("-_.+/~%"), text.ptr[at]);
}
