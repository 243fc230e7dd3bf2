#include "template/dockerfile/words.h"

#include <sys/types.h>

#include "base/alloc.h"

enum {
    MAX_WORD = 1 * MIB,
    MAX_DOCUMENT = 8 * MIB,
    MAX_WORK = 4 * MAX_WORD,
    MAX_NESTING = 16,

    /* In a pattern, beside characters. */
    ANY_CHARACTER = 0x110000,
    ANY_TEXT,
};

static bool opens_here_document(Str word) {
    if (!str_strip_suffix(&word, STR("<<")))
        return false;
    while (word.len > 0 && is_digit(word.ptr[0]))
        word = str_skip(word, 1);
    return word.len == 0;
}

bool word_next(Str *text, char escape, Str *ret) {
    Str rest = str_trim(*text);
    size_t end = 0;
    for (char quote = 0; end < rest.len; end++) {
        char c = rest.ptr[end];
        if (!quote && is_blank(c)) {
            if (!opens_here_document(str_head(rest, end)))
                break;
            while (end + 1 < rest.len && is_blank(rest.ptr[end + 1]))
                end++;
        } else if (c == escape && quote != '\'') {
            end++;
        } else if (quote ? c == quote : c == '"' || c == '\'') {
            quote = (char)(quote ? 0 : c);
        }
    }
    *ret = str_head(rest, end);
    *text = str_trim(str_skip(rest, end));
    return end > 0;
}

void words_split(Str text, char escape, Strv *out) {
    for (Str word; word_next(&text, escape, &word);)
        strv_add(out, word);
}

void word_unquote(Str word, char escape, Buf *out) {
    char quote = 0;
    for (size_t i = 0; i < word.len; i++) {
        char c = word.ptr[i];
        if (quote ? c == quote : c == '"' || c == '\'')
            quote = (char)(quote ? 0 : c);
        else
            buf_append(out, str_head(str_skip(word, c == escape ? ++i : i), 1));
    }
}

typedef struct {
    Str rest;
    char escape;
    bool has_quotes;
    size_t max_length;
    const json_t *variables;
    Error *err;
    unsigned depth;
    bool keeps_escapes; /* within a pattern, which gives them a meaning of its own */
    size_t work;
} Expansion;

static int too_long(const Expansion *expansion) {
    return fail(expansion->err, -E2BIG, "a word grows beyond %zu MiB; shorten it",
                expansion->max_length >> 20);
}

static int spend(Expansion *expansion, size_t work) {
    return (expansion->work += work) > MAX_WORK
               ? fail(expansion->err, -E2BIG, "its variables are too long to be expanded; shorten them")
               : 0;
}

/* Takes a character off one end of `*text`, which is not empty. A malformed byte counts as one. */
static uint32_t take_character(Str *text, bool from_back) {
    size_t start = from_back ? text->len - 1 : 0;
    while (start > 0 && text->len - start < 4 && (text->ptr[start] & 0xc0) == 0x80)
        start--;
    uint32_t character = 0;
    size_t length = utf8_decode(str_skip(*text, start), &character) ?: 1;
    *text = from_back ? str_head(*text, start) : str_skip(*text, length);
    return character;
}

/* A glob with "*" and "?" alone. */
typedef struct {
    uint32_t *items;
    size_t count;
    bool from_back; /* it is matched at the end of a text, so its items are in reverse */
    bool *reached;  /* while it is matched: for each number of items, whether they fit the text so far */
} Pattern;

static void pattern_free(Pattern *pattern) {
    free(pattern->items);
    free(pattern->reached);
}

static Pattern pattern_new(Str text, bool from_back) {
    Pattern pattern = {xcalloc(text.len + 1, sizeof(uint32_t)), 0, from_back,
                       xcalloc(text.len + 1, sizeof(bool))};
    while (text.len > 0) {
        bool is_escaped = text.len > 1 && str_strip_prefix(&text, STR("\\"));
        uint32_t c = take_character(&text, false);
        pattern.items[pattern.count++] = is_escaped ? c : c == '*' ? ANY_TEXT : c == '?' ? ANY_CHARACTER : c;
    }
    for (size_t i = 0; from_back && i < pattern.count / 2; i++) {
        uint32_t first = pattern.items[i];
        pattern.items[i] = pattern.items[pattern.count - 1 - i];
        pattern.items[pattern.count - 1 - i] = first;
    }
    return pattern;
}

/* Returns 1 with the length of the shortest or the longest match at the pattern's end of `text`. It follows
 * every way to match at once, so no number of stars makes it slow. */
static int pattern_match(Expansion *expansion, Pattern *pattern, Str text, bool is_longest, size_t *ret) {
    const uint32_t *items = pattern->items;
    bool *reached = pattern->reached, has_match = false;
    memset(reached, 0, pattern->count + 1);
    reached[0] = true;
    for (Str rest = text; memchr(reached, true, pattern->count + 1);) {
        TRY(spend(expansion, pattern->count + 1));
        for (size_t i = 0; i < pattern->count; i++)
            reached[i + 1] |= reached[i] && items[i] == ANY_TEXT;
        if (reached[pattern->count]) {
            has_match = true;
            *ret = text.len - rest.len;
        }
        if (rest.len == 0 || (has_match && !is_longest))
            break;

        uint32_t c = take_character(&rest, pattern->from_back);
        for (size_t i = pattern->count + 1; i-- > 0;)
            reached[i] = (reached[i] && i < pattern->count && items[i] == ANY_TEXT) ||
                         (i > 0 && reached[i - 1] && (items[i - 1] == ANY_CHARACTER || items[i - 1] == c));
    }
    return has_match;
}

static char take_char(Expansion *expansion) {
    char c = (char)(expansion->rest.len ? expansion->rest.ptr[0] : 0);
    expansion->rest = str_skip(expansion->rest, 1);
    return c;
}

static void put_char(Buf *out, char c) {
    buf_append(out, (Str){&c, c != 0});
}

static int expand_until(Expansion *expansion, char end, Buf *out);

/* Expands what follows a modifier, up to `end`. */
static int expand_operand(Expansion *expansion, char end, bool keeps_escapes, Buf *out) {
    bool outer = expansion->keeps_escapes;
    if (++expansion->depth > MAX_NESTING)
        return fail(expansion->err, -EINVAL, "variables nest more than %d deep; use fewer", MAX_NESTING);
    expansion->keeps_escapes = keeps_escapes;
    TRY(expand_until(expansion, end, out));
    expansion->keeps_escapes = outer;
    expansion->depth--;
    return 0;
}

/* ${NAME#pattern} and ${NAME%pattern}. With the sign doubled, the longest match is removed. */
static int remove_match(Expansion *expansion, char sign, Str value, Buf *out) {
    _buf_ Buf word = {};
    size_t length = 0;
    bool is_longest = str_strip_prefix(&expansion->rest, (Str){&sign, 1});
    TRY(expand_operand(expansion, '}', true, &word));
    _cleanup_(pattern_free) Pattern pattern = pattern_new(buf_str(&word), sign == '%');
    TRY(pattern_match(expansion, &pattern, value, is_longest, &length));
    buf_append(out, sign == '%' ? str_head(value, value.len - length) : str_skip(value, length));
    return 0;
}

/* ${NAME/pattern/replacement}. With the first slash doubled, every match is replaced. */
static int replace_matches(Expansion *expansion, Str value, Buf *out) {
    _buf_ Buf word = {}, replacement = {};
    bool replaces_all = str_strip_prefix(&expansion->rest, STR("/"));
    TRY(expand_operand(expansion, '/', true, &word));
    TRY(expand_operand(expansion, '}', true, &replacement));
    _cleanup_(pattern_free) Pattern pattern = pattern_new(buf_str(&word), false);
    for (bool is_done = pattern.count == 0; !is_done; is_done |= value.len == 0) {
        size_t length;
        Str before = value;
        if (buf_len(out) > expansion->max_length)
            return too_long(expansion);
        if (TRY(pattern_match(expansion, &pattern, value, true, &length))) {
            buf_append(out, buf_str(&replacement));
            value = str_skip(value, length);
            is_done = !replaces_all;
        } else if (value.len > 0) {
            take_character(&value, false);
            buf_append(out, str_head(before, before.len - value.len));
        }
    }
    buf_append(out, value);
    return 0;
}

/* In ${NAME:-word}, ${NAME:+word} and ${NAME:?word}, the colon makes an empty variable count as not set. */
static int apply_modifier(Expansion *expansion, Str name, const char *value, Buf *out) {
    _buf_ Buf word = {};
    bool has_colon = str_strip_prefix(&expansion->rest, STR(":")), is_set = value && (*value || !has_colon);
    char modifier = take_char(expansion);
    if (name.len == 0 || !modifier || !strchr(has_colon ? "-+?" : "-+?#%/", modifier))
        return fail(expansion->err, -EINVAL,
                    "${%.*s is malformed; end it with }, or go on with :-, :+, :?, #, %% or /",
                    STR_ARG(name));
    if (modifier == '/')
        return replace_matches(expansion, str_from(value), out);
    if (modifier == '#' || modifier == '%')
        return remove_match(expansion, modifier, str_from(value), out);

    TRY(expand_operand(expansion, '}', false, &word));
    if (modifier == '?' && !is_set)
        return fail(expansion->err, -EINVAL, "%.*s is not set: %.200s", STR_ARG(name),
                    buf_len(&word) ? buf_cstr(&word) : "give it with --build-arg");
    buf_append(out, (modifier == '+') == is_set ? buf_str(&word) : str_from(is_set ? value : NULL));
    return 0;
}

static Str take_name(Str *text) {
    size_t length = 0;
    while (length < text->len &&
           (is_digit(text->ptr[0]) ? is_digit(text->ptr[length])
                                   : is_alnum(text->ptr[length]) || text->ptr[length] == '_'))
        length++;
    if (text->len > 0 && str_has(STR(SPECIAL_PARAMETERS), text->ptr[0]))
        length = 1;
    Str name = str_head(*text, length);
    *text = str_skip(*text, length);
    return name;
}

static int expand_variable(Expansion *expansion, Buf *out) {
    bool has_braces = str_strip_prefix(&expansion->rest, STR("{"));
    Str name = take_name(&expansion->rest);
    const char *value = json_string_value(json_object_getn(expansion->variables, name.ptr, name.len));
    TRY(spend(expansion, str_from(value).len));
    if (has_braces && (name.len == 0 || !str_strip_prefix(&expansion->rest, STR("}"))))
        return apply_modifier(expansion, name, value, out);
    buf_append(out, name.len > 0 ? str_from(value) : STR("$"));
    return 0;
}

/* Within double quotes an escape counts only before what is special there, and within single ones nothing is.
 */
static int expand_until(Expansion *expansion, char end, Buf *out) {
    for (char c; (c = take_char(expansion)) != end;) {
        const char *next = expansion->rest.len ? expansion->rest.ptr : "";
        if (c == 0)
            return fail(expansion->err, -EINVAL, "a closing %c is missing; add it", end);
        if (end != '\'' && c == '$') {
            TRY(expand_variable(expansion, out));
        } else if (end != '\'' && c == expansion->escape &&
                   (end != '"' || *next == '"' || *next == '$' || *next == c)) {
            put_char(out, expansion->keeps_escapes ? '\\' : '\0');
            put_char(out, take_char(expansion));
        } else if (expansion->has_quotes && end != '\'' && end != '"' && (c == '"' || c == '\'')) {
            TRY(expand_until(expansion, c, out));
        } else {
            put_char(out, c);
        }
        if (buf_len(out) > expansion->max_length)
            return too_long(expansion);
    }
    return 0;
}

int word_expand(Str word, char escape, const json_t *variables, Buf *out, Error *err) {
    Expansion expansion = {word, escape, true, MAX_WORD, variables, err};
    return expand_until(&expansion, 0, out) ?: (int)expansion.work;
}

int document_expand(Str text, const json_t *variables, Buf *out, Error *err) {
    Expansion expansion = {text, '\\', false, MAX_DOCUMENT, variables, err};
    return expand_until(&expansion, 0, out) ?: (int)expansion.work;
}
