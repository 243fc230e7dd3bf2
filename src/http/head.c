#include "http/head.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "http/method_override.h"
#include "http/url.h"

enum {
    SPARE_FIELDS = 8
};

bool http_is_token(Str text) {
    return str_is_word(text, "!#$%&'*+-.^_`|~");
}

/* Servers in the style of CGI take "_" for "-". */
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
    return out->count <= 8;
}

bool http_list_paths(const HttpHead *request, Strv *out) {
    strv_add(out, url_path(request->target));
    FOR_EACH_OF(field, request->fields, request->n_fields)
        if (http_is_same_name(field->name, STR("X-Original-URL")) ||
            http_is_same_name(field->name, STR("X-Rewrite-URL")))
            strv_add(out, url_path(field->value));
    return out->count <= 3;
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

/* What Connection names loses its name first, while every Connection is still there to be read. */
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
