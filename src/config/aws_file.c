#include "config/aws_file.h"

enum {
    MAX_KEY = 128
};

typedef struct {
    const char *kind, *name;
    json_t *settings;
    bool in_any_section, in_our_section, is_found;
    Str outer; /* the last key, if it had no value */
    size_t outer_indent;
} Parser;

static bool starts_comment(char c) {
    return c == '#' || c == ';';
}

/* Within a word, those characters are part of it. */
static Str without_comment(Str line) {
    for (size_t i = 0; i < line.len; i++)
        if (starts_comment(line.ptr[i]) && (i == 0 || is_blank(line.ptr[i - 1])))
            return str_head(line, i);
    return line;
}

static Str unquoted(Str text) {
    text = str_trim(text);
    bool is_quoted =
        text.len >= 2 && (text.ptr[0] == '"' || text.ptr[0] == '\'') && text.ptr[text.len - 1] == text.ptr[0];
    return is_quoted ? (Str){text.ptr + 1, text.len - 2} : text;
}

static int read_title(Parser *parser, Str line) {
    Str title, rest;
    if (!str_cut(line, ']', &title, &rest))
        return -EINVAL;
    title = str_trim(title);
    bool has_kind = !*parser->kind ||
                    (str_strip_prefix(&title, str_from(parser->kind)) && title.len && is_blank(title.ptr[0]));
    parser->in_any_section = true;
    parser->in_our_section = has_kind && str_equal(unquoted(title), str_from(parser->name));
    parser->is_found |= parser->in_our_section;
    parser->outer = STR("");
    return 0;
}

static int read_setting(Parser *parser, Str line, size_t indent) {
    size_t length = 0;
    while (length < line.len && line.ptr[length] != '=' && line.ptr[length] != ':')
        length++;
    Str key = str_trim(str_head(line, length)), value = unquoted(str_skip(line, length + 1));
    if (length == line.len || !str_is_word(key, "_-.") || key.len > MAX_KEY || !str_is_utf8(value))
        return -EINVAL;

    _buf_ Buf name = {};
    if (parser->outer.len > 0 && indent > parser->outer_indent) {
        buf_printf(&name, "%.*s.", STR_ARG(parser->outer));
    } else {
        parser->outer = value.len > 0 ? STR("") : key;
        parser->outer_indent = indent;
    }
    buf_append(&name, key);
    for (size_t i = name.start; i < name.end; i++)
        name.data[i] = to_lower(name.data[i]);
    if (value.len > 0)
        json_object_set_new(parser->settings, buf_cstr(&name), json_stringn(value.ptr, value.len));
    return 0;
}

int aws_file_read_section(Str text, const char *kind, const char *name, json_t *settings, Error *err) {
    Parser parser = {kind, name, settings};
    size_t number = 1;
    for (Str whole; str_next(&text, '\n', &whole); number++) {
        Str line = str_trim(without_comment(whole));
        if (line.len == 0)
            continue;
        if (str_strip_prefix(&line, STR("["))) {
            if (read_title(&parser, line) < 0)
                return fail(err, -EINVAL, "line %zu lacks a \"]\"; write it like [default]", number);
        } else if (!parser.in_any_section) {
            return fail(err, -EINVAL, "line %zu is in no profile; put [default] above it", number);
        } else if (parser.in_our_section && read_setting(&parser, line, (size_t)(line.ptr - whole.ptr)) < 0) {
            return fail(err, -EINVAL, "line %zu is not a setting; write it like name = value", number);
        }
    }
    return parser.is_found;
}
