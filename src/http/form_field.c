#include "http/form_field.h"

#include "base/alloc.h"
#include "base/json.h"
#include "crypto/primitives.h"
#include "http/multipart.h"
#include "http/url.h"

#define DISPOSITION "Content-Disposition: form-data; name=\""

enum {
    MAX_JSON_VALUES = 64 * KIB
};

typedef struct {
    Str content_type, parameters; /* the old ones */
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

    /* Escape "&" and "=", so that a server that ignores the type cannot read this as a URL-encoded form. */
    json_append(&text, object);
    for (Str rest = buf_str(&text); rest.len > 0; rest = str_skip(rest, 1)) {
        if (rest.ptr[0] == '&' || rest.ptr[0] == '=')
            buf_printf(&rewriting->body, "\\u%04x", rest.ptr[0]);
        else
            buf_append(&rewriting->body, str_head(rest, 1));
    }
    return true;
}

/* Accepts only the head that browsers write for a text field. */
static bool parse_text_field_name(Str head, Str *ret) {
    *ret = head;
    return str_strip_prefix(ret, STR(DISPOSITION)) && str_strip_suffix(ret, STR("\"\r\n")) &&
           str_is_word(*ret, FORM_NAME_CHARACTERS);
}

/* As browsers write it: the boundary is the type's only parameter, unquoted, and there is no preamble. */
static bool starts_plainly(const Multipart *parser, Str parameters, Str body) {
    Str boundary = str_skip(str_from(parser->delimiter), strlen("\r\n--"));
    parameters = str_trim(parameters);
    return str_strip_prefix(&parameters, STR("boundary=")) && str_equal(parameters, boundary) &&
           str_strip_prefix(&body, STR("--")) && str_strip_prefix(&body, boundary);
}

static bool rewrite_parts(Rewriting *rewriting, Str body) {
    _multipart_ Multipart parser = {};
    if (multipart_start(&parser, rewriting->content_type, NULL) <= 0 ||
        !starts_plainly(&parser, rewriting->parameters, body))
        return false;

    RandomHex boundary = random_hex(16);
    bool is_found = false, has_ampersand = false;
    int r;
    for (Str name, value; (r = multipart_next_part(&parser, &body, &value, NULL)) > 0;) {
        if (!parse_text_field_name(parser.head.lines, &name))
            return false;
        /* A server that ignores the type would take "&" to begin a field, with the password inside it. */
        bool is_ours = str_equal(name, rewriting->field);
        if (is_ours && has_ampersand)
            return false;
        has_ampersand |= str_has(value, '&');
        is_found |= is_ours;
        buf_printf(&rewriting->body, "--%s\r\n" DISPOSITION "%.*s\"\r\n\r\n", boundary.text, (int)name.len,
                   name.ptr);
        buf_append(&rewriting->body, is_ours ? rewriting->value : value);
        buf_append(&rewriting->body, STR("\r\n"));
    }
    buf_printf(&rewriting->body, "--%s--\r\n", boundary.text);
    buf_printf(&rewriting->type, "; boundary=%s", boundary.text);
    return r == 0 && is_found;
}

typedef bool (*Rewriter)(Rewriting *rewriting, Str body);

static Rewriter find_rewriter(const HttpHead *request, Str *type, Str *parameters) {
    Str content_type = http_field(request, STR("Content-Type"));
    if (!content_type.ptr || http_field(request, STR("Content-Encoding")).ptr)
        return NULL;
    str_cut(content_type, ';', type, parameters);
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

/* The type's charset is dropped. With it, the guest could have the server transcode the value and echo it in
 * a form that redaction would miss. */
bool form_set(HttpHead *request, Str body, Str field, Str value, Buf *out) {
    _cleanup_(rewriting_free) Rewriting rewriting = {
        .content_type = http_field(request, STR("Content-Type")), .field = field, .value = value};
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
