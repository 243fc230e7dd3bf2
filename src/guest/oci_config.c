#include "guest/oci_config.h"

#include "base/alloc.h"
#include "base/fs.h"

/* While a document is parsed, a large integer is a string of this and its digits. */
#define LARGE_INTEGER "\"airlock-integer:"
#define NUMBER_CHARACTERS "0123456789+-.eE"

enum {
    SAFE_DIGITS = 18
};

/* Takes a string, a number or any one other character off `*text`, which is not empty. */
static Str next_token(Str *text) {
    size_t length = 0;
    if (text->ptr[0] == '"') {
        for (length = 1; length < text->len && text->ptr[length] != '"';)
            length += text->ptr[length] == '\\' ? 2 : 1;
        length++;
    } else {
        while (length < text->len && str_has(STR(NUMBER_CHARACTERS), text->ptr[length]))
            length++;
    }
    Str token = str_head(*text, MAX(length, 1));
    *text = str_skip(*text, token.len);
    return token;
}

static bool is_large_integer(Str text) {
    for (size_t i = 0; i < text.len; i++)
        if (!is_digit(text.ptr[i]))
            return false;
    return text.len > SAFE_DIGITS;
}

int oci_parse(Str text, json_t **ret, Error *err) {
    _buf_ Buf quoted = {};
    while (text.len > 0) {
        Str token = next_token(&text);
        if (is_large_integer(token))
            buf_printf(&quoted, LARGE_INTEGER "%.*s\"", (int)token.len, token.ptr);
        else
            buf_append(&quoted, token);
    }
    return json_parse_object(buf_str(&quoted), ret, err);
}

void oci_write(Buf *out, const json_t *document) {
    _buf_ Buf quoted = {};
    json_append(&quoted, document);
    for (Str text = buf_str(&quoted); text.len > 0;) {
        Str token = next_token(&text), digits = token;
        bool is_integer = str_strip_prefix(&digits, STR(LARGE_INTEGER)) &&
                          str_strip_suffix(&digits, STR("\"")) && is_large_integer(digits);
        buf_append(out, is_integer ? digits : token);
    }
}

/* If a variable is there twice, the last counts. */
static json_t *find_variable(const json_t *process, const char *name) {
    const json_t *variables = json_object_get(process, "env");
    for (size_t i = json_array_size(variables); i > 0; i--) {
        Str found, value;
        json_t *entry = json_array_get(variables, i - 1);
        if (str_cut(json_str(entry), '=', &found, &value) && str_equal(found, str_from(name)))
            return entry;
    }
    return NULL;
}

const char *oci_variable(const json_t *process, const char *name) {
    const json_t *entry = find_variable(process, name);
    return entry ? json_string_value(entry) + strlen(name) + 1 : NULL;
}

void oci_set_variable(json_t *process, const char *name, const char *value) {
    _free_ char *text = xasprintf("%s=%s", name, value);
    json_t *entry = find_variable(process, name);
    if (entry)
        json_string_set(entry, text);
    else
        oci_append(process, "env", json_string(text));
}

bool oci_is_mounted(const json_t *config, const char *path) {
    _free_ char *wanted = path_clean(str_from(path));
    const json_t *mounts = json_object_get(config, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        _free_ char *destination = path_clean(str_from(json_text(json_array_get(mounts, i), "destination")));
        Str rest = str_from(wanted);
        if (str_strip_prefix(&rest, str_from(destination)) && (rest.len == 0 || rest.ptr[0] == '/'))
            return true;
    }
    return false;
}

void oci_append(json_t *object, const char *key, json_t *item) {
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    json_array_append_new(json_object_get(object, key), item);
}
