#include "template/devcontainer/jsonc.h"

#include "base/text.h"

static bool is_space(char c) {
    return is_blank(c) || c == '\n' || c == '\r';
}

/* The length of the comment that `text` begins with. 0 if there is none, or if it is never closed. */
static size_t comment_length(Str text) {
    Str rest = text, line;
    if (str_strip_prefix(&rest, STR("//"))) {
        str_cut(text, '\n', &line, &rest);
        return line.len;
    }
    const char *end = str_strip_prefix(&rest, STR("/*")) ? memmem(rest.ptr, rest.len, "*/", 2) : NULL;
    return end ? (size_t)(end + 2 - text.ptr) : 0;
}

/* Returns the length of the string that `text` begins with. Editors let a tab stand in one. */
static size_t copy_string(Str text, Buf *out) {
    size_t length = 1;
    while (length < text.len && text.ptr[length] != '"')
        length += text.ptr[length] == '\\' ? 2 : 1;
    Str string = str_head(text, length + 1);
    for (size_t i = 0; i < string.len; i++)
        buf_append(out, string.ptr[i] == '\t' ? STR("\\t") : (Str){string.ptr + i, 1});
    return string.len;
}

/* Blanks out what JSON does not allow, so that an error still has the right line and column. */
static void make_strict(Str text, Buf *out) {
    size_t comma = 0; /* where in `out` the last token ends, if that was a comma */
    for (size_t length; text.len > 0; text = str_skip(text, length)) {
        char c = text.ptr[0];
        if ((length = comment_length(text)) > 0) {
            for (size_t i = 0; i < length; i++)
                buf_append(out, text.ptr[i] == '\n' ? STR("\n") : STR(" "));
            continue;
        }
        if (comma && (c == '}' || c == ']'))
            out->data[out->start + comma - 1] = ' ';
        if (c == '"') {
            length = copy_string(text, out);
        } else {
            length = c == '/' ? text.len : 1; /* no JSON can follow a stray slash */
            buf_append(out, str_head(text, length));
        }
        if (!is_space(c))
            comma = c == ',' ? buf_len(out) : 0;
    }
}

int jsonc_parse(Str bytes, json_t **ret, Error *err) {
    _buf_ Buf text = {}, strict = {};
    json_auto_t *value = NULL;
    TRY(text_decode(bytes, &text, err));
    make_strict(buf_str(&text), &strict);
    TRY(json_check_depth(buf_str(&strict), JSON_MAX_INPUT_DEPTH, err));
    Error why;
    if (json_parse(buf_str(&strict), 0, &value, &why) < 0)
        return fail(err, -EINVAL, "%s; check the commas and brackets up to there", why.message);
    if (!json_is_object(value))
        return fail(err, -EINVAL, "it is not a JSON object; begin it with {");
    *ret = TAKE(value);
    return 0;
}

json_t *json_as_string(const json_t *value) {
    if (json_is_string(value))
        return json_incref((json_t *)value);
    if (!json_is_number(value) && !json_is_boolean(value))
        return NULL;
    _buf_ Buf text = {};
    json_append(&text, value);
    return json_string(buf_cstr(&text));
}

json_t *json_as_list(const json_t *value) {
    if (json_is_array(value))
        return json_copy((json_t *)value);
    return value && !json_is_null(value) ? json_pack("[O]", value) : json_array();
}
