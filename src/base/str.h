/* Pointer-and-length strings. They own nothing, may hold any byte, and need no terminator. */
#pragma once

#include <string.h>

#include "base/macro.h"

typedef struct {
    const char *ptr;
    size_t len;
} Str;

#define STR(literal) ((Str){"" literal, sizeof(literal) - 1})

/* The arguments for "%.*s" in messages, cut to a length that leaves room for the rest of a message. */
#define STR_ARG(s) (int)MIN((s).len, 200), (s).ptr

static inline Str str_from(const char *text) {
    return text ? (Str){text, strlen(text)} : STR("");
}

static inline Str str_head(Str s, size_t count) {
    return (Str){s.ptr, MIN(count, s.len)};
}

static inline Str str_skip(Str s, size_t count) {
    count = MIN(count, s.len);
    return count ? (Str){s.ptr + count, s.len - count} : s;
}

static inline bool streq(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_alnum(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static inline bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static inline char to_lower(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

/* NULL if the variable is unset or empty. */
static inline const char *getenv_nonempty(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The value of a hex digit, or -1. */
int hex_digit(char c);

static inline bool str_equal(Str a, Str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

bool str_equal_nocase(Str a, Str b);
static inline bool str_has(Str s, char c) {
    return s.len > 0 && memchr(s.ptr, c, s.len);
}

bool str_has_control(Str s);

/* Whether `s` is not empty and holds only letters, digits and characters from `others`. */
bool str_is_word(Str s, const char *others);

/* These shorten `*s` only when it matches. */
static inline bool str_strip_prefix(Str *s, Str prefix) {
    if (!str_equal(str_head(*s, prefix.len), prefix))
        return false;
    *s = str_skip(*s, prefix.len);
    return true;
}

static inline bool str_strip_suffix(Str *s, Str suffix) {
    if (s->len < suffix.len || !str_equal(str_skip(*s, s->len - suffix.len), suffix))
        return false;
    s->len -= suffix.len;
    return true;
}

/* Splits at the first `separator`. With none, `*before` is all of `s` and the result is false. */
bool str_cut(Str s, char separator, Str *before, Str *after);

/* Takes the next item off a separated list. False once the list is empty. */
bool str_next(Str *list, char separator, Str *item);

/* Without leading and trailing spaces and tabs. */
Str str_trim(Str s);

/* Decimal digits only: no sign and no spaces. */
int str_to_u64(Str s, uint64_t max, uint64_t *ret);

/* The number that follows `label` and any blanks, or 0. For files in /proc. */
uint64_t str_number_after(Str text, Str label);

/* FNV-1a. Stored name tables depend on it. */
uint32_t str_hash(Str s);

/* The caller frees it. */
char *str_dup(Str s);

/* Copies with a terminator, and returns false if `s` had to be cut. */
bool str_copy(char *destination, size_t size, Str s);
#define STR_COPY(array, s) str_copy((array), sizeof(array), (s))

/* Makes text safe for a terminal and for JSON: each byte of a control character or of invalid UTF-8
 * becomes '?'. */
void text_sanitize(char *text);
bool str_is_utf8(Str s);

/* The length of the first character of `s`, which is not empty, or 0 if it is malformed. */
size_t utf8_decode(Str s, uint32_t *ret);

/* `hex` takes 2 * bytes.len + 1 characters. */
void hex_encode(Str bytes, char *hex);
