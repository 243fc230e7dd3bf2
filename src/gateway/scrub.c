#include "gateway/scrub.h"

#include <stdio.h>

#include "base/alloc.h"

#define ESCAPE_STARTS "%\\&"

/* What a match returns, beside a length. */
enum {
    NO_MATCH = 0,
    CUT_SHORT = -1,
};

typedef enum {
    PERCENT = 1 << 0,
    JSON = 1 << 1,
    HTML = 1 << 2,
    ANY_ESCAPE = PERCENT | JSON | HTML,
} Escapes;

static void mark(Needles *needles, char first, char second) {
    unsigned pair = (unsigned)(uint8_t)first << 8 | (uint8_t)second;
    needles->pairs[pair / 8] |= (uint8_t)(1U << pair % 8);
}

static bool is_marked(const Needles *needles, const char *bytes) {
    unsigned pair = (unsigned)(uint8_t)bytes[0] << 8 | (uint8_t)bytes[1];
    return needles->pairs[pair / 8] >> pair % 8 & 1;
}

void needles_add(Needles *needles, Str secret, Str stand_in) {
    secret = str_trim(secret); /* as a header's value is */
    for (size_t i = 0; i < needles->count; i++)
        if (str_equal(str_from(needles->needles[i].secret), secret))
            return;
    if (secret.len < 2)
        return;
    *APPEND(needles->needles, needles->count) = (Needle){str_dup(secret), str_dup(stand_in)};
    needles->reach = MAX(needles->reach, secret.len * strlen("\\u0000"));

    char first = secret.ptr[0];
    const char seconds[] = {secret.ptr[1], '%', '\\', '&', (char)(secret.ptr[1] == ' ' ? '+' : '%')};
    FOR_EACH(second, seconds)
        mark(needles, first, *second);
    mark(needles, '%', "0123456789abcdef"[(uint8_t)first >> 4]);
    mark(needles, '%', "0123456789ABCDEF"[(uint8_t)first >> 4]);
    mark(needles, '\\', 'u');
    mark(needles, '\\', first);
    for (const char *second = "#aglq"; *second && !is_alnum(first); second++)
        mark(needles, '&', *second);
}

void needles_free(Needles *needles) {
    for (size_t i = 0; i < needles->count; i++) {
        free_wiped(needles->needles[i].secret);
        free(needles->needles[i].stand_in);
    }
    free(TAKE(needles->needles));
    needles->count = 0;
}

static int match_escape(Str text, const char *escape) {
    Str wanted = str_from(escape);
    if (!str_equal_nocase(str_head(text, wanted.len), str_head(wanted, text.len)))
        return NO_MATCH;
    return text.len < wanted.len ? CUT_SHORT : (int)wanted.len;
}

/* RFC 8259 §7. `*used` is how many bytes of the secret the escape stands for. */
static int match_json(Str text, Str secret, size_t *used) {
    char escape[16];
    uint32_t point = 0;
    if (text.len > 1 && text.ptr[1] == secret.ptr[0] && str_has(STR("\"\\/"), secret.ptr[0]))
        return 2;
    if (!(*used = utf8_decode(secret, &point)))
        return NO_MATCH;
    if (point < 0x10000)
        snprintf(escape, sizeof(escape), "\\u%04x", point);
    else
        snprintf(escape, sizeof(escape), "\\u%04x\\u%04x", 0xd800 | ((point - 0x10000) >> 10 & 0x3ff),
                 0xdc00 | (point & 0x3ff));
    return match_escape(text, escape);
}

/* For all but letters and digits, in the spellings that templates use. */
static int match_html(Str text, Str secret, size_t *used) {
    static const char *const named[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&apos;"};
    char spellings[3][16];
    uint32_t point = 0;
    if (is_alnum(secret.ptr[0]) || !(*used = utf8_decode(secret, &point)))
        return NO_MATCH;
    snprintf(spellings[0], sizeof(spellings[0]), "&#%u;", point);
    snprintf(spellings[1], sizeof(spellings[1]), "&#%03u;", point);
    snprintf(spellings[2], sizeof(spellings[2]), "&#x%x;", point);
    int length = point < COUNT(named) && named[point] ? match_escape(text, named[point]) : NO_MATCH;
    for (size_t i = 0; i < COUNT(spellings) && length == NO_MATCH; i++)
        length = match_escape(text, spellings[i]);
    return length;
}

static int match_character(Str text, Str secret, Escapes escapes, size_t *used) {
    char escape[4];
    *used = 1;
    if (text.len == 0)
        return CUT_SHORT;
    if (text.ptr[0] == '\\' && escapes & JSON)
        return match_json(text, secret, used);
    if (text.ptr[0] == '&' && escapes & HTML)
        return match_html(text, secret, used);
    if (text.ptr[0] != '%' || !(escapes & PERCENT))
        return text.ptr[0] == secret.ptr[0] || (text.ptr[0] == '+' && secret.ptr[0] == ' ');
    snprintf(escape, sizeof(escape), "%%%02x", (uint8_t)secret.ptr[0]);
    return match_escape(text, escape);
}

static int match_with(Str text, Str secret, Escapes escapes) {
    int length = 0;
    for (size_t used; secret.len > 0; secret = str_skip(secret, used)) {
        int more = match_character(str_skip(text, (size_t)length), secret, escapes, &used);
        if (more <= 0)
            return more;
        length += more;
    }
    return length;
}

/* The longest, so that no tail of a secret is left behind. Where a secret holds "%", "\" or "&" itself, those
 * might not begin an escape. */
static int match(const Needles *needles, Str text, bool is_last, const Needle **ret) {
    int longest = NO_MATCH;
    FOR_EACH_OF(needle, needles->needles, needles->count) {
        if (text.ptr[0] != needle->secret[0] && !str_has(STR(ESCAPE_STARTS), text.ptr[0]))
            continue;
        for (Escapes escapes = strpbrk(needle->secret, ESCAPE_STARTS) ? 0 : ANY_ESCAPE; escapes <= ANY_ESCAPE;
             escapes++) {
            int length = match_with(text, str_from(needle->secret), escapes);
            if (length == CUT_SHORT && !is_last)
                return CUT_SHORT;
            if (length > longest) {
                longest = length;
                *ret = needle;
            }
        }
    }
    return longest;
}

static void put_stand_in(Scrubber *scrubber, const Needle *needle, size_t length, Buf *out) {
    Str stand_in = str_from(needle->stand_in);
    scrubber->replaced++;
    buf_append(out, scrubber->keeps_length ? str_head(stand_in, length) : stand_in);
    for (size_t i = stand_in.len; scrubber->keeps_length && i < length; i++)
        buf_append(out, STR("-"));
}

/* Returns the end of `text` that has to wait for more. */
static Str scan(Scrubber *scrubber, Str text, bool is_last, Buf *out) {
    size_t at = 0;
    while (at < text.len) {
        while (at + 1 < text.len && !is_marked(scrubber->needles, text.ptr + at))
            at++;
        const Needle *needle = NULL;
        int length = match(scrubber->needles, str_skip(text, at), is_last, &needle);
        if (length == CUT_SHORT)
            break;
        if (length == NO_MATCH) {
            at++;
            continue;
        }
        buf_append(out, str_head(text, at));
        put_stand_in(scrubber, needle, (size_t)length, out);
        text = str_skip(text, at + (size_t)length);
        at = 0;
    }
    buf_append(out, str_head(text, at));
    return str_skip(text, at);
}

void scrub_piece(Scrubber *scrubber, Str piece, Buf *out) {
    Buf *held = &scrubber->held;
    if (buf_len(held) == 0) {
        buf_append(held, scan(scrubber, piece, false, out));
        return;
    }
    buf_append(held, piece);
    buf_consume(held, buf_len(held) - scan(scrubber, buf_str(held), false, out).len);
}

void scrub_end(Scrubber *scrubber, Buf *out) {
    scrub_whole(scrubber, buf_str(&scrubber->held), out);
    buf_clear(&scrubber->held);
}

void scrub_whole(Scrubber *scrubber, Str text, Buf *out) {
    scan(scrubber, text, true, out);
}

void scrubber_free(Scrubber *scrubber) {
    buf_free(&scrubber->held);
}
