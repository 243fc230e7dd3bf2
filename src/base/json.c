#include "base/json.h"

#include "base/alloc.h"

static void *allocate(size_t size) {
    return xrealloc(NULL, size, 1);
}

void json_setup(void) {
    json_set_alloc_funcs(allocate, free_wiped);
}

/* Takes `*text` up to and including the next bracket, brace or comma outside a string. Returns that
 * character, or 0 at the end. */
static char next_punctuation(Str *text) {
    bool quoted = false;
    for (size_t i = 0; i < text->len; i++) {
        char c = text->ptr[i];
        quoted ^= c == '"';
        if (!quoted && (c == ',' || c == '[' || c == '{' || c == ']' || c == '}')) {
            *text = str_skip(*text, i + 1);
            return c;
        }
        i += c == '\\';
    }
    *text = str_skip(*text, text->len);
    return 0;
}

static int depth_change(char c) {
    return (c == '[' || c == '{') - (c == ']' || c == '}');
}

int json_check_depth(Str text, unsigned limit, Error *err) {
    int64_t depth = 0;
    for (char c; (c = next_punctuation(&text));)
        if ((depth += depth_change(c)) > limit)
            return fail(err, -EINVAL, "the JSON is nested more than %u deep; flatten it", limit);
    return 0;
}

int json_parse(Str text, size_t flags, json_t **ret, Error *err) {
    json_error_t problem;
    TRY(json_check_depth(text, JSON_MAX_DEPTH, err));
    json_t *value = json_loadb(text.ptr, text.len, flags, &problem);
    if (!value && json_error_code(&problem) == json_error_duplicate_key)
        return fail(err, -EINVAL, "the JSON gives a key twice, at line %d, column %d; keep one", problem.line,
                    problem.column);
    if (!value)
        return fail(err, -EINVAL, "invalid JSON at line %d, column %d", problem.line, problem.column);
    *ret = value;
    return 0;
}

int json_parse_object(Str text, json_t **ret, Error *err) {
    json_auto_t *value = NULL;
    TRY(json_parse(text, JSON_REJECT_DUPLICATES, &value, err));
    if (!json_is_object(value))
        return fail(err, -EINVAL, "expected a JSON object");
    *ret = TAKE(value);
    return 0;
}

int json_parse_stored(Str text, json_t **ret, Error *err) {
    _buf_ Buf kept = {};
    for (int64_t depth = 0; text.len > 0;) {
        Str piece = text;
        bool was_too_deep = depth > JSON_MAX_DEPTH;
        depth += depth_change(next_punctuation(&text));
        if (was_too_deep)
            continue;
        bool is_too_deep = depth > JSON_MAX_DEPTH;
        buf_append(&kept, str_head(piece, piece.len - text.len - is_too_deep));
        buf_append(&kept, is_too_deep ? STR("null") : STR(""));
    }
    return json_parse_object(buf_str(&kept), ret, err);
}

size_t json_count_values(Str text) {
    size_t count = 1;
    for (char c; (c = next_punctuation(&text));)
        count += depth_change(c) >= 0;
    return count;
}

static int append_piece(const char *piece, size_t size, void *out) {
    buf_append(out, (Str){piece, size});
    return 0;
}

void json_append(Buf *out, const json_t *value) {
    json_dump_callback(value, append_piece, out, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

int json_extract(json_t *value, Error *err, const char *format, ...) {
    json_error_t problem;
    va_list args;
    va_start(args, format);
    int r = json_vunpack_ex(value, &problem, 0, format, args);
    va_end(args);
    return r < 0 ? fail(err, -EINVAL, "unexpected JSON: %s", problem.text) : 0;
}

const char *json_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key)) ?: "";
}

Str json_str(const json_t *value) {
    return (Str){json_string_value(value) ?: "", json_string_length(value)};
}

json_t *json_sanitized(Str bytes) {
    _free_ char *text = str_dup(bytes);
    text_sanitize(text);
    return json_string(text);
}

json_t *json_lossy(Str bytes) {
    return str_is_utf8(bytes) && !str_has(bytes, '\0') ? json_stringn(bytes.ptr, bytes.len)
                                                       : json_sanitized(bytes);
}

json_t *json_from_strv(const Strv *list) {
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_string(list->items[i]));
    return array;
}

int json_to_strv(const json_t *array, const char *name, size_t limit, Strv *out, Error *err) {
    if (array && !json_is_array(array))
        return fail(err, -EINVAL, "\"%s\" must be a list of strings", name);
    if (json_array_size(array) > limit)
        return fail(err, -EINVAL, "\"%s\" has more than %zu items; give fewer", name, limit);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *item = json_string_value(json_array_get(array, i));
        if (!item)
            return fail(err, -EINVAL, "\"%s\" must be a list of strings", name);
        strv_add(out, str_from(item));
    }
    return 0;
}

uint64_t json_u64(const json_t *object, const char *key) {
    json_int_t number = json_integer_value(json_object_get(object, key));
    return number > 0 ? (uint64_t)number : 0;
}

bool json_flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}
