/* Tells HTTP from other protocols by the first bytes that a client or a server sends. No I/O. */
#pragma once

#include "base/str.h"

/* Follows a client's first line, however it is split or padded. Zero is the initial state. */
typedef struct {
    enum {
        LINE_LEADING,
        LINE_METHOD,
        LINE_GAP,
        LINE_REST,
        LINE_IS_HTTP,
        LINE_IS_OTHER,
    } state;
    size_t matched; /* of "GET" in the method, and after it of " HTTP/" */
} RequestLine;

/* Takes the next bytes. True once a lenient web server would take the line for a request. */
bool sniff_request(RequestLine *line, Str bytes);

typedef enum {
    SNIFF_UNCLEAR, /* too few bytes to tell */
    SNIFF_HTTP,
    SNIFF_OTHER,
} SniffResult;

/* `bytes` is everything that the server has sent so far. */
SniffResult sniff_response(Str bytes);
