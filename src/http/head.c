#include "http/head.h"

#include <inttypes.h>

#include "base/alloc.h"

bool http_is_token(Str text) {
    return str_is_word(text, "!#$%&'*+-.^_`|~");
}

/* Servers in the style of CGI take "_" for "-". */
static bool same_name(Str a, Str b) {
    for (size_t i = 0; i < a.len && a.len == b.len; i++)
        if (to_lower(a.ptr[i]) != to_lower(b.ptr[i]) &&
            !(str_has(STR("-_"), a.ptr[i]) && str_has(STR("-_"), b.ptr[i])))
            return false;
    return a.len == b.len;
}

Str http_field(const HttpHead *head, Str name) {
    for (size_t i = 0; i < head->n_fields; i++)
        if (same_name(head->fields[i].name, name))
            return head->fields[i].value;
    return (Str){};
}

size_t http_field_count(const HttpHead *head, Str name) {
    size_t count = 0;
    for (size_t i = 0; i < head->n_fields; i++)
        count += same_name(head->fields[i].name, name);
    return count;
}

bool http_field_lists(const HttpHead *head, Str name, Str token) {
    for (size_t i = 0; i < head->n_fields; i++) {
        if (!same_name(head->fields[i].name, name))
            continue;
        for (Str list = head->fields[i].value, item; str_next(&list, ',', &item);)
            if (str_equal_nocase(str_trim(item), token))
                return true;
    }
    return false;
}

void http_add_field(HttpHead *head, Str name, Str value) {
    *APPEND(head->fields, head->n_fields) = (HttpField){name, value};
}

void http_set_field(HttpHead *head, Str name, Str value) {
    http_remove_field(head, name);
    http_add_field(head, name, value);
}

void http_remove_field(HttpHead *head, Str name) {
    size_t kept = 0;
    for (size_t i = 0; i < head->n_fields; i++)
        if (!same_name(head->fields[i].name, name))
            head->fields[kept++] = head->fields[i];
    head->n_fields = kept;
}

bool http_is_hop_by_hop(Str name) {
    static const char *const names[] = {
        "Connection", "Content-Length",    "Keep-Alive", "Proxy-Authorization", "Proxy-Connection",
        "TE",         "Transfer-Encoding", "Upgrade",
    };
    FOR_EACH(known, names)
        if (same_name(name, str_from(*known)))
            return true;
    return false;
}

void http_remove_hop_by_hop(HttpHead *head) {
    HttpField *kept = xcalloc(head->n_fields, sizeof(HttpField));
    size_t n_kept = 0;
    for (size_t i = 0; i < head->n_fields; i++) {
        Str name = head->fields[i].name;
        if (!http_is_hop_by_hop(name) && !http_field_lists(head, STR("Connection"), name))
            kept[n_kept++] = head->fields[i];
    }
    free(head->fields);
    head->fields = kept;
    head->n_fields = n_kept;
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
        buf_printf(out, "HTTP/1.1 %u ", head->status);
        buf_append(out, head->reason.ptr ? head->reason : http_reason(head->status));
        buf_append(out, STR("\r\n"));
    } else {
        write_pair(out, head->method, STR(" "), head->target, STR(" HTTP/1.1\r\n"));
    }
    for (size_t i = 0; i < head->n_fields; i++)
        write_pair(out, head->fields[i].name, STR(": "), head->fields[i].value, STR("\r\n"));

    if (head->framing == HTTP_CHUNKED)
        buf_append(out, STR("Transfer-Encoding: chunked\r\n"));
    else if (head->framing == HTTP_SIZED || head->has_length)
        buf_printf(out, "Content-Length: %" PRIu64 "\r\n", head->length);
    buf_append(out, STR("\r\n"));
}

void http_head_free(HttpHead *head) {
    free(head->fields);
    free_wiped(head->storage);
    *head = (HttpHead){};
}
