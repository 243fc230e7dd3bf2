/* Frameworks differ in what they accept as `_method`, so this finds whatever any of them might:
 *
 * - PHP drops spaces before a name, reads "." as "_", and ends a name at NUL. Rack and qs drop brackets
 * around it, and Slim spells it in capitals.
 * - Rack reads a POST that has no type as a form. Laravel reads JSON if the type has "/json" or "+json".
 * - Express undoes a content coding, and PHP and Rack ignore it. So a coded body is read both ways.
 *
 * Multipart parsers disagree over anything irregular. Such a body is not guessed at: it is unreadable, and
 * the caller must assume the worst. Each reader makes one pass, and builds no tree. */
#include "http/method_override.h"

#include "async/fiber.h"
#include "http/content_coding.h"
#include "http/multipart.h"
#include "http/url.h"

enum {
    MAX_METHODS = 4, /* in `_method` fields */
    MAX_LISTED_METHODS = 8,
    MAX_LISTED_PATHS = 3,
    MAX_METHOD_LENGTH = 64,
    MAX_BOUNDARY = 200,
    YIELD_EVERY = 16 * KIB,
};

#define NO_METHOD "its `_method` is not the name of a method"
#define IRREGULAR "its multipart framing is irregular"

typedef struct {
    bool pairs, parts, json;
} Formats;

typedef struct {
    Overrides *out;
    bool yields;
    size_t since_yield; /* bytes read since the last chance to yield */
    Buf text;
} Scan;

void overrides_list(const Overrides *overrides, Strv *out) {
    FOR_EACH_OF(method, overrides->methods.items, overrides->methods.count)
        STRV_ADD(out, *method);
    if (overrides->unreadable)
        STRV_ADD(out, METHOD_ANY);
}

void overrides_free(Overrides *overrides) {
    strv_free(&overrides->methods);
}

static void scan_free(Scan *scan) {
    buf_free(&scan->text);
}

static int mark_unreadable(Scan *scan, const char *why) {
    scan->out->unreadable = scan->out->unreadable ?: why;
    return 0;
}

static int advance(Scan *scan, size_t count) {
    for (scan->since_yield += count; scan->yields && scan->since_yield >= YIELD_EVERY;
         scan->since_yield -= YIELD_EVERY)
        TRY(fiber_maybe_yield());
    return 0;
}

/* Moves `*text` past the next `word`, in any case, if there is one. */
static bool skip_past(Str *text, Str word) {
    for (Str rest = *text; rest.len >= word.len; rest = str_skip(rest, 1)) {
        if (str_equal_nocase(str_head(rest, word.len), word)) {
            *text = str_skip(rest, word.len);
            return true;
        }
    }
    return false;
}

static bool mentions(Str text, Str word) {
    return skip_past(&text, word);
}

/* The length of the run that has no character of `stops`. */
static size_t span_until(Str text, Str stops) {
    size_t length = 0;
    while (length < text.len && !str_has(stops, text.ptr[length]))
        length++;
    return length;
}

static Str skip_any(Str text, Str characters) {
    while (text.len > 0 && str_has(characters, text.ptr[0]))
        text = str_skip(text, 1);
    return text;
}

static Str skip_space(Str text) {
    return skip_any(text, STR(" \t\r\n"));
}

/* Whether every charset that `text` declares spells ASCII as ASCII. */
static bool has_plain_charset(Str text) {
    static const Str plain[] = {STR("utf-8"),    STR("utf8"),      STR("us-ascii"), STR("ascii"),
                                STR("iso-8859"), STR("latin"),     STR("euc-"),     STR("gb"),
                                STR("big5"),     STR("shift_jis"), STR("koi8"),     STR("windows-125")};
    while (skip_past(&text, STR("charset"))) {
        bool is_plain = false;
        text = skip_any(text, STR(" \t=\""));
        FOR_EACH(name, plain)
            is_plain |= str_equal_nocase(str_head(text, name->len), *name);
        if (!is_plain)
            return false;
    }
    return true;
}

static bool is_method_field(Str name) {
    size_t at = 0;
    while (at < name.len && !is_alnum(name.ptr[at]))
        at++;
    Str word = STR("method"), rest = str_skip(name, at + word.len);
    return at > 0 && str_has(STR("_."), name.ptr[at - 1]) &&
           str_equal_nocase(str_head(str_skip(name, at), word.len), word) &&
           !str_is_word(str_head(rest, 1), "_-.");
}

static bool is_escaped_method_field(Scan *scan, Str name) {
    buf_clear(&scan->text);
    url_decode_form(&scan->text, name);
    return is_method_field(buf_str(&scan->text));
}

/* Non-ASCII letters can upper-case to ASCII ones, so a value that has any is unreadable. */
static int add_method(Scan *scan, Str value) {
    _buf_ Buf method = {};
    value = skip_space(value);
    while (value.len > 0 && str_has(STR(" \t\r\n\0"), value.ptr[value.len - 1]))
        value.len--;
    if (value.len == 0)
        return 0;
    if (value.len > MAX_METHOD_LENGTH || !str_is_word(value, "-_"))
        return mark_unreadable(scan, NO_METHOD);
    buf_append_upper(&method, value);
    if (strv_contains(&scan->out->methods, buf_cstr(&method)))
        return 0;
    if (scan->out->methods.count == MAX_METHODS)
        return mark_unreadable(scan, "it names too many methods");
    strv_add(&scan->out->methods, buf_str(&method));
    return 0;
}

/* Older servers also split at ";". */
static int read_pairs(Scan *scan, Str rest) {
    while (rest.len > 0) {
        Str pair = str_head(rest, span_until(rest, STR("&;"))), name, value;
        if (str_cut(pair, '=', &name, &value) && is_escaped_method_field(scan, name)) {
            buf_clear(&scan->text);
            url_decode_form(&scan->text, value);
            add_method(scan, buf_str(&scan->text));
        }
        rest = str_skip(rest, pair.len + 1);
        TRY(advance(scan, pair.len + 1));
    }
    return 0;
}

/* Takes a string off `*rest`, which begins just after the opening quote. Its escapes stay as they are. */
static Str take_json_string(Str *rest) {
    size_t length = 0;
    while (length < rest->len && rest->ptr[length] != '"')
        length += rest->ptr[length] == '\\' ? 2 : 1;
    Str string = str_head(*rest, length);
    *rest = str_skip(*rest, length + 1);
    return string;
}

/* Only escapes of ASCII's letters and signs matter here. Any other stays, and so spoils the match. */
static Str unescape_json(Scan *scan, Str string) {
    buf_clear(&scan->text);
    while (string.len > 0 && buf_len(&scan->text) <= MAX_METHOD_LENGTH) {
        Str digits = string;
        bool is_escape = str_strip_prefix(&digits, STR("\\u00")) && digits.len >= 2 &&
                         hex_digit(digits.ptr[0]) >= 0 && hex_digit(digits.ptr[1]) >= 0;
        int byte =
            is_escape ? hex_digit(digits.ptr[0]) * 16 + hex_digit(digits.ptr[1]) : (uint8_t)string.ptr[0];
        buf_put_uint(&scan->text, (uint64_t)byte, 1);
        string = is_escape ? str_skip(digits, 2) : str_skip(string, 1);
    }
    return buf_str(&scan->text);
}

static int read_json_member(Scan *scan, Str name, Str rest) {
    rest = skip_space(rest);
    if (!str_strip_prefix(&rest, STR(":")) || !str_equal_nocase(unescape_json(scan, name), STR("_method")))
        return 0;
    rest = skip_space(rest);
    if (str_strip_prefix(&rest, STR("["))) /* Express takes the first item */
        return mark_unreadable(scan, NO_METHOD);
    return str_strip_prefix(&rest, STR("\"")) ? add_method(scan, unescape_json(scan, take_json_string(&rest)))
                                              : 0;
}

static bool may_be_json_object(Str start) {
    start = skip_any(start, STR(" \t\r\n\xef\xbb\xbf")); /* with the bytes of a byte order mark */
    return start.len == 0 || start.ptr[0] == '{';
}

/* Only members of the outermost object count. */
static int read_json(Scan *scan, Str rest) {
    if (!may_be_json_object(rest))
        return 0;
    for (int64_t depth = 0; rest.len > 0;) {
        char c = rest.ptr[0];
        size_t before = rest.len;
        rest = str_skip(rest, 1);
        depth += (c == '{') - (c == '}');
        if (c == '"') {
            Str string = take_json_string(&rest);
            if (depth == 1)
                read_json_member(scan, string, rest);
        }
        TRY(advance(scan, before - rest.len));
    }
    return 0;
}

/* False unless every parser would find the same boundary (RFC 2046 §5.1.1). Some just search for the word
 * "boundary". */
static bool find_boundary(Str type, Str *ret) {
    Str rest = type;
    if (!skip_past(&rest, STR("boundary")))
        return false;
    Str before = str_trim(str_head(type, type.len - rest.len - strlen("boundary"))), later = rest;
    if (!str_strip_suffix(&before, STR(";")) || !str_strip_prefix(&rest, STR("=")) ||
        (skip_past(&later, STR("boundary")) && str_has(later, '=')))
        return false;
    str_cut(rest, ';', ret, &rest);
    bool is_quoted = str_strip_prefix(ret, STR("\"")) && str_strip_suffix(ret, STR("\""));
    return ret->len <= MAX_BOUNDARY && str_is_word(*ret, is_quoted ? "+_-.*'()/:=?" : "+_-.*");
}

/* Rack looks for a name all over the head, and falls back to Content-ID. Java decodes RFC 2047 and 2231. */
static bool names_method_field(Scan *scan, Str head) {
    bool is_named = false;
    for (Str rest = head; skip_past(&rest, STR("name"));) {
        Str before = str_head(head, head.len - rest.len - strlen("name")), value = skip_space(rest);
        if (before.len > 0 && is_alnum(before.ptr[before.len - 1]))
            continue;
        if (str_strip_prefix(&value, STR("*")))
            mark_unreadable(scan, "the name of one of its parts is encoded");
        if (!str_strip_prefix(&value, STR("=")))
            continue;
        size_t length = span_until(value, STR(";=\r"));
        if (str_equal(str_head(str_skip(value, length), 2), STR("=?")))
            mark_unreadable(scan, "the name of one of its parts is encoded");
        _buf_ Buf name = {};
        for (Str escaped = str_head(value, length), piece; str_next(&escaped, '\\', &piece);)
            buf_append(&name, piece);
        is_named |= is_escaped_method_field(scan, buf_str(&name));
    }
    for (Str rest = head; skip_past(&rest, STR("Content-ID:"));)
        is_named |= is_method_field(rest);
    return is_named;
}

/* `part` is all that lies between two delimiters. */
static int read_part(Scan *scan, Str part) {
    if (str_strip_prefix(&part, STR("--")))
        return skip_space(part).len == 0 ? 0 : mark_unreadable(scan, IRREGULAR);
    MultipartHead parsed;
    int length = multipart_parse_head(part, &parsed, NULL);
    if (length <= 0 || !str_equal(str_head(part, 2), STR("\r\n")) || parsed.lines.len == 0)
        return mark_unreadable(scan, IRREGULAR);

    Str head = parsed.lines, value = str_skip(part, (size_t)length);
    if (!names_method_field(scan, head))
        return 0;
    if (mentions(head, STR("base64")) || mentions(head, STR("quoted-printable")) || !has_plain_charset(head))
        return mark_unreadable(scan, "its `_method` is encoded");
    return add_method(scan, value);
}

/* Unlike multipart_decode(), this takes a delimiter anywhere, even in the middle of a line, because the most
 * lenient servers do. */
static int read_parts(Scan *scan, Str type, Str rest) {
    Str boundary;
    if (!find_boundary(type, &boundary))
        return mark_unreadable(scan, "its multipart boundary is unclear");
    _buf_ Buf delimiter = {};
    buf_printf(&delimiter, "--%.*s", (int)boundary.len, boundary.ptr);
    for (bool is_preamble = true; rest.len > 0 && !scan->out->unreadable; is_preamble = false) {
        const char *end = memmem(rest.ptr, rest.len, buf_str(&delimiter).ptr, buf_len(&delimiter));
        Str part = str_head(rest, end ? (size_t)(end - rest.ptr) : rest.len);
        if (!is_preamble)
            read_part(scan, part);
        rest = str_skip(rest, part.len + buf_len(&delimiter));
        TRY(advance(scan, part.len + buf_len(&delimiter)));
    }
    return 0;
}

/* Most frameworks honour the field only in a POST. CakePHP does so in a form with any method. */
static Formats formats_of(const HttpHead *request) {
    bool is_post = str_equal_nocase(request->method, STR("POST"));
    Formats formats = {.pairs = is_post && !http_field(request, STR("Content-Type")).ptr};
    FOR_EACH_OF(field, request->fields, request->n_fields) {
        if (!http_is_same_name(field->name, STR("Content-Type")))
            continue;
        Str type = field->value;
        formats.pairs |= mentions(type, STR("urlencoded")) || (is_post && span_until(type, STR(";,")) == 0);
        formats.parts |= mentions(type, STR("multipart/"));
        formats.json |= is_post && (mentions(type, STR("/json")) || mentions(type, STR("+json")));
    }

    /* Some servers ignore Content_Type, with an underscore, and so see a POST with no type. */
    FOR_EACH_OF(field, request->fields, request->n_fields)
        formats.pairs |= is_post && str_equal_nocase(field->name, STR("Content_Type"));
    return formats;
}

static bool is_coded(const HttpHead *request) {
    size_t count = http_field_count(request, STR("Content-Encoding"));
    return count > 1 ||
           (count == 1 && !str_equal_nocase(http_field(request, STR("Content-Encoding")), STR("identity")));
}

bool overrides_may_be_in_body(const HttpHead *request, Str start) {
    if (request->framing != HTTP_CHUNKED && request->length == 0)
        return false;
    Formats formats = formats_of(request);
    return formats.pairs || formats.parts ||
           (formats.json && (may_be_json_object(start) || is_coded(request) ||
                             http_field_count(request, STR("Content-Type")) > 1 ||
                             !has_plain_charset(http_field(request, STR("Content-Type")))));
}

void overrides_read_query(Str query, Overrides *out) {
    _cleanup_(scan_free) Scan scan = {out};
    read_pairs(&scan, query);
}

static int read_content(Scan *scan, const HttpHead *request, Str content) {
    Formats formats = formats_of(request);
    if (formats.pairs)
        TRY(read_pairs(scan, content));
    if (formats.json)
        TRY(read_json(scan, content));
    return formats.parts ? read_parts(scan, http_field(request, STR("Content-Type")), content) : 0;
}

typedef struct {
    HttpSource source; /* must be first */
    Str rest;
} MemorySource;

static int read_memory(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    MemorySource *body = (MemorySource *)source;
    *ret = body->rest;
    body->rest = STR("");
    return ret->len > 0;
}

static int read_decoded(Scan *scan, const HttpHead *request, Str body) {
    Str coding = http_field(request, STR("Content-Encoding"));
    if (http_field_count(request, STR("Content-Encoding")) > 1 || !coding_is_known(coding))
        return mark_unreadable(scan, "its Content-Encoding is not one of gzip, deflate, br and zstd");

    /* A few bytes can expand to the limit, so only one body is decompressed at a time. */
    static Lock decompressing;
    TRY(lock_acquire(&decompressing, NEVER));
    _locked_ Lock *held = &decompressing;
    _buf_ Buf content = {};
    MemorySource coded = {{read_memory}, body};
    HttpSource *decoder = decoder_new(coding, &coded.source);
    int r = http_source_read_all(decoder, &content, OVERRIDE_MAX_BODY, NEVER, NULL);
    decoder_free(decoder);
    if (r == -ECANCELED)
        return r;
    if (r <= 0)
        return mark_unreadable(scan,
                               r < 0 ? "its compression is damaged" : "it exceeds 32 MiB when decompressed");
    return read_content(scan, request, buf_str(&content));
}

int overrides_read_body(const HttpHead *request, Str body, Overrides *out) {
    _cleanup_(scan_free) Scan scan = {out, .yields = true};
    if (http_field_count(request, STR("Content-Type")) > 1)
        return mark_unreadable(&scan, "it has more than one Content-Type");
    if (!has_plain_charset(http_field(request, STR("Content-Type"))))
        return mark_unreadable(&scan, "its charset is not based on ASCII");
    TRY(read_content(&scan, request, body));
    return is_coded(request) && body.len > 0 ? read_decoded(&scan, request, body) : 0;
}

bool http_list_methods(const HttpHead *request, Strv *out) {
    static const Str overrides[] = {STR("X-HTTP-Method-Override"), STR("X-HTTP-Method"),
                                    STR("X-Method-Override")};
    strv_add(out, request->method);
    for (size_t i = 0; i < request->n_fields; i++)
        FOR_EACH(name, overrides)
            for (Str list = request->fields[i].value, method;
                 http_is_same_name(request->fields[i].name, *name) && str_next(&list, ',', &method);)
                strv_add(out, str_trim(method));

    _cleanup_(overrides_free) Overrides query = {};
    overrides_read_query(url_query(request->target), &query);
    overrides_list(&query, out);
    return out->count <= MAX_LISTED_METHODS;
}

bool http_list_paths(const HttpHead *request, Strv *out) {
    strv_add(out, url_path(request->target));
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (http_is_same_name(field->name, STR("X-Original-URL")) ||
            http_is_same_name(field->name, STR("X-Rewrite-URL")))
            strv_add(out, url_path(field->value));
    return out->count <= MAX_LISTED_PATHS;
}
