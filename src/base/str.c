#include "base/str.h"

#include "base/alloc.h"

int hex_digit(char c) {
    c = to_lower(c);
    if (is_digit(c))
        return c - '0';
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

bool str_equal_nocase(Str a, Str b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (to_lower(a.ptr[i]) != to_lower(b.ptr[i]))
            return false;
    return true;
}

bool str_has_control(Str s) {
    for (size_t i = 0; i < s.len; i++)
        if ((uint8_t)s.ptr[i] < ' ' || s.ptr[i] == 0x7f)
            return true;
    return false;
}

bool str_is_word(Str s, const char *others) {
    for (size_t i = 0; i < s.len; i++)
        if (!is_alnum(s.ptr[i]) && (!s.ptr[i] || !strchr(others, s.ptr[i])))
            return false;
    return s.len > 0;
}

bool str_cut(Str s, char separator, Str *before, Str *after) {
    const char *found = s.len ? memchr(s.ptr, separator, s.len) : NULL;
    size_t length = found ? (size_t)(found - s.ptr) : s.len;
    *before = str_head(s, length);
    *after = str_skip(s, length + 1);
    return found;
}

bool str_next(Str *list, char separator, Str *item) {
    if (list->len == 0)
        return false;
    str_cut(*list, separator, item, list);
    return true;
}

Str str_trim(Str s) {
    while (s.len > 0 && is_blank(s.ptr[0]))
        s = str_skip(s, 1);
    while (s.len > 0 && is_blank(s.ptr[s.len - 1]))
        s.len--;
    return s;
}

int str_to_u64(Str s, uint64_t max, uint64_t *ret) {
    uint64_t value = 0;
    if (s.len == 0)
        return -EINVAL;
    for (size_t i = 0; i < s.len; i++) {
        if (!is_digit(s.ptr[i]))
            return -EINVAL;
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, s.ptr[i] - '0', &value))
            return -ERANGE;
    }
    if (value > max)
        return -ERANGE;
    *ret = value;
    return 0;
}

uint64_t str_number_after(Str text, Str label) {
    const char *found = memmem(text.ptr, text.len, label.ptr, label.len);
    Str rest = found ? str_trim(str_skip(text, (size_t)(found - text.ptr) + label.len)) : STR("");
    size_t digits = 0;
    while (digits < rest.len && is_digit(rest.ptr[digits]))
        digits++;
    uint64_t value = 0;
    str_to_u64(str_head(rest, digits), INT64_MAX, &value);
    return value;
}

uint32_t str_hash(Str s) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < s.len; i++)
        hash = (hash ^ (uint8_t)s.ptr[i]) * 16777619U;
    return hash;
}

char *str_dup(Str s) {
    char *copy = xrealloc(NULL, s.len + 1, 1);
    str_copy(copy, s.len + 1, s);
    return copy;
}

bool str_copy(char *destination, size_t size, Str s) {
    size_t length = MIN(s.len, size - 1);
    if (length)
        memmove(destination, s.ptr, length);
    destination[length] = '\0';
    return length == s.len;
}

/* RFC 3629 §4 */
size_t utf8_decode(Str s, uint32_t *ret) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)s.ptr[0];
    size_t length = lead < 0x80 ? 1 : lead < 0xc0 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (length == 0 || length > s.len || lead > 0xf4)
        return 0;

    uint32_t point = length == 1 ? lead : lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((s.ptr[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (s.ptr[i] & 0x3f);
    }
    if (point < smallest[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return 0;
    *ret = point;
    return length;
}

bool str_is_utf8(Str s) {
    uint32_t point;
    for (size_t length; s.len; s = str_skip(s, length))
        if (!(length = utf8_decode(s, &point)))
            return false;
    return true;
}

void text_sanitize(char *text) {
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t point = (uint8_t)*text;
        size_t length = point < 0x80 ? 1 : utf8_decode((Str){text, (size_t)(end - text)}, &point);
        if (length == 0 || point < ' ' || (point >= 0x7f && point < 0xa0))
            *text++ = '?';
        else
            text += length;
    }
}

void hex_encode(Str bytes, char *hex) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < bytes.len; i++) {
        *hex++ = digits[(uint8_t)bytes.ptr[i] >> 4];
        *hex++ = digits[bytes.ptr[i] & 0xf];
    }
    *hex = '\0';
}
