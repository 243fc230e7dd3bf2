/* HTTP/1.1 heads, after RFC 9112. Wherever the RFC lets a recipient either repair a message or refuse
 * it, this refuses. */
#include "base/alloc.h"
#include "http/head.h"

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
static int measure(Str input, Error *err) {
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
    int length = measure(input, err);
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
