#include "http/head.h"

#include "base/alloc.h"

enum {
    SPARE_FIELDS = 8
};

bool http_is_token(Str text) {
    return str_is_word(text, "!#$%&'*+-.^_`|~");
}

static char fold(char c) {
    return to_lower((char)(c == '_' ? '-' : c));
}

bool http_is_same_name(Str a, Str b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (fold(a.ptr[i]) != fold(b.ptr[i]))
            return false;
    return true;
}

Str http_field(const HttpHead *head, Str name) {
    for (size_t i = 0; i < head->n_fields; i++)
        if (http_is_same_name(head->fields[i].name, name))
            return head->fields[i].value;
    return (Str){};
}

size_t http_field_count(const HttpHead *head, Str name) {
    size_t count = 0;
    for (size_t i = 0; i < head->n_fields; i++)
        count += http_is_same_name(head->fields[i].name, name);
    return count;
}

bool http_field_lists(const HttpHead *head, Str name, Str token) {
    for (size_t i = 0; i < head->n_fields; i++) {
        if (!http_is_same_name(head->fields[i].name, name))
            continue;
        for (Str list = head->fields[i].value, item; str_next(&list, ',', &item);)
            if (str_equal_nocase(str_trim(item), token))
                return true;
    }
    return false;
}

static void make_room(HttpHead *head, size_t capacity) {
    head->fields = xrealloc(head->fields, capacity, sizeof(HttpField));
    head->capacity = capacity;
}

void http_add_field(HttpHead *head, Str name, Str value) {
    if (head->n_fields == head->capacity)
        make_room(head, 2 * head->n_fields + SPARE_FIELDS);
    head->fields[head->n_fields++] = (HttpField){name, value};
}

void http_set_field(HttpHead *head, Str name, Str value) {
    http_remove_field(head, name);
    http_add_field(head, name, value);
}

void http_remove_field(HttpHead *head, Str name) {
    size_t kept = 0;
    for (size_t i = 0; i < head->n_fields; i++)
        if (!http_is_same_name(head->fields[i].name, name))
            head->fields[kept++] = head->fields[i];
    head->n_fields = kept;
}

Str http_keep(HttpHead *head, Str text) {
    strv_add(&head->storage, text);
    return (Str){head->storage.items[head->storage.count - 1], text.len};
}

HttpHead http_head_borrow(const HttpHead *head) {
    HttpHead copy = *head;
    copy.storage = (Strv){};
    copy.fields = NULL;
    make_room(&copy, head->n_fields + SPARE_FIELDS);
    for (size_t i = 0; i < head->n_fields; i++)
        copy.fields[i] = head->fields[i];
    return copy;
}

bool http_is_hop_by_hop(Str name) {
    static const Str names[] = {STR("Connection"),          STR("Content-Length"),   STR("Keep-Alive"),
                                STR("Proxy-Authorization"), STR("Proxy-Connection"), STR("TE"),
                                STR("Transfer-Encoding"),   STR("Upgrade")};
    FOR_EACH(known, names)
        if (http_is_same_name(name, *known))
            return true;
    return false;
}

/* Two passes: first blank the names of the fields that Connection lists, while every Connection field can
 * still be read; then remove those and the standard ones. */
void http_remove_hop_by_hop(HttpHead *head) {
    FOR_EACH_OF(connection, head->fields, head->n_fields) {
        if (!http_is_same_name(connection->name, STR("Connection")))
            continue;
        for (Str list = connection->value, item; str_next(&list, ',', &item);) {
            item = str_trim(item);
            FOR_EACH_OF(field, head->fields, head->n_fields)
                if (str_equal_nocase(field->name, item) && !http_is_hop_by_hop(item))
                    field->name = STR("");
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < head->n_fields; i++)
        if (head->fields[i].name.len > 0 && !http_is_hop_by_hop(head->fields[i].name))
            head->fields[kept++] = head->fields[i];
    head->n_fields = kept;
}

bool http_is_grpc(const HttpHead *head) {
    Str type = http_field(head, STR("Content-Type"));
    return str_strip_prefix(&type, STR("application/grpc")) && (type.len == 0 || type.ptr[0] != '-');
}

size_t http_head_size(const HttpHead *head) {
    size_t size = head->method.len + head->target.len + head->reason.len;
    for (size_t i = 0; i < head->n_fields; i++)
        size += head->fields[i].name.len + head->fields[i].value.len + strlen(": \r\n");
    return size;
}

Str http_reason(unsigned status) {
    static const struct {
        unsigned status;
        const char *reason;
    } reasons[] = {
        {100, "Continue"},
        {101, "Switching Protocols"},
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {303, "See Other"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {413, "Content Too Large"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {507, "Insufficient Storage"},
    };
    FOR_EACH(known, reasons)
        if (known->status == status)
            return str_from(known->reason);
    return STR("");
}

static void write_pair(Buf *out, Str first, Str between, Str second, Str end) {
    buf_append(out, first);
    buf_append(out, between);
    buf_append(out, second);
    buf_append(out, end);
}

void http_write_head(Buf *out, const HttpHead *head) {
    if (head->status) {
        buf_append(out, STR("HTTP/1.1 "));
        buf_put_decimal(out, head->status);
        buf_append(out, STR(" "));
        buf_append(out, head->reason.ptr ? head->reason : http_reason(head->status));
        buf_append(out, STR("\r\n"));
    } else {
        write_pair(out, head->method, STR(" "), head->target, STR(" HTTP/1.1\r\n"));
    }
    for (size_t i = 0; i < head->n_fields; i++)
        write_pair(out, head->fields[i].name, STR(": "), head->fields[i].value, STR("\r\n"));

    if (head->framing == HTTP_CHUNKED) {
        buf_append(out, STR("Transfer-Encoding: chunked\r\n"));
    } else if (head->framing == HTTP_SIZED || head->has_length) {
        buf_append(out, STR("Content-Length: "));
        buf_put_decimal(out, head->length);
        buf_append(out, STR("\r\n"));
    }
    buf_append(out, STR("\r\n"));
}

void http_head_free(HttpHead *head) {
    free(head->fields);
    for (size_t i = 0; i < head->storage.count; i++)
        free_wiped(TAKE(head->storage.items[i]));
    strv_free(&head->storage);
    *head = (HttpHead){};
}

/* Parsing. Section numbers are RFC 9112's. Wherever it lets a recipient either repair a message or refuse it,
 * we refuse. */

#define malformed(err, ...) fail((err), -EBADMSG, __VA_ARGS__)

static bool is_field_text(Str text) {
    for (Str part; str_next(&text, '\t', &part);)
        if (str_has_control(part))
            return false;
    return true;
}

int http_parse_field(Str line, HttpField *ret, Error *err) {
    Str name, value;
    /* This covers space before the colon (§5.1) and folded lines (§5.2). */
    if (!str_cut(line, ':', &name, &value) || !http_is_token(name))
        return malformed(err, "a header line has no valid name");
    if (!is_field_text(value)) /* RFC 9110 §5.5 */
        return malformed(err, "a header holds a control character");
    *ret = (HttpField){name, str_trim(value)};
    return 0;
}

/* The length up to and including the empty line, or 0. */
static int head_length(Str input, Error *err) {
    Str rest = str_head(input, HTTP_MAX_HEAD), line;
    while (str_cut(rest, '\n', &line, &rest)) {
        if (!str_strip_suffix(&line, STR("\r"))) /* §2.2 */
            return malformed(err, "a line ends without CR LF");
        if (line.len == 0)
            return (int)(line.ptr + 2 - input.ptr);
    }
    if (input.len >= HTTP_MAX_HEAD)
        return fail(err, ERR_HEADERS_TOO_LARGE, "the headers exceed %d bytes", HTTP_MAX_HEAD);
    return 0;
}

static Str take_line(Str *rest) {
    Str line;
    str_cut(*rest, '\n', &line, rest);
    str_strip_suffix(&line, STR("\r"));
    return line;
}

static int parse_version(Str text, HttpHead *head, Error *err) {
    head->is_http10 = str_equal(text, STR("HTTP/1.0"));
    if (!head->is_http10 && !str_equal(text, STR("HTTP/1.1"))) /* §2.3 */
        return malformed(err, "this is neither HTTP/1.1 nor HTTP/1.0");
    return 0;
}

static int parse_request_line(Str line, HttpHead *head, Error *err) {
    Str version;
    if (!str_cut(line, ' ', &head->method, &line) || !str_cut(line, ' ', &head->target, &version) ||
        !http_is_token(head->method)) /* §3 */
        return malformed(err, "the request line is malformed");
    if (head->target.len == 0 || str_has_control(head->target) || str_has(head->target, '#')) /* §3.2 */
        return malformed(err, "the request target is malformed");
    return parse_version(version, head, err);
}

static int parse_status_line(Str line, HttpHead *head, Error *err) {
    Str version, digits;
    uint64_t status;
    str_cut(line, ' ', &version, &line);
    str_cut(line, ' ', &digits, &head->reason);
    if (digits.len != 3 || str_to_u64(digits, 999, &status) < 0 || status < 100 ||
        !is_field_text(head->reason))
        return malformed(err, "the status line is malformed"); /* §4 */
    head->status = (unsigned)status;
    return parse_version(version, head, err);
}

static int take_field(HttpHead *head, HttpField field, Error *err) {
    if (str_equal_nocase(field.name, STR("Content-Length"))) {
        uint64_t length;
        if (str_to_u64(field.value, INT64_MAX, &length) < 0 || (head->has_length && length != head->length))
            return malformed(err, "Content-Length is not one number"); /* §6.3 */
        head->has_length = true;
        head->length = length;
    } else if (str_equal_nocase(field.name, STR("Transfer-Encoding"))) {
        if (head->framing == HTTP_CHUNKED || head->is_http10 ||
            !str_equal_nocase(field.value, STR("chunked")))
            return malformed(err, "Transfer-Encoding is not a single \"chunked\" of HTTP/1.1"); /* §6.1 */
        head->framing = HTTP_CHUNKED;
    } else if (head->n_fields == HTTP_MAX_FIELDS) {
        return fail(err, ERR_HEADERS_TOO_LARGE, "there are more than %d headers", HTTP_MAX_FIELDS);
    } else {
        http_add_field(head, field.name, field.value);
    }
    return 0;
}

static int parse_head(Str input, int (*parse_start_line)(Str, HttpHead *, Error *), HttpHead *head,
                      Error *err) {
    int length = head_length(input, err);
    if (length <= 0)
        return length;

    Str rest = http_keep(head, str_head(input, (size_t)length));
    TRY(parse_start_line(take_line(&rest), head, err));
    for (Str line; (line = take_line(&rest)).len > 0;) {
        HttpField field;
        TRY(http_parse_field(line, &field, err));
        TRY(take_field(head, field, err));
    }

    if (head->has_length && head->framing == HTTP_CHUNKED) /* §6.3 */
        return malformed(err, "both Content-Length and Transfer-Encoding are given");
    if (head->has_length)
        head->framing = HTTP_SIZED;
    head->keep_alive = !head->is_http10 && !http_field_lists(head, STR("Connection"), STR("close"));
    return length;
}

static int hand_over(HttpHead *head, HttpHead *ret, int length) {
    *ret = *head;
    *head = (HttpHead){};
    return length;
}

int http_parse_request(Str input, HttpHead *ret, Error *err) {
    int skipped = str_strip_prefix(&input, STR("\r\n")) ? 2 : 0; /* §2.2 */
    _head_ HttpHead head = {};
    int length = parse_head(input, parse_request_line, &head, err);
    if (length <= 0)
        return length;

    size_t hosts = http_field_count(&head, STR("Host"));
    if (hosts > 1 || (hosts == 0 && !head.is_http10)) /* §3.2 */
        return malformed(err, "a request needs exactly one Host header");
    return hand_over(&head, ret, skipped + length);
}

int http_parse_response(Str input, Str request_method, HttpHead *ret, Error *err) {
    _head_ HttpHead head = {};
    int length = parse_head(input, parse_status_line, &head, err);
    if (length <= 0)
        return length;

    /* §6.3 */
    if (head.status < 200 || head.status == 204 || head.status == 304 ||
        str_equal(request_method, STR("HEAD"))) {
        head.framing = HTTP_NO_BODY;
    } else if (head.framing == HTTP_NO_BODY) {
        head.framing = HTTP_UNTIL_CLOSE;
        head.keep_alive = false;
    }
    return hand_over(&head, ret, length);
}
