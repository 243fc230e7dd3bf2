#include "base/json.h"

#include "base/alloc.h"

static void *allocate(size_t size) {
    return xrealloc(NULL, size, 1);
}

void json_setup(void) {
    json_set_alloc_funcs(allocate, free_wiped);
}

int json_parse_object(Str text, json_t **ret, Error *err) {
    json_error_t problem;
    json_auto_t *value = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return fail(err, -EINVAL, "invalid JSON at line %d, column %d", problem.line, problem.column);
    if (!json_is_object(value))
        return fail(err, -EINVAL, "expected a JSON object");
    *ret = TAKE(value);
    return 0;
}

size_t json_count_values(Str text) {
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < text.len; i++) {
        char c = text.ptr[i];
        quoted ^= c == '"';
        count += !quoted && (c == ',' || c == '[' || c == '{');
        i += c == '\\';
    }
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
