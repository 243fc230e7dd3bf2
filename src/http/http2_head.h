/* Converts HTTP/2 field blocks to and from HttpHead. A block is rewritten as HTTP/1.1 text and given to that
 * parser, so HTTP/2 accepts nothing that HTTP/1.1 would refuse. No I/O. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "http/head.h"

typedef struct {
    Buf method, path, authority, status, cookies, lines;
    size_t size;
    int error;
} Http2Block;

void http2_block_add(Http2Block *block, Str name, Str value);
void http2_block_free(Http2Block *block);

/* `is_last` if the block ended its stream. The errors are those of http_parse_request(). */
int http2_block_to_request(Http2Block *block, bool is_last, HttpHead *ret, Error *err);
int http2_block_to_response(Http2Block *block, bool is_last, Str request_method, HttpHead *ret, Error *err);
int http2_block_to_trailers(Http2Block *block, Buf *out);

/* Fields for nghttp2 to send. They point into the head or trailers that they were made from. */
typedef struct {
    nghttp2_nv *items;
    size_t count;
    char status[12], length[24];
} Http2Fields;

void http2_fields_of_head(Http2Fields *fields, const HttpHead *head, bool is_tls);
void http2_fields_of_trailers(Http2Fields *fields, Str trailers);
void http2_fields_free(Http2Fields *fields);
