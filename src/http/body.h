/* Decodes and encodes the framing of an HTTP/1.1 body: Content-Length, chunked, or until close. No I/O. */
#pragma once

#include "http/head.h"

typedef enum {
    BODY_DATA,
    BODY_CHUNK_SIZE,
    BODY_CHUNK_END,
    BODY_TRAILERS,
    BODY_DONE,
} HttpBodyState;

typedef struct {
    HttpFraming framing;
    HttpBodyState state;
    uint64_t remaining; /* of the body, or of the chunk */
    uint64_t total;
    Buf trailers; /* validated and re-serialised, one per line */
} HttpBody;

HttpBody http_body_start(const HttpHead *head);

/* Takes one step through `input`. Returns how many bytes it used, 0 if it needs more or is done, or
 * -EBADMSG. `*data` is those of them, if any, that are content. */
int http_body_decode(HttpBody *body, Str input, Str *data, Error *err);

void http_body_encode(Buf *out, HttpFraming framing, Str data);
void http_body_encode_end(Buf *out, HttpFraming framing, Str trailers);

void http_body_free(HttpBody *body);
#define _body_ _cleanup_(http_body_free)
