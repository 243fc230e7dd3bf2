#include "copy/diff.h"

#include "copy/caution.h"

bool git_id_parse(Str text, GitId *ret) {
    if (text.len != 40 && text.len != 64)
        return false;
    for (size_t i = 0; i < text.len; i++)
        if (!is_digit(text.ptr[i]) && (text.ptr[i] < 'a' || text.ptr[i] > 'f'))
            return false;
    return !ret || STR_COPY(ret->hex, text);
}

/* Takes a field only if its NUL is there too, so the field is a C string. */
static bool take_field(Str *text, Str *ret) {
    return str_cut(*text, '\0', ret, text);
}

static bool parse_mode(Str text, unsigned *ret) {
    *ret = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] < '0' || text.ptr[i] > '7')
            return false;
        *ret = *ret << 3 | (unsigned)(text.ptr[i] - '0');
    }
    return text.len == 6;
}

/* "OLD_MODE MODE OLD_ID ID STATUS\0PATH\0", with a second path after the status R. */
static bool take_raw(Str *text, FileDiff *file) {
    Str status, words[4], path;
    if (!take_field(text, &status))
        return false;
    FOR_EACH(word, words)
        if (!str_cut(status, ' ', word, &status))
            return false;
    if (!parse_mode(words[0], &file->before.mode) || !parse_mode(words[1], &file->after.mode) ||
        !git_id_parse(words[2], &file->before.id) || !git_id_parse(words[3], &file->after.id) ||
        !take_field(text, &path))
        return false;
    if (str_strip_prefix(&status, STR("R"))) {
        file->old_path = path.ptr;
        if (!take_field(text, &path))
            return false;
    }
    file->path = path.ptr;
    return true;
}

/* "ADDITIONS\tDELETIONS\tPATH\0". A binary file has "-" for both, and a rename has an empty path and then
 * two.
 */
static bool take_counts(Str *text, FileDiff *file) {
    Str path, additions, deletions;
    if (!take_field(text, &path) || !str_cut(path, '\t', &additions, &path) ||
        !str_cut(path, '\t', &deletions, &path))
        return false;
    for (int i = 0; file->old_path && i < 2; i++)
        if (!take_field(text, &path))
            return false;
    file->is_binary = str_equal(additions, STR("-"));
    return file->is_binary || (str_to_u64(additions, INT64_MAX, &file->additions) == 0 &&
                               str_to_u64(deletions, INT64_MAX, &file->deletions) == 0);
}

static bool parse(Diff *diff) {
    Str text = buf_str(&diff->text);
    while (str_strip_prefix(&text, STR(":"))) {
        FileDiff file = {};
        if (!take_raw(&text, &file))
            return false;
        ARRAY_PUSH(&diff->files, file);
    }
    if (text.len == 0)
        return true;
    ARRAY_FOR_EACH(file, &diff->files)
        if (!take_counts(&text, file))
            return false;
    if (text.len > 0 && !str_strip_prefix(&text, STR("\0")))
        return false;
    diff->patch = text;
    return true;
}

int diff_parse(Diff *diff, Error *err) {
    diff->patch = STR("");
    if (!parse(diff) && !diff->is_truncated)
        return fail(err, -EPROTO, "git's list of changes is malformed; see whether git works in the sandbox");
    return 0;
}

void diff_free(Diff *diff) {
    buf_free(&diff->text);
    free(diff->files.items);
    *diff = (Diff){};
}

/* The length of the first character if it may be printed, or else 0. */
static size_t printable_length(Str text) {
    uint32_t point = (uint8_t)text.ptr[0];
    if (point == '\r')
        return text.len > 1 && text.ptr[1] == '\n';
    if (point < 0x80)
        return point == '\t' || point == '\n' || (point >= ' ' && point != 0x7f);
    size_t length = utf8_decode(text, &point);
    bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    bool is_tag = point >= 0xe0000 && point <= 0xe007f; /* an invisible copy of ASCII */
    return point < 0xa0 || reorders || is_tag ? 0 : length;
}

static size_t printable_prefix(Str text) {
    size_t at = 0;
    for (size_t length; at < text.len && (length = printable_length(str_skip(text, at)));)
        at += length;
    return at;
}

bool text_is_printable(Str text) {
    return printable_prefix(text) == text.len;
}

void text_append_printable(Buf *out, Str text) {
    while (text.len > 0) {
        size_t length = printable_prefix(text);
        buf_append(out, str_head(text, length));
        if (length < text.len) {
            char escape[5] = "\\x";
            hex_encode((Str){text.ptr + length, 1}, escape + 2);
            buf_append(out, (Str){escape, 4});
        }
        text = str_skip(text, length + 1);
    }
}

json_t *json_printable(Str text) {
    _buf_ Buf printable = {};
    text_append_printable(&printable, text);
    return json_stringn(buf_str(&printable).ptr, buf_len(&printable));
}

static json_t *describe_mode(unsigned mode) {
    return mode ? json_sprintf("%06o", mode) : json_null();
}

static json_t *describe_file(const FileDiff *file) {
    const char *status = file->old_path       ? "renamed"
                         : !file->before.mode ? "added"
                         : !file->after.mode  ? "deleted"
                                              : "modified";
    return json_pack("{so, so?, ss, so, so, sb, sI, sI, ss?}", "path", json_printable(str_from(file->path)),
                     "old_path", file->old_path ? json_printable(str_from(file->old_path)) : NULL, "status",
                     status, "old_mode", describe_mode(file->before.mode), "mode",
                     describe_mode(file->after.mode), "binary", file->is_binary, "additions",
                     (json_int_t)file->additions, "deletions", (json_int_t)file->deletions, "caution",
                     caution_name(caution_of(file->path) ?: caution_of(file->old_path ?: "")));
}

json_t *diff_to_json(const Diff *diff, const char *base, const char *result, size_t max_files) {
    json_t *files = json_array();
    FOR_EACH_OF(file, diff->files.items, MIN(diff->files.count, max_files))
        json_array_append_new(files, describe_file(file));
    bool is_truncated =
        diff->is_truncated || diff->files.count > max_files || diff->patch.len > DIFF_MAX_SHOWN;
    return json_pack("{ss, ss, so, so, sb}", "base", base, "result", result, "files", files, "patch",
                     json_printable(str_head(diff->patch, DIFF_MAX_SHOWN)), "truncated", is_truncated);
}
