#include "http/form.h"

#include "base/alloc.h"
#include "base/json.h"
#include "crypto/primitives.h"
#include "http/url.h"

#define DISPOSITION "\r\nContent-Disposition: form-data; name=\""

enum {
    MAX_JSON_VALUES = 64 * KIB
};

typedef struct {
    Str parameters; /* of the old type */
    Str field, value;
    Buf type, body; /* the new ones */
} Rewriting;

static void rewriting_free(Rewriting *rewriting) {
    buf_free(&rewriting->type);
    buf_free(&rewriting->body);
}

static bool rewrite_pairs(Rewriting *rewriting, Str body) {
    bool is_found = false;
    for (Str pair, name, value; str_next(&body, '&', &pair);) {
        _buf_ Buf plain_name = {}, plain_value = {};
        str_cut(pair, '=', &name, &value);
        url_decode_form(&plain_name, name);
        url_decode_form(&plain_value, value);
        bool is_ours = str_equal(buf_str(&plain_name), rewriting->field);
        is_found |= is_ours;
        buf_append(&rewriting->body, buf_len(&rewriting->body) ? STR("&") : STR(""));
        url_encode(&rewriting->body, buf_str(&plain_name));
        buf_append(&rewriting->body, STR("="));
        url_encode(&rewriting->body, is_ours ? rewriting->value : buf_str(&plain_value));
    }
    return is_found;
}

static bool set_member(json_t *object, Str field, Str value) {
    for (Str outer; object && !json_object_getn(object, field.ptr, field.len);) {
        if (!str_cut(field, '.', &outer, &field))
            return false;
        object = json_object_getn(object, outer.ptr, outer.len);
    }
    return json_object_setn_new(object, field.ptr, field.len, json_stringn(value.ptr, value.len)) == 0;
}

static bool rewrite_json(Rewriting *rewriting, Str body) {
    json_auto_t *object = NULL;
    _buf_ Buf text = {};
    if (json_count_values(body) > MAX_JSON_VALUES || json_parse_object(body, &object, NULL) < 0 ||
        !set_member(object, rewriting->field, rewriting->value))
        return false;

    /* With no "&" or "=", it is no form either, to a server that ignores the type. */
    json_append(&text, object);
    for (Str rest = buf_str(&text); rest.len > 0; rest = str_skip(rest, 1)) {
        if (rest.ptr[0] == '&' || rest.ptr[0] == '=')
            buf_printf(&rewriting->body, "\\u%04x", rest.ptr[0]);
        else
            buf_append(&rewriting->body, str_head(rest, 1));
    }
    return true;
}

static bool take_until(Str *text, Str end, Str *ret) {
    const char *at = memmem(text->ptr, text->len, end.ptr, end.len);
    if (!at)
        return false;
    *ret = str_head(*text, (size_t)(at - text->ptr));
    *text = str_skip(*text, ret->len + end.len);
    return true;
}

/* Only as browsers write it for fields of text (RFC 7578). */
static bool rewrite_parts(Rewriting *rewriting, Str body) {
    _buf_ Buf delimiter = {};
    RandomHex fresh = random_hex(16);
    Str boundary = str_trim(rewriting->parameters), name, value;
    bool is_found = false, may_be_pairs = false;
    if (!str_strip_prefix(&boundary, STR("boundary=")))
        return false;
    buf_append(&delimiter, STR("\r\n--"));
    buf_append(&delimiter, boundary);
    if (!str_strip_prefix(&body, str_skip(buf_str(&delimiter), 2)))
        return false;

    while (!str_strip_prefix(&body, STR("--"))) {
        if (!str_strip_prefix(&body, STR(DISPOSITION)) || !take_until(&body, STR("\"\r\n\r\n"), &name) ||
            !str_is_word(name, FORM_NAME_CHARACTERS) || !take_until(&body, buf_str(&delimiter), &value))
            return false;
        /* To a server that ignores the type, "&" would begin a field with the password in it. */
        if (str_equal(name, rewriting->field) && may_be_pairs)
            return false;
        may_be_pairs |= str_has(value, '&');
        is_found |= str_equal(name, rewriting->field);
        buf_printf(&rewriting->body, "--%s" DISPOSITION "%.*s\"\r\n\r\n", fresh.text, (int)name.len,
                   name.ptr);
        buf_append(&rewriting->body, str_equal(name, rewriting->field) ? rewriting->value : value);
        buf_append(&rewriting->body, STR("\r\n"));
    }
    buf_printf(&rewriting->body, "--%s--\r\n", fresh.text);
    buf_printf(&rewriting->type, "; boundary=%s", fresh.text);
    return is_found;
}

typedef bool (*Rewriter)(Rewriting *rewriting, Str body);

static Rewriter find_rewriter(const HttpHead *request, Str *type, Str *parameters) {
    Str announced = http_field(request, STR("Content-Type"));
    if (!announced.ptr || http_field(request, STR("Content-Encoding")).ptr)
        return NULL;
    str_cut(announced, ';', type, parameters);
    Str stem = *type = str_trim(*type);
    if (str_equal_nocase(*type, STR("application/x-www-form-urlencoded")))
        return rewrite_pairs;
    if (str_equal_nocase(*type, STR("multipart/form-data")))
        return rewrite_parts;
    bool is_json = str_equal_nocase(*type, STR("application/json")) ||
                   (str_strip_suffix(&stem, STR("+json")) && str_is_word(stem, "/.-"));
    return is_json ? rewrite_json : NULL;
}

bool form_has_supported_type(const HttpHead *request) {
    return find_rewriter(request, &(Str){}, &(Str){});
}

/* The type loses its charset, with which a server could be made to garble the value, and echo that. */
bool form_set(HttpHead *request, Str body, Str field, Str value, Buf *out) {
    _cleanup_(rewriting_free) Rewriting rewriting = {.field = field, .value = value};
    Str type = STR("");
    Rewriter rewrite = find_rewriter(request, &type, &rewriting.parameters);
    buf_append(&rewriting.type, type);
    if (!rewrite || !rewrite(&rewriting, body))
        return false;
    http_set_field(request, STR("Content-Type"), http_keep(request, buf_str(&rewriting.type)));
    request->framing = HTTP_SIZED;
    request->has_length = true;
    request->length = buf_len(&rewriting.body);
    buf_move(out, &rewriting.body);
    return true;
}

bool form_has(const HttpHead *request, Str body, Str field) {
    _head_ HttpHead trial = http_head_borrow(request);
    _buf_ Buf unused = {};
    return form_set(&trial, body, field, STR(""), &unused);
}
