#include "copy/file_name.h"

#include <fnmatch.h>

#include "base/buf.h"

bool is_invisible(uint32_t point) {
    static const struct {
        uint32_t first, last;
    } ranges[] = {{0xad, 0xad},     {0x34f, 0x34f},   {0x61c, 0x61c},   {0x180b, 0x180f}, {0x200b, 0x200f},
                  {0x2028, 0x202e}, {0x2060, 0x206f}, {0xfe00, 0xfe0f}, {0xfeff, 0xfeff}, {0xe0000, 0xe0fff}};
    FOR_EACH(range, ranges)
        if (point >= range->first && point <= range->last)
            return true;
    return false;
}

/* The characters that Unicode's case folding, or NTFS's, turns into ASCII. */
static const char *ascii_for(uint32_t point) {
    static const struct {
        uint32_t point;
        const char *text;
    } letters[] = {{0xdf, "ss"},    {0x131, "i"},    {0x17f, "s"},   {0x1e9e, "ss"},
                   {0x212a, "k"},   {0xfb00, "ff"},  {0xfb01, "fi"}, {0xfb02, "fl"},
                   {0xfb03, "ffi"}, {0xfb04, "ffl"}, {0xfb05, "st"}, {0xfb06, "st"}};
    FOR_EACH(letter, letters)
        if (letter->point == point)
            return letter->text;
    return is_invisible(point) ? "" : NULL;
}

static void fold_part(Str name, Buf *out) {
    _buf_ Buf letters = {};
    for (size_t length; name.len > 0; name = str_skip(name, MAX(length, 1))) {
        uint32_t point;
        length = utf8_decode(name, &point);
        const char *ascii = length > 1 ? ascii_for(point) : NULL;
        if (length > 1)
            buf_append(&letters, ascii ? str_from(ascii) : str_head(name, length));
        else
            buf_put_uint(&letters, (uint8_t)to_lower(name.ptr[0]), 1);
    }

    /* Windows drops the name of a stream, and dots and spaces at the end. */
    Str folded, stream;
    str_cut(buf_str(&letters), ':', &folded, &stream);
    while (str_strip_suffix(&folded, STR(".")) || str_strip_suffix(&folded, STR(" "))) {
    }
    buf_append(out, str_equal(folded, STR("git~1")) ? STR(".git") : folded.len ? folded : buf_str(&letters));
}

char *file_name_fold(Str path) {
    _buf_ Buf folded = {};
    Str part;
    while (str_cut(path, '/', &part, &path)) {
        fold_part(part, &folded);
        buf_append(&folded, STR("/"));
    }
    fold_part(part, &folded);
    return str_dup(buf_str(&folded));
}

bool file_name_matches_any(const char *folded, const char *const *patterns, size_t count) {
    for (const char *rest = folded; *rest; rest += strcspn(rest, "/"), rest += *rest == '/')
        FOR_EACH_OF(pattern, patterns, count)
            if ((**pattern == '*' || **pattern == *rest) &&
                fnmatch(*pattern, rest, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
                return true;
    return false;
}
