/* multipart/form-data (RFC 7578), taken apart in bounded memory and with no I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    MULTIPART_MAX_BOUNDARY = 70,
    MULTIPART_MAX_HEAD = 16 * KIB,
};

typedef enum {
    MULTIPART_START,
    MULTIPART_PREAMBLE,
    MULTIPART_HEAD, /* just after a delimiter */
    MULTIPART_CONTENT,
    MULTIPART_DONE,
} MultipartState;

typedef struct {
    char delimiter[MULTIPART_MAX_BOUNDARY + sizeof("\r\n--")];
    MultipartState state;
    Buf name, filename; /* of the part whose content is being read */
} Multipart;

/* Returns 0 if the content has another type, and 1 if it has this one. */
int multipart_start(Multipart *parser, Str content_type, Error *err);

/* Takes one step through `input`, which changes the state at most once. Returns how many bytes it used, 0 if
 * it needs more or is done, or -EBADMSG. `*data` is the part of them, if any, that is a part's content. */
int multipart_decode(Multipart *parser, Str input, Str *data, Error *err);

void multipart_free(Multipart *parser);
#define _multipart_ _cleanup_(multipart_free)
