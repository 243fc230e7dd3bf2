#include "policy/path.h"

#include "http/method_override.h"
#include "http/url.h"

enum {
    MAX_INTERPRETATIONS = 128,
    MAX_READ_BYTES = 64 * KIB, /* in all of them; this work blocks the event loop */
};

/* Takes one character off, which may be escaped. */
static char take_character(Str *text) {
    bool escaped =
        text->len >= 3 && text->ptr[0] == '%' && hex_digit(text->ptr[1]) >= 0 && hex_digit(text->ptr[2]) >= 0;
    char c = (char)(escaped ? hex_digit(text->ptr[1]) * 16 + hex_digit(text->ptr[2]) : text->ptr[0]);
    *text = str_skip(*text, escaped ? 3 : 1);
    return c;
}

static void unescape(Buf *out, Str path, Str characters) {
    while (path.len) {
        const char *start = path.ptr;
        char c = take_character(&path);
        buf_append(out, str_has(characters, c) ? (Str){&c, 1} : (Str){start, (size_t)(path.ptr - start)});
    }
}

static void replace_with_slash(Buf *out, Str path, Str characters) {
    for (size_t i = 0; i < path.len; i++)
        buf_append(out, str_has(characters, path.ptr[i]) ? STR("/") : (Str){&path.ptr[i], 1});
}

static void end_at(Buf *out, Str path, Str characters) {
    Str rest = path;
    for (Str ahead = rest; rest.len && !str_has(characters, take_character(&ahead));)
        rest = ahead;
    buf_append(out, str_head(path, path.len - rest.len));
}

static void end_segments_at(Buf *out, Str path, Str characters) {
    for (bool more = true; more;) {
        Str segment;
        more = str_cut(path, '/', &segment, &path);
        end_at(out, segment, characters);
        buf_append(out, more ? STR("/") : STR(""));
    }
}

static void merge_slashes(Buf *out, Str path, Str unused) {
    for (size_t i = 0; i < path.len; i++)
        if (i == 0 || path.ptr[i] != '/' || path.ptr[i - 1] != '/')
            buf_append(out, (Str){&path.ptr[i], 1});
}

/* Windows drops the blanks that end a name. */
static void trim_segments(Buf *out, Str path, Str unused) {
    for (bool more = true; more;) {
        Str segment;
        more = str_cut(path, '/', &segment, &path);
        while (str_strip_suffix(&segment, STR("%20")) || str_strip_suffix(&segment, STR("%09"))) {
        }
        buf_append(out, segment);
        buf_append(out, more ? STR("/") : STR(""));
    }
}

/* RFC 3986 §5.2.4 */
static void resolve_dots(Buf *out, Str path, Str unused) {
    for (bool more = str_strip_prefix(&path, STR("/")); more;) {
        Str segment;
        more = str_cut(path, '/', &segment, &path);
        if (str_equal(segment, STR("..")))
            while (buf_len(out) > 0 && out->data[--out->end] != '/') {
            }
        else if (!str_equal(segment, STR(".")))
            buf_printf(out, "/%.*s", (int)segment.len, segment.ptr);
    }
}

/* Steps that some server takes. Every sequence of them gives an interpretation. */
static const struct {
    void (*apply)(Buf *out, Str path, Str characters);
    Str characters;
} normalizations[] = {
    {unescape, STR(".")},
    {unescape, STR("/")},
    {unescape, STR("\\")},
    {unescape, STR("%")},
    {replace_with_slash, STR("\\")},
    {end_at, STR("?#\0")},
    {end_segments_at, STR(";")},
    {merge_slashes},
    {trim_segments},
    {resolve_dots},
};

static bool is_plain(Str path) {
    return str_is_word(path, "/-._~@:+,=*") && !memmem(path.ptr, path.len, "//", 2) &&
           !memmem(path.ptr, path.len, "/.", 2);
}

/* Some decoders take an overlong form for the dot or the slash that it spells. */
static bool is_text(Str path) {
    _buf_ Buf decoded = {};
    url_decode(&decoded, path);
    return str_is_utf8(buf_str(&decoded));
}

bool path_interpretations(Str path, Strv *out) {
    size_t first = out->count;
    strv_add(out, path);
    if (is_plain(path))
        return true;
    for (size_t i = first; i < out->count; i++) {
        if (out->count > MAX_INTERPRETATIONS || (i - first) * path.len > MAX_READ_BYTES ||
            (i == first && !is_text(path)))
            return false;
        FOR_EACH(normalization, normalizations) {
            _buf_ Buf interpretation = {};
            normalization->apply(&interpretation, str_from(out->items[i]), normalization->characters);
            const char *text = buf_len(&interpretation) ? buf_cstr(&interpretation) : "/";
            if (!strv_contains(out, text))
                STRV_ADD(out, text);
        }
    }
    return true;
}

static size_t count_segments(Str path) {
    size_t count = 0;
    for (size_t i = 1; i < path.len; i++)
        count += path.ptr[i - 1] == '/' && path.ptr[i] != '/';
    return count;
}

bool path_keeps_its_depth(Str path) {
    _strv_ Strv interpretations = {};
    bool keeps = path_interpretations(path, &interpretations);
    for (size_t i = 1; keeps && i < interpretations.count; i++)
        keeps = count_segments(str_from(interpretations.items[i])) >= count_segments(path);
    return keeps;
}

bool request_path_interpretations(const HttpHead *request, Strv *out) {
    _strv_ Strv paths = {};
    bool is_clear = http_list_paths(request, &paths);
    for (size_t i = 0; i < paths.count && (is_clear || i == 0); i++)
        is_clear &=
            path_interpretations(str_from(paths.items[i]), out) && (i == 0 || paths.items[i][0] == '/');
    return is_clear;
}

/* The same walk serves for the characters of a segment and for the segments of a path. */
typedef struct {
    bool (*take_star)(Str *glob);
    bool (*take_alike)(Str *glob, Str *text, bool any_case);
    void (*skip)(Str *text);
} Units;

/* Only the most recent star is ever extended, so there is no deeper backtracking. */
static bool matches(const Units *units, Str glob, Str text, bool any_case) {
    Str after_star = {}, resume = {};
    for (bool starred = false;;) {
        if (units->take_star(&glob)) {
            starred = true;
            after_star = glob;
            resume = text;
        } else if (text.len == 0) {
            return glob.len == 0;
        } else if (glob.len == 0 || !units->take_alike(&glob, &text, any_case)) {
            if (!starred)
                return false;
            units->skip(&resume);
            glob = after_star;
            text = resume;
        }
    }
}

static bool take_star(Str *glob) {
    return str_strip_prefix(glob, STR("*"));
}

static bool take_like_character(Str *glob, Str *text, bool any_case) {
    char wanted = take_character(glob), given = take_character(text);
    return any_case ? to_lower(wanted) == to_lower(given) : wanted == given;
}

static void skip_character(Str *text) {
    take_character(text);
}

static Str take_segment(Str *path) {
    Str segment, rest;
    str_cut(str_skip(*path, 1), '/', &segment, &rest);
    *path = str_skip(*path, 1 + segment.len);
    return segment;
}

static bool take_double_star(Str *glob) {
    Str rest = *glob;
    if (!str_equal(take_segment(&rest), STR("**")))
        return false;
    *glob = rest;
    return true;
}

static bool take_like_segment(Str *glob, Str *path, bool any_case) {
    static const Units characters = {take_star, take_like_character, skip_character};
    return matches(&characters, take_segment(glob), take_segment(path), any_case);
}

static void skip_segment(Str *path) {
    take_segment(path);
}

bool path_matches_glob(Str glob, Str path, bool any_case) {
    static const Units segments = {take_double_star, take_like_segment, skip_segment};
    str_strip_suffix(&glob, STR("/"));
    str_strip_suffix(&path, STR("/"));
    return matches(&segments, glob, path, any_case);
}

bool path_glob_covers(Str glob, Str path, bool loosely) {
    _strv_ Strv interpretations = {};
    if (!is_plain(glob))
        path_interpretations(glob, &interpretations);
    size_t least_depth = loosely || !str_has(glob, '*') ? 0 : count_segments(glob);
    for (size_t i = 1; i < interpretations.count; i++) {
        Str interpretation = str_from(interpretations.items[i]);
        if (count_segments(interpretation) >= least_depth && path_matches_glob(interpretation, path, loosely))
            return true;
    }
    return path_matches_glob(glob, path, loosely);
}

void path_to_glob(Buf *out, Str path) {
    for (size_t i = 0; i < path.len; i++) {
        /* A rule with a comma, or with a segment like ":id" or ".+", is refused as mistyped. */
        Str character = {&path.ptr[i], 1};
        bool is_first = i > 0 && path.ptr[i - 1] == '/', follows_dot = i > 0 && path.ptr[i - 1] == '.';
        if (str_is_word(character, is_first ? "/%@+=" : follows_dot ? "/%@:=" : "/%@:+="))
            buf_append(out, character);
        else
            url_encode(out, character);
    }
}
