/* The parser for multipart/form-data (RFC 7578). It does no I/O and needs bounded memory, so a body of any
 * size can stream through it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    MULTIPART_MAX_BOUNDARY = 70,
    MULTIPART_MAX_HEAD = 16 * KIB,
};

/* The header fields of one part. Both strings point into the input. */
typedef struct {
    Str lines; /* each with its CR LF */
    Str disposition;
} MultipartHead;

/* Parses what follows a delimiter, up to the part's content. Returns how many bytes that is, 0 if it needs
 * more, or -EBADMSG. */
int multipart_parse_head(Str input, MultipartHead *ret, Error *err);

typedef enum {
    MULTIPART_START,
    MULTIPART_PREAMBLE,
    MULTIPART_HEAD, /* just after a delimiter */
    MULTIPART_CONTENT,
    MULTIPART_DONE,
} MultipartState;

/* Zero it before multipart_start(). */
typedef struct {
    char delimiter[MULTIPART_MAX_BOUNDARY + sizeof("\r\n--")];
    MultipartState state;

    /* Of the current part. `head` is valid for as long as the input that held it. */
    MultipartHead head;
    Buf name, filename;
} Multipart;

/* Returns 1 if `content_type` is multipart/form-data, 0 if it is not, or -EBADMSG for a bad boundary. */
int multipart_start(Multipart *parser, Str content_type, Error *err);

/* Takes one step through `input`, and enters or leaves at most one part. Returns how many bytes it used, 0 if
 * it needs more or is done, or -EBADMSG. `*data` is those of them, if any, that are a part's content. */
int multipart_decode(Multipart *parser, Str input, Str *data, Error *err);

/* For a body that is wholly in memory: moves `*body` past its next part. Returns 1 with the part's content, 0
 * after the last part, or -EBADMSG. */
int multipart_next_part(Multipart *parser, Str *body, Str *content, Error *err);

void multipart_free(Multipart *parser);
#define _multipart_ _cleanup_(multipart_free)
