/* Redacts an HTTP response: its head, its content and its trailers.
 *
 * Content is decompressed first, and the guest gets it uncompressed. A response that cannot be decoded is
 * an error, and is never passed on unchecked. Only reading from `content` yields. */
#pragma once

#include "gateway/redact/range.h"
#include "gateway/redact/redactor.h"
#include "http/grpc.h"

enum {
    MAX_CONTENT_CODINGS = 2
};

/* Follows a stream of length-prefixed messages, such as gRPC's, to know when it is between two of them. */
typedef struct {
    const struct MessageFormat *format; /* NULL for any other content */
    size_t seen;                        /* bytes of this message's prefix */
    uint64_t left;                      /* bytes of its body, once the prefix is complete */
    char group[4];                      /* the unfinished group of base64 */
    size_t group_length;
} MessageTracker;

/* The caller zeroes it, and sets the redactor's matchers. It must not move once started. */
typedef struct {
    HttpSource content; /* must be first; the redacted content */
    Redactor redactor;
    HttpSource *plain, *decoders[MAX_CONTENT_CODINGS];
    Buf out;
    size_t delivered; /* bytes of `out` that the last read returned */
    bool has_ended, is_live, is_coded;
    GrpcMessages grpc;
    MessageTracker messages;
    RangeFilter range;
} ResponseFilter;

/* Changes the request so that its response can be redacted: it accepts only encodings that can be decoded,
 * and any range is widened (range.h). */
void response_filter_prepare_request(ResponseFilter *filter, HttpHead *request);

void response_filter_head(ResponseFilter *filter, HttpHead *response);

/* Makes `filter->content` return `content` redacted, and changes the head to match. The caller keeps
 * `content`. */
int response_filter_start(ResponseFilter *filter, HttpHead *response, HttpSource *content, Error *err);

void response_filter_trailers(ResponseFilter *filter, Buf *trailers);
void response_filter_free(ResponseFilter *filter);
