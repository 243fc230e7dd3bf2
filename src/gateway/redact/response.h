/* Keeping secrets out of a response: its head, its content under any coding, and its trailers. */
#pragma once

#include "gateway/redact/message_boundary.h"
#include "gateway/redact/range.h"
#include "gateway/redact/redactor.h"
#include "http/grpc.h"

enum {
    ECHO_MAX_CODINGS = 2
};

typedef struct {
    HttpSource content; /* first; scrubbed */
    Redactor scrubber;
    HttpSource *plain, *decoders[ECHO_MAX_CODINGS];
    Buf out;
    size_t delivered; /* of `out` */
    bool has_ended, is_live, is_coded;
    GrpcMessages grpc;
    EchoMessages messages;
    EchoRange range;
} Echo;

/* Leaves the upstream no coding to choose that could not be read, and no range that could cut an echo. */
void echo_prepare_request(Echo *echo, HttpHead *request);

void echo_scrub_head(Echo *echo, HttpHead *response);

/* Makes `echo->content` give the scrubbed form of `content`, and changes the head to describe that. */
int echo_start(Echo *echo, HttpHead *response, HttpSource *content, Error *err);

void echo_scrub_trailers(Echo *echo, Buf *trailers);
void echo_free(Echo *echo);
