/* The start line and header fields of an HTTP message, in the one form that all other code reads.
 *
 * A head is never forwarded as it came. It is parsed strictly, checked, and serialised again, so the next hop
 * cannot read it differently from how we did. Nothing here does I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

enum {
    HTTP_MAX_HEAD = 64 * KIB,
    HTTP_MAX_FIELDS = 256,
};

typedef struct {
    Str name, value;
} HttpField;

typedef enum {
    HTTP_NO_BODY,
    HTTP_SIZED,
    HTTP_CHUNKED,
    HTTP_UNTIL_CLOSE,
} HttpFraming;

typedef struct {
    Str method, target; /* of a request */
    unsigned status;    /* of a response */
    Str reason;
    bool is_http10;
    bool keep_alive;

    /* Content-Length and Transfer-Encoding are kept only here, never among the fields. A response to HEAD
     * has a length and no body. */
    HttpFraming framing;
    bool has_length;
    uint64_t length;

    HttpField *fields;
    size_t n_fields, capacity;
    Strv storage; /* what its strings point into, unless they are borrowed */
} HttpHead;

/* These return the head's length in `input`, or 0 if it is not all there yet. The errors are
 * ERR_HEADERS_TOO_LARGE for a head over the limits and -EBADMSG for any other. */
int http_parse_request(Str input, HttpHead *ret, Error *err);
int http_parse_response(Str input, Str request_method, HttpHead *ret, Error *err);

int http_parse_field(Str line, HttpField *ret, Error *err);
bool http_is_token(Str text);

/* Ignores case, and takes "_" for "-", as CGI-style servers do. Fields are looked up this way. */
bool http_is_same_name(Str a, Str b);

/* Always as HTTP/1.1. */
void http_write_head(Buf *out, const HttpHead *head);

/* The value of the first field of that name; its `ptr` is NULL if there is none. */
Str http_field(const HttpHead *head, Str name);
size_t http_field_count(const HttpHead *head, Str name);

/* Whether any field of that name has `token` in its comma-separated value. */
bool http_field_lists(const HttpHead *head, Str name, Str token);

/* The head borrows `name` and `value`. Setting replaces every field of that name. */
void http_add_field(HttpHead *head, Str name, Str value);
void http_set_field(HttpHead *head, Str name, Str value);
void http_remove_field(HttpHead *head, Str name);

/* A copy of `text` that lives as long as the head. */
Str http_keep(HttpHead *head, Str text);

/* A copy whose fields can be changed without affecting `head`. It borrows the strings, and must be freed. */
HttpHead http_head_borrow(const HttpHead *head);

/* Whether a field concerns one connection only, or the framing (RFC 9110 §7.6.1). */
bool http_is_hop_by_hop(Str name);
void http_remove_hop_by_hop(HttpHead *head);

/* Whether its content is a series of length-prefixed gRPC messages. */
bool http_is_grpc(const HttpHead *head);

/* Its approximate size on the wire. */
size_t http_head_size(const HttpHead *head);

Str http_reason(unsigned status);

void http_head_free(HttpHead *head);
#define _head_ _cleanup_(http_head_free)
